"""The depth camera with its frame rate, latency and mounting error."""

import math

import torch
from torch import Tensor

from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT, is_frame_due
from cref_cli.cuda_graph import CudaGraphCallable
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.sensors.depth import DepthCamera
from cref_cli.sensors.kinematics import Kinematics


class DelayedCamera:
    """Renders each environment from the pose that its robot had `episode.depth_latency_s` earlier.

    Attributes:
        history_length: The number of poses that `episode.pose_history` must hold.
    """

    def __init__(self, profile: Profile, camera: DepthCamera, kinematics: Kinematics) -> None:
        self._camera, self._kinematics, self._hz = camera, kinematics, profile.camera.hz
        self._graphed_render = CudaGraphCallable(self._render_from_pose)
        self.history_length = math.floor(profile.randomization.depth_latency_range_s[1] / CONTROL_DT + 1e-3) + 2

    def is_frame_due(self, step_count: int) -> bool:
        """Return whether the camera delivers a frame after `step_count` control steps."""
        return is_frame_due(step_count, self._hz)

    def compute_delayed_pose(self, episode: EpisodeBuffers) -> Tensor:
        """Interpolate `episode.pose_history` at each environment's latency. Shape (N, 7 + num_joints)."""
        ages = torch.arange(self.history_length, device=episode.pose_history.device)
        weights = (1 - (ages - episode.depth_latency_s[:, None] / CONTROL_DT).abs()).relu()
        return (episode.pose_history * weights[..., None]).sum(1)

    def render_depth(self, episode: EpisodeBuffers) -> Tensor:
        """Render the depth image (m) at `episode.frame_pose`. Shape (N, height, width)."""
        return self._graphed_render(episode.terrain_ids, episode.frame_pose, episode.camera_pose_error)[0]

    def _render_from_pose(self, terrain_ids: Tensor, pose: Tensor, pose_error: Tensor) -> tuple[Tensor]:
        link_pos_w, link_rot_w = self._kinematics.compute_link_poses(pose)
        camera_pos_w, camera_rot_w = self._camera.compute_pose(link_pos_w, link_rot_w)
        translation, rotation_vector = pose_error[:, None].split(3, -1)
        camera_pos_w = camera_pos_w + (camera_rot_w * translation).sum(-1)
        # Each row r of the matrix becomes r R, where R = I + [v]x + [v]x^2 / 2 for a small rotation vector v.
        first_order = torch.linalg.cross(camera_rot_w, rotation_vector)
        camera_rot_w = camera_rot_w + first_order + torch.linalg.cross(first_order, rotation_vector) / 2
        return (self._camera.render_depth(terrain_ids, camera_pos_w, camera_rot_w, link_pos_w, link_rot_w),)
