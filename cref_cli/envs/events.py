"""Random events: the initial pose, delays and sensor errors of an episode, and pushes during it."""

import math

import torch
from torch import Tensor

from cref_cli.config.schema import Profile
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.randomization import RandomSampler
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.envs.tensor_ops import assign_masked_, rotate_to_yaw_frame
from cref_cli.robots.model import RobotModel
from cref_cli.terrains.batch import TerrainBatch

_INITIAL_SOLE_CLEARANCE = 0.01
_MAX_TREAD_OFFSET = 0.015
_TREAD_OFFSET_SCALE = 0.3
"""For a start on a tread, the factor on the lateral offset, the heading error and the joint offsets."""
_TREAD_STANDING_TIME_RANGE_S = (0.5, 2.0)


class EventSampler:
    """Samples the random events. A `reset_mask` is a bool tensor of shape (N,) that selects the new episodes."""

    def __init__(
        self,
        profile: Profile,
        robot: RobotModel,
        terrains: TerrainBatch,
        scheduled_values: ScheduleTable,
        sampler: RandomSampler,
    ) -> None:
        self._config, self._camera = profile.randomization, profile.camera
        self._terrains, self._scheduled_values, self._sampler = terrains, scheduled_values, sampler
        self._default_joint_pos = terrains.boxes.new_tensor([joint.nominal for joint in robot.joints])
        self._sole_x, _, self._sole_z = robot.compute_nominal_sole_position().tolist()

    def sample_initial_pose(self, episode: EpisodeBuffers, reset_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Sample a start near that of the path, or on a tread with a zero command, and record it in `episode`.

        Returns:
            The base's world position and quaternion, shape (N, 7), and the joint positions, shape (N, num_joints).
        """
        config, terrains, sampler, terrain_ids = self._config, self._terrains, self._sampler, episode.terrain_ids
        tread_counts = terrains.tread_counts[terrain_ids]
        is_on_tread = sampler.sample_bernoulli(self._scheduled_values["stair_start_probability"]) & (tread_counts > 0)
        tread_indices = (sampler.sample_uniform((0, 1)) * tread_counts).long()
        tread_x, tread_z = terrains.tread_centers[terrain_ids, tread_indices].unbind(1)
        offset_scale = 1 - (1 - _TREAD_OFFSET_SCALE) * is_on_tread
        x = torch.where(
            is_on_tread,
            tread_x - self._sole_x + sampler.sample_symmetric(_MAX_TREAD_OFFSET),
            sampler.sample_symmetric(config.reset_position_offset),
        )
        y = offset_scale * sampler.sample_symmetric(config.reset_position_offset)
        start_x, start_y, start_yaw, start_z = terrains.start_pose[terrain_ids].unbind(1)
        # x is a progress, which runs along the first segment of a path with waypoints, and otherwise along world x.
        offset_x, offset_y = rotate_to_yaw_frame(torch.stack([x, y], 1), terrains.heading[terrain_ids] - start_yaw)
        ground_height = torch.where(is_on_tread, tread_z, start_z)
        z, zero = ground_height - self._sole_z + _INITIAL_SOLE_CLEARANCE, torch.zeros_like(x)
        yaw_offset = offset_scale * sampler.sample_symmetric(config.reset_yaw_offset)
        half_yaw = (start_yaw + yaw_offset) / 2
        standing_time_s = sampler.sample_uniform(_TREAD_STANDING_TIME_RANGE_S) * is_on_tread
        joint_offsets = sampler.sample_symmetric(config.reset_joint_pos_offset, len(self._default_joint_pos))

        assign_masked_(episode.support_height, reset_mask, ground_height)
        assign_masked_(episode.last_progress_x, reset_mask, x)
        assign_masked_(episode.command_end_time_s, reset_mask, standing_time_s)
        base_pose_w = torch.stack(
            [start_x + offset_x, start_y + offset_y, z, half_yaw.cos(), zero, zero, half_yaw.sin()], 1
        )
        return base_pose_w, self._default_joint_pos + offset_scale[:, None] * joint_offsets

    def sample_sensor_errors(self, episode: EpisodeBuffers, reset_mask: Tensor) -> None:
        """Sample the delays, the camera's pose error, and the sensors' biases and noise scale into `episode`."""
        config, sampler, scale = self._config, self._sampler, self._scheduled_values["episode_scale"]
        position_error = sampler.sample_symmetric(config.max_camera_position_error, 3)
        rotation_error = sampler.sample_symmetric(math.radians(config.max_camera_rotation_error_deg), 3)
        assign_masked_(episode.camera_pose_error, reset_mask, scale * torch.cat([position_error, rotation_error], 1))

        min_delay_s = config.action_delay_range_s[0]
        extra_delay_s = sampler.sample_uniform(config.action_delay_range_s) - min_delay_s
        assign_masked_(episode.action_delay_s, reset_mask, min_delay_s + scale * extra_delay_s)
        latency_scale = scale * ~sampler.sample_bernoulli(config.nominal_latency_probability)
        latency_offset_s = sampler.sample_uniform(config.depth_latency_range_s) - self._camera.latency_s
        assign_masked_(episode.depth_latency_s, reset_mask, self._camera.latency_s + latency_scale * latency_offset_s)

        gyro_bias = sampler.sample_symmetric(config.max_gyro_bias, 3)
        imu_bias = torch.cat([gyro_bias, sampler.sample_symmetric(config.max_gravity_bias, 3)], 1)
        imu_bias[:, 5].zero_()
        assign_masked_(episode.imu_bias, reset_mask, scale * imu_bias)
        encoder_bias = sampler.sample_symmetric(config.max_encoder_bias, episode.encoder_bias.shape[1])
        assign_masked_(episode.encoder_bias, reset_mask, scale * encoder_bias)
        assign_masked_(episode.noise_scale, reset_mask, sampler.sample_uniform(config.noise_scale_range, 1))

    def sample_pushes(self, episode: EpisodeBuffers) -> Tensor:
        """Return the horizontal velocity change (m/s, world frame) of one camera period, shape (N, 3)."""
        values = self._scheduled_values
        is_pushed = self._sampler.sample_bernoulli(1 / (self._camera.hz * values["push_interval_s"]))
        scale = torch.where(self._terrains.is_open[episode.terrain_ids], values["flat_push_scale"], 1.0)
        velocity_w = self._sampler.sample_symmetric(1.0, 3) * (is_pushed * scale * values["max_push_velocity"])[:, None]
        velocity_w[:, 2].zero_()
        return velocity_w
