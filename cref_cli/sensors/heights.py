"""Terrain heights on a pattern of points: the critic's height scan and each foot's point cloud."""

import torch
import warp as wp
from torch import Tensor

from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.batch import TerrainBatch

NO_GROUND_HEIGHT = -10.0
"""The relative height where there is no box below a point (m)."""
_OVERHEAD_HEIGHT = wp.constant(1.1)
_MAX_EDGE_DROP = wp.constant(0.6)
_VERTICAL_SLOPE = 1e9
_EDGE_MARGIN = wp.constant(1.0e-5)
"""Closes the gaps that rounding leaves between adjacent boxes (m)."""
_MIN_TOP_NORMAL_Z = wp.constant(0.49)


@wp.func
def _compute_rotated_box_height(point: wp.vec3, up: wp.vec3, half_size: wp.vec3, edge_slope: float) -> float:
    """Return the box's height above `point`. `point` and the world's `up` are in the frame of the box."""
    height = wp.float32(NO_GROUND_HEIGHT)
    bottom, top = wp.float32(-1.0e9), wp.float32(1.0e9)
    for axis in range(3):
        inverse_up = 1.0 / wp.where(wp.abs(up[axis]) < 1.0e-8, 1.0e-8, up[axis])
        middle, half_range = -point[axis] * inverse_up, half_size[axis] * wp.abs(inverse_up)
        bottom, top = wp.max(bottom, middle - half_range), wp.min(top, middle + half_range)
    if bottom <= top and bottom < _OVERHEAD_HEIGHT:
        height = top
    if up[2] > _MIN_TOP_NORMAL_Z:
        plane_point = point + up * ((half_size[2] - point[2]) / up[2])
        edge_point = wp.min(wp.max(plane_point, -half_size), half_size)
        edge_distance = wp.max(wp.abs(plane_point[0]) - half_size[0], wp.abs(plane_point[1]) - half_size[1])
        edge_height, drop = wp.dot(edge_point - point, up), wp.max(edge_distance - _EDGE_MARGIN, 0.0) * edge_slope
        if drop <= _MAX_EDGE_DROP and edge_height - 2.0 * half_size[2] < _OVERHEAD_HEIGHT:
            height = wp.max(height, edge_height - drop)
    return height


@wp.kernel
def _scan_heights(
    terrain_ids: wp.array[int],
    origin_w: wp.array2d[wp.vec3],
    yaw: wp.array2d[float],
    scan_mask: wp.array2d[wp.bool],
    heights: wp.array3d[float],
    pattern: wp.array[wp.vec2],
    pattern_lower: wp.vec2,
    pattern_upper: wp.vec2,
    edge_slope: float,
    boxes: wp.array3d[wp.vec3],
    box_counts: wp.array[int],
    oriented_ids: wp.array2d[int],
    half_sizes: wp.array[wp.vec3],
    rotations: wp.array[wp.mat33],
) -> None:
    env_id, scan = wp.tid()
    if not scan_mask[env_id, scan]:
        return
    cos_yaw, sin_yaw = wp.cos(yaw[env_id, scan]), wp.sin(yaw[env_id, scan])
    rotation_matrix = wp.mat22(cos_yaw, -sin_yaw, sin_yaw, cos_yaw)
    center = rotation_matrix * (0.5 * (pattern_lower + pattern_upper))
    abs_rotation = wp.mat22(wp.abs(cos_yaw), wp.abs(sin_yaw), wp.abs(sin_yaw), wp.abs(cos_yaw))
    half_size = abs_rotation * (0.5 * (pattern_upper - pattern_lower))
    for index in range(pattern.shape[0]):
        heights[env_id, scan, index] = NO_GROUND_HEIGHT
    for box in range(box_counts[terrain_ids[env_id]]):
        lower = boxes[terrain_ids[env_id], box, 0] - origin_w[env_id, scan]
        upper = boxes[terrain_ids[env_id], box, 1] - origin_w[env_id, scan]
        separation = wp.max(wp.vec2(lower[0], lower[1]) - center, center - wp.vec2(upper[0], upper[1])) - half_size
        if wp.max(separation) * edge_slope <= _MAX_EDGE_DROP and lower[2] < _OVERHEAD_HEIGHT:
            oriented_id = oriented_ids[terrain_ids[env_id], box]
            if oriented_id > 0:
                box_rotation, box_half_size = rotations[oriented_id], half_sizes[oriented_id]
                for index in range(pattern.shape[0]):
                    point = rotation_matrix * pattern[index]
                    box_point = (wp.vec3(point[0], point[1], 0.0) - 0.5 * (lower + upper)) * box_rotation
                    height = _compute_rotated_box_height(box_point, box_rotation[2], box_half_size, edge_slope)
                    heights[env_id, scan, index] = wp.max(heights[env_id, scan, index], height)
                continue
            for index in range(pattern.shape[0]):
                point = rotation_matrix * pattern[index]
                distance_x = wp.max(lower[0] - point[0], point[0] - upper[0])
                distance_y = wp.max(lower[1] - point[1], point[1] - upper[1])
                edge_distance = wp.max(distance_x, distance_y) - _EDGE_MARGIN
                if edge_distance * edge_slope <= _MAX_EDGE_DROP:
                    height = upper[2] - wp.max(edge_distance, 0.0) * edge_slope
                    heights[env_id, scan, index] = wp.max(heights[env_id, scan, index], height)


class HeightScanner:
    """Samples the terrain's top surface. Boxes that start more than 1.1 m above the scan's origin are ignored.

    Args:
        pattern: Points ahead of and to the left of the origin, in its yaw frame (m), shape (num_points, 2).
        terrains: The terrains to sample.
        launcher: Runs the kernel.
        edge_slope: If given, the top of a box descends at this slope beyond its edges, by up to 0.6 m, so that heights
            are continuous in position.
    """

    def __init__(
        self, pattern: Tensor, terrains: TerrainBatch, launcher: KernelLauncher, edge_slope: float = _VERTICAL_SLOPE
    ) -> None:
        self._launcher = launcher
        self.pattern = pattern.to(launcher.device)
        corners = [wp.vec2(*corner.tolist()) for corner in (pattern.amin(0), pattern.amax(0))]
        self._shared_arguments = [self.pattern, *corners, edge_slope, *terrains.kernel_arguments]

    def scan_heights(
        self, terrain_ids: Tensor, origin_w: Tensor, yaw: Tensor, scan_mask: Tensor | None = None
    ) -> Tensor:
        """Return heights relative to `origin_w` (m), shape (num_envs, num_scans, num_points).

        Args:
            terrain_ids: Shape (num_envs,), int32.
            origin_w: Shape (num_envs, num_scans, 3), in m.
            yaw: Shape (num_envs, num_scans), in rad.
            scan_mask: Shape (num_envs, num_scans). Where it is False, the result is uninitialized.
        """
        heights = origin_w.new_empty(*yaw.shape, len(self.pattern))
        scan_mask = torch.ones_like(yaw, dtype=torch.bool) if scan_mask is None else scan_mask
        per_env_arguments = [terrain_ids, origin_w, yaw, scan_mask, heights]
        self._launcher.launch_kernel(_scan_heights, yaw.shape[1], per_env_arguments, self._shared_arguments)
        return heights
