"""Loads a vendor's MJCF or URDF through MuJoCo, and samples the surfaces of its geoms."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from cref_cli.errors import InputError

_Geom = mujoco.mjtGeom
_MESH_SUFFIXES = (".stl", ".obj", ".msh")
_PACKAGE_SEARCH_DEPTH = 3
_POLAR, _AZIMUTH = (grid.ravel() for grid in np.meshgrid(np.linspace(0, np.pi, 13), np.arange(16) * np.pi / 8))
_UNIT_SPHERE = np.stack([np.sin(_POLAR) * np.cos(_AZIMUTH), np.sin(_POLAR) * np.sin(_AZIMUTH), np.cos(_POLAR)], 1)
_UNIT_CYLINDER = np.stack([np.cos(_AZIMUTH), np.sin(_AZIMUTH), np.where(_POLAR < 1, 1.0, -1.0)], 1)
_UNIT_BOX = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)


@dataclass(frozen=True)
class SourceModel:
    """A compiled vendor model, in which every body and joint has a name.

    Attributes:
        name: The name that the file gives the model.
        root_id: The child of the world that has the most joints below it.
        speed_limits: By joint name (rad/s). Only URDF has them.
        warnings: What was omitted or estimated while loading.
    """

    model: mujoco.MjModel
    name: str
    root_id: int
    speed_limits: dict[str, float]
    warnings: list[str]

    def compute_posed_data(self, joint_pos: dict[str, float]) -> mujoco.MjData:
        """Return the kinematics with each hinge at its angle in `joint_pos`, or at 0."""
        model, data = self.model, mujoco.MjData(self.model)
        for joint_id in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE):
            data.qpos[model.jnt_qposadr[joint_id]] = joint_pos.get(model.joint(joint_id).name, 0.0)
        mujoco.mj_kinematics(model, data)
        return data

    def get_body_ids(self) -> list[int]:
        """Return the robot's bodies, each after its parent."""
        return np.flatnonzero(self.model.body_rootid == self.root_id).tolist()


def load_source_model(path: Path) -> SourceModel:
    """Load an MJCF or URDF file as its vendor ships it.

    Raises:
        InputError: The file is missing, MuJoCo rejects it, or it has no joints.
    """
    if path.suffix.lower() not in (".xml", ".urdf"):
        raise InputError(f"{path}: expected an MJCF or URDF file that ends in .xml or .urdf; expand a xacro file first")
    if not path.is_file():
        raise InputError(f"there is no model file {path}")
    try:
        spec = mujoco.MjSpec.from_file(str(path.resolve()))
        spec.compiler.fusestatic = spec.compiler.discardvisual = False
        spec.compiler.balanceinertia = True
        spec.compiler.boundmass, spec.compiler.boundinertia = 1e-6, 1e-12  # A URDF may have massless moving links.
        warnings = _resolve_meshes(spec, path.resolve().parent)
        for kind, elements in (("body", spec.bodies), ("joint", spec.joints)):
            for index, element in enumerate(elements):
                element.name = element.name or f"{kind}_{index}"
        model = spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}") from None
    if not model.njnt:
        raise InputError(f"{path} has no joints")
    derived_masses = [
        f"{body.name} ({mass:.3g} kg)"
        for body in spec.bodies[1:]
        if not body.explicitinertial and (mass := model.body(body.name).mass[0]) > 0.01
    ]
    if derived_masses:
        warnings.append(f"check the mass and inertia that MuJoCo derived from geoms for {', '.join(derived_masses)}")
    if model.neq:
        warnings.append(f"{model.neq} equality constraints were ignored, so any closed linkage is open")
    root_id = int(np.bincount(model.body_rootid[model.jnt_bodyid]).argmax())
    return SourceModel(model, spec.modelname or path.stem, root_id, _read_speed_limits(path), warnings)


def compute_geom_points(model: mujoco.MjModel, data: mujoco.MjData, geom_id: int) -> np.ndarray:
    """Return world points, shape (point_count, 3), whose convex hull approximates that of a geom."""
    geom_type, size = _Geom(model.geom_type[geom_id]), model.geom_size[geom_id]
    position, rotation = data.geom_xpos[geom_id], data.geom_xmat[geom_id].reshape(3, 3)
    if geom_type in (_Geom.mjGEOM_SPHERE, _Geom.mjGEOM_CAPSULE):  # World directions include the lowest point.
        half_axis = rotation[:, 2] * size[1] * (geom_type == _Geom.mjGEOM_CAPSULE)
        return np.vstack([position + sign * half_axis + size[0] * _UNIT_SPHERE for sign in (-1, 1)])
    if geom_type == _Geom.mjGEOM_MESH:
        mesh = model.mesh(model.geom_dataid[geom_id])
        points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(float)
        with suppress(QhullError):  # A flat mesh keeps all its vertices.
            points = points[ConvexHull(points).vertices]
    elif geom_type == _Geom.mjGEOM_CYLINDER:
        points = _UNIT_CYLINDER * size[[0, 0, 1]]
    else:
        points = (_UNIT_SPHERE if geom_type == _Geom.mjGEOM_ELLIPSOID else _UNIT_BOX) * size
    return position + points @ rotation.T


def _resolve_meshes(spec: mujoco.MjSpec, directory: Path) -> list[str]:
    """Give each mesh an absolute path, and delete those that cannot be read, with their geoms. Return warnings."""
    missing_files = []
    for mesh in [mesh for mesh in spec.meshes if mesh.file]:
        if path := _find_mesh_file(mesh.file, directory, spec.meshdir):
            mesh.file = str(path)
            continue
        missing_files.append(mesh.file)
        for geom in [geom for geom in spec.geoms if geom.meshname == (mesh.name or Path(mesh.file).stem)]:
            spec.delete(geom)
        spec.delete(mesh)
    spec.strippath = False
    if missing_files:
        return [f"{len(missing_files)} meshes are missing or not STL or OBJ, and were omitted: {missing_files[0]}, ..."]
    return []


def _find_mesh_file(reference: str, directory: Path, mesh_directory: str) -> Path | None:
    """Try each suffix of the path, longest first, which resolves `package://` and a repeated `meshdir`."""
    path = Path(reference.rpartition("://")[2].replace("\\", "/"))
    roots = [directory / mesh_directory, directory, *directory.parents[:_PACKAGE_SEARCH_DEPTH]]
    candidates = (root.joinpath(*path.parts[index:]) for index in range(len(path.parts)) for root in roots)
    return next(filter(Path.is_file, candidates), None) if path.suffix.lower() in _MESH_SUFFIXES else None


def _read_speed_limits(path: Path) -> dict[str, float]:
    """Read the `velocity` of each URDF joint, which MuJoCo discards."""
    speed_limits = {}
    with suppress(ElementTree.ParseError):  # MuJoCo accepts some XML that is not well-formed.
        for joint in ElementTree.parse(path).getroot().iterfind("joint[@name]"):
            for limit in joint.iterfind("limit[@velocity]"):
                with suppress(ValueError):
                    speed_limits[joint.attrib["name"]] = float(limit.attrib["velocity"])
    return {name: value for name, value in speed_limits.items() if 0 < value < math.inf}
