"""The matplotlib figures of a deployment log's report."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.recording.analysis import FRAME_OFFSETS_S, Event, JointLoads
from cref_cli.deployment.recording.series import LogSeries

_WIDTH_INCHES = 11
_STOP_COLOR, _MEASURED_COLOR, _REFERENCE_COLOR = "#c0262d", "#1f6fb2", "#e08a00"
_MAX_STOP_LABEL_COUNT = 30
Curves = dict[str, np.ndarray]


def plot_timeline(series: LogSeries, events: Sequence[Event]) -> Figure:
    """Plot one row for each mode that occurs, with a numbered line at each stop."""
    modes = list(dict.fromkeys(event.mode for event in events))
    figure, (axes,) = _create_time_axes(series, events, 1, 0.5 + 0.28 * len(modes))
    for row, mode in enumerate(modes):
        bounds_s = [series.time_s[[event.start_index, event.end_index - 1]] for event in events if event.mode == mode]
        spans_s = [(start_s, end_s - start_s + CONTROL_DT) for start_s, end_s in bounds_s]
        axes.broken_barh(spans_s, (row - 0.35, 0.7), color=_MEASURED_COLOR)
    axes.set_yticks(range(len(modes)), modes, parse_math=False)
    axes.invert_yaxis()
    for event in events:
        if 0 < event.stop_number <= _MAX_STOP_LABEL_COUNT:
            time_s, transform = series.time_s[event.start_index], axes.get_xaxis_transform()
            axes.text(time_s, 1.02, str(event.stop_number), transform=transform, color=_STOP_COLOR, ha="center")
    return figure


def plot_tracking(series: LogSeries, events: Sequence[Event]) -> Figure:
    """Plot the velocity command against the response if the policy ran, and the leg joints' position error."""
    panels: dict[str, Curves] = {}
    if np.isin(series.mode, [Mode.BALANCE.value, Mode.WALK.value]).any():
        for axis, label in enumerate(["forward (m/s)", "left (m/s)"]):
            panels[label] = {
                "policy's estimate": series.estimated_velocity[:, axis],
                "command": series.command[:, axis],
            }
        panels["yaw rate (rad/s)"] = {"gyro": series.gyro[:, 2], "command": series.command[:, 2]}
    error = np.where(series.kp > 0, np.abs(series.joint_pos_target - series.joint_pos), np.nan)
    leg_error = np.fmax.reduce(error[:, series.layout.leg_slice], 1)
    panels["leg error (rad)"] = {"largest distance from a target": leg_error}
    return _plot_panels(series, events, panels)


def plot_joint_loads(series: LogSeries, events: Sequence[Event], loads: JointLoads) -> Figure:
    """Plot the largest load of any joint at each step."""
    measured_torque, torque_demand, speed = (100 * np.fmax.reduce(load, 1) for load in loads)
    panels = {
        "torque (% of limit)": {"measured": measured_torque, "PD demand": torque_demand},
        "speed (% of limit)": {"measured": speed},
    }
    figure = _plot_panels(series, events, panels)
    for axes in figure.axes:
        axes.axhline(100, color="black", linestyle="--", linewidth=0.8)
    return figure


def plot_timing(series: LogSeries, events: Sequence[Event], timings_s: Curves) -> Figure:
    """Plot each of `timings_s` in its own panel."""
    figure = _plot_panels(series, events, {f"{name}\n(ms)": {"": 1000 * values} for name, values in timings_s.items()})
    for axes in figure.axes:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    return figure


def plot_depth_frames(frames: Sequence[tuple[str, np.ndarray]], max_range: float) -> Figure:
    """Plot each (title, depth image) of `frames`, on one color scale from 0 to `max_range` (m)."""
    figure = Figure((_WIDTH_INCHES, 2.1), layout="constrained")
    all_axes, colormap = figure.subplots(1, len(FRAME_OFFSETS_S)), colormaps["viridis"].with_extremes(bad="#c8c8c8")
    for axes in all_axes:
        axes.set_axis_off()
    for axes, (title, depth) in zip(all_axes, frames, strict=False):
        image = axes.imshow(np.where(depth > 0, depth, np.nan), colormap, vmin=0, vmax=max_range)
        axes.set_title(title, fontsize=9)
    figure.colorbar(image, ax=all_axes, label="depth (m)", pad=0.01)
    return figure


def _plot_panels(series: LogSeries, events: Sequence[Event], panels: dict[str, Curves]) -> Figure:
    """Plot one panel for each y label, with at most two curves. A curve without finite values is omitted."""
    figure, all_axes = _create_time_axes(series, events, len(panels), 1.4)
    for axes, (y_label, curves) in zip(all_axes, panels.items(), strict=True):
        axes.set_ylabel(y_label, fontsize=9)
        for (label, values), color in zip(curves.items(), (_MEASURED_COLOR, _REFERENCE_COLOR), strict=False):
            if np.isfinite(values).any():
                axes.plot(series.time_s, values, label=label, color=color, linewidth=0.9)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", fontsize=8, ncols=2)
    return figure


def _create_time_axes(
    series: LogSeries, events: Sequence[Event], row_count: int, row_height_inches: float
) -> tuple[Figure, list[Axes]]:
    """The margins are fixed, so that the time axes of all figures are aligned on the page."""
    height_inches = 0.75 + row_count * row_height_inches
    figure = Figure((_WIDTH_INCHES, height_inches))
    margins = {"left": 0.09, "right": 0.99, "bottom": 0.5 / height_inches, "top": 1 - 0.25 / height_inches}
    all_axes = list(figure.subplots(row_count, sharex=True, squeeze=False, gridspec_kw=margins)[:, 0])
    stop_times_s = [series.time_s[event.start_index] for event in events if event.stop_number]
    for axes in all_axes:
        axes.vlines(stop_times_s, 0, 1, transform=axes.get_xaxis_transform(), color=_STOP_COLOR, linewidth=1)
        axes.grid(alpha=0.25)
    all_axes[-1].set(xlabel="time (s)", xlim=(0, series.time_s.max() + CONTROL_DT))
    return figure, all_axes
