"""One `cref run`, from the startup checks to damping, on a real or a simulated robot."""

import gc
import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.control_loop import ControlLoop, ControlStepRecord, SignalFlags
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.operator_input import InputDevice, Mode
from cref_cli.deployment.processes import spawn_worker
from cref_cli.deployment.recording.recorder import RecorderJob, start_recorder
from cref_cli.deployment.robot import CommandWriter, StateReader
from cref_cli.deployment.startup_checks import (
    CheckResult,
    SystemMode,
    check_export_trial,
    check_policy,
    check_priority,
    check_robot,
    check_system_mode,
    wait_for_sensor_data,
)
from cref_cli.deployment.state_machine import NORMAL_EXIT_REASONS, SafetyStateMachine
from cref_cli.deployment.watchdog import Heartbeat, run_watchdog

_SIGINT_DEBOUNCE_S = 0.05
"""A wrapper such as sudo can forward a SIGINT that was also delivered directly. The two count as one."""


@dataclass(frozen=True)
class RobotInterface:
    """A robot with its camera and its input device.

    Attributes:
        open_command_writer: Called only after the startup checks, here and in the watchdog, so it must be picklable.
        on_mode: Receives the mode after each step, for a simulated gantry.
        checks: Results of the checks that were made while connecting.
        is_hardware: False in simulation, which waives the checks that protect only a real robot.
        read_system_mode: Returns the vendor's system mode, or None if it is not published.
        on_step: Receives each step's record after its command has been sent. It must not block.
    """

    state_reader: StateReader
    depth_selector: DepthFrameSelector
    input_device: InputDevice
    open_command_writer: Callable[[], AbstractContextManager[CommandWriter]]
    on_mode: Callable[[Mode], None] = lambda mode: None
    checks: list[CheckResult] = field(default_factory=list)
    is_hardware: bool = True
    read_system_mode: Callable[[], SystemMode | None] = lambda: None
    on_step: Callable[[ControlStepRecord], None] = lambda record: None


def run_startup_checks(
    robot_interface: RobotInterface, controller: Controller, config: DeployConfig
) -> list[CheckResult]:
    """Run every startup check, and acquire real-time priority."""
    checks = [
        *robot_interface.checks,
        check_priority(required=robot_interface.is_hardware and config.require_real_time),
        check_policy(controller),
        check_export_trial(controller.metadata.trial, required=robot_interface.is_hardware),
        *check_robot(
            controller,
            robot_interface.state_reader,
            robot_interface.depth_selector,
            robot_interface.input_device,
            config,
            time.monotonic,
            time.sleep,
        ),
    ]
    return [*checks, check_system_mode(robot_interface.read_system_mode())] if robot_interface.is_hardware else checks


def run_deployment(
    robot_interface: RobotInterface,
    controller: Controller,
    config: DeployConfig,
    log_path: Path,
    log_metadata: dict[str, str],
    excite: bool = False,
) -> dict[str, Any]:
    """Start the recorder and the watchdog, and run the control loop until it exits.

    Args:
        robot_interface: A robot that has passed `run_startup_checks`.
        controller: The policy's controller.
        config: Timeouts and safety limits.
        log_path: The MCAP file to create.
        log_metadata: Stored in the log. Its "policy" entry is also displayed.
        excite: Whether to run the excitation trajectory instead of the policy.

    Returns:
        The summary that `cref run --json` prints.
    """
    policy, state_machine = controller.policy, SafetyStateMachine(controller, config, excite)
    recorder_job = RecorderJob(
        log_path,
        policy.content,
        log_metadata,
        robot_interface.input_device.control_labels,
        policy.metadata.camera.max_range,
        controller.layout.names,
    )
    watchdog_job = partial(
        run_watchdog, robot_interface.open_command_writer, controller.layout.damping_command, config.watchdog_timeout_s
    )
    with (
        _install_signal_handlers() as signal_flags,
        start_recorder(recorder_job) as log_queue,
        robot_interface.open_command_writer() as command_writer,
        spawn_worker("watchdog", watchdog_job) as connection,
    ):

        def report_step(record: ControlStepRecord) -> None:
            log_queue.put_record(record)
            robot_interface.on_mode(record.mode)
            robot_interface.on_step(record)

        control_loop = ControlLoop(
            state_machine,
            robot_interface.state_reader,
            command_writer,
            robot_interface.depth_selector,
            robot_interface.input_device,
            Heartbeat(connection, config.watchdog_timeout_s, time.monotonic),
            config,
            report_step,
            time.monotonic,
            time.sleep,
            signal_flags,
            log_queue.get_error,
        )
        gc.collect()
        gc.freeze()  # A full collection of everything imported would take longer than a step.
        wait_for_sensor_data(robot_interface.state_reader, robot_interface.depth_selector, time.monotonic, time.sleep)
        control_loop.run_loop()
    latency_percentiles_ms = (
        (np.percentile(control_loop.latencies_s, [50, 99, 100]) * 1000).tolist() if control_loop.latencies_s else []
    )
    return {
        "ok": state_machine.exit_reason in NORMAL_EXIT_REASONS and not log_queue.first_error,
        "ending": state_machine.exit_reason,
        "started": state_machine.is_started,
        "steps": control_loop.step_count,
        "missed_deadlines": control_loop.deadline_miss_count,
        "sensor_to_command_ms": dict(zip(("median", "p99", "max"), latency_percentiles_ms, strict=False)),
        "log": str(log_path),
        "log_error": log_queue.first_error or None,
    }


@contextmanager
def _install_signal_handlers() -> Iterator[SignalFlags]:
    """Make signals only set flags. SIGTSTP and SIGQUIT, which would suspend or kill the controller, count as SIGINT."""
    signal_flags, last_interrupt_s = SignalFlags(), -math.inf

    def handle_signal(signal_number: int, frame: object) -> None:
        nonlocal last_interrupt_s
        if signal_number == signal.SIGHUP:
            signal_flags.is_terminal_lost = True
        elif signal_number == signal.SIGTERM:
            signal_flags.is_terminated = True
        elif (now_s := time.monotonic()) - last_interrupt_s > _SIGINT_DEBOUNCE_S:
            signal_flags.interrupt_count, last_interrupt_s = signal_flags.interrupt_count + 1, now_s

    signal_numbers = (signal.SIGINT, signal.SIGTSTP, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
    previous_handlers = {signal_number: signal.signal(signal_number, handle_signal) for signal_number in signal_numbers}
    try:
        yield signal_flags
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
