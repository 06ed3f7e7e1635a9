"""Relates a vendor's MJCF to the robot file that was imported from it."""

import mujoco
import numpy as np

from cref_cli.errors import InputError
from cref_cli.robots.mjcf import TERRAIN_BIT
from cref_cli.robots.model import RobotModel

_MAX_POSITION_ERROR, _MAX_ROTATION_ERROR = 0.03, 0.1
"""The largest difference between the two models in the frame of a foot, the torso or the base (m, and about rad)."""


def get_collision_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return True, shape (ngeom,), for the geoms that describe collisions.

    These have contact bits or are in a contact pair. If no moving geom does, as in a file whose scene lists the pairs,
    they are the primitives.
    """
    mask = (model.geom_contype | model.geom_conaffinity) != 0
    mask[model.pair_geom1] = mask[model.pair_geom2] = True
    return mask if mask[model.geom_bodyid > 0].any() else mask | (model.geom_type != mujoco.mjtGeom.mjGEOM_MESH)


def get_vendor_pose(robot: RobotModel) -> dict[str, float]:
    """Return the nominal angles (rad) in the vendor's joint names and directions."""
    names, reversed_names = robot.vendor.joint_names, robot.vendor.reversed_joints
    return {
        names.get(joint.name, joint.name): -joint.nominal if joint.name in reversed_names else joint.nominal
        for joint in robot.joints
    }


def apply_robot_conventions(spec: mujoco.MjSpec, robot: RobotModel) -> None:
    """Give the vendor's bodies and joints the names and the directions that `robot` has for them."""
    link_names, joint_names = (
        {vendor_name: name for name, vendor_name in names.items()}
        for names in (robot.vendor.link_names, robot.vendor.joint_names)
    )
    for elements, attributes, names in (
        (spec.bodies, ["name"], link_names),
        (spec.excludes, ["bodyname1", "bodyname2"], link_names),
        (spec.equalities, ["name1", "name2"], link_names | joint_names),
        (spec.joints, ["name"], joint_names),
        (spec.actuators, ["target"], joint_names),
    ):
        for element in elements:
            for attribute in attributes:
                if new_name := names.get(getattr(element, attribute)):
                    setattr(element, attribute, new_name)
    for joint in spec.joints:
        if joint.name in robot.vendor.reversed_joints:
            joint.axis, joint.range = -joint.axis, -joint.range[::-1]
            joint.ref, joint.springref = -joint.ref, -joint.springref


def convert_ground_pairs(spec: mujoco.MjSpec) -> None:
    """Make a model that has no contact bits, and lists its contacts as pairs, collide with any terrain.

    Each geom that is paired with the world takes that pair's parameters, and the pair is deleted. If there is no such
    pair, every collision geom collides with the terrain.
    """
    model = spec.compile()
    is_moving = model.body_weldid[model.geom_bodyid] > 0
    has_ground_contact = (model.geom_contype | model.geom_conaffinity)[is_moving].any()
    for pair in list(spec.pairs):
        geoms = [spec.geom(pair.geomname1), spec.geom(pair.geomname2)]
        if len(moving_geoms := [geom for geom in geoms if is_moving[model.geom(geom.name).id]]) == 1:
            geom, has_ground_contact = moving_geoms[0], True
            geom.conaffinity, geom.priority, geom.condim = geom.conaffinity | TERRAIN_BIT, 1, pair.condim
            geom.solref, geom.solimp, geom.friction = pair.solref, pair.solimp, pair.friction[[0, 2, 3]]
            spec.delete(pair)
    if not has_ground_contact:
        collision_mask = get_collision_mask(model) & is_moving
        for geom in spec.geoms:
            geom.conaffinity |= TERRAIN_BIT * int(collision_mask[geom.id])


def check_link_frames(model: mujoco.MjModel, robot: RobotModel, origin: str) -> None:
    """Raise `InputError` unless the feet and the torso have the frames of `robot`, which locate soles and cameras.

    Args:
        model: The vendor's model, after `apply_robot_conventions`.
        robot: The full robot model.
        origin: What the error message calls the vendor's file.
    """
    data, joint_pos = mujoco.MjData(model), np.array([joint.nominal for joint in robot.joints])
    data.qpos[[model.joint(name).qposadr[0] for name in robot.joint_names]] = joint_pos
    mujoco.mj_kinematics(model, data)
    base = data.body(robot.base_link)
    for name in (*robot.foot_links, robot.torso_link):
        joint = robot.get_link(name).joint
        body = data.body(model.joint(joint.name).bodyid[0]) if joint else base
        position_b, rotation_b = robot.compute_link_pose(name, joint_pos)
        base_rotation = base.xmat.reshape(3, 3)
        position_error = np.linalg.norm((body.xpos - base.xpos) @ base_rotation - position_b)
        rotation_error = np.abs(base_rotation.T @ body.xmat.reshape(3, 3) - rotation_b).max()
        if position_error > _MAX_POSITION_ERROR or rotation_error > _MAX_ROTATION_ERROR:
            raise InputError(
                f"in {origin}, the frame of {name} differs from that of {robot.name!r} by {position_error:.3f} m and "
                f"{rotation_error:.2f} rad; it is another robot, or the import changed this frame, so omit --model"
            )
