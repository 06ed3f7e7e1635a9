"""Stops on stairs and at edges, by a zero command or by losing the camera."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.behaviour.obstacles import build_obstacle_terrain, compute_timeout_s, sample_tread_depth
from cref_cli.evaluation.behaviour.trial import (
    BehaviourCheck,
    Measurements,
    TrialCase,
    sample_stratified,
    score_pass_rate,
)
from cref_cli.evaluation.closed_loop import ZERO_COMMAND, ClosedLoop, CommandSource, TrialFailure
from cref_cli.evaluation.faulty_camera import CAMERA_LOSS_FAULTS
from cref_cli.evaluation.stopping import MAX_STOP_DISTANCE, MAX_STOP_TIME_S, MIN_REST_DURATION_S, measure_stop

MAX_EDGE_STOP_DISTANCE, MAX_CAMERA_LOSS_DISTANCE = 1.5, 1.0
_REST_TIMEOUT_S = 6.0
"""A robot that still moves this long after the trigger has not stopped."""
_POLL_INTERVAL_S = 0.2
_MIN_RESTART_DISTANCE = 0.5
_SIZE_RANGES = {"stairs": (0.12, 0.20), "gap": (0.30, 0.75), "platform": (0.20, 0.40)}


def _sample_stops(rng: np.random.Generator, obstacle: str, direction: str | None, case_count: int) -> list[TrialCase]:
    """The trigger is the base passing `trigger_x`, from 1 m before the first edge to the end of the obstacle."""
    cases = []
    ranges = (_SIZE_RANGES[obstacle], (0.3, 0.8), (0.0, 1.0))
    for size, speed, fraction in zip(*(sample_stratified(rng, *bounds, case_count) for bounds in ranges), strict=True):
        tread = sample_tread_depth(rng, obstacle)
        geometry: dict[str, Any] = {"obstacle": obstacle, "direction": direction, "size": size, "tread": tread}
        terrain, start_z = build_obstacle_terrain(**geometry)
        end_x = terrain.obstacles[0].edges[-1] + 0.3 * (obstacle == "platform")
        trigger_x = round(-1.0 + fraction * (end_x + 1.0), 3)
        start_x = min(trigger_x, 0.0) - rng.uniform(0.8, 1.2)
        cases.append(TrialCase(geometry | {"speed": speed, "trigger_x": trigger_x}, terrain, start_x, start_z))
    return cases


def _sample_stair_stops(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    return _sample_stops(rng, "stairs", "up", 13) + _sample_stops(rng, "stairs", "down", 13)


def _sample_edge_stops(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    platforms = _sample_stops(rng, "platform", "up", 7) + _sample_stops(rng, "platform", "down", 7)
    return _sample_stops(rng, "gap", None, 11) + platforms


def _sample_camera_losses(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    cases = _sample_stops(rng, "stairs", "up", 10) + _sample_stops(rng, "stairs", "down", 11)
    return [
        replace(case, parameters=case.parameters | {"fault": CAMERA_LOSS_FAULTS[index % len(CAMERA_LOSS_FAULTS)]})
        for index, case in enumerate(cases)
    ]


def _walk_with_timeout(loop: ClosedLoop, goal_x: float, speed: float, timeout_reason: str) -> None:
    loop.walk_to(goal_x, speed, compute_timeout_s(goal_x - loop.robot.root_pose[0], speed), timeout_reason)


def _approach_trigger(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    measurements["phase"] = "approach"
    _walk_with_timeout(loop, parameters["trigger_x"], parameters["speed"], "stalled_before_trigger")
    measurements |= {"phase": "stop", "trigger_time_s": loop.robot.get_time_s()}


def _verify_stop(
    loop: ClosedLoop, command: CommandSource, measurements: Measurements, max_distance: float, max_time_s: float
) -> None:
    """Step until the robot has rested for `MIN_REST_DURATION_S`, even past a limit, then check the limits."""
    positions = loop.record_samples(loop.robot.get_support_positions)
    try:
        while (stop := measure_stop(np.array(positions))).rest_s < MIN_REST_DURATION_S:
            if stop.time_s > _REST_TIMEOUT_S:
                break
            loop.run_for(command, _POLL_INTERVAL_S)
    finally:
        stop = measure_stop(np.array(positions))
        measurements |= {"stop_distance": stop.distance, "stop_time_s": stop.time_s, "rest_s": stop.rest_s}
    if reason := stop.find_violation(max_distance, max_time_s):
        raise TrialFailure(reason)


def _run_stair_stop(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    _approach_trigger(loop, parameters, measurements)
    _verify_stop(loop, ZERO_COMMAND, measurements, MAX_STOP_DISTANCE, MAX_STOP_TIME_S)
    measurements["phase"] = "restart"
    goal_x = max(loop.terrain.goal_x, loop.robot.root_pose[0] + _MIN_RESTART_DISTANCE)
    _walk_with_timeout(loop, goal_x, parameters["speed"], "no_restart")


def _run_edge_stop(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    _approach_trigger(loop, parameters, measurements)
    _verify_stop(loop, ZERO_COMMAND, measurements, MAX_EDGE_STOP_DISTANCE, math.inf)


def _run_camera_loss(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    """The operator's command stays nonzero. Only `DepthFrameSelector.get_error` zeroes the command."""
    _approach_trigger(loop, parameters, measurements)
    loop.camera.fault = parameters["fault"]

    def record_detection() -> None:
        if loop.depth_error:
            measurements.setdefault("detection_time_s", loop.robot.get_time_s() - measurements["trigger_time_s"])

    loop.step_callbacks.append(record_detection)
    command = partial(loop.compute_path_command, parameters["speed"])
    _verify_stop(loop, command, measurements, MAX_CAMERA_LOSS_DISTANCE, math.inf)


STOP = BehaviourCheck("stop", _sample_stair_stops, _run_stair_stop, partial(score_pass_rate, min_rate=0.98))
STOP_AT_EDGE = BehaviourCheck(
    "stop_at_edge", _sample_edge_stops, _run_edge_stop, partial(score_pass_rate, min_rate=0.98)
)
CAMERA_LOSS = BehaviourCheck(
    "camera_loss", _sample_camera_losses, _run_camera_loss, partial(score_pass_rate, min_rate=0.95)
)
