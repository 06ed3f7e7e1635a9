"""Fits a robot file's collision primitives to points on the vendor's geoms."""

from typing import Any

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from cref_cli.errors import InputError

_SOLE_THICKNESS = 0.005
"""Points this close to the lowest one are part of the sole (m)."""
_MAX_HALF_HEIGHT = 0.02
_ARCH_FRACTION = 0.4
"""The part of the sole's length that has no contact under `randomization.heel_toe_contact_fraction`."""
_MIN_HALF_LENGTH = 0.001
_MIN_RADIUS = 0.005


def fit_capsule(points: np.ndarray, direction: np.ndarray | None = None) -> dict[str, Any]:
    """Return the `capsule` table that spans `points`, shape (point_count, 3), with their mean half-width as its radius.

    The capsule lies along `direction`, or else along the longest side of the points' bounding box.
    """
    if direction is None:
        direction = np.eye(3)[np.ptp(points, axis=0).argmax()]
    axis = direction / np.linalg.norm(direction)
    first_normal = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
    first_normal /= np.linalg.norm(first_normal)
    basis = np.array([axis, first_normal, np.cross(axis, first_normal)])
    lower, upper = (points @ basis.T).min(0), (points @ basis.T).max(0)
    center, half_size = (lower + upper) / 2 @ basis, (upper - lower) / 2
    radius = max(min(half_size[1:].mean(), half_size[0]), _MIN_RADIUS)
    half_axis = axis * max(half_size[0] - radius, _MIN_HALF_LENGTH)
    return {"start": (center - half_axis).round(4), "end": (center + half_axis).round(4), "radius": round(radius, 4)}


def fit_foot(points: np.ndarray, body_name: str) -> dict[str, Any]:
    """Return the `foot` table whose bottom face has the length and the area of the sole of `points`.

    Raises:
        InputError: The lowest points do not form a sole.
    """
    bottom = points[:, 2].min(initial=np.inf)
    sole = points[points[:, 2] < bottom + _SOLE_THICKNESS, :2]
    try:
        area = ConvexHull(sole).volume
    except (QhullError, ValueError):
        raise InputError(
            f"the foot {body_name} has no level sole with every joint at 0; check that its meshes are beside the model"
        ) from None
    center, length = (sole.min(0) + sole.max(0)) / 2, np.ptp(sole[:, 0])
    half_width = area / length / 2
    half_height = min(_MAX_HALF_HEIGHT, half_width, length / 4)
    return {
        "center": np.append(center, bottom + half_height).round(4),
        "half_size": np.round([length / 2, half_width, half_height], 4),
        "arch_range": (center[0] + np.array([-0.5, 0.5]) * _ARCH_FRACTION * length).round(4),
    }
