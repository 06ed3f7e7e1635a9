"""What an environment needs from a physics engine.

In shapes, N is num_envs, L is the number of links, and J is the number of joints, in the robot model's order.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cref_cli.config.schema import SimConfig
from cref_cli.robots.model import RobotModel
from cref_cli.terrains.batch import TerrainBatch


@dataclass(frozen=True)
class Dynamics:
    """Each environment's physical parameters, as absolute values."""

    mass: np.ndarray
    """(N, L) kg."""
    com: np.ndarray
    """(N, L, 3) m, in the link's frame."""
    inertia: np.ndarray
    """(N, L, 3) kg m^2, about the axes that `Link.compute_principal_inertia` returns."""
    friction: np.ndarray
    """(N,) between the robot and the terrain."""
    joint_friction: np.ndarray
    """(N, J) N m."""
    kp: np.ndarray
    """(N, J) N m / rad."""
    kd: np.ndarray
    """(N, J) N m s / rad."""
    torque_limit: np.ndarray
    """(N, J) N m."""
    armature: np.ndarray
    """(N, J) reflected rotor inertia, kg m^2."""


@dataclass(frozen=True)
class SceneSpec:
    """Everything that a simulator is built from."""

    robot: RobotModel
    dynamics: Dynamics
    terrains: TerrainBatch
    config: SimConfig
    num_threads: int
    has_heel_toe_contact: bool = False
    """Whether `Simulator.set_heel_toe_contact` may be called."""

    @property
    def num_envs(self) -> int:
        return len(self.dynamics.mass)


@dataclass
class SimulationState:
    """The ground-truth state, in float32. The world frame is that of each environment's terrain, with z up."""

    base_pos_w: Tensor
    """(N, 3) m, of the base link's origin."""
    base_quat_w: Tensor
    """(N, 4) w, x, y, z."""
    base_lin_vel_w: Tensor
    """(N, 3) m/s, of the base link's origin."""
    base_ang_vel_b: Tensor
    """(N, 3) rad/s."""
    joint_pos: Tensor
    """(N, J) rad."""
    joint_vel: Tensor
    """(N, J) rad/s."""
    joint_torques: Tensor
    """(N, J) N m, applied by the motors in the last physics step."""
    foot_forces_w: Tensor
    """(N, 2, 3) newtons, from the terrain on the left and right foot."""
    body_force_w: Tensor
    """(N, 3) newtons, from the terrain on all other links."""
    leg_contact_force_w: Tensor
    """(N, 3) newtons, between the two legs."""
    diverged: Tensor
    """(N,) bool: the engine reported an invalid state in the last step."""


@dataclass
class SubstepTrace:
    """The state at the end of each of the S = `sim.decimation` physics steps of one control step, in float32."""

    joint_pos: Tensor
    """(N, S, J) rad."""
    joint_vel: Tensor
    """(N, S, J) rad/s."""
    foot_forces_w: Tensor
    """(N, S, 2, 3) newtons, from the terrain on the left and right foot."""


class Simulator(Protocol):
    """N independent environments, each with one robot on one terrain of `SceneSpec.terrains`."""

    device: torch.device

    def step(self, joint_pos_targets: Tensor) -> None:
        """Advance one control step.

        Args:
            joint_pos_targets: Shape (N, decimation, num_leg_joints), in rad. Other joints target their nominal angle.
        """

    def reset(self, reset_mask: Tensor, terrain_ids: Tensor, base_pose_w: Tensor, joint_pos: Tensor) -> None:
        """Set the selected robots' poses, and zero their velocities, torques and contact forces.

        Args:
            reset_mask: Shape (N,), bool. Rows of the other arguments where it is False are ignored.
            terrain_ids: Shape (N,), int32.
            base_pose_w: Shape (N, 7): the position (m), then the quaternion (w, x, y, z).
            joint_pos: Shape (N, J), in rad.
        """

    def add_root_velocity(self, lin_vel_w: Tensor) -> None:
        """Add `lin_vel_w` (m/s), shape (N, 3), to the base's linear velocity."""

    def set_heel_toe_contact(self, mask: Tensor) -> None:
        """Give the robots in `mask`, shape (N,), the feet of `Foot.compute_heel_toe_boxes`, and the rest full boxes."""

    def set_active_envs(self, mask: Tensor) -> None:
        """Allow `step` to skip the environments where `mask`, shape (N,), is False. Their state is then unspecified."""

    def get_simulation_state(self) -> SimulationState:
        """Return the current state, in tensors that later calls do not modify."""

    def get_substep_trace(self) -> SubstepTrace:
        """Return the trace of the last `step`, which is valid until the next one."""

    def get_overflow_count(self) -> int:
        """Return how many times so far an environment exceeded its buffer of boxes, contacts or constraints."""

    def get_state(self) -> dict[str, Tensor]:
        """Return what `load_state` needs to continue exactly; empty if this engine cannot. Checkpoints store it."""

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Continue from the `get_state` of a simulator with the same engine and `SceneSpec`."""

    def close(self) -> None:
        """Release the engine's resources."""
