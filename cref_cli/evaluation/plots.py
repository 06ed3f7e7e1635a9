"""The report's matplotlib figures for one policy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cref_cli.depth_colors import DEPTH_COLORMAP, create_depth_norm
from cref_cli.evaluation.protocol import LEVELS, OBSTACLE_SIZES
from cref_cli.evaluation.recorders import ATTENTION_SAMPLE_DISTANCE, AttentionSample
from cref_cli.evaluation.scoring import EvaluationResult

FIGURE_WIDTH_INCHES = 6


def create_figures(result: EvaluationResult) -> Iterator[tuple[str, Figure]]:
    """Yield the caption and the figure for each measurement that `result` has."""
    metrics = result.metrics
    if metrics["cells"]:
        caption = "Success in per cent, with the paper's figure below. The color is our rate; a blank cell was not run."
        yield caption, _plot_success_rates(metrics["cells"])
    if "gates" in metrics:
        caption = (
            "The highway gate's mean and 95% interval. A higher value gives the memory more weight. "
            "Each color is a pair of opposite situations."
        )
        yield caption, _plot_gates(metrics["gates"])
    if "footholds" in metrics:
        yield "Touchdown positions of the sole's center on a 30 cm tread.", _plot_touchdowns(metrics["footholds"])
    if result.failure_offsets:
        caption = "Failure positions: the pelvis's distance past the obstacle's first edge. Each row has its own color."
        yield caption, _plot_failure_offsets(result.failure_offsets)
    if result.attention_samples:
        caption = (
            f"Depth {ATTENTION_SAMPLE_DISTANCE} m before an obstacle, and the attention on it, averaged over heads, "
            "relative to each image's peak."
        )
        yield caption, _plot_attention(result.attention_samples)


def _create_figure(width_inches: float = FIGURE_WIDTH_INCHES, height_inches: float = 3) -> Figure:
    return Figure((width_inches, height_inches), layout="constrained")


def _plot_success_rates(cells: Sequence[dict[str, Any]]) -> Figure:
    figure = _create_figure()
    axes, success_percent = figure.subplots(), np.full((len(OBSTACLE_SIZES), len(LEVELS)), np.nan)
    for cell in cells:
        row, column = list(OBSTACLE_SIZES).index(cell["terrain"]), LEVELS.index(cell["level"])
        success_percent[row, column] = percent = 100 * cell["success_rate"]
        color = "black" if percent > 75 else "white"
        axes.text(column, row, f"{percent:.1f}", ha="center", va="bottom", size=13, color=color)
        axes.text(column, row + 0.1, f"{100 * cell['paper']:.1f}", ha="center", va="top", size=9, color=color)
    image = axes.imshow(success_percent, vmin=40, vmax=100, cmap="viridis", aspect="auto")
    figure.colorbar(image, label="success %", extend="min")
    axes.set_xticks(range(len(LEVELS)), LEVELS)
    axes.set_yticks(range(len(OBSTACLE_SIZES)), OBSTACLE_SIZES)
    return figure


def _plot_gates(gate_metrics: dict[str, Any]) -> Figure:
    figure = _create_figure()
    axes = figure.subplots()
    for index, (name, group) in enumerate(gate_metrics.items()):
        if group["mean"] is not None:
            half_width = group["interval"][1] - group["mean"] if group["interval"] else 0.0
            axes.errorbar([name], [group["mean"]], [half_width], fmt="o", capsize=4, color=f"C{index // 2}")
    axes.set_ylabel("gate")
    return figure


def _plot_touchdowns(touchdown_metrics: dict[str, Any]) -> Figure:
    figure = _create_figure()
    axes = figure.subplots()
    for direction, statistics in touchdown_metrics.items():
        axes.stairs(statistics["histogram_cm"], fill=True, alpha=0.6, label=direction)
    axes.set(xlabel="cm from the start of the tread", ylabel="touchdowns")
    axes.legend()
    return figure


def _plot_failure_offsets(failure_offsets: dict[str, list[float]]) -> Figure:
    figure = _create_figure()
    axes, rng = figure.subplots(), np.random.default_rng(0)
    for row, offsets in enumerate(failure_offsets.values()):
        axes.scatter(offsets, row + rng.uniform(-0.3, 0.3, len(offsets)), s=10, alpha=0.6)
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_yticks(range(len(failure_offsets)), failure_offsets)
    axes.set_xlabel("m")
    return figure


def _plot_attention(samples: Sequence[AttentionSample]) -> Figure:
    figure = _create_figure(max(2 * len(samples), FIGURE_WIDTH_INCHES), 3.4)
    columns, extent = figure.subplots(2, len(samples), squeeze=False).T, (0, 4, 0, 3)
    sorted_samples = sorted(samples, key=lambda sample: sample.label)
    for sample, (depth_axes, attention_axes) in zip(sorted_samples, columns, strict=True):
        depth_percent, attention = 100 * (sample.depth + 0.5), sample.attention / sample.attention.max()
        depth_image = depth_axes.imshow(depth_percent, DEPTH_COLORMAP, create_depth_norm(100), extent=extent)
        attention_axes.imshow(sample.depth, cmap="gray", vmin=-0.5, vmax=0.5, extent=extent)
        attention_image = attention_axes.imshow(attention, cmap="inferno", vmin=0, vmax=1, alpha=0.65, extent=extent)
        depth_axes.set_axis_off()
        attention_axes.set_axis_off()
        depth_axes.set_title(sample.label, size=9)
    depth_colorbar = figure.colorbar(depth_image, ax=columns[:, 0], label="% of range", aspect=10, pad=0.01)
    depth_colorbar.set_ticks([10, 25, 50, 100], labels=["10", "25", "50", "100"])
    depth_colorbar.minorticks_off()
    figure.colorbar(attention_image, ax=columns[:, 1], label="attention", aspect=10, pad=0.01)
    return figure
