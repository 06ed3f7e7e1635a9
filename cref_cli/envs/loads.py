"""The loads on the motors and feet during the physics substeps of a control step."""

import torch
from torch import Tensor

from cref_cli.envs.constants import GRAVITY
from cref_cli.robots.model import RobotModel
from cref_cli.sim.protocol import Dynamics, SimulationState, Simulator


class SubstepLoads:
    """Computes each load of the last control step on demand. The joints are those of the legs, then the waist."""

    def __init__(self, robot: RobotModel, dynamics: Dynamics, simulator: Simulator, device: torch.device) -> None:
        self._simulator, self._robot_weight = simulator, robot.mass * GRAVITY
        rows = [(joint.nominal, joint.torque_limit, joint.speed_limit) for joint in robot.joints]
        self._default_joint_pos, self._effort_limits, self._vel_limits = torch.tensor(rows, device=device).unbind(1)
        self._kp, self._kd = (self._effort_limits.new_tensor(gains)[:, None] for gains in (dynamics.kp, dynamics.kd))

    def record_step(self, initial_state: SimulationState, joint_pos_targets: Tensor) -> None:
        """Record the state before the simulator's last step, and its targets, shape (N, decimation, num_actions)."""
        self._initial_state, self._joint_pos_targets = initial_state, joint_pos_targets

    def compute_torque_ratio(self) -> Tensor:
        """Return the largest |kp (target - q) - kd dq| before saturation over the torque limit, (N, num_joints)."""
        trace, leg_targets = self._simulator.get_substep_trace(), self._joint_pos_targets
        joint_pos = torch.cat([self._initial_state.joint_pos[:, None], trace.joint_pos[:, :-1]], 1)
        joint_vel = torch.cat([self._initial_state.joint_vel[:, None], trace.joint_vel[:, :-1]], 1)
        waist_targets = self._default_joint_pos[leg_targets.shape[-1] :].expand(*leg_targets.shape[:2], -1)
        demand = self._kp * (torch.cat([leg_targets, waist_targets], -1) - joint_pos) - self._kd * joint_vel
        return demand.abs().amax(1) / self._effort_limits

    def compute_speed_ratio(self) -> Tensor:
        """Return the largest |dq| over the velocity limit, shape (N, num_joints)."""
        return self._simulator.get_substep_trace().joint_vel.abs().amax(1) / self._vel_limits

    def compute_foot_forces(self) -> Tensor:
        """Return the terrain's world-frame force on each foot over the robot's weight, shape (N, decimation, 2, 3)."""
        return self._simulator.get_substep_trace().foot_forces_w / self._robot_weight
