"""Measures the walkable surface at a scene's waypoints and along its path. Units are m."""

import math

import numpy as np

from cref_cli.errors import InputError
from cref_cli.terrains.paths import compute_segment_lengths
from cref_cli.terrains.scenes.triangles import SurfaceQuery

WAYPOINT_TOLERANCE = 0.15
"""The largest vertical distance between a waypoint and the floor."""
START_OFFSETS = (0.3, 0.2, 0.1, 0.0)
_HEADROOM_RANGE = (0.3, 1.0)
"""A surface with another one this far above it is not a floor."""
_MIN_FLOOR_NORMAL_Z = 0.45
_WAYPOINT_PROBE_RADII = (0.06, 0.12)
_FOOTPRINT_RADIUS, _BODY_RADIUS = 0.2, 0.35
_BODY_HEIGHTS = (0.1, 0.4, 0.7, 1.0)
_LEVEL_TOLERANCE, _MIN_LEVEL_FRACTION = 0.03, 0.9
_TRACE_SPACING, _MAX_STEP_HEIGHT = 0.05, 0.65
_MAX_SEARCH_HEIGHT = 1000.0
_UP = np.array([0.0, 0.0, 1.0])


def find_floor_height(query: SurfaceQuery, point: np.ndarray, tolerance: float) -> float | None:
    """Return the z of a floor within `tolerance` of `point`, or None. A small hole at `point` is ignored."""
    reach = np.array([_WAYPOINT_PROBE_RADII[-1]] * 2 + [tolerance + _HEADROOM_RANGE[1]])
    query = query.crop_to_box(point - reach, point + reach)
    floor_query = query.select_by_slope(_MIN_FLOOR_NORMAL_Z)
    for offset in _make_probe_offsets(_WAYPOINT_PROBE_RADII, 8):
        if len(heights := floor_query.find_heights(point + offset, tolerance)):
            floor_point = np.array([*(point + offset)[:2], heights.max()])
            if not len(query.intersect_segment(*(floor_point + height * _UP for height in _HEADROOM_RANGE))[0]):
                return float(heights.max())
    return None


def describe_waypoint_error(query: SurfaceQuery, index: int, point: np.ndarray) -> str:
    """Return the message for `waypoints[index]`, which is `point` and has no floor within `WAYPOINT_TOLERANCE`."""
    heights = np.unique(query.find_heights(point, _MAX_SEARCH_HEIGHT).round(2)) + 0.0
    floor_heights = [z for z in heights if find_floor_height(query, np.array([*point[:2], z]), 0.01) is not None]
    if floor_heights:
        nearest_z = min(floor_heights, key=lambda z: abs(z - point[2]))
        detail = f"the nearest floor at that x and y has z = {nearest_z:g}; the tolerance is {WAYPOINT_TOLERANCE:g} m"
    else:
        ranges = [
            f"{query.triangles[..., axis].min():.2f} to {query.triangles[..., axis].max():.2f}" for axis in (0, 1)
        ]
        detail = f"there is no floor at that x and y; the scene has x from {ranges[0]} and y from {ranges[1]}"
    return f"waypoints[{index}] = {point.tolist()} is off the surface: {detail}"


def measure_start(query: SurfaceQuery, point: np.ndarray) -> tuple[float, float]:
    """Return the largest of `START_OFFSETS` at which a robot near `point` stands clear, and the floor's highest z.

    Raises:
        InputError: A robot does not fit even at `point` itself.
    """
    floor_z = find_floor_height(query, point, WAYPOINT_TOLERANCE)
    center = np.array([*point[:2], point[2] if floor_z is None else floor_z])
    query = query.crop_to_box(center - 1.5, center + 1.5)
    for start_offset in START_OFFSETS:
        distance = math.sqrt(2) * start_offset  # The offset applies to both horizontal axes.
        radius = distance + _FOOTPRINT_RADIUS
        probes = center + _make_probe_offsets((radius / 2, radius), 16)
        heights = np.array([query.find_heights(probe, _BODY_HEIGHTS[1]).max(initial=-np.inf) for probe in probes])
        level_mask = np.abs(heights - center[2]) <= _LEVEL_TOLERANCE
        is_level = level_mask.mean() >= _MIN_LEVEL_FRACTION and heights.max() <= center[2] + _LEVEL_TOLERANCE
        if is_level and not any(
            len(query.intersect_segment(center + height * _UP, center + height * _UP + offset)[0])
            for height in _BODY_HEIGHTS
            for offset in _make_probe_offsets((distance + _BODY_RADIUS,), 16)[1:]
        ):
            return start_offset, float(heights.max())
    raise InputError(
        f"the robot cannot stand at the start, {(point.round(3) + 0.0).tolist()}: it needs level floor for "
        f"{_FOOTPRINT_RADIUS:g} m and no obstacle for {_BODY_RADIUS:g} m around it; move waypoints[0], or begin with "
        "a longer flat piece"
    )


def trace_floor(query: SurfaceQuery, waypoints: np.ndarray) -> np.ndarray:
    """Follow the floor under the path, step by step, so that other storeys are ignored.

    Returns:
        The progress, x, y and floor z every 5 cm or less, shape (sample_count, 4). Over a gap, z is NaN.
    """
    waypoint_progress = np.concatenate([[0.0], compute_segment_lengths(waypoints).cumsum()])
    progress = np.linspace(0, waypoint_progress[-1], math.ceil(waypoint_progress[-1] / _TRACE_SPACING) + 1)
    points = np.column_stack([np.interp(progress, waypoint_progress, values) for values in waypoints.T])
    floor_heights, previous_z = np.full(len(points), np.nan), waypoints[0, 2]
    for index, (x, y, path_z) in enumerate(points):
        for reference_z in (previous_z, path_z):  # The second finds the floor again after a large hole in a flight.
            if len(heights := query.find_heights(np.array([x, y, reference_z]), _MAX_STEP_HEIGHT)):
                floor_heights[index] = previous_z = heights.max()
                break
    return np.column_stack([progress, points[:, :2], floor_heights])


def _make_probe_offsets(radii: tuple[float, ...], angle_count: int) -> np.ndarray:
    """Return the origin and `angle_count` points on a horizontal circle of each radius, shape (probe_count, 3)."""
    angles = np.arange(angle_count) * math.tau / angle_count
    directions = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    return np.vstack([np.zeros(3), *(radius * directions for radius in radii)])
