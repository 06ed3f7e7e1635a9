"""Velocity commands on flat ground: steps across the command ranges, and tracking from rest."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.behaviour.trial import (
    INITIAL_REST_S,
    BehaviourCheck,
    Criterion,
    Measurements,
    TrialCase,
    TrialResult,
    score_maximum,
    score_pass_rate,
)
from cref_cli.evaluation.closed_loop import ZERO_COMMAND, ClosedLoop, TrialFailure

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.2, 0.05
_COMMAND_DURATION_S, _ACCELERATION_DURATION_S, _MEASUREMENT_DURATION_S = 3.0, 1.0, 4.0
_TRACKED_VALUES = ((-0.6, -0.3, 0.2, 0.6, 1.0), (-0.3, -0.15, 0.15, 0.3), (-1.0, -0.5, -0.2, 0.2, 0.5, 1.0))
"""Forward m/s, left m/s and yaw rad/s."""


def _sample_command_steps(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    """Every combination of minimum, zero and maximum. A corner is followed by the opposite corner."""
    ranges = metadata.command_ranges
    levels = np.array([(0.0, high, low) for low, high in (ranges.forward, ranges.lateral, ranges.yaw)])
    cases = []
    for signs in map(np.array, product((-1, 0, 1), repeat=3)):
        if signs.any():
            sequence = [signs, -signs] if signs.all() else [signs]
            commands = [levels[range(3), level_indices].tolist() for level_indices in sequence]
            duration_s = round(_COMMAND_DURATION_S + rng.uniform(-0.4, 0.4), 2)
            cases.append(TrialCase({"commands": commands, "duration_s": duration_s}))
    return cases


def _run_command_steps(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    loop.run_for(ZERO_COMMAND, INITIAL_REST_S)
    for command in parameters["commands"]:
        measurements["last_command"] = command
        loop.run_for(np.array(command), parameters["duration_s"])


def _sample_tracking(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    return [
        TrialCase({"command": [value if index == axis else 0.0 for index in range(3)]})
        for axis, values in enumerate(_TRACKED_VALUES)
        for value in values
    ]


def compute_mean_velocity(poses: np.ndarray) -> np.ndarray:
    """Return the mean forward and left (m/s) and yaw (rad/s) velocity in the yaw frame.

    Args:
        poses: World x, y (m) and yaw (rad) at each control step, shape (num_control_steps, 3).
    """
    yaw = np.unwrap(poses[:, 2])
    position, mean_yaw = poses[:, 0] + 1j * poses[:, 1], (yaw[1:] + yaw[:-1]) / 2
    displacement = np.diff(position) * np.exp(-1j * mean_yaw)
    return np.array([displacement.real.mean(), displacement.imag.mean(), np.diff(yaw).mean()]) / CONTROL_DT


def _run_tracking(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    command = np.array(parameters["command"])
    loop.run_for(ZERO_COMMAND, INITIAL_REST_S)
    loop.run_for(command, _ACCELERATION_DURATION_S)
    poses = loop.record_samples(lambda: np.array([*loop.robot.root_pose[:2], loop.robot.get_yaw()]))
    loop.run_for(command, _MEASUREMENT_DURATION_S)
    velocity, axis = compute_mean_velocity(np.array(poses)), np.abs(command).argmax()
    tolerance = max(RELATIVE_TOLERANCE * abs(command[axis]), ABSOLUTE_TOLERANCE)
    error_ratio = float(abs(velocity[axis] - command[axis]) / tolerance)
    measurements |= {"velocity": velocity.round(3).tolist(), "error_ratio": error_ratio}
    if error_ratio > 1:
        raise TrialFailure("excess_tracking_error")


def _score_tracking(results: Sequence[TrialResult]) -> list[Criterion]:
    return [score_maximum("tracking", results, "error_ratio", 1.0, "error / tolerance")]


COMMAND_STEPS = BehaviourCheck(
    "command_steps", _sample_command_steps, _run_command_steps, partial(score_pass_rate, min_rate=1.0)
)
TRACKING = BehaviourCheck("tracking", _sample_tracking, _run_tracking, _score_tracking)
