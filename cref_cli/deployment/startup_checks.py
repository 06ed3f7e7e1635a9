"""The checks that must pass before the robot may be started. Nothing here can command a joint."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cref_cli.config.deploy import DeployConfig
from cref_cli.control_rate import CONTROL_DT, CONTROL_HZ
from cref_cli.deployment.camera.floor import check_mount_error, estimate_mount_error
from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.export_profile import get_max_depth_latency_s
from cref_cli.deployment.host import CONTROL_PRIORITY, WATCHDOG_PRIORITY, request_real_time_priority
from cref_cli.deployment.metadata import ExportTrial
from cref_cli.deployment.operator_input import InputDevice, Mode
from cref_cli.deployment.robot import StateReader
from cref_cli.deployment.safety import check_start_conditions, detect_fault, detect_stop_condition
from cref_cli.deployment.samples import generate_sample_inputs

SENSOR_TIMEOUT_S, MONITOR_DURATION_S = 10.0, 2.0
MIN_FRAME_RATE_FRACTION = 0.85
FRAME_AGE_MARGIN_S = 0.01
MAX_INFERENCE_TIME_S = CONTROL_DT / 2
REQUIRED_SYSTEM_MODE = "Develop_MC"
_MIGRATION_ADVICE = (
    "hang the robot first, because it will collapse; then run ros2 service call /aimdk_5Fmsgs/srv/MigrateSystemState "
    f"aimdk_msgs/srv/MigrateSystemState '{{state: {REQUIRED_SYSTEM_MODE}}}' once, and wait a minute"
)
_OTHER_PUBLISHER_ERROR = (
    f"another program publishes joint commands. If it is the vendor's motion controller, {_MIGRATION_ADVICE} "
    "(before firmware 1.0: aima em stop-app mc)"
)


class SystemMode(NamedTuple):
    """The state of the vendor's system state machine."""

    name: str
    in_transition: bool


class CheckResult(NamedTuple):
    """The result of one check. `detail` is the error if there is one, and otherwise the measurement."""

    name: str
    ok: bool
    detail: str

    @classmethod
    def from_error(cls, name: str, error: str, measurement: str) -> "CheckResult":
        """Create a result that passes if `error` is empty."""
        return cls(name, not error, error or measurement)

    def to_dict(self) -> dict[str, str | bool]:
        """Return the entry of `checks` in the output of `cref run --json`."""
        return {"name": self.name, "ok": self.ok, "detail": self.detail}


def check_priority(required: bool) -> CheckResult:
    """Give this thread the control loop's real-time priority, and check that the watchdog's is allowed too."""
    watchdog_allowed = request_real_time_priority(WATCHDOG_PRIORITY)
    if request_real_time_priority(CONTROL_PRIORITY) and watchdog_allowed:
        return CheckResult("priority", True, "real-time")
    detail = (
        f"real-time priority {WATCHDOG_PRIORITY} is not allowed, so other programs can stall the loop; "
        "raise ulimit -r, or give the container --ulimit rtprio=98:98"
    )
    return CheckResult("priority", not required, detail)


def check_export_trial(trial: ExportTrial | None, required: bool) -> CheckResult:
    """Check the result of the simulation that `cref export` ran. An export without a result passes."""
    if trial is None:
        return CheckResult("export trial", True, "not recorded in this export")
    if trial.stands and trial.walks:
        return CheckResult("export trial", True, "stood and walked in simulation")
    failed_action = "walk" if trial.stands else "stand"
    detail = (
        f"the policy could not {failed_action} in simulation when it was exported, so it may not drive a real robot"
    )
    return CheckResult("export trial", not required, detail)


def check_system_mode(mode: SystemMode | None) -> CheckResult:
    """Check that the vendor's software has released the joints. Firmware that publishes no mode passes."""
    if mode is None:
        return CheckResult("system mode", True, "not published, as before SDK 1.1")
    if mode.in_transition:
        return CheckResult(
            "system mode", False, f"{mode.name}, and still changing; wait, and do not repeat the request"
        )
    error = f"{mode.name}, not {REQUIRED_SYSTEM_MODE}; {_MIGRATION_ADVICE}"
    return CheckResult.from_error("system mode", "" if mode.name == REQUIRED_SYSTEM_MODE else error, mode.name)


def check_policy(controller: Controller) -> CheckResult:
    """Check the policy's inference time and that its output is finite. This also warms up the runtime."""
    durations_s, is_finite = [], True
    for inputs in generate_sample_inputs(controller.metadata, 20):
        start_time_s = time.perf_counter()
        is_finite &= bool(np.isfinite(controller.policy.step(*inputs).joint_target).all())
        durations_s.append(time.perf_counter() - start_time_s)
    controller.reset()
    measurement = f"a step takes {np.median(durations_s) * 1000:.2f} ms"
    timing_error = (
        f"{measurement}, over {MAX_INFERENCE_TIME_S * 1000:.0f} ms"
        if np.median(durations_s) > MAX_INFERENCE_TIME_S
        else ""
    )
    return CheckResult.from_error("policy", timing_error if is_finite else "its output is not finite", measurement)


def wait_for_sensor_data(
    state_reader: StateReader,
    depth_selector: DepthFrameSelector,
    clock: Callable[[], float],
    sleep: Callable[[float], None],
) -> None:
    """Wait for a state and a depth frame that are newer than this call, for at most `SENSOR_TIMEOUT_S`."""
    start_time_s = clock()
    while (
        clock() < start_time_s + SENSOR_TIMEOUT_S
        and min(state_reader.read_state().timestamp_s, depth_selector.timestamp_s) < start_time_s
    ):
        depth_selector.update_frame(clock())
        sleep(CONTROL_DT)


def check_robot(
    controller: Controller,
    state_reader: StateReader,
    depth_selector: DepthFrameSelector,
    input_device: InputDevice,
    config: DeployConfig,
    clock: Callable[[], float],
    sleep: Callable[[float], None],
) -> list[CheckResult]:
    """Wait for sensor data, then check the robot, the camera and the input device for `MONITOR_DURATION_S`."""
    wait_for_sensor_data(state_reader, depth_selector, clock, sleep)
    layout = controller.layout
    start_time_s, state_error, depth_error, frame_ages_s = clock(), "", "", []
    for step_index in range(round(MONITOR_DURATION_S * CONTROL_HZ)):
        sleep(max(start_time_s + (step_index + 1) * CONTROL_DT - clock(), 0.0))
        if depth_selector.update_frame(clock()):
            frame_ages_s.append(clock() - depth_selector.timestamp_s)
        state, operator_input = state_reader.read_state(), input_device.poll_input(clock(), Mode.DAMP)
        state_error = (
            state_error
            or detect_fault(state, clock(), config, layout)
            or detect_stop_condition(state, clock(), config, layout)
        )
        depth_error = depth_error or depth_selector.get_error(clock())

    subscriber_error = (
        "" if state_reader.has_command_subscribers() else "the robot does not subscribe to the joint command topics"
    )
    checks = [
        CheckResult.from_error(
            "robot",
            state_error or check_start_conditions(state, controller.joint_pos_limits, layout),
            f"{len(layout.names)} joints and the IMU, at rest",
        ),
        CheckResult.from_error(
            "commands",
            _OTHER_PUBLISHER_ERROR if state_reader.count_command_publishers() else subscriber_error,
            "no other program sends any",
        ),
        CheckResult.from_error("operator", operator_input.connection_error, "connected"),
        CheckResult.from_error(
            "depth", depth_error, f"{np.mean(depth_selector.image > 0):.0%} of the policy's pixels have a reading"
        ),
    ]
    if frame_ages_s:
        checks += _check_frame_timing(
            controller, len(frame_ages_s) / (clock() - start_time_s), float(np.median(frame_ages_s))
        )
    if frame_ages_s and not state_error:
        mount_error = estimate_mount_error(depth_selector.image, state, controller.metadata.camera, controller.robot)
        measurement = mount_error and (
            f"pitch {mount_error.pitch_deg:+.1f}, roll {mount_error.roll_deg:+.1f} degrees, "
            f"height {mount_error.height_m:+.2f} m"
        )
        checks.append(
            CheckResult.from_error(
                "camera mount", check_mount_error(mount_error, is_hanging=True), f"{measurement} from the policy's"
            )
        )
    return checks


def _check_frame_timing(controller: Controller, frame_rate_hz: float, frame_age_s: float) -> list[CheckResult]:
    camera = controller.metadata.camera
    max_latency_s = get_max_depth_latency_s(controller.metadata)
    rate_detail = f"{frame_rate_hz:.0f} Hz; the policy was trained at {camera.hz:g}"
    age_detail = f"{frame_age_s * 1000:.0f} ms; the policy was trained with up to {max_latency_s * 1000:.0f}"
    return [
        CheckResult("frame rate", frame_rate_hz >= MIN_FRAME_RATE_FRACTION * camera.hz, rate_detail),
        CheckResult("frame age", frame_age_s <= max_latency_s + FRAME_AGE_MARGIN_S, age_detail),
    ]
