"""Foothold candidates from each foot's point cloud, as in the paper's foothold placement reward."""

import torch
import warp as wp
from torch import Tensor

from cref_cli.config.rewards import FootholdConfig
from cref_cli.sensors.heights import HeightScanner
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.batch import TerrainBatch

REJECTED_COORDINATE = 1000.0
"""Both coordinates of a window that is not a candidate (m): too far from any touchdown to be rewarded."""


@wp.func
def _fit_plane(covariance: wp.mat33) -> wp.vec2:
    """Return sqrt(l1) and |v1_z|. Most windows have one height, where these are 0 and 1 without the decomposition."""
    if covariance[2, 2] < 1.0e-10:
        return wp.vec2(0.0, 1.0)
    eigenvectors, eigenvalues = wp.eig3(covariance)
    min_index = wp.int32(wp.argmin(eigenvalues))
    return wp.vec2(wp.sqrt(wp.max(eigenvalues[min_index], 0.0)), wp.abs(eigenvectors[2, min_index]))


@wp.kernel
def _evaluate_windows(
    heights: wp.array3d[float],
    update_mask: wp.array2d[wp.bool],
    min_lookahead: wp.array[float],
    candidates: wp.array3d[wp.vec2],
    pattern: wp.array[wp.vec2],
    window_points: int,
    stride_points: int,
    max_roughness: float,
    min_normal_z: float,
    min_height: float,
) -> None:
    env_id, foot = wp.tid()
    if not update_mask[env_id, foot]:
        return
    start_index = wp.int32(0)
    while start_index < pattern.shape[0] - window_points and pattern[start_index][0] < min_lookahead[env_id]:
        start_index += 1
    for window in range(candidates.shape[2]):
        candidates[env_id, foot, window] = wp.vec2(REJECTED_COORDINATE)
        first_index = start_index + window * stride_points
        if first_index + window_points > pattern.shape[0]:
            continue
        mean = wp.vec3()
        for index in range(first_index, first_index + window_points):
            mean += wp.vec3(pattern[index][0], pattern[index][1], heights[env_id, foot, index])
        mean /= float(window_points)
        covariance = wp.mat33()
        for index in range(first_index, first_index + window_points):
            offset = wp.vec3(pattern[index][0], pattern[index][1], heights[env_id, foot, index]) - mean
            covariance += wp.outer(offset, offset)
        plane = _fit_plane(covariance / float(window_points))
        if plane[0] < max_roughness and plane[1] > min_normal_z and mean[2] > min_height:
            candidates[env_id, foot, window] = wp.vec2(mean[0], mean[2])


class FootholdDetector:
    """Slides a window along the points ahead of a foot, and keeps the mean of each window that can support it.

    With covariance eigenvalues l1 <= l2 <= l3 and v1 the eigenvector of l1, a window is a candidate when it is
    planar (sqrt(l1) < r_th), level (|v1_z| > eta_th) and not recessed (mean z > h_min).
    """

    def __init__(self, config: FootholdConfig, terrains: TerrainBatch, launcher: KernelLauncher) -> None:
        self._config, self._launcher = config, launcher
        self.uses_touchdown_frame = config.frame == "touchdown"
        row_count, column_count = config.grid_shape
        grid = torch.cartesian_prod(torch.arange(row_count) + 0.5, torch.arange(column_count) - (column_count - 1) / 2)
        self.scanner = HeightScanner(grid * config.grid_spacing, terrains, launcher)
        window_rows = round(config.window_length / config.grid_spacing)
        stride_rows = round(config.window_stride / config.grid_spacing)
        self.window_count = (row_count - window_rows) // stride_rows + 1
        point_counts = [window_rows * column_count, stride_rows * column_count]
        thresholds = [config.max_roughness, config.min_normal_z, config.min_height]
        self._shared_arguments = [self.scanner.pattern, *point_counts, *thresholds]

    def update_candidates(
        self,
        candidates: Tensor,
        update_mask: Tensor,
        terrain_ids: Tensor,
        foot_pos_w: Tensor,
        foot_yaw: Tensor,
        forward_command: Tensor,
    ) -> None:
        """Overwrite the candidates of the feet in `update_mask`.

        Args:
            candidates: Shape (num_envs, 2, window_count, 2): x ahead of and z above the sole (m). Modified in place.
            update_mask: Shape (num_envs, 2), bool.
            terrain_ids: Shape (num_envs,), int32.
            foot_pos_w: The centers of the soles (m), shape (num_envs, 2, 3).
            foot_yaw: Shape (num_envs, 2), in rad.
            forward_command: Shape (num_envs,), in m/s. The first window starts `foothold.min_lookahead_s` ahead.
        """
        heights = self.scanner.scan_heights(terrain_ids, foot_pos_w, foot_yaw, update_mask)
        per_env_arguments = [heights, update_mask, forward_command * self._config.min_lookahead_s, candidates]
        self._launcher.launch_kernel(_evaluate_windows, 2, per_env_arguments, self._shared_arguments)
