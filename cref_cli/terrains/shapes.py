"""Oriented boxes. A box is its lower and upper corner, shape (2, 3), and a rotation about its center."""

import itertools
from collections.abc import Mapping

import numpy as np

from cref_cli.errors import InputError

_CORNER_INDICES = np.array(list(itertools.product((0, 1), repeat=3)))


def make_rotation(roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0) -> np.ndarray:
    """Return the matrix that rotates by `roll` about x, then by `pitch` about y, then by `yaw` about z (rad)."""
    if not np.isfinite([roll, pitch, yaw]).all():
        raise InputError(f"rotation = {(roll, pitch, yaw)}; expected a finite roll, pitch and yaw")
    (cos_x, cos_y, cos_z), (sin_x, sin_y, sin_z) = np.cos([roll, pitch, yaw]), np.sin([roll, pitch, yaw])
    about_x = np.array([[1, 0, 0], [0, cos_x, -sin_x], [0, sin_x, cos_x]])
    about_y = np.array([[cos_y, 0, sin_y], [0, 1, 0], [-sin_y, 0, cos_y]])
    return np.array([[cos_z, -sin_z, 0], [sin_z, cos_z, 0], [0, 0, 1]]) @ about_y @ about_x


def compute_quaternions(matrices: np.ndarray) -> np.ndarray:
    """Convert rotation matrices, shape (count, 3, 3), to w, x, y, z, shape (count, 4)."""
    from scipy.spatial.transform import Rotation  # Profile validation imports this module, and scipy loads slowly.

    return Rotation.from_matrix(matrices).as_quat(scalar_first=True) if len(matrices) else np.zeros((0, 4))


def compute_corners(boxes: np.ndarray, rotations: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return the corners of `boxes`, shape (box_count, 8, 3). Bits 2, 1 and 0 of the index select upper x, y and z."""
    corners = boxes[:, _CORNER_INDICES, np.arange(3)]
    for index, matrix in rotations.items():
        center = boxes[index].mean(0)
        corners[index] = center + (corners[index] - center) @ matrix.T
    return corners


def compute_bounds(boxes: np.ndarray, rotations: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return the axis-aligned bounding box of each of `boxes`, with their shape."""
    if not rotations:
        return boxes
    corners = compute_corners(boxes, rotations)
    return np.stack([corners.min(1), corners.max(1)], 1)
