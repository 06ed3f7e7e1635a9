"""The observations of the actor and the critic."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cref_cli.config.randomization import NoiseConfig
from cref_cli.cuda_graph import CudaGraphCallable
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.processor import PolicyProcessor
from cref_cli.envs.randomization import RandomSampler
from cref_cli.envs.state import RobotData
from cref_cli.envs.tensor_ops import rotate_to_yaw_frame
from cref_cli.robots.model import RobotModel
from cref_cli.robots.symmetry import (
    COMMAND_MIRROR,
    FEET_MIRROR,
    VECTOR_MIRROR,
    make_identity,
    make_joint_mirror,
    make_reversal,
    make_sign_flip,
)
from cref_cli.sensors.heights import HeightScanner
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sim.protocol import Dynamics
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.paths import wrap_to_pi

_CENTER_SCAN_X = torch.linspace(-0.3, 1.3, 33)
_SIDE_SCAN_X = torch.linspace(-0.1, 1.1, 5)
_BASE_LATERAL_PATTERN = torch.cartesian_prod(torch.linspace(-0.1, 1.1, 7), torch.tensor([-0.55, -0.15, 0.15, 0.55]))
"""It covers the edges of a beam or a stone, and the walls of a stairwell."""
_FOOT_LATERAL_PATTERN = torch.cartesian_prod(torch.tensor([-0.08, 0.08, 0.25]), torch.tensor([-0.1, 0.1]))
_EDGE_SLOPE = 2.5
"""The scans replace edges by ramps of this slope. A step would make the value discontinuous in the base position."""
CRITIC_STATUS_MIRROR = COMMAND_MIRROR + make_identity(4)
"""The mirror of the entries that precede the others with `policy.use_status_inputs`."""
CRITIC_LATERAL_MIRROR = (
    make_identity(7) * make_reversal(4) + FEET_MIRROR * make_identity(3) * make_reversal(2) + make_sign_flip(1, -1)
)
"""The mirror of the entries that follow the others with `policy.use_critic_lateral_inputs`."""


@dataclass
class Observation:
    """The inputs of the networks for one control step."""

    proprio: Tensor
    """The actor's noisy proprioception o_p, shape (N, proprio_dim)."""
    depth: Tensor
    """The latest depth image D, normalized to [-0.5, 0.5], shape (N, height, width)."""
    is_new_frame: bool
    """Whether `depth` was rendered in this step."""
    critic_obs: Tensor
    """Shape (N, critic_obs_dim)."""
    base_lin_vel_b: Tensor
    """The true base velocity (m/s), which is the estimator's target, shape (N, 3)."""


def sample_sensor_readings(
    noise: NoiseConfig, robot_data: RobotData, episode: EpisodeBuffers, sampler: RandomSampler
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gyro, gravity, leg joint position and leg joint velocity readings, with bias and uniform noise."""

    def add_noise(values: Tensor, max_noise: float) -> Tensor:
        return values.addcmul(sampler.sample_symmetric(max_noise, values.shape[1]), episode.noise_scale)

    gyro_bias, gravity_bias = episode.imu_bias.chunk(2, 1)
    joint_pos = add_noise(robot_data.joint_pos + episode.encoder_bias, noise.joint_pos)
    joint_vel = add_noise(robot_data.joint_vel, noise.joint_vel)
    gyro = add_noise(robot_data.sim_state.base_ang_vel_b + gyro_bias, noise.gyro)
    gravity = add_noise(robot_data.projected_gravity_b + gravity_bias, noise.gravity)
    return gyro, gravity, joint_pos, joint_vel


class CriticObservationBuilder:
    """Builds s_t = [o_p, v, m], followed by the other variables that the return depends on.

    The entries are scaled to about unit size. Checkpoints depend on their order, so append any new ones.

    Attributes:
        mirror: How the observation mirrors. Its length is the observation's size.
    """

    def __init__(
        self,
        processor: PolicyProcessor,
        robot: RobotModel,
        dynamics: Dynamics,
        terrains: TerrainBatch,
        launcher: KernelLauncher,
        has_lateral_inputs: bool = False,
    ) -> None:
        self._processor, self._terrains = processor, terrains
        self._standing_height, self._leg_joint_count = robot.compute_standing_height(), len(robot.leg_joints)
        center_y, side_y = torch.zeros(1), torch.tensor([-0.3, 0.3])
        base_pattern = [torch.cartesian_prod(_CENTER_SCAN_X, center_y), torch.cartesian_prod(_SIDE_SCAN_X, side_y)]
        foot_pattern = torch.cartesian_prod(torch.tensor(robot.feet[0][1].compute_scan_offsets()), center_y)
        patterns = [(torch.cat(base_pattern), foot_pattern)]
        if has_lateral_inputs:
            patterns.append((_BASE_LATERAL_PATTERN, _FOOT_LATERAL_PATTERN))
        self._scanners = [
            [HeightScanner(pattern, terrains, launcher, _EDGE_SLOPE) for pattern in pair] for pair in patterns
        ]
        self._graphed_scan = CudaGraphCallable(self._scan_heights)

        torso_index = robot.get_link_index(robot.torso_link)
        added_mass = dynamics.mass.sum(1) - robot.mass
        com_offset = dynamics.com[:, torso_index] - robot.links[torso_index].com
        dynamics_obs = np.column_stack([(dynamics.friction - 0.8) * 3, added_mass / 3, com_offset[:, :2] * 30])
        self._dynamics_obs = terrains.boxes.new_tensor(dynamics_obs)

        waist_mirror = make_joint_mirror(robot.joints[self._leg_joint_count :])
        mirrors = (  # One for each of the `parts` in `build_observation`.
            processor.proprio_mirror,
            VECTOR_MIRROR,
            make_identity(len(_CENTER_SCAN_X)) + make_identity(len(_SIDE_SCAN_X)) * make_reversal(2),
            FEET_MIRROR * make_identity(len(foot_pattern)),
            FEET_MIRROR,
            FEET_MIRROR,
            FEET_MIRROR * VECTOR_MIRROR,
            make_sign_flip(1, 1, -1, -1),
            waist_mirror,
            waist_mirror,
            FEET_MIRROR * make_sign_flip(1, -1, 1, 1, 1, -1, 1, 1, 1),
            make_sign_flip(1, 1, 1, -1),
            make_identity(3),
            CRITIC_LATERAL_MIRROR if has_lateral_inputs else make_identity(0),
        )
        self.mirror = sum(mirrors, CRITIC_STATUS_MIRROR if processor.has_status_inputs else make_identity(0))

    def build_observation(self, status: Tensor, robot_data: RobotData, episode: EpisodeBuffers) -> Tensor:
        """Return the noise-free observation, shape (N, len(mirror)). `status` is from `advance_state`."""
        sim_state, yaw, foot_pos_w = robot_data.sim_state, robot_data.yaw[:, None], robot_data.foot_pos_w
        proprio = self._processor.build_proprio_obs(
            status,
            sim_state.base_ang_vel_b,
            robot_data.projected_gravity_b,
            episode.command,
            robot_data.joint_pos,
            robot_data.joint_vel,
            episode.action_history[:, 0],
        )
        origin_w = sim_state.base_pos_w.clone()
        origin_w[:, 2] -= self._standing_height
        foot_offset_w = foot_pos_w - origin_w[:, None]
        progress_obs = (
            episode.time_since_single_support_s.clamp(max=0.3) * 3,
            episode.stall_time_s * 0.5,
            robot_data.lateral_path_error,
            robot_data.heading_error * 2,
        )
        episode_obs = (
            episode.action_delay_s * 100,
            self._terrains.is_open[episode.terrain_ids],
            (origin_w[:, 2] - episode.support_height) * 8,
        )
        heights = self._graphed_scan(episode.terrain_ids, origin_w[:, None], yaw, foot_pos_w, robot_data.foot_yaw)
        parts = [
            proprio,
            robot_data.base_lin_vel_b * 2,
            *heights[:2],
            episode.foot_contact,
            episode.air_time.clamp(max=1.0) * 3,
            torch.stack([*rotate_to_yaw_frame(foot_offset_w, yaw), foot_offset_w[..., 2]], -1).flatten(1) * 4,
            torch.stack(progress_obs, 1),
            sim_state.joint_pos[:, self._leg_joint_count :] * 8,
            sim_state.joint_vel[:, self._leg_joint_count :] * 0.5,
            self._build_foot_obs(robot_data, episode),
            self._dynamics_obs,
            torch.stack(episode_obs, 1),
        ]
        if lateral_heights := heights[2:]:
            half_width = self._terrains.half_width[episode.terrain_ids].clamp(max=1.5)
            parts += [*lateral_heights, torch.stack([(half_width - 1) * 2, robot_data.path_curvature.clamp(-2, 2)], 1)]
        if self._processor.has_status_inputs:
            return torch.cat([self._build_status_obs(robot_data, episode), *parts], 1)
        return torch.cat(parts, 1)

    def _build_foot_obs(self, robot_data: RobotData, episode: EpisodeBuffers) -> Tensor:
        yaw = robot_data.yaw[:, None]
        swing_offset_w = (robot_data.foot_pos_w - episode.liftoff_pose[..., :3]) * ~episode.foot_contact[..., None]
        values = (
            *rotate_to_yaw_frame(episode.foot_vel_w, yaw),
            episode.foot_vel_w[..., 2],
            robot_data.sim_state.foot_forces_w[..., 2].clamp(max=1000.0) / 400,
            robot_data.foot_slope * 3,
            wrap_to_pi(robot_data.foot_yaw - yaw) * 3,
            robot_data.shin_terrain_distance * 10,
            rotate_to_yaw_frame(swing_offset_w, yaw)[0].clamp(-1, 1) * 3,
            swing_offset_w[..., 2].clamp(-0.5, 0.5) * 5,
        )
        return torch.stack(values, -1).flatten(1)

    def _build_status_obs(self, robot_data: RobotData, episode: EpisodeBuffers) -> Tensor:
        hazard_x = self._terrains.hazard_x[episode.terrain_ids]
        hazard_proximity = (2 + robot_data.path_progress - hazard_x).clamp(0, 2)
        timers = episode.standing_time_s.clamp(max=2.0), episode.hazard_time_s / 4, episode.depth_latency_s * 15
        return torch.cat([episode.velocity_error * 6, torch.stack([hazard_proximity, *timers], 1)], 1)

    def _scan_heights(
        self, terrain_ids: Tensor, origin_w: Tensor, yaw: Tensor, foot_pos_w: Tensor, foot_yaw: Tensor
    ) -> list[Tensor]:
        """Return the heights around the base and around the feet, and then any lateral ones in the same order."""
        heights = []
        for base_scanner, foot_scanner in self._scanners:
            heights += [
                base_scanner.scan_heights(terrain_ids, origin_w, yaw).flatten(1).clamp(-0.6, 0.6) * 4,
                foot_scanner.scan_heights(terrain_ids, foot_pos_w, foot_yaw).flatten(1).clamp(-0.4, 0.4) * 5,
            ]
        return heights
