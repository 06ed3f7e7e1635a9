"""The statuses that `cref run --input cmd-vel` publishes as diagnostics."""

from typing import Literal, NamedTuple

from cref_cli.deployment.navigation import VelocitySample, check_velocity_sample
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.state_machine import NORMAL_EXIT_REASONS
from cref_cli.deployment.telemetry import Telemetry

_TELEMETRY_TIMEOUT_S = 0.5
Level = Literal["OK", "WARN", "ERROR", "STALE"]
"""The name of a constant of diagnostic_msgs/DiagnosticStatus."""


class Status(NamedTuple):
    """The content of one diagnostic_msgs/DiagnosticStatus."""

    name: str
    level: Level
    message: str
    values: dict[str, str]


def get_controller_status(telemetry: Telemetry, now_s: float, has_exited: bool) -> Status:
    """Return the controller's status at `now_s`, from its latest `telemetry` and whether its process `has_exited`."""
    level: Level
    if telemetry.mode == Mode.DAMP:
        level = "WARN" if telemetry.exit_reason in NORMAL_EXIT_REASONS else "ERROR"
        message = f"damped: {telemetry.exit_reason}"
    elif has_exited:
        level, message = "ERROR", "the controller has exited unexpectedly"
    elif now_s - telemetry.timestamp_s > _TELEMETRY_TIMEOUT_S:
        level, message = "STALE", f"no control step for over {_TELEMETRY_TIMEOUT_S:g} s"
    elif telemetry.stop_reason:
        level, message = "WARN", f"stopped: {telemetry.stop_reason}"
    else:
        level, message = "OK", telemetry.mode
    values = {
        "mode": telemetry.mode,
        "command": _format_velocity(telemetry.command),
        "state_age_ms": f"{telemetry.state_age_s * 1000:.0f}",
        "depth_age_ms": f"{telemetry.depth_age_s * 1000:.0f}",
        "sensor_to_command_ms": f"{telemetry.latency_s * 1000:.2f}",
        "missed_deadlines": str(telemetry.deadline_miss_count),
    }
    return Status("cref: controller", level, message, values)


def get_command_status(sample: VelocitySample, now_s: float) -> Status:
    """Return the status of the velocity command topic at `now_s`, from its latest `sample`."""
    error = check_velocity_sample(sample, now_s)
    values = {"command": _format_velocity(list(sample.velocity)), "age_s": f"{now_s - sample.timestamp_s:.2f}"}
    message = error or ("active" if any(sample.velocity) else "idle")
    return Status("cref: cmd_vel", "WARN" if error else "OK", message, values)


def _format_velocity(velocity: list[float]) -> str:
    return " ".join(f"{value:.2f}" for value in velocity)
