"""Standing at zero command, undisturbed and with sensor errors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.behaviour.trial import (
    BehaviourCheck,
    Criterion,
    Measurements,
    TrialCase,
    TrialResult,
    sample_stratified,
    score_maximum,
)
from cref_cli.evaluation.closed_loop import ZERO_COMMAND, ClosedLoop, TrialFailure
from cref_cli.robots.rotations import make_axis_rotation
from cref_cli.terrains.builder import build_flat_terrain

MAX_DRIFT, STANDING_DURATION_S, IMU_ERROR_DEG = 0.1, 30.0, 3.0
_SETTLE_DURATION_S = 1.0
"""The robot moves from the nominal pose to its own stance. The person or the patch appears after this."""
_PERSON_DEPTH, _PERSON_WIDTH, _PERSON_HEIGHT = 0.3, 0.5, 1.75
_PERSON_BOX_INDEX = 1


def _build_person_case(distance: float, camera_x: float) -> TrialCase:
    floor, near_x = build_flat_terrain(), camera_x + distance
    person = [[near_x, -_PERSON_WIDTH / 2, 0.0], [near_x + _PERSON_DEPTH, _PERSON_WIDTH / 2, _PERSON_HEIGHT]]
    terrain = replace(floor, boxes=np.concatenate([floor.boxes, np.array([person], np.float32)]))
    return TrialCase({"disturbance": "person", "distance": distance}, terrain, start_variation=0.0)


def _sample_standing(rng: np.random.Generator, metadata: Metadata) -> list[TrialCase]:
    camera_x = metadata.camera.position[0]
    imu_errors = [("y", IMU_ERROR_DEG), ("y", -IMU_ERROR_DEG), ("x", IMU_ERROR_DEG * float(rng.choice([-1, 1])))]
    return [
        TrialCase({"disturbance": "none"}),
        *(TrialCase({"disturbance": "imu", "axis": axis, "error_deg": error}) for axis, error in imu_errors),
        *(_build_person_case(distance, camera_x) for distance in sample_stratified(rng, 0.3, 0.7, 2)),
        TrialCase({"disturbance": "far_patch", "center": [round(rng.uniform(0.5, 0.7), 2), 0.5]}),
    ]


def _run_standing(loop: ClosedLoop, parameters: dict[str, Any], measurements: Measurements) -> None:
    disturbance = parameters["disturbance"]
    if disturbance == "imu":
        loop.imu_rotation = make_axis_rotation(parameters["axis"], math.radians(parameters["error_deg"]))
    if disturbance == "person":
        loop.ray_camera.set_box_visible(_PERSON_BOX_INDEX, False)
    loop.run_for(ZERO_COMMAND, _SETTLE_DURATION_S)
    if disturbance == "person":
        loop.ray_camera.set_box_visible(_PERSON_BOX_INDEX, True)
    if disturbance == "far_patch":
        loop.camera.fault, loop.camera.patch_center = "far_patch", parameters["center"]
    positions = loop.record_samples(lambda: loop.robot.root_pose[:2].copy())
    try:
        loop.run_for(ZERO_COMMAND, STANDING_DURATION_S)
    finally:
        measurements["drift"] = float(np.linalg.norm(np.array(positions) - positions[0], axis=1).max())
    if measurements["drift"] > MAX_DRIFT:
        raise TrialFailure("excess_drift")


def _score_standing(results: Sequence[TrialResult]) -> list[Criterion]:
    return [score_maximum("standing", results, "drift", MAX_DRIFT, "m")]


STANDING = BehaviourCheck("standing", _sample_standing, _run_standing, _score_standing)
