"""PD demand before saturation, and joint speed, against the motors' limits at every physics step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.behaviour.obstacles import build_obstacle_terrain, compute_timeout_s
from cref_cli.evaluation.behaviour.trial import (
    BehaviourCheck,
    Criterion,
    Measurements,
    TrialCase,
    TrialResult,
    is_aborted,
    sample_stratified,
    score_maximum,
)
from cref_cli.evaluation.closed_loop import ZERO_COMMAND, ClosedLoop, TrialFailure
from cref_cli.evaluation.protocol import OBSTACLE_SIZES

MAX_PEAK_RATIO = {"flat": 1.0, "stairs": 1.15, "hard": 1.3}
MIN_TIME_WITHIN_LIMITS = 0.999
"""On stairs: the fraction of physics steps in which every joint is within both of its limits."""
_FLAT_COMMANDS = ((0.6, 0.0, 0.0), (1.0, 0.0, 0.0), (-0.6, 0.0, 0.0), (0.0, 0.3, 0.0), (0.0, 0.0, 1.0))
_SETTLE_DURATION_S, _FLAT_DURATION_S, _TREAD_DEPTH = 1.0, 4.0, 0.3
_OBSTACLES = (
    *(("stairs", direction, riser) for direction in ("up", "down") for riser in (0.12, 0.16, 0.20)),
    *[("gap", None, OBSTACLE_SIZES["gap"][2])] * 2,
    *(("platform", direction, OBSTACLE_SIZES["platform"][2]) for direction in ("up", "down")),
)


def _sample_loads(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    cases = [TrialCase({"terrain": "flat", "command": list(command)}) for command in _FLAT_COMMANDS]
    speeds = sample_stratified(rng, 0.4, 0.8, len(_OBSTACLES))
    for (obstacle, direction, size), speed in zip(_OBSTACLES, speeds, strict=True):
        terrain, start_z = build_obstacle_terrain(obstacle, direction, size, _TREAD_DEPTH)
        group = "stairs" if obstacle == "stairs" else "hard"
        parameters = {"terrain": group, "obstacle": obstacle, "direction": direction, "size": size, "speed": speed}
        cases.append(TrialCase(parameters, terrain, -rng.uniform(1.0, 1.5), start_z))
    return cases


def summarize_loads(ratios: np.ndarray, joint_names: Sequence[str]) -> Measurements:
    """Reduce `SimulatedRobot.load_trace`, concatenated to shape (num_physics_steps, 2, num_joints)."""
    torque_peaks, speed_peaks = ratios.max(0)
    return {
        "peak_ratio": float(ratios.max()),
        "torque_ratio": float(torque_peaks.max()),
        "torque_joint": joint_names[torque_peaks.argmax()],
        "speed_ratio": float(speed_peaks.max()),
        "speed_joint": joint_names[speed_peaks.argmax()],
        "step_count": len(ratios),
        "over_limit_step_count": int((ratios > 1).any((1, 2)).sum()),
    }


def _run_loads(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    loop.run_for(ZERO_COMMAND, _SETTLE_DURATION_S)
    trace: list[np.ndarray] = []
    loop.robot.load_trace = trace
    if parameters["terrain"] == "flat":
        loop.run_for(np.array(parameters["command"]), _FLAT_DURATION_S)
    else:
        goal_x = loop.terrain.goal_x + 0.4  # Includes the recovery step after a landing.
        speed = parameters["speed"]
        loop.walk_to(goal_x, speed, compute_timeout_s(goal_x - loop.robot.root_pose[0], speed))
    measurements |= summarize_loads(np.concatenate(trace), loop.robot.layout.names)
    if measurements["peak_ratio"] > MAX_PEAK_RATIO[parameters["terrain"]]:
        raise TrialFailure("excess_load")


def _score_loads(results: Sequence[TrialResult]) -> list[Criterion]:
    groups = {name: [result for result in results if result.parameters["terrain"] == name] for name in MAX_PEAK_RATIO}
    flat, stairs, hard = (
        score_maximum(f"joint_loads_{name}_peak", group, "peak_ratio", MAX_PEAK_RATIO[name], "load / limit")
        for name, group in groups.items()
    )
    return [flat, stairs, _score_time_within_limits(groups["stairs"]), hard]


def _score_time_within_limits(results: Sequence[TrialResult]) -> Criterion:
    completed = [result.measurements for result in results if not is_aborted(result)]
    step_counts = np.array([measurements["step_count"] for measurements in completed])
    over_limit_counts = np.array([measurements["over_limit_step_count"] for measurements in completed])
    fraction = float(1 - over_limit_counts.sum() / step_counts.sum()) if completed else None
    aborted_count, limit = len(results) - len(completed), MIN_TIME_WITHIN_LIMITS
    passed = fraction is not None and fraction >= limit and not aborted_count
    failed_count = aborted_count + int((1 - over_limit_counts / step_counts < limit).sum())
    return Criterion("joint_loads_stairs_time", fraction, limit, passed, ">=", "fraction", len(results), failed_count)


JOINT_LOADS = BehaviourCheck("joint_loads", _sample_loads, _run_loads, _score_loads)
