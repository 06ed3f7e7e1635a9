"""Generates the training terrains from the registered terrain types."""

import math

import numpy as np

from cref_cli.config.registry import get_terrain_generator
from cref_cli.config.schema import TerrainConfig
from cref_cli.errors import InputError
from cref_cli.terrains.builder import Terrain, TerrainBuilder, build_flat_terrain
from cref_cli.terrains.context import TerrainSampleContext
from cref_cli.terrains.generators import add_clutter

MAX_TERRAINS_PER_TYPE = 10_240
# The first entry of the seed sequence. Evaluation uses another, so the two never share a terrain.
_TRAINING_STREAM = 0


def get_terrain_types(config: TerrainConfig) -> list[str]:
    """Return the terrain types whose proportion is not 0, in the profile's order.

    Raises:
        InputError: One of them is not registered.
    """
    terrain_types = [name for name, proportion in config.proportions.items() if proportion != 0]
    for name in terrain_types:
        get_terrain_generator(name)
    return terrain_types


def follows_level(terrain_type: str) -> bool:
    """Return whether the type's difficulty depends on the curriculum level. Only such types advance the ramp."""
    return get_terrain_generator(terrain_type).follows_level


def generate_training_terrains(config: TerrainConfig, seed: int) -> list[Terrain]:
    """Generate every training terrain, in row-major order of (varied or nominal, type, level, variant)."""
    if config.num_levels * config.num_variants > MAX_TERRAINS_PER_TYPE:
        raise InputError(
            f"terrain.num_levels ({config.num_levels}) times terrain.num_variants ({config.num_variants}) "
            f"must be at most {MAX_TERRAINS_PER_TYPE:,}"
        )
    nominal_config = config.model_copy(
        update={"variation_probability": 0.0, "tread_depth_range": (config.nominal_tread_depth,) * 2}
    )
    rng = np.random.default_rng([_TRAINING_STREAM, seed])
    return [
        generate_terrain(terrain_type, TerrainSampleContext(sample_config, level / (config.num_levels - 1), rng))
        for sample_config in (config, nominal_config)
        for terrain_type in get_terrain_types(config)
        for level in range(config.num_levels)
        for _ in range(config.num_variants)
    ]


def generate_terrain(terrain_type: str, context: TerrainSampleContext) -> Terrain:
    """Generate one terrain: obstacles of `terrain_type`, separated by level ground, up to `terrain.length`."""
    generator = get_terrain_generator(terrain_type)
    add_obstacle, rng = generator.function, context.rng
    if add_obstacle is build_flat_terrain:
        return build_flat_terrain()
    builder = TerrainBuilder(width=rng.uniform(2.0, 4.0), ground_width=12.0 * (rng.random() < 0.5))
    if not generator.vary_layout:
        builder.width, builder.ground_width = rng.uniform(1.1, 1.8), 0.0
    elif context.sample_variation():
        builder.heading = math.radians(context.config.max_approach_angle_deg) * rng.uniform(-1.0, 1.0)
    elif context.sample_variation():
        builder.width = rng.uniform(1.2, 2.0)
    length = np.interp(context.difficulty, (0, 1), np.broadcast_to(context.config.length, 2))
    builder.add_flat(rng.uniform(0.9, 1.5))
    while True:
        start_x = builder.x
        add_obstacle(builder, context)
        if not start_x <= builder.x < math.inf:
            raise InputError(f"terrain type {terrain_type!r} moved builder.x from {start_x:g} to {builder.x:g}")
        if builder.x >= length - 1.5:
            break
        builder.add_flat(context.sample_landing_length())
    if generator.vary_layout and context.sample_variation():
        add_clutter(builder, rng)
    terrain = builder.build_terrain(0.8)
    if not np.isfinite(terrain.boxes).all():
        raise InputError(f"terrain type {terrain_type!r} added a box with a coordinate that is not finite")
    return terrain
