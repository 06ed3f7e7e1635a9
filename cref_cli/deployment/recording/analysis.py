"""Finds a log's events, stops and joint loads, for its report."""

import re
from typing import NamedTuple

import numpy as np

from cref_cli.deployment.metadata import Metadata
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.recording.series import LogSeries
from cref_cli.deployment.state_machine import NORMAL_EXIT_REASONS

OPERATOR_STOP_REASON = "the dead-man switch was released"
FRAME_OFFSETS_S = (-1.0, -0.5, -0.1, 0.0, 0.5)
"""The times, relative to a stop, at which the report shows the held depth frame."""
_DEAD_MAN_RELEASES = ((Mode.WALK.value, Mode.BALANCE.value), (Mode.EXCITE.value, Mode.EXCITE_PAUSED.value))
"""The changes of mode, from and to, that releasing the dead-man switch causes."""


class Event(NamedTuple):
    """Steps `start_index` to `end_index` (exclusive) of a log, which have the same mode and reason.

    Attributes:
        stop_number: From 1 if a stop or a fault begins with this event, else 0.
    """

    start_index: int
    end_index: int
    mode: str
    reason: str
    stop_number: int


class JointLoads(NamedTuple):
    """Absolute loads over their limits, shape (num_steps, num_joints). NaN where the log or the export has no value."""

    measured_torque: np.ndarray
    torque_demand: np.ndarray
    speed: np.ndarray


def find_events(series: LogSeries) -> list[Event]:
    """Split the log at each change of mode or reason. A reason before the start, or a normal exit, is not a stop."""
    statuses = list(zip(series.mode.tolist(), series.reason, strict=True))
    start_indices = [index for index, status in enumerate(statuses) if not index or status != statuses[index - 1]]
    events: list[Event] = []
    stop_count, previous_cause = 0, ""
    for start_index, end_index in zip(start_indices, [*start_indices[1:], len(statuses)], strict=True):
        mode, reason = statuses[start_index]
        if not reason and events and (events[-1].mode, mode) in _DEAD_MAN_RELEASES:
            reason = OPERATOR_STOP_REASON
        is_stop = mode != Mode.PASSIVE.value and reason not in ("", *NORMAL_EXIT_REASONS)
        # A reason can contain a measurement that changes at each step, so the numbers are not compared.
        cause = re.sub(r"[\d.,-]+", "", reason)
        is_stop &= cause != previous_cause or mode == Mode.DAMP.value
        stop_count, previous_cause = stop_count + is_stop, cause if mode != Mode.PASSIVE.value else ""
        events.append(Event(start_index, end_index, mode, reason, stop_count * is_stop))
    return events


def compute_joint_loads(series: LogSeries, metadata: Metadata) -> JointLoads:
    """Divide the log's torques and speeds by the limits in the export's `metadata`."""
    joints = [metadata.joints[name] for name in series.layout.names]
    torque_limits, speed_limits = np.array([(joint.torque_limit, joint.speed_limit) for joint in joints], float).T
    return JointLoads(
        np.abs(series.joint_torque) / torque_limits,
        np.abs(series.compute_torque_demand()) / torque_limits,
        np.abs(series.joint_vel) / speed_limits,
    )


def find_frame_indices(series: LogSeries, stop: Event) -> list[int]:
    """Return the distinct indices of the steps that are nearest to `FRAME_OFFSETS_S` from `stop`."""
    times_s = series.time_s[stop.start_index] + np.array(FRAME_OFFSETS_S)
    return sorted({int(np.abs(series.time_s - time_s).argmin()) for time_s in times_s})


def read_depth_frames(log_reader: McapLogReader, step_indices: set[int]) -> dict[int, np.ndarray | None]:
    """Return the depth frame that was held at each of `step_indices`, or None if there was none."""
    steps = zip(range(max(step_indices, default=-1) + 1), log_reader.read_steps(), strict=False)
    return {index: step["depth"] for index, step in steps if index in step_indices}
