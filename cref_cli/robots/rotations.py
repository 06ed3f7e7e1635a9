"""Rotation matrices without scipy, which the robot's computer does not have.

The arithmetic follows `scipy.spatial.transform.Rotation` operation by operation, so the results have the same bits.
Link inertias depend on those bits, and so does the exact resumption of a stored run.
"""

import math
from collections.abc import Sequence

import numpy as np

AXES = ("x", "y", "z")


def make_axis_rotation(axis: str, angle: float) -> np.ndarray:
    """Return the matrix, shape (3, 3), of a rotation by `angle` (rad) about `axis`: "x", "y" or "z"."""
    vector = [0.0, 0.0, 0.0]
    if angle:
        vector[AXES.index(axis)] = math.sin(angle / 2) / angle * angle
    x, y, z = vector
    return _convert_quaternion(x, y, z, math.cos(angle / 2))


def make_rpy_rotation(rpy: Sequence[float]) -> np.ndarray:
    """Return the matrix, shape (3, 3), of rotations about the fixed x, y and z axes, in that order (rad)."""
    sin_roll, sin_pitch, sin_yaw = (math.sin(angle / 2) for angle in rpy)
    cos_roll, cos_pitch, cos_yaw = (math.cos(angle / 2) for angle in rpy)
    x, y, z, w = cos_pitch * sin_roll, sin_pitch * cos_roll, -sin_pitch * sin_roll, cos_pitch * cos_roll
    return _convert_quaternion(
        cos_yaw * x - sin_yaw * y, cos_yaw * y + sin_yaw * x, cos_yaw * z + sin_yaw * w, cos_yaw * w - sin_yaw * z
    )


def _convert_quaternion(x: float, y: float, z: float, w: float) -> np.ndarray:
    xx, yy, zz, ww = x * x, y * y, z * z, w * w
    return np.array(
        [
            [xx - yy - zz + ww, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), -xx + yy - zz + ww, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), -xx - yy + zz + ww],
        ]
    )
