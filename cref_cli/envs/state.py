"""The argument of a reward term.

N is the number of environments, and J the number of leg joints. Feet are ordered left, right. The suffix `_w` means
the world frame and `_b` the base frame. The yaw frame is horizontal, and turns with the base.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.loads import SubstepLoads
from cref_cli.robots.model import RobotModel
from cref_cli.sim.protocol import SimulationState


@dataclass(frozen=True)
class JointParameters:
    """The nominal constants of the legs. Each has shape (J,) unless stated."""

    default_joint_pos: Tensor
    """In rad."""
    joint_pos_lower: Tensor
    """In rad."""
    joint_pos_upper: Tensor
    """In rad."""
    kp: Tensor
    """In N m/rad."""
    kd: Tensor
    """In N m s/rad."""
    leg_effort_limits: Tensor
    """In N m."""
    joint_effort_limits: Tensor
    """(num_joints,) of the legs and then the waist (N m)."""
    joint_vel_limits: Tensor
    """In rad/s."""
    hip_roll_yaw_mask: Tensor
    """1.0 for the hip roll and hip yaw joints, else 0.0."""
    ankle_roll_mask: Tensor
    """1.0 for the ankle roll joints, else 0.0."""
    hip_adduction_signs: Tensor
    """The sign of inward rotation for each hip roll joint, else 0.0."""
    foot_scan_offsets: Tensor
    """(8,) ahead of the sole's center (m): five from heel to toe, then 5, 10 and 20 cm beyond the toe."""

    @classmethod
    def from_robot(cls, robot: RobotModel, device: torch.device) -> "JointParameters":
        """Copy the constants of `robot` to `device`, as float32."""
        joints = robot.leg_joints
        values: dict[str, Any] = {
            "default_joint_pos": [joint.nominal for joint in joints],
            "joint_pos_lower": [joint.range[0] for joint in joints],
            "joint_pos_upper": [joint.range[1] for joint in joints],
            "kp": [joint.kp for joint in joints],
            "kd": [joint.kd for joint in joints],
            "leg_effort_limits": [joint.torque_limit for joint in joints],
            "joint_effort_limits": [joint.torque_limit for joint in robot.joints],
            "joint_vel_limits": [joint.speed_limit for joint in joints],
            "hip_roll_yaw_mask": robot.get_joint_mask("hip_roll", "hip_yaw")[: len(joints)],
            "ankle_roll_mask": robot.get_joint_mask("ankle_roll")[: len(joints)],
            "hip_adduction_signs": robot.hip_adduction_signs,
            "foot_scan_offsets": robot.feet[0][1].compute_scan_offsets(),
        }
        return cls(**{name: torch.tensor(value, dtype=torch.float32, device=device) for name, value in values.items()})


@dataclass
class RobotData:
    """The noise-free quantities that depend only on the simulator's current state."""

    sim_state: SimulationState
    pose: Tensor
    """(N, 7 + num_joints) the base's world position and quaternion, then all joint positions."""
    joint_pos: Tensor
    """(N, J) rad."""
    joint_vel: Tensor
    """(N, J) rad/s."""
    projected_gravity_b: Tensor
    """(N, 3) the unit gravity vector; (0, 0, -1) when upright."""
    base_lin_vel_b: Tensor
    """(N, 3) m/s."""
    base_lin_vel_yaw_frame: Tensor
    """(N, 2) forward and left (m/s)."""
    yaw: Tensor
    """(N,) the base's yaw (rad)."""
    torso_roll_sin: Tensor
    """(N,) the sine of the torso's roll from the vertical."""
    foot_pos_w: Tensor
    """(N, 2, 3) the center of each sole (m)."""
    foot_yaw: Tensor
    """(N, 2) in the world frame (rad)."""
    foot_slope: Tensor
    """(N, 2) the rise of each sole per metre towards its toe."""
    foot_height_scan: Tensor
    """(N, 2, 8) the terrain height relative to each sole's center, at `foot_scan_offsets` along the foot (m)."""
    shin_terrain_distance: Tensor
    """(N, 2) the distance from each shin and knee to the terrain (m)."""
    foot_spacing: Tensor
    """(N,) the lateral position of the left sole minus that of the right one, in the yaw frame (m)."""
    lateral_path_error: Tensor
    """(N,) the base's distance to the left of the path (m); 0 on open terrain."""
    heading_error: Tensor
    """(N,) the yaw relative to the path (rad); 0 on open terrain."""
    path_progress: Tensor
    """(N,) the base's progress along the path (m). On a terrain without waypoints it is the world x."""
    path_curvature: Tensor
    """(N,) the curvature of the path just ahead, positive to the left (rad/m)."""

    @property
    def foot_pose_w(self) -> Tensor:
        """(N, 2, 4) `foot_pos_w`, then `foot_yaw`."""
        return torch.cat([self.foot_pos_w, self.foot_yaw[..., None]], -1)

    @property
    def command_frame_velocity(self) -> Tensor:
        """(N, 3) the velocity that a command specifies: forward m/s, left m/s and yaw rad/s."""
        return torch.cat([self.base_lin_vel_yaw_frame, self.sim_state.base_ang_vel_b[:, 2:]], 1)


@dataclass
class FootContactEvents:
    """The foot contact events of the last step. Each field has shape (N, 2)."""

    touchdown: Tensor
    """bool: the foot made contact in this step."""
    air_time: Tensor
    """The time in the air before this step (s)."""
    vertical_acceleration: Tensor
    """In m/s^2."""
    foothold_distance: Tensor
    """From the sole to the nearest foothold candidate, in the liftoff frame's x-z plane (m)."""


@dataclass
class EnvState:
    """The environment after a step and before any reset. A reward term must not modify it."""

    joints: JointParameters
    robot_data: RobotData
    episode: EpisodeBuffers
    foot_contacts: FootContactEvents
    loads: SubstepLoads
    reward_parameters: Mapping[str, Tensor]
    """The current value of each key in the profile's `[reward_parameters]`, as a 0-d tensor."""
    is_open_terrain: Tensor
    """(N,) bool: the terrain has no path to follow."""
    is_standing: Tensor
    """(N,) bool: the command's norm is below `reward_parameters.standing_command_threshold`."""
    hazard_distance: Tensor
    """(N,) from the base to the terrain's hazard, along the path (m). It is infinite if there is none."""
    scan_sole_heights: Callable[[RobotData, EpisodeBuffers], Tensor]
    """Computes, on demand, the height of 50 points of each sole above the terrain (m), shape (N, 2, 50)."""
