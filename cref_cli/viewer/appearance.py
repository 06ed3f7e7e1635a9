"""How the robot and the terrain are drawn, in the browser and in videos. No simulator or camera uses this module."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation
from trimesh.util import append_faces

from cref_cli.errors import InputError
from cref_cli.robots.model import RobotModel
from cref_cli.sim2sim.model import build_model, get_body_id
from cref_cli.terrains.builder import build_flat_terrain
from cref_cli.viewer.humanoid import Color, build_humanoid_meshes

EDGE_COLOR = (48, 58, 78)
EDGE_WIDTH = 0.014
"""The width of the line around the top face of each terrain box (m)."""


class BodyMesh(NamedTuple):
    """All triangles of one color on one body, in that body's frame."""

    body_id: int
    color: Color
    vertices: np.ndarray
    faces: np.ndarray


class RobotAppearance:
    """The robot's display meshes, and their forward kinematics on a private MuJoCo model that is never simulated.

    Args:
        robot: The full robot model.
        mjcf_path: The vendor's MJCF file, whose meshes are drawn. None draws `build_humanoid_meshes`.

    Raises:
        InputError: `mjcf_path` is not a model of `robot`, or has no meshes.
    """

    def __init__(self, robot: RobotModel, mjcf_path: Path | None = None) -> None:
        self.robot, self.is_vendor_model = robot, mjcf_path is not None
        self._model = model = build_model(robot, build_flat_terrain(), mjcf_path)
        self._data = mujoco.MjData(model)
        base_id = get_body_id(model, robot, robot.base_link)
        root_address = model.jnt_qposadr[model.body_jntadr[base_id]]
        joint_addresses = [model.joint(name).qposadr[0] for name in robot.joint_names]
        self._qpos_indices = [*range(root_address, root_address + 7), *joint_addresses]
        if mjcf_path:
            meshes = list(_read_visual_meshes(model, base_id))
        else:
            meshes = [
                (get_body_id(model, robot, link_name), color, mesh)
                for link_name, mesh, color in build_humanoid_meshes(robot)
            ]
        if not meshes:
            raise InputError(f"--model {mjcf_path} has no mesh geoms on the robot; omit --model for the built-in ones")
        groups: dict[tuple[int, Color], list[trimesh.Trimesh]] = {}
        for body_id, color, mesh in meshes:
            groups.setdefault((body_id, color), []).append(mesh)
        self.meshes = [
            BodyMesh(*key, *append_faces([mesh.vertices for mesh in group], [mesh.faces for mesh in group]))
            for key, group in groups.items()
        ]

    def compute_body_poses(self, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the world positions (m), shape (body_count, 3), and quaternions (w first), by `BodyMesh.body_id`.

        Args:
            pose: The base's world position and quaternion, then the positions of `robot.joints`.
        """
        self._data.qpos[self._qpos_indices] = pose
        mujoco.mj_kinematics(self._model, self._data)
        return self._data.xpos.copy(), self._data.xquat.copy()

    def compute_world_vertices(self, pose: np.ndarray) -> list[np.ndarray]:
        """Return the vertices of each of `meshes` in the world frame, for a `pose` as in `compute_body_poses`."""
        positions, quaternions = self.compute_body_poses(pose)
        matrices = Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
        return [positions[mesh.body_id] + mesh.vertices @ matrices[mesh.body_id].T for mesh in self.meshes]


def _read_visual_meshes(model: mujoco.MjModel, base_id: int) -> Iterator[tuple[int, Color, trimesh.Trimesh]]:
    """Yield each robot body's non-colliding meshes in its frame, or its colliding ones if it has no others."""
    is_mesh = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
    is_visual = is_mesh & (model.geom_contype == 0) & (model.geom_conaffinity == 0)
    for body_id in np.flatnonzero(model.body_rootid == base_id).tolist():
        is_on_body = model.geom_bodyid == body_id
        for geom_id in np.flatnonzero(is_on_body & (is_visual if (is_visual & is_on_body).any() else is_mesh)):
            geom = model.geom(geom_id)
            mesh = model.mesh(geom.dataid[0])
            vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(float)
            faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
            vertices_b = geom.pos + Rotation.from_quat(geom.quat, scalar_first=True).apply(vertices)
            rgba = model.mat_rgba[geom.matid[0]] if geom.matid[0] >= 0 else geom.rgba
            red, green, blue = (255 * rgba[:3].clip(0, 1)).round().astype(int).tolist()
            yield body_id, (red, green, blue), trimesh.Trimesh(vertices_b, faces, process=False)
