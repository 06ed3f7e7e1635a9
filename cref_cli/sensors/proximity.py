"""The distance from the shins to the terrain."""

import numpy as np
import torch
import warp as wp
from torch import Tensor

from cref_cli.robots.model import RobotModel
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.batch import TerrainBatch

MAX_DISTANCE = 0.2
"""Distances are clamped to this (m)."""
_SAMPLE_COUNT = wp.constant(9)


@wp.func
def _compute_box_distance(point: wp.vec3, lower: wp.vec3, upper: wp.vec3) -> float:
    return wp.length(point - wp.min(wp.max(point, lower), upper))


@wp.kernel
def _compute_capsule_distances(
    terrain_ids: wp.array[int],
    link_pos_w: wp.array2d[wp.vec3],
    link_rot_w: wp.array2d[wp.mat33],
    distances: wp.array2d[float],
    link_indices: wp.array[int],
    endpoints: wp.array2d[wp.vec3],
    radii: wp.array[float],
    boxes: wp.array3d[wp.vec3],
    box_counts: wp.array[int],
    oriented_ids: wp.array2d[int],
    half_sizes: wp.array[wp.vec3],
    rotations: wp.array[wp.mat33],
) -> None:
    env_id, capsule = wp.tid()
    rotation_matrix = link_rot_w[env_id, link_indices[capsule]]
    start = link_pos_w[env_id, link_indices[capsule]] + rotation_matrix * endpoints[capsule, 0]
    axis = rotation_matrix * (endpoints[capsule, 1] - endpoints[capsule, 0])
    min_distance = wp.float32(MAX_DISTANCE) + radii[capsule]
    for box in range(box_counts[terrain_ids[env_id]]):
        lower = boxes[terrain_ids[env_id], box, 0]
        upper = boxes[terrain_ids[env_id], box, 1]
        if _compute_box_distance(start + 0.5 * axis, lower, upper) < min_distance + 0.5 * wp.length(axis):
            oriented_id, box_start, box_axis = oriented_ids[terrain_ids[env_id], box], start, axis
            if oriented_id > 0:
                box_start = (start - 0.5 * (lower + upper)) * rotations[oriented_id]
                box_axis = axis * rotations[oriented_id]
                upper = half_sizes[oriented_id]
                lower = -upper
            for sample in range(_SAMPLE_COUNT):
                point = box_start + box_axis * (float(sample) / float(_SAMPLE_COUNT - 1))
                min_distance = wp.min(min_distance, _compute_box_distance(point, lower, upper))
    distances[env_id, capsule] = min_distance - radii[capsule]


class ShinProximitySensor:
    """Measures the distance from each shin's capsule, which includes the knee, to the nearest terrain box."""

    def __init__(self, robot: RobotModel, terrains: TerrainBatch, launcher: KernelLauncher) -> None:
        self._launcher = launcher
        link_indices = [robot.get_link_index(name) for name in robot.shin_links]
        capsules = [robot.links[index].capsules[0] for index in link_indices]
        self._shared_arguments = [
            torch.tensor(link_indices, dtype=torch.int32, device=launcher.device),
            terrains.boxes.new_tensor(np.array([(capsule.start, capsule.end) for capsule in capsules])),
            terrains.boxes.new_tensor([capsule.radius for capsule in capsules]),
            *terrains.kernel_arguments,
        ]

    def compute_distances(self, terrain_ids: Tensor, link_pos_w: Tensor, link_rot_w: Tensor) -> Tensor:
        """Return the left and right distances (m), shape (num_envs, 2). They are negative where shapes overlap.

        Args:
            terrain_ids: Shape (num_envs,), int32.
            link_pos_w: From `Kinematics.compute_link_poses`.
            link_rot_w: From `Kinematics.compute_link_poses`.
        """
        distances = link_pos_w.new_empty(len(terrain_ids), 2)
        per_env_arguments = [terrain_ids, link_pos_w, link_rot_w, distances]
        self._launcher.launch_kernel(_compute_capsule_distances, 2, per_env_arguments, self._shared_arguments)
        return distances
