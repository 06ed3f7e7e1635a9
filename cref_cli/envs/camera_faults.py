"""Simulated camera faults: dropped frames, freezes, and depth artifacts in front of a standing robot."""

import torch
from torch import Tensor

from cref_cli.config.schema import Profile
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.randomization import RandomSampler
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.envs.tensor_ops import assign_masked_

_DROP_DURATION_RANGE = (0.1, 1.9)
"""In frame periods."""
_DETECTION_DELAY_RANGE = (0.0, 3.0)
"""In frame periods. The controller detects a saturated frame at once, and a missing or repeated one within three."""
_ARTIFACT_DELAY_S = 1.0
"""The standing time before artifacts may appear. A robot needs a valid image until it is at rest."""
_MEAN_ARTIFACT_DURATION_S = 1.5
_FAR_ARTIFACT_FRACTION = 0.3
_MIN_ARTIFACT_DEPTH, _ARTIFACT_DEPTH_EXTENT = 0.15, 1.0


class CameraFaults:
    """Samples camera faults into the episode buffers, and applies them to rendered images."""

    def __init__(self, profile: Profile, scheduled_values: ScheduleTable, sampler: RandomSampler) -> None:
        self._camera, self._freeze_duration_range_s = profile.camera, profile.commands.stop_time_range_s
        self._has_artifacts = profile.randomization.depth_artifact_probability != 0
        self._scheduled_values, self._sampler = scheduled_values, sampler
        self._row_coordinates = torch.linspace(0, 1, profile.camera.height, device=sampler.device)
        self._column_coordinates = torch.linspace(0, 1, profile.camera.width, device=sampler.device)

    def update_faults(self, episode: EpisodeBuffers) -> Tensor:
        """Sample the faults of a step on which a frame is due. Return True where the frame arrives, shape (N,)."""
        sampler, period_s, time_s = self._sampler, 1 / self._camera.hz, episode.time_s
        can_start = (time_s >= episode.freeze_end_time_s) & (time_s > 0)
        freezes = sampler.sample_bernoulli(self._scheduled_values["camera_freeze_rate"] * period_s) & can_start
        drops = sampler.sample_bernoulli(self._scheduled_values["frame_drop_rate"] * period_s) & can_start
        freeze_duration_s = sampler.sample_uniform(self._freeze_duration_range_s)
        drop_duration_s = sampler.sample_uniform(_DROP_DURATION_RANGE) * period_s
        end_time_s = time_s + torch.where(freezes, freeze_duration_s, drop_duration_s)
        assign_masked_(episode.freeze_end_time_s, freezes | drops, end_time_s)
        detection_time_s = time_s + sampler.sample_uniform(_DETECTION_DELAY_RANGE) * period_s
        assign_masked_(episode.camera_loss_time_s, freezes | drops, torch.where(freezes, detection_time_s, end_time_s))
        is_new_frame = time_s >= episode.freeze_end_time_s
        if self._has_artifacts:
            self._update_artifacts(episode, is_new_frame, period_s)
        return is_new_frame

    def add_artifacts(self, depth_m: Tensor, episode: EpisodeBuffers) -> Tensor:
        """Return `depth_m`, shape (N, height, width), with each episode's rectangle: a near object or a far patch."""
        if not self._has_artifacts:
            return depth_m
        presence, row, column, height, width, distance = episode.depth_artifact[..., None].unbind(1)
        row_mask = ((self._row_coordinates - row).abs() < 0.08 + 0.9 * height) & (presence > 0)
        column_mask = (self._column_coordinates - column).abs() < 0.06 + 0.6 * width.square()
        near_fraction = (distance - _FAR_ARTIFACT_FRACTION) / (1 - _FAR_ARTIFACT_FRACTION)
        near_depth_m = _MIN_ARTIFACT_DEPTH + _ARTIFACT_DEPTH_EXTENT * near_fraction
        artifact_depth_m = torch.where(near_fraction < 0, self._camera.max_range, near_depth_m)
        return torch.where(row_mask[:, :, None] & column_mask[:, None], artifact_depth_m[..., None], depth_m)

    def _update_artifacts(self, episode: EpisodeBuffers, is_new_frame: Tensor, period_s: float) -> None:
        is_at_rest = episode.standing_time_s >= (episode.time_s - 1e-3).clamp(max=_ARTIFACT_DELAY_S)
        # A robot that stands at a hazard is still commanded to walk, so the hazard must remain visible.
        is_at_rest &= (episode.hazard_time_s == 0) & (episode.time_s > 0)
        artifact = self._sampler.sample_uniform((0, 1), 6)
        artifact[:, 0] = artifact[:, 0] < self._scheduled_values["depth_artifact_probability"]
        resample_mask = is_new_frame & self._sampler.sample_bernoulli(period_s / _MEAN_ARTIFACT_DURATION_S)
        assign_masked_(episode.depth_artifact, resample_mask, artifact)
        assign_masked_(episode.depth_artifact, is_new_frame & ~is_at_rest, 0.0)
