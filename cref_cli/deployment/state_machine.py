"""The safety state machine: passive, ramp, stand, balance, walk, hand back, damp; or passive, ramp, excite, damp."""

import numpy as np

from cref_cli.config.deploy import DeployConfig
from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.camera.floor import check_foot_clearance, check_mount_error, estimate_mount_error
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.excitation import EXCITATION_DURATION_S, compute_excitation_offset
from cref_cli.deployment.operator_input import EXCITATION_MODES, Mode, OperatorInput
from cref_cli.deployment.policy import PolicyOutput
from cref_cli.deployment.robot import JointCommand, RobotState
from cref_cli.deployment.safety import check_hanging_tilt, check_start_conditions, detect_fault, detect_stop_condition

MAX_RAMP_SPEED, MIN_RAMP_DURATION_S = 0.5, 2.0
MAX_RAMP_ERROR = 0.4
"""On the gantry, a larger tracking error means that a joint is blocked or the joint order is wrong (rad)."""
HANDED_BACK, NEVER_STARTED = "handed back", "ended before the robot was started"
EXCITATION_COMPLETE = "the excitation is complete"
NORMAL_EXIT_REASONS = (HANDED_BACK, NEVER_STARTED, EXCITATION_COMPLETE)


class SafetyStateMachine:
    """Selects the mode and the joint command of each control step.

    Args:
        controller: The policy's controller.
        config: Timeouts and safety limits.
        excite: Whether the ramp is followed by the excitation trajectory. The policy then never runs.

    Attributes:
        layout: The controller's joint layout.
        is_started: Whether the operator has started the ramp. Nothing is sent until then.
        stop_reason: Why the robot may not walk in this step, or "".
        rejection_reason: Why the last confirmation was rejected, or "".
        exit_reason: Why the robot is damped, or "".
        command: The velocity command that the policy received in this step, or zeros.
        output: The policy's output in this step, or None if it did not run.
    """

    def __init__(self, controller: Controller, config: DeployConfig, excite: bool = False) -> None:
        self._controller, self._config, self.layout = controller, config, controller.layout
        self._mode_after_ramp, self._excitation_step_count = Mode.EXCITE_PAUSED if excite else Mode.STAND, 0
        self.mode, self.is_started = Mode.PASSIVE, False
        self.stop_reason = self.rejection_reason = self.exit_reason = ""
        self.command = np.zeros(3)
        self.output: PolicyOutput | None = None
        self._joint_pos_target = self._ramp_start_pos = controller.default_pose_command.position
        self._ramp_progress, self._is_motion_enabled = 0.0, False

    def enter_damping(self, reason: str) -> None:
        """Enter `Mode.DAMP`, which is terminal. Only the first `reason` is kept."""
        self.mode, self.exit_reason = Mode.DAMP, self.exit_reason or reason

    def prepare_step(self) -> None:
        """Warm the policy's caches before the state is read, which reduces the latency from state to command."""
        if self.output:
            self._controller.policy.warm_caches()

    def step(
        self, now_s: float, state: RobotState, depth: np.ndarray, operator_input: OperatorInput, stop_reason: str
    ) -> JointCommand | None:
        """Advance by one control step.

        Args:
            now_s: The controller's clock.
            state: The latest joint and IMU state.
            depth: The held depth frame (m), shape (height, width).
            operator_input: The latest input.
            stop_reason: A reason to stop walking that `state` does not show, or "".

        Returns:
            The joint command, or None until the operator has started the robot.
        """
        self.command, self.output = np.zeros(3), None
        self.stop_reason = detect_stop_condition(state, now_s, self._config, self.layout) or stop_reason
        if operator_input.damp:
            self.enter_damping("the damping button was pressed")
        elif fault := detect_fault(state, now_s, self._config, self.layout):
            self.stop_reason = fault
            if self.is_started:
                self.enter_damping(fault)
        if self.mode != Mode.DAMP:
            self._apply_operator_input(state, depth, operator_input)
        if self.mode in (Mode.BALANCE, Mode.WALK):
            self._run_policy(state, depth, operator_input)
        elif self.mode in (Mode.RAMP, Mode.STAND, Mode.HAND_BACK):
            self._advance_ramp(state)
        elif self.mode in EXCITATION_MODES:
            self._advance_excitation(state, depth, operator_input)
        if not self.is_started:
            return None
        if self.mode == Mode.DAMP:
            return self.layout.damping_command
        return self._controller.default_pose_command._replace(position=self._joint_pos_target)

    def _apply_operator_input(self, state: RobotState, depth: np.ndarray, operator_input: OperatorInput) -> None:
        mode, controller = self.mode, self._controller
        if operator_input.hand_back and mode == Mode.PASSIVE:
            self.enter_damping(NEVER_STARTED)
        elif operator_input.hand_back and mode in (Mode.RAMP, *EXCITATION_MODES):
            # The robot is suspended and a limb may be obstructed, so do not move it any further.
            self.enter_damping(HANDED_BACK)
        elif operator_input.hand_back and mode in (Mode.STAND, Mode.BALANCE):
            self._start_ramp(Mode.HAND_BACK, self._joint_pos_target)
        elif operator_input.confirm and mode in (Mode.PASSIVE, Mode.STAND):
            self.rejection_reason = self.stop_reason or check_start_conditions(
                state, controller.joint_pos_limits, self.layout
            )
            if mode == Mode.STAND and not self.rejection_reason:
                mount_error = estimate_mount_error(depth, state, controller.metadata.camera, controller.robot)
                self.rejection_reason = check_mount_error(mount_error, is_hanging=False)
            if self.rejection_reason:
                return
            if mode == Mode.PASSIVE:
                self.is_started = True
                self._start_ramp(Mode.RAMP, state.joint_pos)
            else:
                controller.reset()
                self.mode = Mode.BALANCE

    def _update_motion_permission(self, dead_man: bool) -> bool:
        """Return whether the robot may move. After any stop, the dead-man switch must first be released."""
        self._is_motion_enabled = not self.stop_reason and (self._is_motion_enabled or not dead_man)
        return self._is_motion_enabled and dead_man

    def _run_policy(self, state: RobotState, depth: np.ndarray, operator_input: OperatorInput) -> None:
        """Run the policy, with a zero command unless the robot may move."""
        self.stop_reason = self.stop_reason or operator_input.velocity_command_error
        self.mode = Mode.WALK if self._update_motion_permission(operator_input.dead_man) else Mode.BALANCE
        if self.mode == Mode.WALK and operator_input.velocity_command is not None:
            self.command = np.array(operator_input.velocity_command, float)
        elif self.mode == Mode.WALK:
            stick_axes, (lower, upper) = np.clip(operator_input.stick_axes, -1, 1), self._controller.command_range
            self.command = np.abs(stick_axes) * np.where(stick_axes > 0, upper, lower)
        joint_command, self.output = self._controller.step(state, self.command, depth)
        self.command = self._controller.command
        if np.isfinite(joint_command.position).all() and np.isfinite(self._controller.policy.state).all():
            self._joint_pos_target = joint_command.position
        else:
            self.enter_damping("the policy's output is not finite")

    def _start_ramp(self, mode: Mode, position: np.ndarray) -> None:
        self.mode, self.rejection_reason = mode, ""
        self._ramp_start_pos, self._ramp_progress = position.copy(), 0.0

    def _advance_ramp(self, state: RobotState) -> None:
        """Interpolate to the default pose by smoothstep, whose peak speed is 1.5 times its mean.

        A stop pauses `Mode.RAMP`, but not `Mode.HAND_BACK`.
        """
        displacement = self._controller.default_pose_command.position - self._ramp_start_pos
        if not self.stop_reason or self.mode == Mode.HAND_BACK:
            duration_s = max(MIN_RAMP_DURATION_S, 1.5 * np.abs(displacement).max() / MAX_RAMP_SPEED)
            self._ramp_progress = min(self._ramp_progress + CONTROL_DT / duration_s, 1.0)
        progress = self._ramp_progress
        self._joint_pos_target = self._ramp_start_pos + displacement * progress**2 * (3 - 2 * progress)
        if self.mode == Mode.HAND_BACK:
            if self._ramp_progress == 1:
                self.enter_damping(HANDED_BACK)
        elif tracking_error := self._check_tracking(state):
            self.enter_damping(tracking_error)
        elif self._ramp_progress == 1 and self.mode == Mode.RAMP:
            self.mode = self._mode_after_ramp

    def _advance_excitation(self, state: RobotState, depth: np.ndarray, operator_input: OperatorInput) -> None:
        """Follow the trajectory while the robot may move, and otherwise hold the target.

        Each start and each resumption requires a robot that is at rest, with its feet clear of the floor.
        """
        controller = self._controller
        self.stop_reason = self.stop_reason or check_hanging_tilt(state)
        may_move = self._update_motion_permission(operator_input.dead_man)
        if may_move and self.mode == Mode.EXCITE_PAUSED:
            mount_error = estimate_mount_error(depth, state, controller.metadata.camera, controller.robot)
            start_error = check_start_conditions(state, controller.joint_pos_limits, self.layout)
            self.rejection_reason = start_error or check_foot_clearance(mount_error)
            may_move = self._is_motion_enabled = not self.rejection_reason
        self.mode = Mode.EXCITE if may_move else Mode.EXCITE_PAUSED
        self._excitation_step_count += may_move
        time_s = self._excitation_step_count * CONTROL_DT
        target = controller.default_pose_command.position + compute_excitation_offset(time_s)
        self._joint_pos_target = np.clip(target, *controller.joint_pos_limits)
        if tracking_error := self._check_tracking(state):
            self.enter_damping(tracking_error)
        elif time_s >= EXCITATION_DURATION_S:
            self.enter_damping(EXCITATION_COMPLETE)

    def _check_tracking(self, state: RobotState) -> str:
        abs_error = np.abs(self._joint_pos_target - state.joint_pos)
        if abs_error.max() > MAX_RAMP_ERROR:
            return f"{self.layout.names[abs_error.argmax()]} does not follow its target"
        return ""
