"""Scheduled values on the device."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cref_cli.config.schedules import Schedule, SchedulePosition, interpolate_schedule


class ScheduleTable(dict[str, Tensor]):
    """Maps each schedule's name to its current value, a 0-d view of `vector`, so that CUDA graphs see updates."""

    def __init__(self, schedules: Mapping[str, Schedule], device: torch.device) -> None:
        self._schedules, self.vector = list(schedules.values()), torch.zeros(len(schedules), device=device)
        super().__init__(zip(schedules, self.vector.unbind(), strict=True))
        self.update_values(SchedulePosition())

    def update_values(self, position: SchedulePosition) -> None:
        """Overwrite every value in place with that of its schedule at `position`."""
        self.vector.copy_(torch.tensor([interpolate_schedule(schedule, position) for schedule in self._schedules]))
