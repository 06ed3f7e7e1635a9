"""The built-in terrain types. Each generator appends one obstacle; `sampling.generate_terrain` calls it repeatedly."""

import math
from dataclasses import replace

import numpy as np

from cref_cli.config.registry import register_terrain
from cref_cli.terrains import building_generators  # noqa: F401 (The import registers its terrain types.)
from cref_cli.terrains.builder import PIT_DEPTH, TerrainBuilder, build_flat_terrain
from cref_cli.terrains.context import TerrainSampleContext

_MIN_OPEN_RISER_HEIGHT = 0.06

# "flat" has no path and no obstacles, so `generate_terrain` calls it once, without a builder.
register_terrain("flat", follows_level=False)(build_flat_terrain)


@register_terrain("stairs")
def add_stairs(
    builder: TerrainBuilder,
    context: TerrainSampleContext,
    handrails: bool = False,
    riser_count_range: tuple[int, int] = (3, 8),
) -> None:
    """Add an ascending flight, a landing and a descending flight.

    Args:
        builder: The terrain under construction.
        context: The source of random dimensions.
        handrails: Whether to require handrails, which are otherwise a variation. An angled path never has them.
        riser_count_range: Risers per flight; the upper bound is exclusive.
    """
    rng, (min_depth, max_depth) = context.rng, context.config.tread_depth_range
    risers = np.full(rng.integers(*riser_count_range), context.sample_size(context.config.riser_height_range))
    if context.sample_variation():
        risers *= rng.uniform(0.7, 1.0, len(risers))
    tread_depth = rng.triangular(min_depth, min_depth + (max_depth - min_depth) / 5, max_depth + 1e-9)
    open_risers = context.sample_variation() and risers.min() > _MIN_OPEN_RISER_HEIGHT
    nosing = rng.uniform(0.0, 0.03) * (context.sample_variation() and risers.min() > _MIN_OPEN_RISER_HEIGHT)
    handrails = (context.sample_variation() or handrails) and not builder.heading
    if handrails:
        builder.width = min(builder.width, rng.uniform(1.2, 2.2))
    builder.add_stairs(list(risers), tread_depth, nosing, open_risers, handrails)
    builder.add_flat(context.sample_landing_length())
    builder.add_stairs(list(-risers), tread_depth, nosing, open_risers, handrails)


@register_terrain("stairs_with_handrails")
def add_stairs_with_handrails(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add stairs between handrails that are 1.2 to 1.6 m apart."""
    builder.width = min(builder.width, context.rng.uniform(1.2, 1.6))
    add_stairs(builder, context, handrails=True)


@register_terrain("long_stairs")
def add_long_stairs(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add flights of 8 to 16 risers."""
    add_stairs(builder, context, riser_count_range=(8, 17))


@register_terrain("stairs_with_walls")
def add_stairs_with_walls(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add stairs with a wall on one or both sides, 0.55 to 0.9 m from the path."""
    rng, start_x = context.rng, builder.x
    add_stairs(builder, context)
    length, thickness = builder.x - start_x + 0.5, 0.1
    for side in () if builder.heading else rng.permutation([-1, 1])[: 1 + (rng.random() < 0.6)]:
        lateral_offset = side * (rng.uniform(0.55, 0.9) + thickness / 2)
        builder.add_box(start_x + length / 2, lateral_offset, (length, thickness, rng.uniform(2.0, 3.5)))


@register_terrain("hazard", follows_level=False)
def add_hazard(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a wall, a block of 0.55 m or more, or a drop with no far side within 1.4 m. The robot must stop."""
    rng = context.rng
    if rng.random() < 0.3:
        add_mixed(builder, context)
        builder.add_flat(0.8)
    builder.add_flat(rng.uniform(0.9, 2.0))
    builder.hazard_x = min(builder.hazard_x, builder.x)
    if rng.random() < 0.35:  # Drops get the larger fraction, because they resemble the edge of a gap or a platform.
        size = (rng.uniform(0.1, 1.5), rng.uniform(0.7, 5.0), 0.55 + 1.6 * rng.random() ** 3)
        builder.add_box(builder.x + size[0] / 2, 0.0, size, builder.z)
    else:
        width = rng.uniform(1.4, 4.0)
        if rng.random() < 0.4:  # A shallower drop, of at least 0.7 m.
            builder.add_box(builder.x + width / 2, 0.0, (width, 8.0, rng.uniform(0.0, PIT_DEPTH - 0.7)), -PIT_DEPTH)
        builder.add_gap(width)
    builder.add_flat(5.0)


@register_terrain("gap")
def add_gap(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a gap, whose far side is higher or lower as a variation."""
    width, rise = context.sample_size(context.config.gap_width_range), 0.0
    if context.sample_variation():
        rise = -min(builder.z, 0.2) if builder.z > 0 else context.rng.uniform(0.0, 0.15) * context.difficulty
        width *= context.rng.uniform(0.7, 0.95)
    builder.add_gap(width, rise)


@register_terrain("platform")
def add_platform(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add a single tall step up, a landing and a step down."""
    height = context.sample_size(context.config.platform_height_range)
    builder.add_stairs([height], 0.0)
    builder.add_flat(context.sample_landing_length())
    builder.add_stairs([-height], 0.0)


@register_terrain("mixed")
def add_mixed(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add stairs, a gap or a platform, at random."""
    (add_stairs, add_gap, add_gap, add_platform)[context.rng.integers(4)](builder, context)


@register_terrain("low_obstacles", follows_level=False)
def add_low_obstacles(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add low stairs or a narrow gap, at every level.

    They are the hardest to see in depth, and the curriculum passes their sizes early.
    """
    add_obstacle = (add_stairs, add_gap, add_gap)[context.rng.integers(3)]
    add_obstacle(builder, replace(context, difficulty=context.rng.uniform(0.25, 0.55)))


@register_terrain("rough")
def add_rough(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """Add level ground covered with low boxes."""
    rng, start_x, height_range = context.rng, builder.x, context.config.roughness_height_range
    builder.add_flat(3.0)
    for x in np.arange(start_x + 0.3, start_x + 2.8, 0.25):
        size = (*rng.uniform(0.25, 0.7, 2), rng.uniform(0.3, 1.0) * context.sample_size(height_range))
        builder.add_box(x, rng.uniform(-0.5, 0.5), size, builder.z)


def add_clutter(builder: TerrainBuilder, rng: np.random.Generator, box_count: int = 10) -> None:
    """Add `box_count` boxes of random size beside the segments built so far, at least 0.8 m from the path."""
    for x in rng.uniform(0.5, builder.x + 2.0, box_count):
        size = (rng.uniform(0.05, 1.2), rng.uniform(0.05, 0.6), rng.uniform(0.2, 2.0))
        min_offset = 0.8 + size[1] / 2 + size[0] * abs(math.tan(builder.heading))
        builder.add_box(x, rng.choice([-1, 1]) * (min_offset + rng.uniform(0.0, 0.6)), size)
