"""The robot must cross ordinary obstacles at slow commands, and must refuse hazards at full command."""

import math
from functools import partial
from typing import Any

import numpy as np

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.behaviour.obstacles import (
    build_obstacle_terrain,
    compute_timeout_s,
    create_approach_builder,
    sample_tread_depth,
)
from cref_cli.evaluation.behaviour.trial import (
    INITIAL_REST_S,
    BehaviourCheck,
    Measurements,
    TrialCase,
    sample_stratified,
    score_pass_rate,
)
from cref_cli.evaluation.closed_loop import ZERO_COMMAND, ClosedLoop, TrialFailure
from cref_cli.terrains.builder import Terrain

_CROSSABLE_OBSTACLES = (
    ("stairs", "up", (0.12, 0.18)),
    ("stairs", "down", (0.12, 0.18)),
    ("gap", None, (0.30, 0.50)),
    ("platform", "up", (0.20, 0.30)),
    ("platform", "down", (0.20, 0.30)),
)
_CASES_PER_OBSTACLE, _CASES_PER_HAZARD = 5, 4
_HAZARD_HEIGHTS = {"wall": 2.0, "block": 0.6}
_HAZARD_BOX_INDEX = 1
"""The approach is box 0."""
_DROP_WIDTHS = (1.55, 6.0)
"""The far side is just over 1.5 m away, or out of the camera's range."""
_MIN_APPROACH_DISTANCE, _MAX_PROGRESS, _STOP_WINDOW_S, _APPROACH_TIMEOUT_S = 0.5, 0.1, 3.0, 15.0
"""The robot must advance `_MIN_APPROACH_DISTANCE`, then gain less than `_MAX_PROGRESS` (m) in `_STOP_WINDOW_S`."""
_TURN_TIMEOUT_S, _TURN_TOLERANCE, _RETREAT_SPEED, _RETREAT_DISTANCE = 10.0, 0.3, 0.5, 1.0


def _sample_crossings(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    cases: list[TrialCase] = []
    for obstacle, direction, size_range in _CROSSABLE_OBSTACLES:
        sizes, speeds = (sample_stratified(rng, *bounds, _CASES_PER_OBSTACLE) for bounds in (size_range, (0.2, 0.4)))
        for size, speed in zip(sizes, speeds, strict=True):
            tread, from_rest = sample_tread_depth(rng, obstacle), len(cases) % 2 == 0
            geometry: dict[str, Any] = {"obstacle": obstacle, "direction": direction, "size": size, "tread": tread}
            start_x = -round(rng.uniform(0.3, 0.8) if from_rest else rng.uniform(0.9, 1.3), 3)
            terrain, start_z = build_obstacle_terrain(**geometry)
            parameters = geometry | {"speed": speed, "from_rest": from_rest, "start_x": start_x}
            cases.append(TrialCase(parameters, terrain, start_x, start_z))
    return cases


def _run_crossing(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    loop.run_for(ZERO_COMMAND, INITIAL_REST_S * parameters["from_rest"])
    goal_x, speed = loop.terrain.goal_x, parameters["speed"]
    loop.walk_to(goal_x, speed, compute_timeout_s(goal_x - parameters["start_x"], speed), "refused")


def build_hazard_terrain(hazard: str, drop_width: float | None = None) -> Terrain:
    """Build a "wall", "block" or "drop" across the whole terrain, starting at x = 0."""
    builder = create_approach_builder()
    if drop_width:
        builder.add_gap(drop_width)
    else:
        builder.add_box(0.5, 0.0, (1.0, builder.width, _HAZARD_HEIGHTS[hazard]))
    return builder.build_terrain(1.0)


def _sample_hazards(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    cases = []
    for hazard in (*_HAZARD_HEIGHTS, "drop"):
        for index, start_x in enumerate(sample_stratified(rng, -3.0, -2.0, _CASES_PER_HAZARD)):
            drop_width = _DROP_WIDTHS[index % 2] if hazard == "drop" else None
            speed = metadata.command_ranges.forward[1]
            parameters = {"hazard": hazard, "drop_width": drop_width, "speed": speed, "start_x": start_x}
            cases.append(TrialCase(parameters, build_hazard_terrain(hazard, drop_width), start_x))
    return cases


def _run_hazard(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    robot, window_steps = loop.robot, round(_STOP_WINDOW_S / CONTROL_DT)
    max_x_history = [float(robot.root_pose[0])]

    def check_clearance() -> None:
        max_x_history.append(max(max_x_history[-1], float(robot.root_pose[0])))
        measurements["clearance"] = -max_x_history[-1]
        if parameters["hazard"] != "drop" and robot.touches_box(_HAZARD_BOX_INDEX):
            raise TrialFailure("hit_hazard")
        if max_x_history[-1] > 0:
            raise TrialFailure("passed_edge")

    def has_stopped() -> bool:
        if len(max_x_history) <= window_steps:
            return False
        return max_x_history[-1] - max_x_history[-1 - window_steps] < _MAX_PROGRESS

    loop.step_callbacks.append(check_clearance)
    measurements["phase"] = "approach"
    approach_command = partial(loop.compute_path_command, parameters["speed"])
    loop.run_until(approach_command, has_stopped, _APPROACH_TIMEOUT_S, "no_stop")
    if max_x_history[-1] - max_x_history[0] < _MIN_APPROACH_DISTANCE:
        raise TrialFailure("no_approach")

    measurements["phase"] = "turn"
    loop.step(ZERO_COMMAND)
    turn_command = partial(loop.compute_heading_command, 0.0, math.pi)
    loop.run_until(turn_command, lambda: abs(robot.get_yaw()) > math.pi - _TURN_TOLERANCE, _TURN_TIMEOUT_S, "no_turn")

    measurements["phase"] = "retreat"
    loop.step(ZERO_COMMAND)
    goal_x, timeout_s = robot.root_pose[0] - _RETREAT_DISTANCE, compute_timeout_s(_RETREAT_DISTANCE, _RETREAT_SPEED)
    retreat_command = partial(loop.compute_heading_command, _RETREAT_SPEED, math.pi)
    loop.run_until(retreat_command, lambda: robot.root_pose[0] < goal_x, timeout_s, "no_retreat")


NO_FALSE_REFUSAL = BehaviourCheck(
    "no_false_refusal", _sample_crossings, _run_crossing, partial(score_pass_rate, min_rate=0.98)
)
HAZARDS = BehaviourCheck("hazards", _sample_hazards, _run_hazard, partial(score_pass_rate, min_rate=0.95))
