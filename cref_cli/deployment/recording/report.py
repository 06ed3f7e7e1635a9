"""The self-contained HTML report of a deployment log."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cref_cli.deployment.metadata import Metadata
from cref_cli.deployment.recording import report_plots
from cref_cli.deployment.recording.analysis import (
    Event,
    JointLoads,
    compute_joint_loads,
    find_events,
    find_frame_indices,
    read_depth_frames,
)
from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.recording.series import LogSeries, read_series
from cref_cli.errors import InputError
from cref_cli.figures import encode_data_url
from cref_cli.files import write_atomically

MAX_ILLUSTRATED_STOP_COUNT = 20
"""Depth frames are shown for this many stops: the first ones, and the last."""
_SATURATED_LOAD = 0.995
"""A larger load is highlighted. The policy clips its demand to the limit, so saturation appears as a load of 1."""
_DOCTYPE = b"<!doctype html>"


def check_report_path(output_path: Path) -> None:
    """Raise `InputError` unless `output_path` is a new file in an existing directory, or begins as a report does."""
    if not output_path.parent.is_dir():
        raise InputError(f"--report {output_path}: there is no directory {output_path.parent}")
    if output_path.exists():
        if output_path.is_file():
            with output_path.open("rb") as file:
                if file.read(len(_DOCTYPE)) in (_DOCTYPE, b""):
                    return
        raise InputError(f"--report {output_path} exists and is not a cref report, so it is kept; name another file")


def write_log_report(output_path: Path, log_reader: McapLogReader, metadata: Metadata, replay_summary: str) -> None:
    """Write the report. Images are embedded, and all text is escaped.

    Args:
        output_path: The HTML file.
        log_reader: The log.
        metadata: Of the policy in the log. It gives the joints' limits and the camera's range.
        replay_summary: The result of the replay, as text.
    """
    series = read_series(log_reader)
    events, loads = find_events(series), compute_joint_loads(series, metadata)
    timings_s = {
        "step period": np.diff(series.time_s, prepend=np.nan) / np.diff(series.step_index, prepend=np.nan),
        "sensor to command": series.latency_s,
        "state age": series.state_age_s,
        "depth age": series.depth_age_s,
    }
    figures = {
        "timeline": report_plots.plot_timeline(series, events),
        "tracking": report_plots.plot_tracking(series, events),
        "loads": report_plots.plot_joint_loads(series, events, loads),
        "timing": report_plots.plot_timing(series, events, timings_s),
    }
    stops = [event for event in events if event.stop_number]
    illustrated_stops = stops[:-1][: MAX_ILLUSTRATED_STOP_COUNT - 1] + stops[-1:]
    template = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    html = jinja2.Template(template, autoescape=True).render(
        log_name=log_reader.path.name,
        log_metadata=log_reader.metadata,
        replay_summary=replay_summary,
        series=series,
        events=events,
        stop_count=len(stops),
        stops=list(_illustrate_stops(log_reader, series, illustrated_stops, metadata.camera.max_range)),
        figures={name: encode_data_url(figure) for name, figure in figures.items()},
        joints=list(_summarize_joints(loads, metadata, series.layout.names)),
        has_measured_torque=np.isfinite(series.joint_torque).any(),
        timings_ms={name: _compute_percentiles(1000 * values) for name, values in timings_s.items()},
        saturated_load=_SATURATED_LOAD,
        is_finite=math.isfinite,
    )
    write_atomically(output_path, html.encode(errors="replace"))  # The log's file name may not be valid UTF-8.


def _summarize_joints(loads: JointLoads, metadata: Metadata, joint_names: Sequence[str]) -> Iterator[dict[str, Any]]:
    peaks = np.fmax.reduce(np.stack(loads), 1)
    saturated_counts = (np.stack(loads) > _SATURATED_LOAD).any(0).sum(0)
    for index, name in enumerate(joint_names):
        yield {
            "name": name,
            "info": metadata.joints[name],
            "peaks": peaks[:, index],
            "saturated_count": saturated_counts[index],
        }


def _compute_percentiles(values: np.ndarray) -> list[float]:
    """Return the median, the 99th percentile and the maximum of the finite `values`. NaN if there are none."""
    values = values[np.isfinite(values)]
    return np.percentile(values, [50, 99, 100]).tolist() if values.size else [math.nan] * 3


def _illustrate_stops(
    log_reader: McapLogReader, series: LogSeries, stops: Sequence[Event], max_range: float
) -> Iterator[tuple[Event, str | None]]:
    """Yield each stop with the data URL of its depth frames, or None if no frame was logged."""
    frame_indices = [find_frame_indices(series, stop) for stop in stops]
    depth_frames = read_depth_frames(log_reader, {index for indices in frame_indices for index in indices})
    for stop, indices in zip(stops, frame_indices, strict=True):
        frames = []
        for index in indices:
            if (depth := depth_frames[index]) is not None:
                offset_s, age_s = series.time_s[index] - series.time_s[stop.start_index], series.depth_age_s[index]
                age_text = f"{1000 * age_s:.0f} ms old" if math.isfinite(age_s) else "no frame received"
                frames.append((f"{offset_s:+.2f} s, {age_text}", depth))
        yield stop, encode_data_url(report_plots.plot_depth_frames(frames, max_range)) if frames else None
