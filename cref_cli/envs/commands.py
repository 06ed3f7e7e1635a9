"""Velocity commands, generated as an operator would give them."""

import torch
from torch import Tensor

from cref_cli.config.schema import CommandsConfig, Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.randomization import RandomSampler
from cref_cli.envs.rewards.common import is_foot_scan_flat
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.envs.state import RobotData
from cref_cli.envs.tensor_ops import assign_masked_
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.paths import compute_path_velocity

HAZARD_DISTANCE = 0.9
"""Within this distance of a hazard, a command towards it is rewarded as a zero command (m)."""
HAZARD_HOLD_S = 3.5
"""The command towards a hazard lasts this long. It then changes to a turn or to walking backward."""
_NONZERO_AXIS_PROBABILITY = 0.7
"""Zeroing axes independently makes pure turns, side steps and straight lines frequent."""


class CommandGenerator:
    """Samples commands, steers along paths, stops on camera loss as the controller does, and retreats from hazards."""

    def __init__(
        self, profile: Profile, terrains: TerrainBatch, scheduled_values: ScheduleTable, sampler: RandomSampler
    ) -> None:
        self._config = config = profile.commands
        self._terrains, self._resampling_period_s = terrains, 1 / profile.camera.hz
        self._scheduled_values, self._sampler = scheduled_values, sampler
        ranges = [
            config.lin_vel_x_range,
            (-config.max_lin_vel_y, config.max_lin_vel_y),
            (-config.max_ang_vel_z, config.max_ang_vel_z),
        ]
        self._min_command, self._max_command = terrains.boxes.new_tensor(ranges).unbind(1)

    def write_commands(self, episode: EpisodeBuffers, robot_data: RobotData, resample: bool) -> None:
        """Set `episode.command` for the next step. With `resample`, expired commands are sampled again."""
        is_open_terrain = self._terrains.is_open[episode.terrain_ids]
        if resample:
            self._resample_commands(episode, robot_data, is_open_terrain)
        episode.command = episode.sampled_command.clone()
        update_heading_command(self._config, episode, robot_data, is_open_terrain)
        retreat_command = self._compute_retreat_command(episode, robot_data)
        assign_masked_(episode.command, episode.hazard_time_s > HAZARD_HOLD_S, retreat_command)
        is_camera_lost = (episode.time_s >= episode.camera_loss_time_s) & (episode.time_s < episode.freeze_end_time_s)
        assign_masked_(episode.command, is_camera_lost, 0.0)

    def cancel_at_hazard(self, command: Tensor, episode: EpisodeBuffers, robot_data: RobotData) -> Tensor:
        """Return `command`, shape (N, 3), zeroed where it leads into a hazard, and advance `episode.hazard_time_s`."""
        hazard_x = self._terrains.hazard_x[episode.terrain_ids]
        is_at_hazard = robot_data.path_progress > hazard_x - HAZARD_DISTANCE
        episode.hazard_time_s = (episode.hazard_time_s + CONTROL_DT) * (is_at_hazard | (episode.hazard_time_s > 0))
        cancel_mask = (episode.hazard_time_s > 0) & (command[:, 0] > 0) & (robot_data.heading_error.cos() > 0)
        return command.masked_fill(cancel_mask[:, None], 0.0)

    def _resample_commands(self, episode: EpisodeBuffers, robot_data: RobotData, is_open_terrain: Tensor) -> None:
        config, sampler, scheduled_values = self._config, self._sampler, self._scheduled_values
        margin = config.limit_probability / (1 - config.limit_probability) / 2
        range_fraction = sampler.sample_uniform((-margin, 1 + margin), 3).clamp(0, 1)
        open_command = torch.lerp(self._min_command, self._max_command, range_fraction)
        open_command *= sampler.sample_uniform((0, 1), 3) < _NONZERO_AXIS_PROBABILITY
        open_command[:, :2] *= ~sampler.sample_bernoulli(scheduled_values["turn_probability"])[:, None]

        path_command, min_speed = torch.zeros_like(open_command), config.path_speed_range[0]
        is_slow = sampler.sample_bernoulli(scheduled_values["low_speed_probability"])
        extra_speed = sampler.sample_uniform(config.path_speed_range) - min_speed
        path_command[:, 0] = min_speed + extra_speed * torch.where(is_slow, 1 / 3, 1.0)

        stop_probability = torch.where(
            is_open_terrain, scheduled_values["flat_stop_probability"], scheduled_values["path_stop_probability"]
        )
        is_stop = sampler.sample_bernoulli(stop_probability)
        is_expired = episode.time_s >= episode.command_end_time_s
        if config.stair_stop_rate != 0:
            is_interrupted = self._sample_stair_stops(episode, robot_data)
            is_stop, is_expired = is_stop | is_interrupted, is_expired | is_interrupted
        command = torch.where(is_open_terrain[:, None], open_command, path_command) * ~is_stop[:, None]
        duration_s = torch.where(
            is_stop,
            sampler.sample_uniform(config.stop_time_range_s),
            sampler.sample_uniform(config.resampling_time_range_s),
        )
        assign_masked_(episode.sampled_command, is_expired, command)
        assign_masked_(episode.command_end_time_s, is_expired, episode.time_s + duration_s)

    def _sample_stair_stops(self, episode: EpisodeBuffers, robot_data: RobotData) -> Tensor:
        """Return True, shape (N,), where a robot that walks on a flight of stairs gets a zero command now."""
        is_on_stairs = (self._terrains.tread_counts[episode.terrain_ids] > 0) & ~is_foot_scan_flat(robot_data)
        probability = self._scheduled_values["stair_stop_rate"] * self._resampling_period_s
        return self._sampler.sample_bernoulli(probability) & is_on_stairs & (episode.sampled_command[:, 0] > 0)

    def _compute_retreat_command(self, episode: EpisodeBuffers, robot_data: RobotData) -> Tensor:
        """Walk backward on every fourth terrain. On the others, turn left or right and then walk forward."""
        speed, has_turned = episode.sampled_command[:, 0], robot_data.heading_error.cos() < -0.7
        is_reversing, direction = episode.terrain_ids % 4 == 0, 1 - 2 * (episode.terrain_ids // 4 % 2)
        lin_vel_x = torch.where(is_reversing, -(speed / 2).clamp(max=0.3), speed * has_turned)
        is_turning = ~is_reversing & ~has_turned & (speed > 0)
        ang_vel_z = direction * self._config.max_ang_vel_z * (speed + 0.4).clamp(max=1.0) * is_turning
        return torch.stack([lin_vel_x, torch.zeros_like(lin_vel_x), ang_vel_z], 1)


def update_heading_command(
    config: CommandsConfig, episode: EpisodeBuffers, robot_data: RobotData, is_open_terrain: Tensor
) -> None:
    """Set `episode.command` so that each robot that walks forward steers along its path, and slows down in curves.

    Args:
        config: Gives the yaw rate limit.
        episode: Modified in place.
        robot_data: Gives the lateral and heading errors, and the path's curvature.
        is_open_terrain: bool, shape (N,). These environments have no path, and keep their command.
    """
    episode.command[:, 0], yaw_rate = compute_path_velocity(
        episode.command[:, 0], robot_data.lateral_path_error, robot_data.heading_error, robot_data.path_curvature
    )
    yaw_rate = yaw_rate.clamp(-config.max_ang_vel_z, config.max_ang_vel_z)
    assign_masked_(episode.command[:, 2], ~is_open_terrain, yaw_rate * (episode.command[:, 0] > 0))
