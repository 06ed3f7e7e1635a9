"""A deployment log's steps as arrays, for the report and for system identification."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.robot import JointLayout
from cref_cli.errors import InputError

_JOINT_SHAPE = None
"""Stands for (num_joints,), which depends on the log."""
_STORED_FIELDS: dict[str, tuple[str, tuple[int, ...] | None]] = {
    "step_index": ("number", ()),
    "time_s": ("time", ()),
    "state_age_s": ("state_age", ()),
    "depth_age_s": ("depth_age", ()),
    "latency_s": ("latency", ()),
    "deadline_miss_count": ("missed", ()),
    "gyro": ("gyro", (3,)),
    "gravity": ("gravity", (3,)),
    "command": ("command", (3,)),
    "estimated_velocity": ("velocity", (3,)),
    "joint_pos": ("joint_pos", _JOINT_SHAPE),
    "joint_vel": ("joint_vel", _JOINT_SHAPE),
    "joint_torque": ("joint_torque", _JOINT_SHAPE),
    "joint_pos_target": ("position", _JOINT_SHAPE),
    "kp": ("kp", _JOINT_SHAPE),
    "kd": ("kd", _JOINT_SHAPE),
}
"""The stored key and the shape of each numeric field of `LogSeries`."""


@dataclass(frozen=True)
class LogSeries:
    """Each array has one row for each logged step, and is NaN where the step has no value.

    The fields are those of `ControlStepRecord`, `RobotState` and `JointCommand`.

    Attributes:
        layout: The order of the columns of the joint arrays.
        time_s: When the state was read, from the first step.
        mode: The stored values of `Mode`.
        reason: The exit reason, else the stop reason, else "".
        estimated_velocity: The policy's estimate of the base's linear velocity (m/s).
    """

    layout: JointLayout
    mode: np.ndarray
    reason: list[str]
    step_index: np.ndarray
    time_s: np.ndarray
    state_age_s: np.ndarray
    depth_age_s: np.ndarray
    latency_s: np.ndarray
    deadline_miss_count: np.ndarray
    gyro: np.ndarray
    gravity: np.ndarray
    command: np.ndarray
    estimated_velocity: np.ndarray
    joint_pos: np.ndarray
    joint_vel: np.ndarray
    joint_torque: np.ndarray
    joint_pos_target: np.ndarray
    kp: np.ndarray
    kd: np.ndarray

    def compute_torque_demand(self) -> np.ndarray:
        """Compute the PD torque of each command at the state that it was computed from (N m)."""
        return self.kp * (self.joint_pos_target - self.joint_pos) - self.kd * self.joint_vel


def read_series(log_reader: McapLogReader) -> LogSeries:
    """Read every step of a log, without the depth frames.

    Raises:
        InputError: The log has no steps, or a step is malformed.
    """
    layout, modes, reasons = log_reader.load_controller().layout, [], []
    columns: dict[str, list[np.ndarray]] = {name: [] for name in _STORED_FIELDS}
    try:
        for step in log_reader.read_steps():
            for name, (key, shape) in _STORED_FIELDS.items():
                columns[name].append(_convert_value(step.get(key), (len(layout.names),) if shape is None else shape))
            reasons.append(str(step["ending"] or step["hold"]))
            modes.append(str(step["mode"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"step {len(modes)} of {log_reader.path} is malformed: {error}") from None
    if not modes:
        raise InputError(f"{log_reader.path} has no steps")
    arrays = {name: np.array(column) for name, column in columns.items()}
    arrays["time_s"] -= arrays["time_s"][0]
    return LogSeries(layout, np.array(modes), reasons, **arrays)


def _convert_value(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, np.nan) if value is None else np.array(value, float).reshape(shape)
