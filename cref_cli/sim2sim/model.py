"""Builds the MuJoCo model of the full robot on a terrain, from a `RobotModel` or from the vendor's MJCF."""

from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np

from cref_cli.errors import InputError
from cref_cli.robots.mjcf import add_box, build_robot_spec
from cref_cli.robots.model import RobotModel
from cref_cli.robots.vendor import apply_robot_conventions, check_link_frames, convert_ground_pairs
from cref_cli.sim2sim.mesh_terrain import add_terrain_mesh
from cref_cli.terrains.builder import Terrain
from cref_cli.terrains.scenes.scene import get_terrain_mesh

PHYSICS_DT = 0.001
GANTRY_NAME = "cref_gantry"
BOX_NAME_TEMPLATE = "cref_box_{}"
"""The geom name for each index of `Terrain.boxes`."""
_FLOOR_TOLERANCE = 1e-3
_COPIED_ACTUATOR_FIELDS = ("name", "target", "trntype", "biastype", "gainprm", "biasprm")


def build_model(robot: RobotModel, terrain: Terrain, mjcf_path: Path | None = None) -> mujoco.MjModel:
    """Compile a model in which each joint has a PD servo of the same name.

    Args:
        robot: The full robot model. With `mjcf_path`, it supplies only the names and the actuators.
        terrain: Replaces the floor of `mjcf_path`, whose other static geoms are kept.
        mjcf_path: The vendor's MJCF file, or None to use the links of `robot`.

    Raises:
        InputError: `mjcf_path` is missing, is invalid, or lacks a joint or the base of `robot`.
    """
    if mjcf_path and not mjcf_path.is_file():
        raise InputError(f"there is no model file {mjcf_path}")
    try:
        spec = _load_spec(robot, mjcf_path and mjcf_path.resolve(), mjcf_path and mjcf_path.stat().st_mtime_ns).copy()
        for index, (corners, quaternion) in enumerate(zip(terrain.boxes, terrain.box_quaternions, strict=True)):
            geom = add_box(spec.worldbody, *corners)
            geom.name, geom.quat = BOX_NAME_TEMPLATE.format(index), quaternion
        if mesh := get_terrain_mesh(terrain):
            add_terrain_mesh(spec, mesh)
        _add_gantry(spec, robot.base_link)
        return spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {mjcf_path or robot.name}: {' '.join(str(error).split())}") from None


def get_body_id(model: mujoco.MjModel, robot: RobotModel, link_name: str) -> int:
    """Return the id of a link's body. It is found through the link's joint, as a vendor's body names may differ."""
    joint = robot.get_link(link_name).joint
    return int(model.joint(joint.name).bodyid[0] if joint else model.body(link_name).id)


@lru_cache(maxsize=2)
def _load_spec(robot: RobotModel, mjcf_path: Path | None, modification_time_ns: int | None) -> mujoco.MjSpec:
    """Return the robot without a terrain. `modification_time_ns` is only part of the cache key."""
    spec = _load_vendor_spec(robot, mjcf_path) if mjcf_path else build_robot_spec(robot)
    spec.option.timestep = PHYSICS_DT
    # One robot is one constraint island, and nothing draws the bounding volumes. Each feature costs 5% of a step.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    spec.visual.global_.bvactive = False
    return spec


def _add_gantry(spec: mujoco.MjSpec, base_link: str) -> None:
    """Add a mocap body, and an inactive weld that constrains `base_link` to that body's pose."""
    spec.worldbody.add_body(name=GANTRY_NAME, mocap=True)
    weld = spec.add_equality(
        name=GANTRY_NAME,
        type=mujoco.mjtEq.mjEQ_WELD,
        objtype=mujoco.mjtObj.mjOBJ_BODY,
        name1=GANTRY_NAME,
        name2=base_link,
        active=False,
    )
    weld.data[:7] = 0, 0, 0, 0, 0, 0, 1  # No anchor offset, and the identity as the relative pose.


def _load_vendor_spec(robot: RobotModel, mjcf_path: Path) -> mujoco.MjSpec:
    """Load the file's bodies, geoms and joints, without its floor and with the actuators of `robot`."""
    if mjcf_path.suffix.lower() != ".xml":
        raise InputError(f"--model takes an MJCF file ending in .xml, not {mjcf_path}")
    spec = mujoco.MjSpec.from_file(str(mjcf_path))
    apply_robot_conventions(spec, robot)
    if missing_names := [name for name in robot.joint_names if spec.joint(name) is None]:
        raise InputError(
            f"{mjcf_path} has no joint named {missing_names[0]} "
            f"({len(missing_names)} of the robot's {len(robot.joints)} are missing)"
        )
    base_body, base_link = spec.body(robot.base_link), robot.get_link(robot.base_link)
    if base_body is None or [joint.type for joint in base_body.joints] != [mujoco.mjtJoint.mjJNT_FREE]:
        raise InputError(f"{mjcf_path} needs a body named {robot.base_link} with a free joint")
    if not base_body.explicitinertial:  # Early vendor files omit it, so MuJoCo would derive the mass from the mesh.
        base_body.explicitinertial, base_body.mass, base_body.ipos = True, base_link.mass, base_link.com
        base_body.inertia = np.diag(base_link.inertia)

    torque_limits = {
        actuator.target: actuator.ctrlrange[1] * abs(actuator.gear[0])
        for actuator in spec.actuators
        if actuator.biastype == mujoco.mjtBias.mjBIAS_NONE and actuator.ctrlrange[1] > 0
    }
    for element in [*spec.keys, *spec.sensors, *spec.actuators]:
        spec.delete(element)
    check_link_frames(spec.compile(), robot, str(mjcf_path))
    convert_ground_pairs(spec)
    _remove_floor(spec)
    for link_names in robot.contact_exclusions:
        first_body, second_body = (_get_body_name(spec, robot, name) for name in link_names)
        spec.add_exclude(bodyname1=first_body, bodyname2=second_body)
    _add_actuators(spec, robot, torque_limits)
    return spec


def _get_body_name(spec: mujoco.MjSpec, robot: RobotModel, link_name: str) -> str:
    joint = robot.get_link(link_name).joint
    return spec.joint(joint.name).parent.name if joint else link_name


def _remove_floor(spec: mujoco.MjSpec) -> None:
    """Delete the static geoms that would fill the terrain's gaps: level planes, and those not above z = 0."""
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    up_axes = data.geom_xmat[:, 6:]  # The world's z axis in each geom's frame.
    center, half_size = model.geom_aabb[:, :3], model.geom_aabb[:, 3:]
    top_height = data.geom_xpos[:, 2] + (up_axes * center + np.abs(up_axes) * half_size).sum(1)
    is_level_plane = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (up_axes[:, 2] > 1 - 1e-9)
    is_floor = (model.body_weldid[model.geom_bodyid] == 0) & (is_level_plane | (top_height < _FLOOR_TOLERANCE))
    for geom in [geom for geom in spec.geoms if is_floor[geom.id]]:
        spec.delete(geom)


def _add_actuators(spec: mujoco.MjSpec, robot: RobotModel, torque_limits: dict[str, float]) -> None:
    """Add the PD servos and speed-limit brakes of `robot`, further limited by `torque_limits` (N*m, by joint name)."""
    robot_spec = build_robot_spec(robot)
    spec.option.integrator = robot_spec.option.integrator  # The brakes are too stiff for an explicit integrator.
    for actuator in robot_spec.actuators:
        limit = torque_limits.get(actuator.target, np.inf)
        fields = {key: getattr(actuator, key) for key in _COPIED_ACTUATOR_FIELDS}
        spec.add_actuator(**fields, forcerange=np.clip(actuator.forcerange, -limit, limit))
