"""Odometry and diagnostics from telemetry."""

import math

import numpy as np
import pytest

from cref_cli.deployment.diagnostics import get_command_status, get_controller_status
from cref_cli.deployment.navigation import VelocitySample
from cref_cli.deployment.odometry import OdometryEstimator
from cref_cli.deployment.telemetry import Telemetry
from cref_cli.robots.rotations import make_rpy_rotation

TELEMETRY = Telemetry(0.0, "walk", "", "", [0.5, 0, 0], [0.5, 0, 0], [0, 0, 0], [0, 0, -1], 0.0, 0.002, 0.03, 0.001, 0)


def test_odometry_follows_semicircle_with_tilted_base():
    estimator, world_to_base = OdometryEstimator(), make_rpy_rotation([0.2, -0.3, 0.0]).T
    velocity_b, gyro, gravity = (
        (world_to_base @ vector).tolist() for vector in ([0.5, 0, 0.2], [0, 0, 0.5], [0, 0, -1])
    )
    for time_s in np.linspace(0, 2 * math.pi, 315):
        yaw = math.remainder(2.0 + 0.5 * time_s, math.tau)
        estimator.update_estimate(
            TELEMETRY._replace(timestamp_s=time_s, velocity_b=velocity_b, gyro=gyro, gravity=gravity, yaw=yaw)
        )
    assert estimator.position == pytest.approx([0, 2], abs=0.015) and abs(estimator.yaw) == pytest.approx(math.pi)
    assert estimator.velocity == pytest.approx([0.5, 0, 0.5]) and estimator.distance_m == pytest.approx(math.pi)


def test_odometry_skips_invalid_readings_and_bounds_gaps():
    estimator = OdometryEstimator()
    assert estimator.update_estimate(TELEMETRY)
    assert not estimator.update_estimate(TELEMETRY._replace(timestamp_s=0.02, yaw=math.nan))
    assert estimator.update_estimate(TELEMETRY._replace(timestamp_s=0.04, velocity_b=None))
    assert not estimator.position.any()
    estimator.update_estimate(TELEMETRY._replace(timestamp_s=60.0))
    assert estimator.position == pytest.approx([0.05, 0])


@pytest.mark.parametrize(
    ("changes", "now_s", "has_exited", "expected_level", "expected_message"),
    [
        ({}, 0.1, False, "OK", "walk"),
        ({"stop_reason": "depth is stale"}, 0.1, False, "WARN", "stopped: depth is stale"),
        ({}, 0.6, False, "STALE", "no control step for over 0.5 s"),
        ({}, 0.1, True, "ERROR", "the controller has exited unexpectedly"),
        ({"mode": "damp", "exit_reason": "tilted"}, 0.6, True, "ERROR", "damped: tilted"),
        ({"mode": "damp", "exit_reason": "handed back"}, 0.6, True, "WARN", "damped: handed back"),
    ],
)
def test_controller_status(changes, now_s, has_exited, expected_level, expected_message):
    status = get_controller_status(TELEMETRY._replace(**changes), now_s, has_exited)
    assert (status.level, status.message) == (expected_level, expected_message)


def test_command_status_warns_only_for_expired_nonzero_command():
    sample = VelocitySample(0.0, (0.4, 0.0, 0.0))
    assert [get_command_status(sample, now_s).level for now_s in (0.4, 0.6)] == ["OK", "WARN"]
    assert get_command_status(VelocitySample(), 9.0).message == "idle"
