"""Observation and action processing. Training and the exported graph share this code."""

import torch
from torch import Tensor, nn

from cref_cli.command_filter import limit_command_rate
from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.state import JointParameters
from cref_cli.errors import InputError
from cref_cli.robots.model import RobotModel
from cref_cli.robots.symmetry import COMMAND_MIRROR, ROTATION_MIRROR, VECTOR_MIRROR, make_joint_mirror, make_sign_flip

STATUS_MIRROR = make_sign_flip(1, -1, 1)
"""The start pulse changes sign in a mirror. Without such an input, a symmetric policy cannot choose a first foot."""
_OBS_SCALES = (0.5, 2.0, 1.5, 2.0, 0.15, 0.5)
"""Scale the gyro, gravity, command, joint position, joint velocity and last action to about unit size."""
_START_PULSE_S = 0.8
_MAX_DEPTH_OVERDUE_S = 0.5


class PolicyProcessor(nn.Module):
    """Builds the observations o_p and D from sensor readings, and joint targets from actions.

    Attributes:
        joints: The constants of the leg joints.
        proprio_mirror: How o_p mirrors. Its length is the size of o_p.
        action_mirror: How the actions mirror. Its length is the number of actions.

    Raises:
        InputError: `actions.scale` does not have one entry for each joint of a leg.
    """

    def __init__(self, profile: Profile, robot: RobotModel, device: torch.device) -> None:
        super().__init__()
        num_actions = len(robot.leg_joints)
        if 2 * len(profile.actions.scale) != num_actions:
            raise InputError(
                f"actions.scale has {len(profile.actions.scale)} entries, but each leg of {robot.name!r} has "
                f"{num_actions // 2} joints"
            )
        self.device = device
        self.joints = joints = JointParameters.from_robot(robot, device)
        self.action_clip, self.max_range = profile.actions.clip, profile.camera.max_range
        self.has_status_inputs = profile.policy.use_status_inputs
        self.action_mirror = make_joint_mirror(robot.leg_joints)
        mirrors = (ROTATION_MIRROR, VECTOR_MIRROR, COMMAND_MIRROR, *[self.action_mirror] * 3)
        self.proprio_mirror = sum(mirrors, STATUS_MIRROR if self.has_status_inputs else make_sign_flip())
        self._standing_command_threshold = profile.reward_parameters.standing_command_threshold
        self._frame_period_s = 1 / profile.camera.hz

        acceleration = profile.commands.max_acceleration
        self.max_command_change = joints.kp.new_tensor((1e6,) * 3 if acceleration == "unlimited" else acceleration)
        self.max_command_change *= CONTROL_DT
        scales = [scale for scale, mirror in zip(_OBS_SCALES, mirrors, strict=True) for _ in range(len(mirror))]
        self.obs_scale = joints.kp.new_tensor(scales)
        upright_at_rest = joints.kp.new_tensor([0, 0, 0, 0, 0, -1, 0, 0, 0])
        self.obs_offset = torch.cat([upright_at_rest, joints.default_joint_pos, joints.kp.new_zeros(2 * num_actions)])
        self.action_scale = joints.kp.new_tensor(profile.actions.scale * 2)

    def advance_state(self, state: Tensor, command: Tensor, is_new_frame: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Rate-limit the command and compute the status inputs for one control step.

        Args:
            state: Shape (N, PROCESSOR_STATE_SIZE); zeros at the start of an episode.
            command: The operator's command, shape (N, 3).
            is_new_frame: bool, shape (N, 1): the depth frame differs from the previous step's.

        Returns:
            The rate-limited command (N, 3), the status inputs (N, 3) and the next state. The status inputs, each from
            0 to 2, are a standing flag, a pulse that decays after a start, and the time by which depth is overdue.
        """
        previous_command, moving_time_s, depth_age_s = state.split([3, 1, 1], -1)
        command = limit_command_rate(command, previous_command, self.max_command_change)
        is_moving = ((command * command).sum(-1, keepdim=True) >= self._standing_command_threshold**2).float()
        moving_time_s = (moving_time_s + CONTROL_DT).clamp(max=_START_PULSE_S) * is_moving
        depth_age_s = (depth_age_s + CONTROL_DT).clamp(max=self._frame_period_s + _MAX_DEPTH_OVERDUE_S) * ~is_new_frame
        start_pulse, overdue_s = is_moving - moving_time_s / _START_PULSE_S, (depth_age_s - self._frame_period_s).relu()
        status = 2 * torch.cat([1 - is_moving, start_pulse, overdue_s / _MAX_DEPTH_OVERDUE_S], -1)
        return command, status, torch.cat([command, moving_time_s, depth_age_s], -1)

    def build_proprio_obs(
        self,
        status: Tensor,
        gyro: Tensor,
        gravity: Tensor,
        command: Tensor,
        joint_pos: Tensor,
        joint_vel: Tensor,
        last_action: Tensor,
    ) -> Tensor:
        """Return o_p = [omega, g, u, q - q0, dq, a_t-1], scaled, after any status inputs. Shape (N, proprio_dim).

        Args:
            status: From `advance_state`, shape (N, 3). It is ignored without `policy.use_status_inputs`.
            gyro: The angular velocity in the base frame (rad/s), shape (N, 3).
            gravity: The unit gravity vector in the base frame, shape (N, 3).
            command: Forward m/s, left m/s and yaw rad/s, shape (N, 3).
            joint_pos: Absolute leg joint positions (rad), shape (N, num_actions).
            joint_vel: Leg joint velocities (rad/s), shape (N, num_actions).
            last_action: The previous clipped action, shape (N, num_actions).
        """
        readings = torch.cat([gyro, gravity, command, joint_pos, joint_vel, last_action], -1)
        scaled = (readings - self.obs_offset) * self.obs_scale
        return torch.cat([status, scaled], -1) if self.has_status_inputs else scaled

    def normalize_depth(self, depth_m: Tensor) -> Tensor:
        """Return D = depth_m / d_max - 0.5. `depth_m` must have no invalid pixels and no value above d_max."""
        return (depth_m / self.max_range).sub_(0.5)

    def clip_actions(self, actions: Tensor) -> Tensor:
        """Clamp `actions` to `actions.clip`. The result is both applied and fed back as the last action."""
        return actions.clamp(-self.action_clip, self.action_clip)

    def compute_action_range(self) -> tuple[Tensor, Tensor]:
        """Return the lower and upper bound within which each action changes its target, each (num_actions,)."""
        lower, upper = (
            (limit - self.joints.default_joint_pos) / self.action_scale
            for limit in (self.joints.joint_pos_lower, self.joints.joint_pos_upper)
        )
        return self.clip_actions(lower), self.clip_actions(upper)

    def compute_joint_targets(self, actions: Tensor, joint_pos: Tensor, joint_vel: Tensor) -> Tensor:
        """Return q0 + scale * a (rad), clamped to the joint range and then so that |kp (target - q) - kd dq| <= limit.

        Args:
            actions: Clipped actions, shape (N, num_actions).
            joint_pos: The measured leg joint positions q (rad), with the same shape.
            joint_vel: The measured leg joint velocities dq (rad/s), with the same shape.
        """
        joints = self.joints
        targets = joints.default_joint_pos + self.action_scale * actions
        targets = targets.clamp(joints.joint_pos_lower, joints.joint_pos_upper)
        zero_torque_targets = joint_pos + joint_vel * (joints.kd / joints.kp)
        max_offsets = joints.leg_effort_limits / joints.kp
        return targets.clamp(zero_torque_targets - max_offsets, zero_torque_targets + max_offsets)
