"""The built-in terrain types with slopes, turns and narrow footholds. Each generator appends one obstacle."""

import math

import numpy as np

from cref_cli.config.registry import register_terrain
from cref_cli.terrains import features
from cref_cli.terrains.builder import TerrainBuilder
from cref_cli.terrains.context import TerrainSampleContext

_MIN_SLOPE_DEG = 2.0
_EASIEST_BEAM_WIDTH, _EASIEST_STONE_SIZE = 0.9, 0.6
_MAX_KERB_ANGLE = math.radians(80)
_MAX_WINDER_ANGLE = math.radians(30)
_WALL_PROBABILITY = 0.5


@register_terrain("ramps")
def add_ramps(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a ramp up or down, a landing and a ramp back to the first height."""
    rng, slope_deg = context.rng, _sample_slope_deg(context, context.config.max_slope_deg)
    length = rng.uniform(1.2, 2.5)
    rise = rng.choice([-1, 1]) * length * math.tan(math.radians(slope_deg))
    builder.add_ramp(length, rise)
    builder.add_flat(context.sample_landing_length())
    builder.add_ramp(length, -rise)


@register_terrain("cross_slopes", vary_layout=False)
def add_cross_slopes(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add ground that slopes down to the left or to the right."""
    angle = math.radians(_sample_slope_deg(context, context.config.max_cross_slope_deg))
    features.add_cross_slope(builder, context.rng.uniform(1.2, 2.5), context.rng.choice([-1, 1]) * angle)


@register_terrain("turning_landings", vary_layout=False)
def add_turning_landings(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add two flights, up or down, with a landing between them that turns by 90 or 180 degrees."""
    rng = context.rng
    risers, tread_depth = _sample_risers(context, rng.integers(3, 6)), rng.uniform(*context.config.tread_depth_range)
    has_walls, radius = rng.random() < _WALL_PROBABILITY, _sample_turn_radius(builder, rng)
    features.add_flight(builder, risers, tread_depth, has_walls)
    features.add_landing(builder, _limit_turn(builder, rng, rng.choice([0.5, 1.0]) * math.pi), radius, has_walls)
    features.add_flight(builder, risers, tread_depth, has_walls)


@register_terrain("winding_stairs", vary_layout=False)
def add_winding_stairs(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a flight, up or down, of two straight treads and then wedges that turn by 90 to 180 degrees."""
    rng = context.rng
    tread_depth, radius = rng.uniform(*context.config.tread_depth_range), _sample_turn_radius(builder, rng)
    angle = _limit_turn(builder, rng, rng.choice([0.5, 0.75, 1.0]) * math.pi)
    tread_count = max(int(abs(angle) * radius / tread_depth), math.ceil(abs(angle) / _MAX_WINDER_ANGLE - 1e-9))
    risers = _sample_risers(context, tread_count + 1)
    builder.add_stairs(risers[:2], tread_depth)
    builder.add_flat(tread_depth)
    features.add_winding_flight(builder, risers, angle, radius, rng.random() < _WALL_PROBABILITY)


@register_terrain("angled_kerbs", vary_layout=False)
def add_angled_kerbs(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a slab of one riser's height, which the path meets at up to 80 degrees from the normal."""
    builder.width, height = 3.0, context.sample_size(context.config.riser_height_range)
    features.add_angled_kerb(builder, height, context.rng.uniform(-_MAX_KERB_ANGLE, _MAX_KERB_ANGLE))


@register_terrain("beams", vary_layout=False)
def add_beams(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a beam of 1.5 to 3 m across a gap. It narrows from 0.9 m as the level rises."""
    min_width = context.config.min_beam_width
    width = context.sample_size((max(_EASIEST_BEAM_WIDTH, min_width), min_width))
    features.add_beam(builder, context.rng.uniform(1.5, 3.0), width)


@register_terrain("stepping_stones", vary_layout=False)
def add_stepping_stones(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add 4 to 8 stones across a gap. They shrink from 0.6 m and move apart as the level rises."""
    rng, config = context.rng, context.config
    final_size = config.min_stone_size * rng.uniform(1.0, 4 / 3)
    size = context.sample_size((max(_EASIEST_STONE_SIZE, final_size), final_size))
    min_step_length = size / 2 + 0.02
    max_step_length = max(config.max_stone_step_length * rng.uniform(0.65, 1.0), min_step_length)
    step_length = context.sample_size((min_step_length, max_step_length))
    irregularity = context.difficulty * context.sample_variation()
    features.add_stepping_stones(builder, rng, int(rng.integers(4, 9)), size, step_length, irregularity)


def _sample_slope_deg(context: TerrainSampleContext, max_slope_deg: float) -> float:
    return context.sample_size((min(_MIN_SLOPE_DEG, max_slope_deg), max_slope_deg))


def _sample_risers(context: TerrainSampleContext, riser_count: int | np.integer) -> list[float]:
    return [context.rng.choice([-1, 1]) * context.sample_size(context.config.riser_height_range)] * int(riser_count)


def _sample_turn_radius(builder: TerrainBuilder, rng: np.random.Generator) -> float:
    """Leave room for two walls between the flights on either side of a 180 degree turn."""
    return builder.width / 2 + features.WALL_THICKNESS + rng.uniform(0.0, 0.15)


def _limit_turn(builder: TerrainBuilder, rng: np.random.Generator, magnitude: float) -> float:
    """Return a turn of up to `magnitude` (rad) after which the path cannot cross itself.

    The yaw stays between 0 and 180 degrees on the side of the first turn, so the world y is monotonic.
    """
    if not builder.has_turned:
        return float(rng.choice([-1, 1]) * magnitude)
    side, yaw = math.copysign(1, builder.compute_world_point(builder.x)[1]), abs(builder.yaw)
    return side * (-min(magnitude, yaw) if yaw > math.pi / 2 - 1e-6 else min(magnitude, math.pi - yaw))
