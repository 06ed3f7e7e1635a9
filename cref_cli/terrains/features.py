"""Obstacles of given dimensions (m and rad), which the training generators and the evaluation scenarios share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cref_cli.terrains.builder import PIT_DEPTH, TerrainBuilder
from cref_cli.terrains.terrain import Obstacle

WALL_THICKNESS = 0.1
_WALL_HEIGHT = 2.2
_ROLL_INCREMENT, _ROLL_INCREMENT_LENGTH = math.radians(5), 0.3
_KERB_SIZE = (1.2, 3.0)
_STONE_SPACING = 0.02
_MAX_STONE_YAW, _MAX_STONE_HEIGHT_OFFSET = 0.35, 0.03
_WALL_PANEL_ANGLE = math.radians(30)


def add_cross_slope(builder: TerrainBuilder, length: float, angle: float) -> None:
    """Append `length` of ground rolled by `angle`, between transitions that roll by up to 5 degrees every 0.3 m."""
    start_x, obstacle_count = builder.x, len(builder.obstacles)
    transition_angles = np.linspace(0, angle, math.ceil(abs(angle) / _ROLL_INCREMENT - 1e-9) + 1)[1:-1].tolist()
    transition = [(_ROLL_INCREMENT_LENGTH, roll) for roll in transition_angles]
    for segment_length, roll in (*transition, (length, angle), *reversed(transition)):
        builder.add_ramp(segment_length, 0.0, roll)
    builder.obstacles[obstacle_count:] = [Obstacle("slope", (start_x, builder.x))]


def add_angled_kerb(builder: TerrainBuilder, height: float, angle: float) -> None:
    """Append level ground with a slab of 1.2 by 3 m on it. The path meets its long side at `angle` from the normal."""
    (depth, length), cos, sin = _KERB_SIZE, math.cos(angle), math.sin(angle)
    face_x = builder.x + length / 2 * abs(sin)
    builder.add_flat(depth * cos + length * abs(sin))
    builder.add_box(face_x + depth / 2 * cos, depth / 2 * sin, (depth, length, height), builder.z, (0.0, 0.0, angle))
    crossing_length = 1 / max(cos / depth, 2 * abs(sin) / length)
    builder.obstacles += [Obstacle("ascent", (face_x,)), Obstacle("descent", (face_x + crossing_length,))]


def add_beam(builder: TerrainBuilder, length: float, width: float) -> None:
    """Append a gap of `length` that a level beam of `width` spans."""
    _add_pillar(builder, builder.x + length / 2, 0.0, (length, width))
    builder.add_gap(length)
    builder.obstacles[-1] = replace(builder.obstacles[-1], kind="beam")


def add_stepping_stones(
    builder: TerrainBuilder,
    rng: np.random.Generator,
    stone_count: int,
    size: float,
    step_length: float,
    irregularity: float = 0.0,
) -> None:
    """Append a gap with square stones that alternate between the left and the right of the path.

    Args:
        builder: The terrain under construction.
        rng: Samples the side of the first stone, and the irregularities.
        stone_count: On both sides together. One more is centered on each edge of the gap.
        size: The side of a stone.
        step_length: The distance along the path between the centers of consecutive stones.
        irregularity: From 0 to 1. At 1, each stone is up to 3 cm higher or lower and rotated by up to 20 degrees.
    """
    first_side = rng.choice([-1, 1])
    for index in range(stone_count + 2):
        yaw, rise = irregularity * rng.uniform(-1, 1, 2) * (_MAX_STONE_YAW, _MAX_STONE_HEIGHT_OFFSET)
        lateral_offset = first_side * (-1) ** index * (size + _STONE_SPACING) / 2
        _add_pillar(builder, builder.x + index * step_length, lateral_offset, (size, size), rise, yaw)
    builder.add_gap((stone_count + 1) * step_length)
    builder.obstacles[-1] = replace(builder.obstacles[-1], kind="stones")


def add_flight(builder: TerrainBuilder, risers: Sequence[float], tread_depth: float, has_walls: bool) -> None:
    """Append straight stairs. With `has_walls`, a wall stands on each side, so that `builder.width` is free."""
    start_x, start_z = builder.x, builder.z
    builder.add_stairs(risers, tread_depth)
    for side in (-1, 1) if has_walls else ():
        lateral_offset = side * (builder.width + WALL_THICKNESS) / 2
        _add_wall(builder, (start_x + builder.x) / 2, lateral_offset, (builder.x - start_x, WALL_THICKNESS), start_z)


def add_landing(builder: TerrainBuilder, angle: float, radius: float, has_walls: bool) -> None:
    """Append a landing that turns by `angle`, which is 90 or 180 degrees either way, optionally with outer walls."""
    if has_walls:
        side, reach, is_reversal = math.copysign(1, angle), radius + builder.width / 2, abs(angle) > 0.75 * math.pi
        outer_offset, span = (builder.width + WALL_THICKNESS) / 2, reach * (1 + is_reversal)
        for lateral_offset in (-outer_offset, 2 * radius + outer_offset)[: 1 + is_reversal]:
            _add_wall(builder, builder.x + reach / 2, side * lateral_offset, (reach, WALL_THICKNESS), builder.z)
        far_x, far_offset = builder.x + reach + WALL_THICKNESS / 2, side * (span - builder.width) / 2
        _add_wall(builder, far_x, far_offset, (WALL_THICKNESS, span), builder.z)
    builder.add_turn(angle, radius)


def add_winding_flight(
    builder: TerrainBuilder, risers: Sequence[float], angle: float, radius: float, has_walls: bool
) -> None:
    """Call `builder.add_winding_stairs`. With `has_walls`, flat panels follow the outer edge."""
    start_x, start_z = builder.x, builder.z
    builder.add_winding_stairs(risers, angle, radius)
    panel_count = math.ceil(abs(angle) / _WALL_PANEL_ANGLE)
    lateral_offset = -math.copysign(builder.width + WALL_THICKNESS, angle) / 2
    panel_length = 2 * (radius + abs(lateral_offset)) * math.tan(abs(angle) / panel_count / 2)
    for index in range(panel_count if has_walls else 0):
        x = start_x + (builder.x - start_x) * (index + 0.5) / panel_count
        _add_wall(builder, x, lateral_offset, (panel_length, WALL_THICKNESS), start_z)


def _add_pillar(
    builder: TerrainBuilder,
    x: float,
    lateral_offset: float,
    size: tuple[float, float],
    rise: float = 0.0,
    yaw: float = 0.0,
) -> None:
    """Add a box of the horizontal `size` whose top is `rise` above `builder.z`."""
    builder.add_box(x, lateral_offset, (*size, PIT_DEPTH + rise), builder.z - PIT_DEPTH, (0.0, 0.0, yaw))


def _add_wall(
    builder: TerrainBuilder, x: float, lateral_offset: float, size: tuple[float, float], start_z: float
) -> None:
    """Add a wall of the horizontal `size` beside floors whose heights range from `start_z` to `builder.z`."""
    builder.add_box(x, lateral_offset, (*size, abs(builder.z - start_z) + _WALL_HEIGHT), min(builder.z, start_z))
