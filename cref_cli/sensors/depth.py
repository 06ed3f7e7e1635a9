"""The depth camera: first-hit rays against the terrain's boxes and the robot's own capsules."""

from functools import cache
from typing import Any

import numpy as np
import torch
import warp as wp
from scipy.spatial.transform import Rotation
from torch import Tensor

from cref_cli.config.schema import CameraConfig
from cref_cli.errors import InputError, find_closest_match
from cref_cli.robots.links import Capsule
from cref_cli.robots.model import RobotModel
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.batch import TerrainBatch


@wp.func
def _is_in_frustum(center: wp.vec3, half_size: wp.vec3, rotation: wp.mat33, slopes: wp.vec2, max_range: float) -> bool:
    """Return False only if a box, given relative to the camera, lies wholly outside one plane of the frustum."""
    forward = rotation * wp.vec3(1.0, 0.0, 0.0)
    is_visible = wp.dot(forward, center) - wp.dot(wp.abs(forward), half_size) < max_range
    for side in range(2):
        sign = float(2 * side - 1)
        lateral_normal = rotation * wp.vec3(slopes[0], sign, 0.0)
        vertical_normal = rotation * wp.vec3(slopes[1], 0.0, sign)
        is_visible = is_visible and wp.dot(lateral_normal, center) + wp.dot(wp.abs(lateral_normal), half_size) > 0.0
        is_visible = is_visible and wp.dot(vertical_normal, center) + wp.dot(wp.abs(vertical_normal), half_size) > 0.0
    return is_visible


@wp.kernel
def _cull_shapes(
    camera_pos_w: wp.array[wp.vec3],
    camera_rot_w: wp.array[wp.mat33],
    terrain_ids: wp.array[int],
    link_pos_w: wp.array2d[wp.vec3],
    link_rot_w: wp.array2d[wp.mat33],
    visible_points: wp.array3d[wp.vec3],
    visible_radii: wp.array2d[float],
    visible_counts: wp.array[int],
    capsule_links: wp.array[int],
    capsule_ends: wp.array2d[wp.vec3],
    capsule_radii: wp.array[float],
    slopes: wp.vec2,
    max_range: float,
    boxes: wp.array3d[wp.vec3],
    box_counts: wp.array[int],
    oriented_ids: wp.array2d[int],
    half_sizes: wp.array[wp.vec3],
    rotations: wp.array[wp.mat33],
) -> None:
    """List the visible shapes, relative to the camera: a box's corners, or a capsule's endpoints.

    The radius of a box is minus its oriented id. The corners of a rotated box are along its own axes.
    """
    env_id = wp.tid()
    shape_count = wp.int32(0)
    for box in range(box_counts[terrain_ids[env_id]]):
        lower = boxes[terrain_ids[env_id], box, 0] - camera_pos_w[env_id]
        upper = boxes[terrain_ids[env_id], box, 1] - camera_pos_w[env_id]
        if _is_in_frustum(0.5 * (lower + upper), 0.5 * (upper - lower), camera_rot_w[env_id], slopes, max_range):
            oriented_id = oriented_ids[terrain_ids[env_id], box]
            if oriented_id > 0:
                center = (0.5 * (lower + upper)) * rotations[oriented_id]
                lower, upper = center - half_sizes[oriented_id], center + half_sizes[oriented_id]
            visible_points[env_id, shape_count, 0] = lower
            visible_points[env_id, shape_count, 1] = upper
            visible_radii[env_id, shape_count] = -float(oriented_id)
            shape_count += 1
    for capsule in range(capsule_links.shape[0]):
        link = capsule_links[capsule]
        start = link_pos_w[env_id, link] + link_rot_w[env_id, link] * capsule_ends[capsule, 0] - camera_pos_w[env_id]
        end = link_pos_w[env_id, link] + link_rot_w[env_id, link] * capsule_ends[capsule, 1] - camera_pos_w[env_id]
        half_size = 0.5 * wp.abs(end - start) + wp.vec3(capsule_radii[capsule])
        if _is_in_frustum(0.5 * (start + end), half_size, camera_rot_w[env_id], slopes, max_range):
            visible_points[env_id, shape_count, 0] = start
            visible_points[env_id, shape_count, 1] = end
            visible_radii[env_id, shape_count] = capsule_radii[capsule]
            shape_count += 1
    visible_counts[env_id] = shape_count


@wp.func
def _intersect_sphere(ray: wp.vec3, center: wp.vec3, radius: float, nearest_depth: float) -> float:
    projection = wp.dot(ray, center)
    discriminant = projection * projection - wp.dot(ray, ray) * (wp.dot(center, center) - radius * radius)
    depth = (projection - wp.sqrt(wp.max(discriminant, 0.0))) / wp.dot(ray, ray)
    return wp.where(wp.min(discriminant, depth) > 0.0, wp.min(depth, nearest_depth), nearest_depth)


@wp.func
def _intersect_capsule(ray: wp.vec3, start: wp.vec3, end: wp.vec3, radius: float, nearest_depth: float) -> float:
    """Intersect the two end spheres and the cylinder, which is a sphere test after projecting out its axis."""
    length = wp.length(end - start)
    axis = (end - start) / length
    depth = _intersect_sphere(ray - axis * wp.dot(ray, axis), start - axis * wp.dot(start, axis), radius, nearest_depth)
    axial_position = wp.dot(ray * depth - start, axis)
    depth = wp.where(wp.min(axial_position, length - axial_position) > 0.0, depth, nearest_depth)
    return _intersect_sphere(ray, end, radius, _intersect_sphere(ray, start, radius, depth))


@wp.func
def _intersect_box(inverse_ray: wp.vec3, lower: wp.vec3, upper: wp.vec3, nearest_depth: float) -> float:
    x0, y0, z0 = lower[0] * inverse_ray[0], lower[1] * inverse_ray[1], lower[2] * inverse_ray[2]
    x1, y1, z1 = upper[0] * inverse_ray[0], upper[1] * inverse_ray[1], upper[2] * inverse_ray[2]
    entry_depth = wp.max(wp.max(wp.min(x0, x1), wp.min(y0, y1)), wp.max(wp.min(z0, z1), 0.001))
    exit_depth = wp.min(wp.min(wp.max(x0, x1), wp.max(y0, y1)), wp.max(z0, z1))
    return wp.where(entry_depth <= exit_depth, wp.min(entry_depth, nearest_depth), nearest_depth)


@cache
def _build_row_kernel(width: int) -> Any:
    """Build a kernel in which one thread renders one row. `width` is a constant so that the column loops vectorize."""
    row_type = wp.types.vector(width, wp.float32)

    @wp.kernel(module="unique", module_options={"max_unroll": 0})
    def render_row(
        camera_rot_w: wp.array[wp.mat33],
        visible_points: wp.array3d[wp.vec3],
        visible_radii: wp.array2d[float],
        visible_counts: wp.array[int],
        image: wp.array2d[row_type],  # type: ignore[valid-type]
        rotations: wp.array[wp.mat33],
        focal_lengths: wp.vec2,
        max_range: float,
    ) -> None:
        env_id, row = wp.tid()
        # Rays have unit length along the optical axis, so the ray parameter is the depth.
        ray_z = (0.5 * float(image.shape[1] - 1) - float(row)) / focal_lengths[1]
        first_ray = camera_rot_w[env_id] * wp.vec3(1.0, 0.5 * float(width - 1) / focal_lengths[0], ray_z)
        ray_step = camera_rot_w[env_id] * wp.vec3(0.0, -1.0 / focal_lengths[0], 0.0)
        normal = wp.normalize(wp.cross(first_ray, ray_step))
        inverse_x, inverse_y, inverse_z, depth = row_type(), row_type(), row_type(), row_type(max_range)
        for u in range(width):
            inverse_x[u] = 1.0 / (first_ray[0] + ray_step[0] * float(u))
            inverse_y[u] = 1.0 / (first_ray[1] + ray_step[1] * float(u))
            inverse_z[u] = 1.0 / (first_ray[2] + ray_step[2] * float(u))
        for shape in range(visible_counts[env_id]):
            start, end = visible_points[env_id, shape, 0], visible_points[env_id, shape, 1]
            radius = visible_radii[env_id, shape]
            # Twice the distance from the shape's center to the plane of this row's rays.
            plane_distance = wp.abs(wp.dot(normal, start + end))
            if radius > 0.0:
                if plane_distance <= wp.abs(wp.dot(normal, end - start)) + 2.0 * radius:
                    for u in range(width):
                        depth[u] = _intersect_capsule(first_ray + ray_step * float(u), start, end, radius, depth[u])
            elif radius < 0.0:
                rotation = rotations[wp.int32(-radius)]
                box_normal, box_first_ray, box_ray_step = normal * rotation, first_ray * rotation, ray_step * rotation
                if wp.abs(wp.dot(box_normal, start + end)) <= wp.dot(wp.abs(box_normal), end - start):
                    for u in range(width):
                        inverse_ray = wp.cw_div(wp.vec3(1.0), box_first_ray + box_ray_step * float(u))
                        depth[u] = _intersect_box(inverse_ray, start, end, depth[u])
            elif plane_distance <= wp.dot(wp.abs(normal), end - start):
                for u in range(width):
                    depth[u] = _intersect_box(wp.vec3(inverse_x[u], inverse_y[u], inverse_z[u]), start, end, depth[u])
        image[env_id, row] = depth

    return render_row


def get_occluders(robot: RobotModel) -> list[tuple[int, Capsule]]:
    """Return the robot's capsules, each with its link's index. A foot is rendered as three parallel capsules."""
    occluders = [(index, capsule) for index, link in enumerate(robot.links) for capsule in link.capsules]
    for link, foot in robot.feet:
        half_length, half_width, radius = foot.half_size
        for y in (radius - half_width, 0.0, half_width - radius):
            heel, toe = (foot.center + np.array([sign * (half_length - radius), y, 0.0]) for sign in (-1, 1))
            occluders.append((robot.get_link_index(link.name), Capsule(link.name, heel, toe, radius)))
    return occluders


class DepthCamera:
    """Renders one image per environment. The camera's frame has x along the optical axis, y left and z up."""

    def __init__(
        self, config: CameraConfig, robot: RobotModel, terrains: TerrainBatch, launcher: KernelLauncher
    ) -> None:
        if config.link not in robot.link_frames:
            closest = find_closest_match(config.link, robot.link_frames)
            raise InputError(f"camera.link = {config.link!r}: the nearest link is {closest!r}")
        self._config, self._terrains, self._launcher = config, terrains, launcher
        carrier_link, link_position, link_rotation = robot.link_frames[config.link]
        self._link_index = robot.get_link_index(carrier_link)
        pitch_rotation = Rotation.from_euler("y", config.pitch_deg, degrees=True).as_matrix()
        link_indices, capsules = zip(*get_occluders(robot), strict=True)

        def make_tensor(values: Any) -> Tensor:
            return torch.as_tensor(np.float32(values), device=launcher.device)

        self._mount_position = make_tensor(link_position + link_rotation @ config.position)
        self._mount_rotation = make_tensor(link_rotation @ pitch_rotation)
        self._capsules = [
            make_tensor(link_indices).int(),
            make_tensor([(capsule.start, capsule.end) for capsule in capsules]),
            make_tensor([capsule.radius for capsule in capsules]),
        ]

    def compute_pose(self, link_pos_w: Tensor, link_rot_w: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the camera's nominal world pose from the output of `Kinematics.compute_link_poses`.

        Returns:
            The position (m), shape (num_envs, 3), and the rotation matrix, shape (num_envs, 3, 3).
        """
        carrier_rot_w = link_rot_w[:, self._link_index]
        camera_pos_w = link_pos_w[:, self._link_index] + carrier_rot_w @ self._mount_position
        return camera_pos_w, carrier_rot_w @ self._mount_rotation

    def render_depth(
        self, terrain_ids: Tensor, camera_pos_w: Tensor, camera_rot_w: Tensor, link_pos_w: Tensor, link_rot_w: Tensor
    ) -> Tensor:
        """Render depth along the optical axis (m), clamped to `camera.max_range`.

        Args:
            terrain_ids: Shape (num_envs,), int32.
            camera_pos_w: Shape (num_envs, 3).
            camera_rot_w: Shape (num_envs, 3, 3).
            link_pos_w: Shape (num_envs, num_links, 3), for self-occlusion.
            link_rot_w: Shape (num_envs, num_links, 3, 3).

        Returns:
            Shape (num_envs, height, width), top row first.
        """
        config, terrains, num_envs = self._config, self._terrains, len(terrain_ids)
        fx, fy = config.focal_lengths
        max_shape_count = terrains.boxes.shape[1] + len(self._capsules[0])
        visible_shapes = [
            camera_pos_w.new_empty(num_envs, max_shape_count, 2, 3),
            camera_pos_w.new_empty(num_envs, max_shape_count),
            torch.empty_like(terrain_ids),
        ]
        slopes = wp.vec2(config.width / 2 / fx, config.height / 2 / fy)
        self._launcher.launch_kernel(
            _cull_shapes,
            None,
            [camera_pos_w, camera_rot_w, terrain_ids, link_pos_w, link_rot_w, *visible_shapes],
            [*self._capsules, slopes, config.max_range, *terrains.kernel_arguments],
        )
        image = camera_pos_w.new_empty(num_envs, config.height, config.width)
        self._launcher.launch_kernel(
            _build_row_kernel(config.width),
            config.height,
            [camera_rot_w, *visible_shapes, image],
            [terrains.oriented_boxes.rotations, wp.vec2(fx, fy), config.max_range],
        )
        return image
