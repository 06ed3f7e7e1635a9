"""Covers a curved strip with boxes.

The strip leaves the origin along x and follows a circle of `radius` through `angle`, which is positive to the left.
"""

import math
from typing import NamedTuple

_MAX_CHORD_ANGLE = math.radians(15)
_MIN_CLEARANCE_FRACTION = 0.35
"""The path passes a landing's inner corners at no less than this fraction of its width."""


class Footprint(NamedTuple):
    """A rectangle of the strip's width that extends from `min_x` to `max_x` along the tangent at `yaw`."""

    yaw: float
    min_x: float
    max_x: float


def compute_arc_point(yaw: float, radius: float) -> tuple[float, float]:
    """Return the point of the circle at which the path's direction is `yaw`."""
    return radius * math.sin(abs(yaw)), math.copysign(radius * (1 - math.cos(yaw)), yaw)


def compute_chord_yaws(angle: float) -> list[float]:
    """Return the path's direction at the end of each of the equal chords that approximate the arc."""
    chord_count = math.ceil(abs(angle) / _MAX_CHORD_ANGLE - 1e-9)
    return [angle * (index + 1) / chord_count for index in range(chord_count)]


def cover_landing(angle: float, radius: float, width: float) -> tuple[list[Footprint], float]:
    """Cover a level turn with mitered corners of at most 90 degrees.

    Returns:
        The footprints, and how far they protrude beyond each end of the arc (m), which is 0 for right angles.
    """
    min_cos = (radius - width / 2) / (radius - _MIN_CLEARANCE_FRACTION * width)
    max_corner_angle = min(2 * math.acos(min_cos), math.pi / 2)
    corner_count = math.ceil(abs(angle) / max_corner_angle - 1e-9)
    corner_angle = abs(angle) / corner_count
    reach = (radius + width / 2) * math.tan(corner_angle / 2)
    footprints = [
        Footprint(angle * index / corner_count, -reach * (index > 0), reach * (index < corner_count))
        for index in range(corner_count + 1)
    ]
    protrusion = reach * math.cos(corner_angle) - (radius - width / 2) * math.sin(corner_angle)
    return footprints, max(round(protrusion, 9), 0.0)


def cover_tread(angle: float, radius: float, width: float, is_ascent: bool) -> Footprint:
    """Cover a wedge-shaped tread. Its lower edge is radial, and the excess lies under the next higher treads."""
    depth = (radius + width / 2) * math.sin(abs(angle))
    return Footprint(0.0, 0.0, depth) if is_ascent else Footprint(angle, -depth, 0.0)
