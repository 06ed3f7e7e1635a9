"""Paths along waypoints, and the steering law of the simulated operator.

`project_onto_path` takes numpy arrays or torch tensors. The steering functions also take floats.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cref_cli.errors import InputError

CROSS_TRACK_GAIN = 0.5
"""Heading offset towards the path per unit of lateral error (rad/m)."""
MAX_HEADING_OFFSET = 0.4
"""The limit of that offset (rad)."""
HEADING_GAIN = 1.5
"""Yaw rate per unit of heading error (1/s)."""
MAX_CURVE_YAW_RATE = 0.7
"""The operator slows down until a curve needs no more than this yaw rate (rad/s)."""
MIN_CURVE_SPEED = 0.25
"""A curve does not reduce the speed below this (m/s)."""
MAX_CORNER_DEG = 135.0
"""The largest change of direction at one waypoint. Beyond it, the two legs are too close to distinguish."""
MIN_WAYPOINT_SPACING = 0.05
"""The smallest horizontal distance between consecutive waypoints (m)."""
_CORNER_REACH, _CORNER_STEP = 0.6, math.radians(15)
_SEARCH_BEHIND, _SEARCH_AHEAD = 1.5, 1.0
_SMOOTHING_LENGTH, _PREVIEW_LENGTH = 0.4, 0.4
_UNBOUNDED = 1e6
_FIELD_COUNT = 11


class PathPosition(NamedTuple):
    """A position relative to a path."""

    progress: Any
    """Along the path (m); negative before its start."""
    lateral_error: Any
    """To the left of the path (m)."""
    heading: Any
    """The path's direction, averaged over 0.4 m (rad). It is not wrapped."""
    curvature: Any
    """The mean over the next 0.4 m, positive to the left (rad/m)."""


def compute_segment_lengths(waypoints: np.ndarray) -> np.ndarray:
    """Return the horizontal distance between consecutive `waypoints` (m)."""
    return np.hypot(*np.diff(waypoints[:, :2], axis=0).T)


def round_corners(waypoints: Any) -> np.ndarray:
    """Replace each corner of more than 15 degrees by a quadratic Bezier curve that starts up to 0.6 m before it.

    Raises:
        InputError: `waypoints` is not a list of points, or violates `MIN_WAYPOINT_SPACING` or `MAX_CORNER_DEG`.
    """
    try:
        points = np.array(waypoints, dtype=float)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < 2 or not np.isfinite(points).all():
        raise InputError("waypoints must be two or more points, each of three finite numbers [x, y, z]")
    lengths, turns = compute_segment_lengths(points), np.abs(_compute_turns(points))
    if lengths[index := int(lengths.argmin())] < MIN_WAYPOINT_SPACING:
        raise InputError(
            f"waypoints[{index}] and waypoints[{index + 1}] are {lengths[index]:.3g} m apart horizontally; "
            f"expected at least {MIN_WAYPOINT_SPACING:g} m"
        )
    rounded_points = [points[0]]
    for index in range(1, len(lengths)):
        if math.degrees(turns[index]) > MAX_CORNER_DEG + 1e-6:
            raise InputError(
                f"the path turns by {math.degrees(turns[index]):.0f} degrees at waypoints[{index}]; expected at most "
                f"{MAX_CORNER_DEG:g}, so split the turn over two waypoints"
            )
        step_count = math.ceil(turns[index] / _CORNER_STEP - 1e-6)
        reach = min(_CORNER_REACH, 0.49 * lengths[index - 1], 0.49 * lengths[index]) * (step_count > 1)
        entry_offset = (points[index - 1] - points[index]) * reach / lengths[index - 1]
        exit_offset = (points[index + 1] - points[index]) * reach / lengths[index]
        fractions = np.linspace(0, 1, step_count + 1 if reach else 1)[:, None]
        rounded_points += list(points[index] + (1 - fractions) ** 2 * entry_offset + fractions**2 * exit_offset)
    return np.array([*rounded_points, points[-1]])


def build_path_segments(waypoints: np.ndarray) -> np.ndarray:
    """Tabulate the segments between `waypoints`, shape (11, segment_count). The first and last extend without end."""
    lengths = compute_segment_lengths(waypoints)
    directions = np.diff(waypoints[:, :2], axis=0).T / lengths
    start_progress = np.concatenate([[0.0], lengths[:-1].cumsum()])
    bounds = np.concatenate([[-_UNBOUNDED], start_progress[1:], [_UNBOUNDED]])
    scalars = start_progress, bounds[:-1], bounds[1:], _compute_turns(waypoints), np.arange(len(lengths))
    return np.vstack([waypoints[:-1, :2].T, directions, directions, *scalars])


def build_straight_segments(heading: float) -> np.ndarray:
    """Tabulate a straight path that leaves the origin in the direction `heading` (rad), and whose progress is x."""
    direction = math.cos(heading), math.sin(heading)
    return np.array([0.0, 0.0, *direction, 1.0, 0.0, 0.0, -_UNBOUNDED, _UNBOUNDED, heading, 0.0])[:, None]


def stack_segments(tables: list[np.ndarray]) -> np.ndarray:
    """Stack segment tables along a new first axis. The padding lies beyond every progress."""
    stacked = np.full((len(tables), _FIELD_COUNT, max(table.shape[1] for table in tables)), _UNBOUNDED)
    for index, table in enumerate(tables):
        stacked[index, :, : table.shape[1]] = table
    return stacked


def project_onto_path(segments: Any, position_w: Any, previous_progress: Any) -> PathPosition:
    """Find the nearest point of the path, from 1.5 m behind `previous_progress` to 1 m ahead of it.

    That window separates parts of a path that pass beside or above each other.

    Args:
        segments: Shape (..., 11, segment_count), from `build_path_segments` or `build_straight_segments`.
        position_w: Shape (..., 2 or more): the world x and y (m).
        previous_progress: Shape (...): a recent progress of the same robot, or 0 at the start (m).
    """
    start_x, start_y, cos, sin, axis_x, axis_y, start_progress, min_progress, max_progress, turns, indices = (
        segments[..., field_index, :] for field_index in range(_FIELD_COUNT)
    )
    offset_x, offset_y = position_w[..., 0:1] - start_x, position_w[..., 1:2] - start_y
    line_progress = start_progress + axis_x * offset_x + axis_y * offset_y
    lateral_errors = cos * offset_y - sin * offset_x
    window_start = min_progress.clip(min=previous_progress[..., None] - _SEARCH_BEHIND)
    window_end = max_progress.clip(max=previous_progress[..., None] + _SEARCH_AHEAD)
    squared_distances = (line_progress - line_progress.clip(window_start, window_end)) ** 2 + lateral_errors**2
    nearest_mask = indices == (squared_distances + _UNBOUNDED * (window_start > window_end)).argmin(-1)[..., None]
    progress = (line_progress.clip(min_progress, max_progress) * nearest_mask).sum(-1)
    turn_fractions = (progress[..., None] - min_progress) / _SMOOTHING_LENGTH + 0.5
    heading = (turns * turn_fractions.clip(0, 1)).sum(-1)
    next_heading = (turns * (turn_fractions + _PREVIEW_LENGTH / _SMOOTHING_LENGTH).clip(0, 1)).sum(-1)
    curvature = (next_heading - heading) / _PREVIEW_LENGTH
    return PathPosition(progress, (lateral_errors * nearest_mask).sum(-1), heading, curvature)


def wrap_to_pi(angle: Any) -> Any:
    """Wrap `angle` (rad) into [-pi, pi)."""
    return (angle + math.pi) % math.tau - math.pi


def compute_heading_yaw_rate(target_heading: Any, heading: Any) -> Any:
    """Return the yaw rate (rad/s) that turns from `heading` to `target_heading` (rad) by the shorter arc."""
    return HEADING_GAIN * wrap_to_pi(target_heading - heading)


def compute_path_yaw_rate(lateral_path_error: Any, heading_error: Any) -> Any:
    """Return the yaw rate (rad/s) that steers onto a straight path. It is not clamped to the command range.

    Args:
        lateral_path_error: The distance to the left of the path (m).
        heading_error: The robot's yaw minus the path's heading (rad).
    """
    offset = _clip_value(-CROSS_TRACK_GAIN * lateral_path_error, -MAX_HEADING_OFFSET, MAX_HEADING_OFFSET)
    return compute_heading_yaw_rate(offset, heading_error)


def compute_path_velocity(speed: Any, lateral_path_error: Any, heading_error: Any, curvature: Any) -> tuple[Any, Any]:
    """Return the forward speed (m/s) and the unclamped yaw rate (rad/s) that follow a path.

    Args:
        speed: The speed on a straight path (m/s).
        lateral_path_error: The distance to the left of the path (m).
        heading_error: The robot's yaw minus the path's heading (rad).
        curvature: From `project_onto_path`. At 0, the result is `speed` and `compute_path_yaw_rate`.
    """
    max_speed = _clip_value(MAX_CURVE_YAW_RATE / (abs(curvature) + 1 / _UNBOUNDED), MIN_CURVE_SPEED, _UNBOUNDED)
    speed = speed - _clip_value(speed - max_speed, 0.0, _UNBOUNDED)
    return speed, compute_path_yaw_rate(lateral_path_error, heading_error) + speed * curvature


def _clip_value(value: Any, lower: float, upper: float) -> Any:
    return min(max(value, lower), upper) if isinstance(value, float) else value.clip(lower, upper)


def _compute_turns(waypoints: np.ndarray) -> np.ndarray:
    """Return the first segment's direction, and then the change of direction at each inner waypoint (rad)."""
    step_x, step_y = np.diff(waypoints[:, :2], axis=0).T
    return wrap_to_pi(np.diff(np.arctan2(step_y, step_x), prepend=0.0))
