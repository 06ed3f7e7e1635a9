"""The history of the metrics that show whether a run is learning."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_PER_TERRAIN_NAMES = ("progress", "level")
_WINDOW_FRACTION = 0.25
_MIN_WINDOW_ITERATIONS = 2
_MAX_BIN_COUNT = 24


class Trend(NamedTuple):
    """One metric's history.

    Attributes:
        latest_value: The last iteration's value.
        change: The mean of the last quarter of the iterations minus the mean of the quarter before it. None until a
            quarter holds two iterations.
        bin_means: The means of up to 24 equal parts of the history, oldest first.
    """

    latest_value: float
    change: float | None
    bin_means: list[float]


class TrendHistory:
    """Collects `reward`, `episode_length_s`, and the means of `progress/*` and `level/*`, from each record."""

    def __init__(self) -> None:
        self._series: dict[str, list[float]] = {
            name: [] for name in ("reward", "episode_length_s", *_PER_TERRAIN_NAMES)
        }

    def add_record(self, record: Mapping[str, Any]) -> None:
        """Append one record of `metrics.jsonl`. A value that is missing or not a finite number is skipped."""
        for name, series in self._series.items():
            keys = [key for key in record if key.startswith(f"{name}/")] if name in _PER_TERRAIN_NAMES else [name]
            values = [value for key in keys if isinstance(value := record.get(key), int | float)]
            if name == "progress" and not any(values):  # No episode has ended yet.
                continue
            if values and math.isfinite(mean := sum(values) / len(values)):
                series.append(mean)

    def compute_trends(self) -> dict[str, Trend]:
        """Return the trend of each metric that has a value."""
        return {name: _compute_trend(np.array(series)) for name, series in self._series.items() if series}


def _compute_trend(values: np.ndarray) -> Trend:
    window_size, change = int(len(values) * _WINDOW_FRACTION), None
    if window_size >= _MIN_WINDOW_ITERATIONS:
        change = float(values[-window_size:].mean() - values[-2 * window_size : -window_size].mean())
    bins = np.array_split(values, min(len(values), _MAX_BIN_COUNT))
    return Trend(float(values[-1]), change, [float(bin_values.mean()) for bin_values in bins])
