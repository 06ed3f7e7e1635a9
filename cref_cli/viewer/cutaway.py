"""Casts a video camera's rays against a scene, through the walls and ceilings that would hide the robot."""

import numpy as np
import warp as wp

from cref_cli.terrains.scenes.pieces import triangulate_boxes
from cref_cli.terrains.scenes.scene import Scene
from cref_cli.viewer.shading import MAX_RANGE

_CUT_DISTANCE, _CUT_DEPTH = 0.3, 0.45
"""A surface is omitted if it is this much nearer than the base, and less than this far below it (m)."""
_MAX_LAYER_COUNT = 16
_RAY_RESTART_DISTANCE = 1e-4


@wp.kernel
def _cast_rays(
    depth_m: wp.array2d[float],
    normals_w: wp.array2d[wp.vec3],
    mesh_id: wp.uint64,
    camera_pos_w: wp.vec3,
    camera_rot_w: wp.mat33,
    focal_length: float,
    max_cut_depth: float,
    min_cut_z: float,
) -> None:
    row, column = wp.tid()
    left = (0.5 * float(depth_m.shape[1] - 1) - float(column)) / focal_length
    up = (0.5 * float(depth_m.shape[0] - 1) - float(row)) / focal_length
    ray_w = camera_rot_w * wp.vec3(1.0, left, up)
    ray_length, depth = wp.length(ray_w), float(0.0)  # noqa: UP018 (Warp's literals are constants.)
    for _ in range(_MAX_LAYER_COUNT):
        hit = wp.mesh_query_ray(mesh_id, camera_pos_w + ray_w * depth, ray_w / ray_length, MAX_RANGE * ray_length)
        if not hit.result:
            return
        depth += hit.t / ray_length
        is_cut = depth < max_cut_depth and camera_pos_w[2] + ray_w[2] * depth > min_cut_z
        if wp.dot(hit.normal, ray_w) < 0.0 and not is_cut:
            depth_m[row, column] = wp.min(depth, MAX_RANGE)
            normals_w[row, column] = hit.normal
            return
        depth += _RAY_RESTART_DISTANCE


class CutawayRenderer:
    """Renders the front faces of `scene`. `size` is the width and the height, and `focal_length` is in pixels."""

    def __init__(self, scene: Scene, size: tuple[int, int], focal_length: float) -> None:
        triangles = np.concatenate([triangulate_boxes(scene), *([scene.mesh.triangles] if scene.mesh else [])])
        vertices = wp.array(triangles.reshape(-1, 3), wp.vec3, device="cpu")
        self._mesh = wp.Mesh(vertices, wp.array(np.arange(len(vertices)), wp.int32, device="cpu"))
        self._shape, self._focal_length = size[::-1], focal_length

    def render_surface(
        self, camera_pos_w: np.ndarray, camera_rot_w: np.ndarray, base_pos_w: np.ndarray
    ) -> tuple[wp.array, wp.array]:
        """Return each pixel's depth along the optical axis (m), which is the camera's x axis, and its world normal."""
        depth_m = wp.full(self._shape, MAX_RANGE, dtype=float, device="cpu")
        normals_w = wp.zeros(self._shape, wp.vec3, device="cpu")
        cut = float((base_pos_w - camera_pos_w) @ camera_rot_w[:, 0]) - _CUT_DISTANCE, float(base_pos_w[2]) - _CUT_DEPTH
        view = wp.vec3(camera_pos_w), wp.mat33(camera_rot_w), self._focal_length
        wp.launch(_cast_rays, self._shape, [depth_m, normals_w, self._mesh.id, *view, *cut], device="cpu")
        return depth_m, normals_w
