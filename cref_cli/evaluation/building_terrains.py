"""The terrains of `cref eval --scenes` with slopes, turns and narrow footholds. Units are m and rad."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cref_cli.terrains import features
from cref_cli.terrains.builder import TerrainBuilder
from cref_cli.terrains.terrain import Terrain

_RISER_HEIGHT, _TREAD_DEPTH = 0.17, 0.28
_RAMP_LENGTH, _RAMP_RISE = 2.0, 2.0 * math.tan(math.radians(20))
_CROSS_SLOPE = math.radians(15)
_STAIRWELL_WIDTH, _TURN_RADIUS = 1.2, 0.8
_WALL_DISTANCE = 1.1
_KERB_HEIGHT, _MAX_KERB_ANGLE = 0.15, math.radians(80)
_BEAM_WIDTH, _BEAM_LENGTH = 0.35, 3.0
_STONE_SIZE_RANGE, _STONE_STEP_RANGE, _STONE_COUNT = (0.30, 0.40), (0.30, 0.45), 8


def _build_terrain(
    add_obstacle: Callable[[TerrainBuilder, np.random.Generator, int], None], width: float, rng: np.random.Generator
) -> Terrain:
    """Call `add_obstacle` with the sign 1 and then -1, with level ground around each obstacle."""
    builder = TerrainBuilder()
    builder.add_flat(1.0)  # The start is 3 m wide, so that the protocol's offsets leave both feet on it.
    builder.width = width
    for sign in (1, -1):
        builder.add_flat(rng.uniform(1.0, 1.5))
        add_obstacle(builder, rng, sign)
    return builder.build_terrain(1.0)


def _add_ramp(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    builder.add_ramp(_RAMP_LENGTH, sign * _RAMP_RISE)


def _add_cross_slope(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    features.add_cross_slope(builder, 2.0, sign * _CROSS_SLOPE)


def _add_walled_flight(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    features.add_flight(builder, [sign * _RISER_HEIGHT] * 6, _TREAD_DEPTH, has_walls=True)


def _sample_turn_side(builder: TerrainBuilder, rng: np.random.Generator) -> float:
    """Return 1 for left or -1 for right. The second turn reverses the first."""
    return -math.copysign(1, builder.yaw) if builder.has_turned else float(rng.choice([-1, 1]))


def _add_turning_flights(angle: float, builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    risers = [sign * _RISER_HEIGHT] * 3
    features.add_flight(builder, risers, _TREAD_DEPTH, has_walls=True)
    features.add_landing(builder, _sample_turn_side(builder, rng) * angle, _TURN_RADIUS, has_walls=True)
    features.add_flight(builder, risers, _TREAD_DEPTH, has_walls=True)


def _add_winding_flight(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    angle = _sample_turn_side(builder, rng) * math.pi
    features.add_winding_flight(builder, [sign * _RISER_HEIGHT] * 10, angle, _TURN_RADIUS, has_walls=True)


def _add_kerb(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    features.add_angled_kerb(builder, _KERB_HEIGHT, sign * rng.uniform(0.0, _MAX_KERB_ANGLE))


def _add_beam(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    features.add_beam(builder, _BEAM_LENGTH, _BEAM_WIDTH)


def _add_stones(builder: TerrainBuilder, rng: np.random.Generator, sign: int) -> None:
    size, step_length = rng.uniform(*_STONE_SIZE_RANGE), rng.uniform(*_STONE_STEP_RANGE)
    features.add_stepping_stones(builder, rng, _STONE_COUNT, size, step_length)


BUILDING_TERRAINS: list[tuple[str, str, float, Callable[[np.random.Generator], Terrain]]] = [
    (terrain_type, level, size, partial(_build_terrain, add_obstacle, width))
    for terrain_type, level, size, add_obstacle, width in (
        ("stairs", "walls 1.1 m", _RISER_HEIGHT, _add_walled_flight, _WALL_DISTANCE),
        ("landing", "90 deg", _RISER_HEIGHT, partial(_add_turning_flights, math.pi / 2), _STAIRWELL_WIDTH),
        ("landing", "180 deg", _RISER_HEIGHT, partial(_add_turning_flights, math.pi), _STAIRWELL_WIDTH),
        ("winding", "180 deg", _RISER_HEIGHT, _add_winding_flight, _STAIRWELL_WIDTH),
        ("ramp", "20 deg", _RAMP_RISE, _add_ramp, 3.0),
        ("cross slope", "15 deg", math.tan(_CROSS_SLOPE), _add_cross_slope, 3.0),
        ("kerb", "any angle", _KERB_HEIGHT, _add_kerb, 3.0),
        ("beam", "35 cm", _BEAM_WIDTH, _add_beam, 3.0),
        ("stones", "30-40 cm", _STONE_SIZE_RANGE[0], _add_stones, 3.0),
    )
]
"""The first four fields of each `Scenario`. A size is a riser, a ramp's rise, the rise per metre across, or a width."""
