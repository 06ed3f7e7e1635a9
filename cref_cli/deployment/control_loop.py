"""The 50 Hz control loop. It has one thread, and never blocks on a disk, a terminal or a network."""

import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cref_cli.config.deploy import DeployConfig
from cref_cli.control_rate import CONTROL_DT, CONTROL_HZ
from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.operator_input import InputDevice, Mode, OperatorInput
from cref_cli.deployment.policy import PolicyOutput
from cref_cli.deployment.robot import CommandWriter, JointCommand, RobotState, StateReader
from cref_cli.deployment.state_machine import NEVER_STARTED, SafetyStateMachine
from cref_cli.deployment.watchdog import Heartbeat

OWN_PUBLISHER_COUNT = 2
"""The controller and the watchdog."""
DAMPING_STEP_COUNT = CONTROL_HZ
_PROMPT_DELAY_STEPS = 10
"""Confirmations are ignored for this many steps, until the first prompt has been displayed."""


class ControlStepRecord(NamedTuple):
    """One control step, for the display and the log.

    Attributes:
        timestamp_s: When the state was read, on the controller's clock.
        command: The velocity command that the policy received, shape (3,).
        sent_command: None until the robot has been started.
        output: None in the modes that do not run the policy.
        depth: None while the previous frame is held.
        latency_s: Time from reading the state to having sent the command.
        deadline_miss_count: Total since the robot was started.
    """

    step_index: int
    timestamp_s: float
    mode: Mode
    stop_reason: str
    rejection_reason: str
    exit_reason: str
    state: RobotState
    command: np.ndarray
    sent_command: JointCommand | None
    output: PolicyOutput | None
    depth: np.ndarray | None
    depth_timestamp_s: float
    latency_s: float
    deadline_miss_count: int


@dataclass
class SignalFlags:
    """Set by signal handlers, and read at the next control step."""

    interrupt_count: int = 0
    is_terminal_lost: bool = False
    is_terminated: bool = False


@dataclass
class ControlLoop:
    """Reads the inputs, steps the state machine and sends its command, once per control period.

    Attributes:
        get_log_error: Returns why steps are not being logged or displayed, which stops the robot.
        latencies_s: Time from reading the state to having sent the command, for each step that ran the policy.
    """

    state_machine: SafetyStateMachine
    state_reader: StateReader
    command_writer: CommandWriter
    depth_selector: DepthFrameSelector
    input_device: InputDevice
    heartbeat: Heartbeat
    config: DeployConfig
    report_step: Callable[[ControlStepRecord], None]
    clock: Callable[[], float]
    sleep: Callable[[float], None]
    signal_flags: SignalFlags = field(default_factory=SignalFlags)
    get_log_error: Callable[[], str] = lambda: ""
    step_count: int = 0
    deadline_miss_count: int = 0
    latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=3600 * CONTROL_HZ))
    _deadline_miss_times_s: deque[float] = field(default_factory=lambda: deque(maxlen=CONTROL_HZ))
    _leg_joint_pos: np.ndarray | None = None

    def run_loop(self) -> None:
        """Run until the robot has been damped for a second, or the operator exits without starting it."""
        state_machine, deadline_s, damped_step_count = self.state_machine, self.clock(), 0
        while damped_step_count < (DAMPING_STEP_COUNT if state_machine.is_started else 1):
            try:
                self._run_step()
            except BaseException as error:
                state_machine.enter_damping(f"{error!r} at {_get_error_location(error)}")
                if state_machine.is_started:
                    with suppress(Exception):  # If the command writer has failed, the watchdog has its own.
                        self.command_writer.send_command(state_machine.layout.damping_command)
            damped_step_count += state_machine.mode == Mode.DAMP
            deadline_s += CONTROL_DT
            if (now_s := self.clock()) > deadline_s:
                deadline_s = now_s  # Catching up would run the policy faster than it was trained.
                self._record_deadline_miss(now_s)
            self.sleep(deadline_s - now_s)

    def _run_step(self) -> None:
        state_machine, depth_selector = self.state_machine, self.depth_selector
        self._damp_if_stalled()
        operator_input = self._poll_input()
        is_new_frame = depth_selector.update_frame(self.clock(), self._leg_joint_pos)
        stop_reason = (
            self._handle_signals()
            or operator_input.connection_error
            or depth_selector.get_error(self.clock())
            or self._get_connection_error()
            or self.get_log_error()
        )
        state_machine.prepare_step()
        start_time_s = self.clock()
        state = self.state_reader.read_state()
        now_s = self.clock()
        # Check for a stall before checking the state, so that the exit reason is the stall and not the resulting fall.
        self._damp_if_stalled()
        joint_command = state_machine.step(now_s, state, depth_selector.image, operator_input, stop_reason)
        self._leg_joint_pos = state.joint_pos[state_machine.layout.leg_slice] if state_machine.output else None
        if joint_command:
            joint_command = self._send_command(joint_command)
        latency_s = self.clock() - start_time_s
        # The heartbeat follows the command, because the watchdog preempts this process to acknowledge it.
        if joint_command and state_machine.mode != Mode.DAMP:
            self.heartbeat.send_heartbeat()
        if state_machine.output:
            self.latencies_s.append(latency_s)
        record = ControlStepRecord(
            step_index=self.step_count,
            timestamp_s=start_time_s,
            mode=state_machine.mode,
            stop_reason=state_machine.stop_reason,
            rejection_reason=state_machine.rejection_reason,
            exit_reason=state_machine.exit_reason,
            state=state,
            command=state_machine.command,
            sent_command=joint_command,
            output=state_machine.output,
            depth=depth_selector.image if is_new_frame or not self.step_count else None,
            depth_timestamp_s=depth_selector.timestamp_s,
            latency_s=latency_s,
            deadline_miss_count=self.deadline_miss_count,
        )
        self.step_count += 1
        self.report_step(record)

    def _poll_input(self) -> OperatorInput:
        try:
            operator_input = self.input_device.poll_input(self.clock(), self.state_machine.mode)
        except Exception as error:  # Like a camera failure, this must stop the robot, not damp it.
            return OperatorInput(connection_error=f"the controls failed: {error}")
        return operator_input._replace(confirm=False) if self.step_count < _PROMPT_DELAY_STEPS else operator_input

    def _send_command(self, command: JointCommand) -> JointCommand:
        """Send `command`, or damping after a watchdog timeout. A stall during the send is followed by damping."""
        if self.state_machine.mode != Mode.DAMP:
            if not self.heartbeat.is_armed:
                self.heartbeat.send_heartbeat()
            if not self._damp_if_stalled():
                self.command_writer.send_command(command)
            if not self._damp_if_stalled():
                return command
        damping_command = self.state_machine.layout.damping_command
        self.command_writer.send_command(damping_command)
        return damping_command

    def _damp_if_stalled(self) -> bool:
        if is_stalled := self.heartbeat.has_timed_out():
            self.state_machine.enter_damping(
                f"the controller stalled for over {self.config.watchdog_timeout_s:g} s "
                "(deploy.watchdog_timeout_s), and the watchdog took over"
            )
        return is_stalled

    def _handle_signals(self) -> str:
        signal_flags, state_machine = self.signal_flags, self.state_machine
        if not state_machine.is_started and (
            signal_flags.interrupt_count or signal_flags.is_terminal_lost or signal_flags.is_terminated
        ):
            state_machine.enter_damping(NEVER_STARTED)
        elif signal_flags.interrupt_count > 1:
            state_machine.enter_damping("Ctrl-C was pressed twice")
        elif signal_flags.is_terminated:
            state_machine.enter_damping("the controller received a signal to terminate")
        if signal_flags.interrupt_count:
            return "Ctrl-C was pressed; a second one damps the robot"
        return "the terminal was lost" if signal_flags.is_terminal_lost else ""

    def _get_connection_error(self) -> str:
        if self.state_reader.count_command_publishers() > OWN_PUBLISHER_COUNT:
            return "another program is publishing joint commands"
        return self.heartbeat.get_error()

    def _record_deadline_miss(self, now_s: float) -> None:
        if self.state_machine.is_started and self.state_machine.mode != Mode.DAMP:
            self.deadline_miss_count += 1
            self._deadline_miss_times_s.append(now_s)
            recent_miss_count = sum(now_s - miss_time_s < 1 for miss_time_s in self._deadline_miss_times_s)
            if recent_miss_count >= self.config.max_deadline_misses_per_s:
                self.state_machine.enter_damping(
                    f"the loop missed {self.config.max_deadline_misses_per_s} deadlines within a second "
                    "(deploy.max_deadline_misses_per_s)"
                )


def _get_error_location(error: BaseException) -> str:
    """Return the file name and line number of `error`, without reading source from the disk."""
    *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
    return f"{Path(frame.f_code.co_filename).name}:{line_number}"
