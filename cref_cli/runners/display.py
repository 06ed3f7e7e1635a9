"""Training progress on standard error: a live table on a terminal, and periodic lines otherwise."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from cref_cli.runners.trends import Trend

_LINE_INTERVAL_S = 30.0
_THROUGHPUT_WINDOW_ITERATIONS = 20
_TREND_FORMATS = {
    "reward": ("reward", "{:{sign}.2f}"),
    "episode_length_s": ("episode length", "{:{sign}.2f} s"),
    "progress": ("path progress", "{:{sign}.1%}"),
    "level": ("mean level", "{:{sign}.2f}"),
}
"""The label and the number format of each trend."""
_SPARKLINE_SYMBOLS, _ASCII_SPARKLINE_SYMBOLS = "▁▂▃▄▅▆▇█", "_.-:=+*#"


@contextmanager
def _ignore_terminal_errors() -> Iterator[None]:
    """A closed terminal must not keep the run from saving its checkpoint."""
    with suppress(OSError):
        yield


class TrainingProgressDisplay:
    """Shows the throughput, the remaining time, the ramp, the trends, and each terrain type's level and success rate.

    Args:
        terrain_types: The rows of the table.
        num_levels: Number of curriculum levels.
        max_env_steps: The total at which training stops.
        deadline_s: The `time.monotonic` value at which training stops.
        label: A prefix for each line. If it is not empty, the terminal is shared and there is no live table.
    """

    def __init__(
        self, terrain_types: list[str], num_levels: int, max_env_steps: int, deadline_s: float, label: str
    ) -> None:
        self._prefix = label and f"{label}: "
        self._terrain_types, self._max_level = terrain_types, num_levels - 1
        self._max_env_steps, self._deadline_s = max_env_steps, deadline_s
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False)
        self._recent_steps_per_s: deque[float] = deque(maxlen=_THROUGHPUT_WINDOW_ITERATIONS)
        self._next_line_time_s = 0.0

    @_ignore_terminal_errors()
    def show_metrics(self, metrics: dict[str, float], trends: Mapping[str, Trend]) -> None:
        """Update the display with one iteration's record, and the `TrendHistory.compute_trends` that includes it."""
        now_s = time.monotonic()
        self._recent_steps_per_s.append(metrics["steps_per_s"])
        steps_per_s = len(self._recent_steps_per_s) / sum(1 / value for value in self._recent_steps_per_s)
        remaining_s = max(min((self._max_env_steps - metrics["env_steps"]) / steps_per_s, self._deadline_s - now_s), 0)
        summary = (
            f"{metrics['env_steps'] / 1e6:.2f}M of {self._max_env_steps / 1e6:,.2f}M steps, "
            f"{steps_per_s:,.0f} steps/s, {timedelta(seconds=round(remaining_s))} left, ramp {metrics['ramp']:.1%}"
        )
        rows = [(name, metrics[f"level/{name}"], metrics[f"success/{name}"]) for name in self._terrain_types]
        if self._console.is_terminal and not self._prefix:
            table = Table("terrain", f"level (0-{self._max_level})", "", "success", box=None)
            for name, level, success_rate in rows:
                table.add_row(
                    name, ProgressBar(self._max_level, level, width=20), f"{level:.1f}", f"{success_rate:.0%}"
                )
            self._live.start()
            self._live.update(Group(summary, self._build_trend_table(trends), table), refresh=True)
        elif now_s >= self._next_line_time_s:
            self._next_line_time_s = now_s + _LINE_INTERVAL_S
            terrains = ", ".join(f"{name} L{level:.1f} {success_rate:.0%}" for name, level, success_rate in rows)
            for name, trend in trends.items():
                label, value, change = _format_trend(name, trend)
                summary += f", {label} {value}" + (change and f" ({change})")
            self._console.print(f"{self._prefix}{summary}; {terrains}", soft_wrap=True)

    @_ignore_terminal_errors()
    def show_warning(self, message: str) -> None:
        self._console.print(f"{self._prefix}warning: {message}", soft_wrap=True)

    @_ignore_terminal_errors()
    def close(self) -> None:
        self._live.stop()

    def _build_trend_table(self, trends: Mapping[str, Trend]) -> Table:
        symbols = _ASCII_SPARKLINE_SYMBOLS if self._console.options.ascii_only else _SPARKLINE_SYMBOLS
        table = Table("trend", "now", "change", "whole run", box=None)
        for name, trend in trends.items():
            table.add_row(*_format_trend(name, trend), _format_sparkline(trend.bin_means, symbols))
        return table


def _format_trend(name: str, trend: Trend) -> tuple[str, str, str]:
    """Return the label, the latest value, and the signed change or an empty string."""
    label, number_format = _TREND_FORMATS[name]
    change = "" if trend.change is None else number_format.format(trend.change, sign="+")
    return label, number_format.format(trend.latest_value, sign=""), change


def _format_sparkline(values: Sequence[float], symbols: str) -> str:
    """Map the range of `values` linearly onto `symbols`. A range within rounding error counts as constant."""
    min_value = min(values)
    scale = (len(symbols) - 1) / max(max(values) - min_value, 1e-6)
    return "".join(symbols[round((value - min_value) * scale)] for value in values)
