"""Planar odometry from the policy's velocity estimate and the IMU's orientation."""

import math

import numpy as np

from cref_cli.deployment.telemetry import Telemetry
from cref_cli.robots.rotations import make_axis_rotation

_MAX_INTERVAL_S = 0.1
"""One velocity is integrated for at most this long, because the motion during a longer gap is unknown."""


class OdometryEstimator:
    """Integrates the horizontal motion of the base, from the origin with zero yaw.

    Attributes:
        position: x and y in the odometry frame (m).
        yaw: Heading in the odometry frame (rad).
        velocity: Horizontal forward and left velocity (m/s), and yaw rate (rad/s). The linear part is zero while the
            policy does not run.
        distance_m: The length of the path.
    """

    def __init__(self) -> None:
        self.position, self.velocity = np.zeros(2), np.zeros(3)
        self.yaw = self.distance_m = 0.0
        self._previous: Telemetry | None = None

    def update_estimate(self, telemetry: Telemetry) -> bool:
        """Advance to the time of `telemetry`. If a reading is not finite, change nothing and return False."""
        velocity_b = telemetry.velocity_b or [0.0, 0.0, 0.0]
        if not np.isfinite([*velocity_b, *telemetry.gyro, *telemetry.gravity, telemetry.yaw]).all():
            return False
        previous, self._previous = self._previous or telemetry, telemetry
        gravity_x, gravity_y, gravity_z = telemetry.gravity
        pitch, roll = math.atan2(gravity_x, math.hypot(gravity_y, gravity_z)), math.atan2(-gravity_y, -gravity_z)
        tilt_rotation = make_axis_rotation("y", pitch) @ make_axis_rotation("x", roll)
        self.velocity = np.append(tilt_rotation[:2] @ velocity_b, tilt_rotation[2] @ telemetry.gyro)
        self.yaw = math.remainder(self.yaw + telemetry.yaw - previous.yaw, math.tau)
        interval_s = min(telemetry.timestamp_s - previous.timestamp_s, _MAX_INTERVAL_S)
        displacement = make_axis_rotation("z", self.yaw)[:2, :2] @ self.velocity[:2] * interval_s
        self.position = self.position + displacement
        self.distance_m += math.hypot(*displacement)
        return True
