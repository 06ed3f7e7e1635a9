"""Depth from MuJoCo's ray caster, which shares no code with the camera used in training."""

from functools import partial

import mujoco
import numpy as np

from cref_cli.deployment.camera.frame_selector import DepthFrame
from cref_cli.deployment.camera.geometry import compute_pixel_rays
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.errors import InputError
from cref_cli.robots.rotations import make_axis_rotation
from cref_cli.sim2sim.mesh_terrain import find_mesh_geom_id
from cref_cli.sim2sim.model import BOX_NAME_TEMPLATE
from cref_cli.sim2sim.physics import SimulatedRobot

_VISIBLE_GROUP, _HIDDEN_GROUP = 0, 5
_GROUP_MASK = np.eye(6, dtype=np.uint8)[_VISIBLE_GROUP]


class RayCamera:
    """A `DepthSource` that renders the terrain and the robot's collision shapes."""

    def __init__(self, robot: SimulatedRobot, camera_info: CameraInfo) -> None:
        self._robot, self._camera_info = robot, camera_info
        self._model, self._data = robot.model, mujoco.MjData(robot.model)
        self._body_id = mujoco.mj_name2id(robot.model, mujoco.mjtObj.mjOBJ_BODY, camera_info.link)
        if self._body_id < 0:
            raise InputError(f"the model has no body named {camera_info.link!r}, which is the policy's camera.link")
        pitch_rotation = make_axis_rotation("y", np.radians(camera_info.pitch_deg))
        self._rays_link = compute_pixel_rays(camera_info).reshape(-1, 3) @ pitch_rotation.T
        self._max_ray_length = camera_info.max_range * np.linalg.norm(self._rays_link, axis=1).max()
        self._hide_enclosing_geoms()
        if (mesh_geom_id := find_mesh_geom_id(robot.model)) is not None:
            robot.model.geom_group[mesh_geom_id] = _VISIBLE_GROUP

    def poll_frames(self) -> list[DepthFrame]:
        """Return one frame, which is exactly `latency_s` old."""
        robot, age_s = self._robot, self._camera_info.latency_s
        return [DepthFrame(robot.get_time_s() - age_s, partial(self.render_depth, robot.get_past_qpos(age_s)))]

    def render_depth(self, qpos: np.ndarray) -> np.ndarray:
        """Return the distance along the optical axis (m), at most `max_range`, for the MuJoCo configuration `qpos`.

        The shape is (height, width), with the top row first.
        """
        camera_info, ray_count = self._camera_info, len(self._rays_link)
        origin_w, rotation_matrix = self._compute_camera_pose(qpos)
        geom_ids, depth = np.empty(ray_count, np.int32), np.empty(ray_count)
        rays_w = (self._rays_link @ rotation_matrix.T).ravel()
        mujoco.mj_multiRay(
            self._model,
            self._data,
            origin_w,
            rays_w,
            _GROUP_MASK,
            True,
            -1,
            geom_ids,
            depth,
            None,
            ray_count,
            self._max_ray_length,
        )
        depth[(geom_ids < 0) | (depth > camera_info.max_range)] = camera_info.max_range
        return depth.astype(np.float32).reshape(camera_info.height, camera_info.width)

    def set_box_visible(self, box_index: int, is_visible: bool) -> None:
        """Show or hide `terrain.boxes[box_index]`. Its collisions are unaffected."""
        geom_id = self._model.geom(BOX_NAME_TEMPLATE.format(box_index)).id
        self._model.geom_group[geom_id] = _VISIBLE_GROUP if is_visible else _HIDDEN_GROUP

    def _compute_camera_pose(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Update the geom poses for `qpos`, and return the camera's world position and its link's rotation matrix."""
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        rotation_matrix = self._data.xmat[self._body_id].reshape(3, 3)
        return self._data.xpos[self._body_id] + rotation_matrix @ self._camera_info.position, rotation_matrix

    def _hide_enclosing_geoms(self) -> None:
        """Make the collision geoms visible, except those around the camera, whose real housing has an opening."""
        model, (origin_w, _) = self._model, self._compute_camera_pose(self._robot.data.qpos)
        model.geom_group[:] = _HIDDEN_GROUP
        directions = np.array([[-1.0, 0.0, 0.0], [1.0, 0.0, 0.0]])
        visible_geom_ids = []
        for geom_id in np.flatnonzero(model.geom_contype | model.geom_conaffinity):
            model.geom_group[geom_id] = _VISIBLE_GROUP
            if any(
                mujoco.mj_ray(model, self._data, origin_w, ray, _GROUP_MASK, True, -1, None) < 0 for ray in directions
            ):
                visible_geom_ids.append(geom_id)
            model.geom_group[geom_id] = _HIDDEN_GROUP
        model.geom_group[visible_geom_ids] = _VISIBLE_GROUP
