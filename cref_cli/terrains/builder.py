"""Builds a terrain segment by segment along its path. Units are m and rad."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cref_cli.errors import InputError
from cref_cli.terrains import turns
from cref_cli.terrains.shapes import compute_bounds, make_rotation
from cref_cli.terrains.terrain import Obstacle, Terrain

__all__ = ["PIT_DEPTH", "RUNOUT_LENGTH", "Obstacle", "Terrain", "TerrainBuilder", "build_flat_terrain"]

PIT_DEPTH = 1.2
"""The depth, below the lowest walkable surface, of the floor under gaps and beside the terrain."""
RUNOUT_LENGTH = 4.0
"""The length of ground behind the start and beyond the goal, which keeps the terrain's ends out of view."""
_SLAB_THICKNESS = 0.04
_MIN_STANDING_TREAD_DEPTH = 0.25
_HANDRAIL_HEIGHT, _HANDRAIL_THICKNESS = 0.9, 0.05
_MAX_SLOPE, _MAX_WINDER_ANGLE = math.radians(60), math.radians(45)
_Point = tuple[float, float, float]


class _Frame(NamedTuple):
    """A straight part of the path. At progress `x` it is at `world_x` and `world_y`, in the direction `yaw`."""

    x: float = 0.0
    world_x: float = 0.0
    world_y: float = 0.0
    yaw: float = 0.0

    def compute_world_point(self, x: float, lateral_offset: float) -> tuple[float, float]:
        cos, sin, distance = math.cos(self.yaw), math.sin(self.yaw), x - self.x
        return (
            self.world_x + cos * distance - sin * lateral_offset,
            self.world_y + sin * distance + cos * lateral_offset,
        )

    def follow_arc(self, x: float, yaw: float, radius: float) -> "_Frame":
        """Return the tangent frame, at the same progress, after turning through `yaw` from the progress `x`."""
        forward, left = turns.compute_arc_point(yaw, radius)
        return _Frame(x, *self.compute_world_point(x + forward, left), self.yaw + yaw)


@dataclass
class TerrainBuilder:
    """Appends segments along the path, from the origin onwards. Other attributes are those of `Terrain`.

    Attributes:
        width: The width of raised segments.
        ground_width: The width at ground level, if it exceeds `width`.
        x: The progress at which the last segment ends.
        z: The height at which it ends.
        floor_thickness: Segments extend this far below their surface, or to the pit's floor. A finite value lets the
            path pass over itself.
        runout_length: The length of ground behind the start and beyond the goal.
    """

    width: float = 3.0
    ground_width: float = 0.0
    heading: float = 0.0
    x: float = 0.0
    z: float = 0.0
    boxes: list[tuple[_Point, _Point]] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    tread_centers: list[tuple[float, float]] = field(default_factory=list)
    hazard_x: float = math.inf
    floor_thickness: float = math.inf
    runout_length: float = RUNOUT_LENGTH
    rotations: dict[int, np.ndarray] = field(default_factory=dict)
    _frames: list[_Frame] = field(default_factory=lambda: [_Frame()])
    _waypoints: list[_Point] = field(default_factory=lambda: [(0.0, 0.0, 0.0)])
    _min_z: float = 0.0

    @property
    def has_turned(self) -> bool:
        """Whether the path has left its initial direction."""
        return len(self._frames) > 1

    @property
    def yaw(self) -> float:
        """The sum of the turns so far."""
        return self._frames[-1].yaw

    def compute_world_point(self, x: float) -> tuple[float, float]:
        """Return the world x and y of the last straight part of the path at the progress `x`, for a `heading` of 0."""
        return self._frames[-1].compute_world_point(x, 0.0)

    def add_flat(self, length: float) -> None:
        """Append `length` of level ground at the current height."""
        _check_length("add_flat", "length", length)
        self._add_segment(length)

    def add_stairs(
        self,
        risers: Sequence[float],
        tread_depth: float,
        nosing: float = 0.0,
        open_risers: bool = False,
        handrails: bool = False,
    ) -> None:
        """Append a flight of stairs. Call `add_flat` next, for the landing.

        Args:
            risers: The height of each riser, negative for a descent. A single riser is the face of a platform.
            tread_depth: The distance between risers.
            nosing: How far each tread overhangs its riser.
            open_risers: Whether the treads are slabs with nothing between them.
            handrails: Whether there is a handrail on each side.
        """
        _check_risers("add_stairs", risers)
        _check_length("add_stairs", "tread_depth", tread_depth)
        edges = tuple(self.x + index * tread_depth for index in range(len(risers)))
        is_ascent, ground_z = risers[0] > 0, min(round(self.z + min(sum(risers), 0.0), 9), 0.0)
        self.obstacles.append(Obstacle("ascent" if is_ascent else "descent", edges))
        for index, riser in enumerate(risers[:-1]):
            self.z += riser
            start_x, end_x = self.x, self.x + tread_depth
            if tread_depth >= _MIN_STANDING_TREAD_DEPTH and not self.heading and not self.has_turned:
                self.tread_centers.append((start_x + tread_depth / 2, self.z))
            if open_risers or nosing:
                slab_range = start_x - nosing * is_ascent, end_x + nosing * (not is_ascent)
                self._add_path_box(*slab_range, self.width, self.z - _SLAB_THICKNESS, self.z)
            if handrails:
                self._add_handrails(start_x, end_x, has_post=index % 2 == 0)
            if open_risers:
                self.x = end_x
            else:
                self._add_segment(tread_depth, has_side_ground=False)
        if len(risers) > 1 and (open_risers or self.ground_width > self.width):
            self._add_path_box(edges[0], edges[-1], max(self.width, self.ground_width), None, ground_z)
        self.z = round(self.z + risers[-1], 9) + 0.0

    def add_winding_stairs(self, risers: Sequence[float], angle: float, radius: float) -> None:
        """Append a flight whose treads are wedges. Call `add_flat` before and after it, for the landings.

        Args:
            risers: The height of each riser, negative for a descent. There are at least two.
            angle: The turn from the first riser to the last, positive to the left. At most 45 degrees per tread.
            radius: Of the path; at least half of `width`.
        """
        _check_risers("add_winding_stairs", risers)
        self._check_turn("add_winding_stairs", angle, radius)
        if abs(angle) > _MAX_WINDER_ANGLE * (len(risers) - 1) + 1e-9:
            raise InputError(
                f"add_winding_stairs: {len(risers)} risers cannot turn by {math.degrees(angle):g} degrees; "
                "expected at most 45 degrees per tread"
            )
        tread_angle, edges = angle / (len(risers) - 1), [self.x]
        for riser in risers[:-1]:
            self.z += riser
            self._add_arc(tread_angle, radius, [turns.cover_tread(tread_angle, radius, self.width, riser > 0)])
            edges.append(self.x)
        self.obstacles.append(Obstacle("ascent" if risers[0] > 0 else "descent", tuple(edges)))
        self.z = round(self.z + risers[-1], 9) + 0.0

    def add_turn(self, angle: float, radius: float | None = None) -> None:
        """Append a level landing on which the path turns. At the default radius, a right angle makes it a square.

        Args:
            angle: Positive to the left.
            radius: Of the path; at least half of `width`, which is the default.
        """
        radius = self.width / 2 if radius is None else radius
        self._check_turn("add_turn", angle, radius)
        footprints, margin = turns.cover_landing(angle, radius, self.width)
        start_x = self.x
        if margin or not self.boxes:
            self._add_segment(margin)
        self._add_arc(angle, radius, footprints)
        if margin:
            self._add_segment(margin)
        self.obstacles.append(Obstacle("turn", (start_x, self.x)))

    def add_ramp(self, length: float, rise: float, cross_slope: float = 0.0) -> None:
        """Append an inclined plane. Neither slope may exceed 60 degrees.

        Args:
            length: The horizontal extent along the path.
            rise: The height of its end above its start.
            cross_slope: The roll about the path; positive raises the left side.
        """
        if not (0 < length < math.inf and abs(math.atan2(rise, length)) <= _MAX_SLOPE >= abs(cross_slope)):
            raise InputError(
                f"add_ramp: length = {length}, rise = {rise}, cross_slope = {cross_slope}; expected a positive length "
                "and slopes of at most 60 degrees"
            )
        if not self.boxes:
            self._add_segment(0.0)
        rotation = make_rotation(cross_slope, -math.atan2(rise, length))
        width, slope = self.width / math.cos(cross_slope), math.tan(self.heading)
        side_rise = self.width / 2 * abs(math.tan(cross_slope))
        thickness = min(self.floor_thickness, abs(rise) + 2 * side_rise + _SLAB_THICKNESS)
        half_size = np.array([math.hypot(length, rise), width + length * abs(slope), thickness]) / 2
        center_x = self.x + length / 2
        center = np.array([center_x, center_x * slope, self.z + rise / 2]) - half_size[2] * rotation[:, 2]
        self._append_box(self._frames[-1], tuple(center - half_size), tuple(center + half_size), rotation)
        if self.floor_thickness == math.inf:
            base_z = self.z + min(rise, 0.0) - side_rise
            self._add_path_box(self.x, self.x + length, self.width, None, base_z - _SLAB_THICKNESS)
            self._add_side_ground(self.x, self.x + length, base_z)
        self._min_z = min(self._min_z, self.z + min(rise, 0.0) - side_rise)
        self.obstacles.append(Obstacle("slope", (self.x, self.x + length)))
        self.x, self.z = self.x + length, round(self.z + rise, 9) + 0.0

    def add_gap(self, width: float, rise: float = 0.0) -> None:
        """Append a gap down to the pit's floor. Call `add_flat` next, for the far side.

        Args:
            width: The extent along the path.
            rise: The height of the far side above the near side.
        """
        _check_length("add_gap", "width", width)
        if not math.isfinite(rise):
            raise InputError(f"add_gap: rise = {rise}; expected a finite height")
        self.obstacles.append(Obstacle("gap", (self.x, self.x + width)))
        self.x += width
        self.z += rise

    def add_box(
        self,
        x: float,
        lateral_offset: float,
        size: Sequence[float],
        base_height: float = 0.0,
        rotation: Sequence[float] = (0.0, 0.0, 0.0),
    ) -> None:
        """Add a box anywhere along the path built so far, or straight ahead of it, without advancing the builder.

        Args:
            x: The progress at its center.
            lateral_offset: The distance of its center to the left of the path.
            size: Its extents along the path, across it and upwards.
            base_height: The z of the surface that it stands on.
            rotation: The roll, pitch and yaw about its center, relative to the path.
        """
        if len(size) != 3 or not (0 < size[0] < math.inf and 0 < size[1] < math.inf and 0 <= size[2] < math.inf):
            raise InputError(f"add_box: size = {tuple(size)}; expected a positive length, width and height")
        if len(rotation) != 3:
            raise InputError(f"add_box: rotation = {tuple(rotation)}; expected a roll, a pitch and a yaw")
        frame = next((frame for frame in reversed(self._frames) if frame.x <= x), self._frames[0])
        bottom_z, top_z = base_height - _SLAB_THICKNESS, base_height + size[2]
        corners = self._compute_corners(x - size[0] / 2, x + size[0] / 2, size[1], bottom_z, top_z, lateral_offset)
        self._append_box(frame, *corners, make_rotation(*rotation) if any(rotation) else None)

    def add_world_box(
        self, center: Sequence[float], size: Sequence[float], rotation: Sequence[float] = (0.0, 0.0, 0.0)
    ) -> None:
        """Add a box of extents `size` at the world position `center`, with the roll, pitch and yaw `rotation`."""
        values = center, size, rotation
        if any(len(value) != 3 for value in values) or not np.isfinite(values).all() or min(size) <= 0:
            raise InputError(
                f"add_world_box: center = {tuple(center)}, size = {tuple(size)}, rotation = {tuple(rotation)}; "
                "expected three finite numbers each, and a positive size"
            )
        lower, upper = (tuple(np.add(center, np.multiply(size, sign))) for sign in (-0.5, 0.5))
        self._append_box(_Frame(), lower, upper, make_rotation(*rotation))

    def build_terrain(self, final_length: float) -> Terrain:
        """Append `final_length` of level ground up to the goal, then the runout and the pit's floor."""
        goal_x = self.x + final_length
        self._add_waypoint(goal_x)
        self._add_segment(final_length + self.runout_length)
        pit_z = round(self._min_z, 6) - PIT_DEPTH
        boxes = np.array(self.boxes, dtype=np.float32)
        boxes[boxes[:, 0, 2] == -math.inf, 0, 2] = pit_z
        pit = np.array(self._compute_corners(-self.runout_length - 3, self.x + 3, 20.0, pit_z - 1, pit_z))
        if self.has_turned:
            bounds = compute_bounds(boxes, self.rotations)[..., :2]
            pit[:, :2] = bounds.min((0, 1)) - 3, bounds.max((0, 1)) + 3
        return Terrain(
            boxes=np.concatenate([boxes, pit[None]], dtype=np.float32),
            goal_x=goal_x,
            heading=self.heading,
            half_width=self.width / 2,
            ground_height=round(self._min_z, 6) + 0.0,
            obstacles=tuple(self.obstacles),
            tread_centers=tuple(self.tread_centers),
            hazard_x=self.hazard_x,
            rotations=dict(self.rotations),
            waypoints=np.array(self._waypoints) if self.has_turned else None,
        )

    def _check_turn(self, method: str, angle: float, radius: float) -> None:
        if not (1e-3 <= abs(angle) <= 10 * math.tau and 0 < self.width / 2 <= radius + 1e-9 < math.inf):
            raise InputError(
                f"{method}: angle = {angle:g} rad, radius = {radius:g}; expected a nonzero angle of at most 10 "
                f"revolutions, and a finite radius of at least half the width of {self.width:g}"
            )
        if self.heading:
            raise InputError(
                f"{method}: heading = {self.heading:g}; expected 0, so register the terrain type with vary_layout=False"
            )

    def _add_waypoint(self, x: float) -> None:
        point = self.compute_world_point(x)
        if math.dist(point, self._waypoints[-1][:2]) > 1e-6:
            self._waypoints.append((*point, self.z))

    def _add_arc(self, angle: float, radius: float, footprints: Sequence[turns.Footprint]) -> None:
        """Add a floor at each of `footprints`, and advance along the chords of the arc."""
        start_frame, start_x = self._frames[-1], self.x
        for yaw, min_x, max_x in footprints:
            frame = start_frame.follow_arc(start_x, yaw, radius)
            self._append_box(frame, *self._compute_corners(start_x + min_x, start_x + max_x, self.width, None, self.z))
        self._min_z = min(self._min_z, self.z)
        self._add_waypoint(start_x)
        for yaw in turns.compute_chord_yaws(angle):
            frame = start_frame.follow_arc(start_x, yaw, radius)
            self.x += math.dist((frame.world_x, frame.world_y), self._waypoints[-1][:2])
            self._frames.append(frame._replace(x=self.x))
            self._add_waypoint(self.x)

    def _add_segment(self, length: float, has_side_ground: bool = True) -> None:
        start_x, end_x = self.x - self.runout_length * (not self.boxes), self.x + length
        if end_x > start_x and (self.z > 0 or self.ground_width <= self.width or (self.z < 0 and not has_side_ground)):
            self._add_path_box(start_x, end_x, self.width, None, self.z)
        if end_x > start_x and has_side_ground:
            self._add_side_ground(start_x, end_x, self.z)
        self.x, self._min_z = end_x, min(self._min_z, self.z)

    def _add_side_ground(self, start_x: float, end_x: float, max_z: float) -> None:
        if self.ground_width > self.width:
            self._add_path_box(start_x, end_x, self.ground_width, None, min(0.0, max_z))

    def _add_handrails(self, start_x: float, end_x: float, has_post: bool) -> None:
        top_z, thickness = self.z + _HANDRAIL_HEIGHT, _HANDRAIL_THICKNESS
        for lateral_offset in (-self.width / 2, self.width / 2):
            self._add_path_box(start_x, end_x, thickness, top_z - thickness, top_z, lateral_offset)
            if has_post:
                self._add_path_box(start_x, start_x + thickness, thickness, self.z, top_z, lateral_offset)

    def _add_path_box(
        self, start_x: float, end_x: float, width: float, bottom_z: float | None, top_z: float, offset: float = 0.0
    ) -> None:
        self._append_box(self._frames[-1], *self._compute_corners(start_x, end_x, width, bottom_z, top_z, offset))

    def _compute_corners(
        self, start_x: float, end_x: float, width: float, bottom_z: float | None, top_z: float, offset: float = 0.0
    ) -> tuple[_Point, _Point]:
        """Cover `width` at `offset` left of the path, even if `heading` is not 0. `bottom_z` is None for a floor."""
        slope = math.tan(self.heading)
        min_y, max_y = sorted((start_x * slope, end_x * slope))
        bottom_z = top_z - self.floor_thickness if bottom_z is None else bottom_z
        return (start_x, min_y + offset - width / 2, bottom_z), (end_x, max_y + offset + width / 2, top_z)

    def _append_box(self, frame: _Frame, lower: _Point, upper: _Point, rotation: np.ndarray | None = None) -> None:
        """Transform a box from `frame` to the world. A yaw by right angles leaves it axis-aligned."""
        if rotation is None and frame == _Frame():
            self.boxes.append((lower, upper))
            return
        rotation = make_rotation(yaw=frame.yaw) @ (np.eye(3) if rotation is None else rotation)
        x, y = frame.compute_world_point((lower[0] + upper[0]) / 2, (lower[1] + upper[1]) / 2)
        half_x, half_y, bottom_z, top_z = (upper[0] - lower[0]) / 2, (upper[1] - lower[1]) / 2, lower[2], upper[2]
        if rotation[2, 2] < 1 - 1e-12 or abs(rotation[0, 0] * rotation[0, 1]) > 1e-9:
            self.rotations[len(self.boxes)] = rotation
        elif abs(rotation[0, 1]) > 0.5:
            half_x, half_y = half_y, half_x
        self.boxes.append(((x - half_x, y - half_y, bottom_z), (x + half_x, y + half_y, top_z)))


def build_flat_terrain(size: float = 60.0) -> Terrain:
    """Build an open, level floor with no path.

    Args:
        size: The side of the square, which is centered on the origin.
    """
    boxes = np.array([[[-size / 2, -size / 2, -1.0], [size / 2, size / 2, 0.0]]], dtype=np.float32)
    return Terrain(boxes, goal_x=size / 2, half_width=size / 2, is_open=True)


def _check_risers(method: str, risers: Sequence[float]) -> None:
    if not len(risers):
        raise InputError(f"{method}: risers is empty; give at least one height")
    if not np.isfinite(risers).all():
        raise InputError(f"{method}: risers = {list(risers)}; expected finite heights")


def _check_length(method: str, parameter: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise InputError(f"{method}: {parameter} = {value}; expected a finite length of at least 0")
