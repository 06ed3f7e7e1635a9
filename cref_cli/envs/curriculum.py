"""Assigns a terrain to each new episode."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from cref_cli.config.schedules import SchedulePosition, interpolate_schedule
from cref_cli.config.schema import TerrainConfig
from cref_cli.envs.randomization import RandomSampler
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.envs.tensor_ops import assign_masked_
from cref_cli.terrains.sampling import get_terrain_types


@dataclass
class EpisodeOutcome:
    """How episodes ended in one step. Each field has shape (N,), and is valid only where `done` is True."""

    done: Tensor
    success: Tensor
    """Reached the goal, or on open terrain reached the time limit, without a failure."""
    termination_reason: Tensor
    """A `TerminationReason`; NONE after a success or a timeout."""
    progress: Tensor
    """The completed fraction of the path, or on open terrain of the episode length."""


class TerrainSampler(Protocol):
    """Chooses the terrain of each new episode."""

    def sample_terrain_ids(self, outcome: EpisodeOutcome | None, sampler: RandomSampler) -> Tensor:
        """Return int32 indices into the `TerrainBatch`, shape (N,). Only those of finished episodes are used.

        Args:
            outcome: The last step's outcome, or None when all environments are reset.
            sampler: The environment's random number source.
        """


class TerrainCurriculum:
    """Gives each environment one terrain type and a level, which rises on success and may fall on an early failure.

    The indices that it returns follow the order of `generate_training_terrains`.

    Args:
        config: The profile's `terrain` section.
        num_envs: The number of environments in this process.
        device: The environment's device.
        offset: From 0 to 1. It differs between ranks, so that together they match `terrain.proportions`.

    Attributes:
        terrain_types: The names of the types in use.
        type_ids: Each environment's index into `terrain_types`, shape (num_envs,).
        levels: Each environment's level, from 0, shape (num_envs,).
    """

    def __init__(self, config: TerrainConfig, num_envs: int, device: torch.device, offset: float = 0.5) -> None:
        self._config = config
        self.terrain_types = get_terrain_types(config)
        self._quantiles = (torch.arange(num_envs, device=device) + offset) / num_envs
        self.levels = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self.type_ids = torch.zeros_like(self.levels)
        schedules = {key: getattr(config, key) for key in ("level_resample_probability", "nominal_probability")}
        self._scheduled_values = ScheduleTable(schedules, device)
        self.update_schedules(SchedulePosition())

    def update_schedules(self, position: SchedulePosition) -> None:
        """Evaluate the schedules at `position`. An environment whose terrain type changes keeps its level."""
        proportions = [interpolate_schedule(self._config.proportions[name], position) for name in self.terrain_types]
        boundaries = self._quantiles.new_tensor(proportions).cumsum(0)
        torch.bucketize(self._quantiles * boundaries[-1], boundaries, out=self.type_ids)
        self._scheduled_values.update_values(position)

    def sample_terrain_ids(self, outcome: EpisodeOutcome | None, sampler: RandomSampler) -> Tensor:
        """Update the levels of finished episodes, and sample a terrain at each environment's type and level."""
        config = self._config
        if outcome is not None:
            self._update_levels(outcome, sampler)
        is_nominal = sampler.sample_bernoulli(self._scheduled_values["nominal_probability"])
        type_ids = self.type_ids + is_nominal * len(self.terrain_types)
        first_variant_ids = (type_ids * config.num_levels + self.levels) * config.num_variants
        return (first_variant_ids + sampler.sample_integers(config.num_variants)).int()

    def load_terrain_levels(self, terrain_types: list[str], type_ids: Tensor, levels: Tensor) -> None:
        """Copy the levels of a saved curriculum, whose environment count, types and level count may differ.

        Args:
            terrain_types: The saved names of the terrain types.
            type_ids: The saved indices into `terrain_types`, on the CPU.
            levels: The saved levels, with the shape of `type_ids`.
        """
        for type_id, name in enumerate(self.terrain_types):
            type_mask = self.type_ids == type_id
            if name in terrain_types and len(saved_levels := levels[type_ids == terrain_types.index(name)]):
                indices = torch.arange(int(type_mask.sum())) % len(saved_levels)
                self.levels[type_mask] = saved_levels[indices].clamp(max=self._config.num_levels - 1).to(self.levels)

    def _update_levels(self, outcome: EpisodeOutcome, sampler: RandomSampler) -> None:
        num_levels = self._config.num_levels
        has_failed_early = ~outcome.success & (outcome.progress < 0.5)
        is_demoted = has_failed_early & sampler.sample_bernoulli(self._config.demotion_probability)
        levels = self.levels + outcome.success.long() - is_demoted.long()
        may_resample = sampler.sample_bernoulli(self._scheduled_values["level_resample_probability"])
        assign_masked_(levels, (levels == num_levels) & may_resample, sampler.sample_integers(num_levels))
        assign_masked_(self.levels, outcome.done, levels.clamp(0, num_levels - 1))
