"""Terrains with one obstacle, whose first edge is at x = 0."""

import numpy as np

from cref_cli.terrains.builder import Terrain, TerrainBuilder

RISER_COUNT = 6
_APPROACH_LENGTH, _EXIT_LENGTH = 1.0, 0.6


def build_obstacle_terrain(
    obstacle: str, direction: str | None, size: float, tread: float | None = None
) -> tuple[Terrain, float]:
    """Return the terrain and the ground height before the obstacle (m).

    Args:
        obstacle: "stairs", "platform" or "gap".
        direction: "up" or "down"; None for a gap.
        size: The riser, the platform's height or the gap's width (m).
        tread: The tread depth of stairs (m).
    """
    risers = [size] * (RISER_COUNT if obstacle == "stairs" else 1)
    start_z = sum(risers) if direction == "down" else 0.0
    builder = create_approach_builder(start_z)
    if obstacle == "gap":
        builder.add_gap(size)
    else:
        builder.add_stairs([-riser if direction == "down" else riser for riser in risers], tread or 0.0)
    return builder.build_terrain(_EXIT_LENGTH), start_z


def create_approach_builder(start_z: float = 0.0) -> TerrainBuilder:
    """Return a builder with level ground at `start_z` up to x = 0."""
    builder = TerrainBuilder(x=-_APPROACH_LENGTH, z=start_z)
    builder.add_flat(_APPROACH_LENGTH)
    return builder


def sample_tread_depth(rng: np.random.Generator, obstacle: str) -> float | None:
    """Sample a tread depth for stairs (m). Other obstacles have none."""
    return round(rng.uniform(0.28, 0.33), 3) if obstacle == "stairs" else None


def compute_timeout_s(distance: float, speed: float) -> float:
    """Return the time allowed to walk `distance` (m) at `speed` (m/s): twice the nominal time, plus 3 s."""
    return 2 * distance / speed + 3.0
