"""Torso roll and foot yaw while walking on flat ground."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.behaviour.trial import (
    BehaviourCheck,
    Criterion,
    Measurements,
    TrialCase,
    TrialResult,
    score_maximum,
)
from cref_cli.evaluation.closed_loop import ClosedLoop, TrialFailure
from cref_cli.terminations import STOPPED_SHORT

MAX_TORSO_ROLL_DEG, MAX_FOOT_YAW_DEG = 5.0, 10.0
_SPEED, _ACCELERATION_DURATION_S, _MEASUREMENT_DURATION_S = 0.6, 3.0, 6.0
_HEADING_WINDOW_S = 1.0
"""The heading is the yaw of the base averaged over this window, which removes its swing within a stride."""


def measure_posture(rotations: np.ndarray) -> Measurements:
    """Return the largest torso roll and the largest foot yaw relative to the heading (deg).

    Args:
        rotations: `SimulatedRobot.get_posture_rotations` at each control step, shape (num_control_steps, 4, 3, 3).
    """
    torso_roll = np.arctan2(rotations[:, 1, 2, 1], rotations[:, 1, 2, 2])
    # The lateral axis gives a yaw that stays defined when a foot pitches steeply.
    directions = np.exp(1j * np.arctan2(-rotations[..., 0, 1], rotations[..., 1, 1]))
    margin = round(_HEADING_WINDOW_S / CONTROL_DT / 2)
    heading = np.convolve(directions[:, 0], np.ones(2 * margin + 1), "valid")
    foot_yaw = np.angle(directions[margin:-margin, 2:] / heading[:, None])
    return {
        "torso_roll_deg": float(np.degrees(np.abs(torso_roll).max())),
        "foot_yaw_deg": float(np.degrees(np.abs(foot_yaw).max())),
    }


def _sample_posture(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    return [TrialCase({"speed": _SPEED})]


def _run_posture(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    command = partial(loop.compute_path_command, parameters["speed"])
    loop.run_for(command, _ACCELERATION_DURATION_S)
    start_x, rotations = loop.robot.root_pose[0], loop.record_samples(loop.robot.get_posture_rotations)
    loop.run_for(command, _MEASUREMENT_DURATION_S)
    measurements |= measure_posture(np.array(rotations))
    measurements["speed"] = float(loop.robot.root_pose[0] - start_x) / _MEASUREMENT_DURATION_S
    if measurements["speed"] < parameters["speed"] / 2:
        raise TrialFailure(STOPPED_SHORT)
    if measurements["torso_roll_deg"] > MAX_TORSO_ROLL_DEG:
        raise TrialFailure("excess_torso_roll")
    if measurements["foot_yaw_deg"] > MAX_FOOT_YAW_DEG:
        raise TrialFailure("excess_foot_yaw")


def _score_posture(results: Sequence[TrialResult]) -> list[Criterion]:
    return [
        score_maximum("posture_torso_roll", results, "torso_roll_deg", MAX_TORSO_ROLL_DEG, "deg"),
        score_maximum("posture_foot_yaw", results, "foot_yaw_deg", MAX_FOOT_YAW_DEG, "deg"),
    ]


POSTURE = BehaviourCheck("posture", _sample_posture, _run_posture, _score_posture)
