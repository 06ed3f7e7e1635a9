"""Integrates the logged motion and commands over each interval between two consecutive state readings."""

from dataclasses import dataclass, replace

import numpy as np

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.recording.series import LogSeries
from cref_cli.deployment.robot import LEG_JOINT_SLICE

MIN_SLIDING_SPEED = 0.06
"""Below this joint speed (rad/s), dry friction may be static, so its torque is unknown."""
_MAX_PERIOD_ERROR = 0.5
"""An interval is discarded if its duration differs from `CONTROL_DT` by more than this fraction."""
_MAX_TORQUE_FRACTION = 0.8
"""An interval is discarded for a joint whose PD demand exceeds this fraction of its torque limit."""
_LIMIT_MARGIN = 0.02
"""An interval is discarded for a joint that is this close to a position limit (rad)."""
_PREDICTION_LAGS = (-2, 0, 2, 4, 8, 14)
"""In control steps."""


@dataclass(frozen=True)
class MotionIntervals:
    """Means over each interval. Joint arrays have shape (num_intervals, num_leg_joints).

    Attributes:
        start_time_s: The time of each interval's first state reading, shape (num_intervals,).
        duration_s: Shape (num_intervals,).
        is_sliding: Whether the joint moves in one direction throughout, without saturating or touching a limit.
        gravity: Unit gravity in the base frame, shape (num_intervals, 3). `ang_vel` and `ang_acc` are the base's.
        send_time_s: The time at which each logged command was sent, shape (num_commands,).
        target_integral: The time integral of the held position target at `send_time_s` (rad s).
        controller_delay_s: The mean time from a state reading to having sent the command that it caused.
    """

    start_time_s: np.ndarray
    duration_s: np.ndarray
    joint_pos: np.ndarray
    joint_vel: np.ndarray
    joint_acc: np.ndarray
    kp: np.ndarray
    kd: np.ndarray
    is_sliding: np.ndarray
    gravity: np.ndarray
    ang_vel: np.ndarray
    ang_acc: np.ndarray
    send_time_s: np.ndarray
    target_integral: np.ndarray
    controller_delay_s: float

    def compute_pd_torque(self, action_delay_s: float) -> np.ndarray:
        """Compute the mean PD torque (N m) if a command takes effect `action_delay_s` after its state reading."""
        return self.kp * (self._compute_mean_target(action_delay_s) - self.joint_pos) - self.kd * self.joint_vel

    def project_accelerations(self) -> "MotionIntervals":
        """Return a copy whose accelerations are linear predictions from the commands, and so have no sensor noise."""
        targets = [self._compute_mean_target(lag * CONTROL_DT) for lag in _PREDICTION_LAGS]
        features = np.column_stack([*targets, np.sign(self.joint_vel), np.ones_like(self.duration_s)])
        prediction = features @ np.linalg.lstsq(features, np.hstack([self.ang_acc, self.joint_acc]), rcond=1e-6)[0]
        return replace(self, ang_acc=prediction[:, :3], joint_acc=prediction[:, 3:])

    def _compute_mean_target(self, action_delay_s: float) -> np.ndarray:
        start_time_s = self.start_time_s - (action_delay_s - self.controller_delay_s)
        bounds_s = np.stack([start_time_s, start_time_s + self.duration_s])
        start, end = np.stack([np.interp(bounds_s, self.send_time_s, each) for each in self.target_integral.T], -1)
        return (end - start) / self.duration_s[:, None]


def extract_intervals(series: LogSeries, joint_pos_limits: np.ndarray, torque_limits: np.ndarray) -> MotionIntervals:
    """Return the intervals in `Mode.EXCITE` that have finite readings and regular timing. There may be none.

    Args:
        series: The log.
        joint_pos_limits: Lower and upper limits of the leg joints (rad), shape (2, num_leg_joints).
        torque_limits: Of the leg joints (N m), shape (num_leg_joints,).
    """
    position, velocity, target, kp, kd, demand = (
        array[:, LEG_JOINT_SLICE]
        for array in (
            *(series.joint_pos, series.joint_vel, series.joint_pos_target),
            *(series.kp, series.kd, series.compute_torque_demand()),
        )
    )
    state_time_s, send_time_s = series.time_s - series.state_age_s, series.time_s + series.latency_s
    is_finite = np.isfinite(np.column_stack([demand, series.gyro, series.gravity, state_time_s, send_time_s])).all(1)
    is_usable_step = is_finite & (series.mode == Mode.EXCITE.value)
    is_regular = is_usable_step[:-1] & is_usable_step[1:] & (np.diff(series.step_index) == 1)
    is_regular &= np.abs(np.diff(state_time_s) / CONTROL_DT - 1) < _MAX_PERIOD_ERROR
    # The adjacent intervals must be regular too, because they give the direction of motion at this one's bounds.
    start = np.flatnonzero(is_regular[:-2] & is_regular[1:-1] & is_regular[2:]) + 1
    end = start + 1

    def compute_mean_rate(values: np.ndarray, index: np.ndarray) -> np.ndarray:
        return (values[index + 1] - values[index]) / (state_time_s[index + 1] - state_time_s[index])[:, None]

    duration_s, joint_acc = state_time_s[end] - state_time_s[start], compute_mean_rate(velocity, start)
    # The mean of the cubic that matches the position and the velocity at both bounds.
    joint_pos = (position[start] + position[end]) / 2 - joint_acc * duration_s[:, None] ** 2 / 12
    # Selection uses positions only: selecting on noisy velocities would bias the accelerations.
    velocities = np.stack([compute_mean_rate(position, start + offset) for offset in (-1, 0, 1)])
    is_sliding = (velocities * np.sign(velocities[1]) > MIN_SLIDING_SPEED).all(0)
    is_sliding &= np.abs(demand[start]) < _MAX_TORQUE_FRACTION * torque_limits
    is_sliding &= (joint_pos > joint_pos_limits[0] + _LIMIT_MARGIN) & (joint_pos < joint_pos_limits[1] - _LIMIT_MARGIN)

    is_sent = np.isfinite(target).all(1) & np.isfinite(send_time_s)
    send_time_s, target = send_time_s[is_sent], target[is_sent]
    target_integral = np.zeros_like(target)
    target_integral[1:] = np.cumsum(target[:-1] * np.diff(send_time_s)[:, None], 0)
    return MotionIntervals(
        start_time_s=state_time_s[start],
        duration_s=duration_s,
        joint_pos=joint_pos,
        joint_vel=velocities[1],
        joint_acc=joint_acc,
        kp=kp[start],
        kd=kd[start],
        is_sliding=is_sliding,
        gravity=(series.gravity[start] + series.gravity[end]) / 2,
        ang_vel=(series.gyro[start] + series.gyro[end]) / 2,
        ang_acc=compute_mean_rate(series.gyro, start),
        send_time_s=send_time_s,
        target_integral=target_integral,
        controller_delay_s=float((series.state_age_s + series.latency_s)[start].sum() / max(len(start), 1)),
    )
