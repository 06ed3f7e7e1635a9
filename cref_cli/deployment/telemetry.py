"""The values of a control step that odometry and diagnostics are computed from."""

from typing import NamedTuple

from cref_cli.deployment.control_loop import ControlStepRecord


class Telemetry(NamedTuple):
    """A JSON-serializable subset of `ControlStepRecord` and its `RobotState`, which describe the fields.

    Attributes:
        mode: The value of a `Mode`.
        velocity_b: The policy's estimate of the base's velocity in the base frame (m/s), or None if it did not run.
    """

    timestamp_s: float
    mode: str
    stop_reason: str
    exit_reason: str
    command: list[float]
    velocity_b: list[float] | None
    gyro: list[float]
    gravity: list[float]
    yaw: float
    state_age_s: float
    depth_age_s: float
    latency_s: float
    deadline_miss_count: int

    @classmethod
    def from_record(cls, record: ControlStepRecord) -> "Telemetry":
        """Extract the fields from `record`."""
        state = record.state
        return cls(
            timestamp_s=record.timestamp_s,
            mode=record.mode.value,
            stop_reason=record.stop_reason,
            exit_reason=record.exit_reason,
            command=record.command.tolist(),
            velocity_b=record.output.velocity.tolist() if record.output else None,
            gyro=state.gyro.tolist(),
            gravity=state.gravity.tolist(),
            yaw=state.yaw,
            state_age_s=record.timestamp_s - state.timestamp_s,
            depth_age_s=record.timestamp_s - record.depth_timestamp_s,
            latency_s=record.latency_s,
            deadline_miss_count=record.deadline_miss_count,
        )
