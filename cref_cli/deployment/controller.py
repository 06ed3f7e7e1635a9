"""Computes a command for all joints from the robot's state. Sim-to-sim checks and deployment share this code."""

import numpy as np

from cref_cli.command_filter import limit_command_rate
from cref_cli.control_rate import CONTROL_HZ
from cref_cli.deployment.policy import OnnxPolicy, PolicyOutput
from cref_cli.deployment.robot import JointCommand, RobotState, get_joint_layout
from cref_cli.deployment.torque_limiter import WAIST_TORQUE_FRACTION, limit_pd_demand
from cref_cli.errors import InputError


class Controller:
    """Runs the policy on its joints, and holds the others at the default pose. All gains come from the export.

    Attributes:
        default_pose_command: The export's default joint positions and PD gains.
        joint_pos_limits: Lower and upper limits (rad), shape (2, num_joints).
        joint_effort_limits: Torque limits (N m), shape (num_joints,).
        command_range: Lower and upper limits of the velocity command, shape (2, 3).
        policy_joint_indices: Indices into `layout.names` of the joints that the policy controls.
        command: The velocity command that the policy received in the last step, after the range and rate limits.
        robot: The robot model that the policy was trained with.
        layout: The order of its joints in every array.
    """

    def __init__(self, policy: OnnxPolicy) -> None:
        self.policy = policy
        self.metadata = metadata = policy.metadata
        self.robot = metadata.load_robot_model()  # Loaded now, because the control loop must not read the disk.
        self.layout = get_joint_layout(self.robot)
        names = self.layout.names
        if mismatched_names := set(metadata.joints) ^ set(names):
            raise InputError(
                f"the policy is for another robot: joint {min(mismatched_names)!r} is in "
                f"only one of the export's joints and its robot model, {self.robot.name!r}"
            )
        if metadata.control_hz != CONTROL_HZ:
            raise InputError(f"the policy runs at {metadata.control_hz} Hz, and this controller at {CONTROL_HZ} Hz")
        joints, command_ranges = [metadata.joints[name] for name in names], metadata.command_ranges
        self.default_pose_command = JointCommand(*np.array([(joint.nominal, joint.kp, joint.kd) for joint in joints]).T)
        self.joint_pos_limits = np.array([joint.range for joint in joints]).T
        self.joint_effort_limits = np.array([joint.torque_limit for joint in joints])
        self.command_range = np.array([command_ranges.forward, command_ranges.lateral, command_ranges.yaw]).T
        self.policy_joint_indices = np.array([names.index(name) for name in metadata.policy_joints])
        self._waist_mask = np.isin(names, self.robot.joint_groups["waist"])
        self._max_command_change = np.array(metadata.command_acceleration) / CONTROL_HZ
        self.command = np.zeros(3)

    def reset(self) -> None:
        """Clear the policy's recurrent state and the command filter."""
        self.policy.reset()
        self.command = np.zeros(3)

    def step(self, state: RobotState, command: np.ndarray, depth: np.ndarray) -> tuple[JointCommand, PolicyOutput]:
        """Run one control step.

        Args:
            state: The latest joint and IMU state.
            command: Forward and left velocity (m/s) and yaw rate (rad/s), before the range and rate limits.
            depth: The held depth frame (m), shape (height, width).

        Returns:
            The command for all joints, after the torque limiter on the waist, and the policy's output.
        """
        self.command = limit_command_rate(np.clip(command, *self.command_range), self.command, self._max_command_change)
        output = self.run_policy(state, self.command, depth)
        position, kp, kd = self.default_pose_command
        max_torque = WAIST_TORQUE_FRACTION * self.joint_effort_limits
        limited_position = limit_pd_demand(position, state.joint_pos, state.joint_vel, kp, kd, max_torque)
        position = np.where(self._waist_mask, limited_position, position)
        position[self.policy_joint_indices] = output.joint_target
        return self.default_pose_command._replace(position=position), output

    def run_policy(self, state: RobotState, command: np.ndarray, depth: np.ndarray) -> PolicyOutput:
        """Advance the policy by one step, as `step` does, but with no limit on `command`. Log replay needs this."""
        joint_pos, joint_vel = state.joint_pos[self.policy_joint_indices], state.joint_vel[self.policy_joint_indices]
        return self.policy.step(state.gyro, state.gravity, command, joint_pos, joint_vel, depth)
