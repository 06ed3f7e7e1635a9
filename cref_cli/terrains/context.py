"""The second argument of a terrain generator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cref_cli.config.schema import TerrainConfig

_REDUCED_SIZE_PROBABILITY = 0.4
_LANDING_LENGTH_RANGE = (0.8, 1.6)


@dataclass
class TerrainSampleContext:
    """Samples the dimensions of one terrain.

    Attributes:
        config: The profile's `terrain` section.
        difficulty: From 0 at the lowest curriculum level to 1 at the highest.
        rng: The source of every random value, so that a seed reproduces the terrain.
    """

    config: TerrainConfig
    difficulty: float
    rng: np.random.Generator

    def sample_size(self, size_range: tuple[float, float]) -> float:
        """Interpolate `size_range` at `difficulty`. 40% of samples are uniform between this level and the one below."""
        reduction = self.rng.random() / (self.config.num_levels - 1) * (self.rng.random() < _REDUCED_SIZE_PROBABILITY)
        return size_range[0] + (size_range[1] - size_range[0]) * max(self.difficulty - reduction, 0.0)

    def sample_variation(self) -> bool:
        """Return True with probability `terrain.variation_probability`: whether to add an optional feature."""
        return self.rng.random() < self.config.variation_probability

    def sample_landing_length(self) -> float:
        """Sample the length of level ground between two obstacles (m)."""
        return self.rng.uniform(*_LANDING_LENGTH_RANGE)
