"""Builds a PhysX scene, through SAPIEN, from a compiled MuJoCo model. It needs no GPU and no display."""

import warnings
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from cref_cli.errors import InputError

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # SAPIEN warns when it finds no Vulkan driver, which only its renderer needs.
    import sapien
    from sapien import physx

_Geom = mujoco.mjtGeom
_X_TO_Z = sapien.Pose(q=[np.sqrt(0.5), 0.0, -np.sqrt(0.5), 0.0])
"""PhysX's capsules, cylinders and plane normals lie along x, and MuJoCo's along z."""
_POSITION_ITERATIONS, _VELOCITY_ITERATIONS, _CONTACT_OFFSET = 10, 1, 0.005
_FRICTION_DAMPING = 100.0
"""Joint friction is a damper of this gain (N*m*s/rad) that saturates at the friction torque."""
_MIN_MASS, _MIN_INERTIA = 1e-6, 1e-9
_MAX_EXCLUDES = 32


@dataclass(frozen=True)
class PhysxScene:
    """`links` is keyed by MuJoCo body id, and `static_bodies` by geom id. `scene` owns them all."""

    scene: Any
    system: Any
    articulation: Any
    links: dict[int, Any]
    static_bodies: dict[int, Any]


def build_scene(model: mujoco.MjModel, data: mujoco.MjData, root_id: int) -> PhysxScene:
    """Copy the static geoms, posed by `data`, and the body tree at `root_id` with its collision filters."""
    if model.nexclude > _MAX_EXCLUDES:
        raise InputError(f"--engine physx supports {_MAX_EXCLUDES} contact excludes; the model has {model.nexclude}")
    physx.set_scene_config(gravity=model.opt.gravity, enable_tgs=True)
    physx.set_shape_config(contact_offset=_CONTACT_OFFSET, rest_offset=0.0)
    physx.set_body_config(
        solver_position_iterations=_POSITION_ITERATIONS,
        solver_velocity_iterations=_VELOCITY_ITERATIONS,
        sleep_threshold=0.0,
    )
    system = physx.PhysxCpuSystem()
    system.timestep = model.opt.timestep
    scene = sapien.Scene([system])
    links: dict[int, Any] = {}
    for body_id in np.flatnonzero(model.body_rootid == root_id).tolist():
        links[body_id] = _create_link(model, body_id, links.get(model.body_parentid[body_id]))

    static_bodies = {}
    for geom_id in np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist():
        body_id = model.geom_bodyid[geom_id]
        if body_id in links:
            links[body_id].attach(_create_shape(model, geom_id, model.geom_pos[geom_id], model.geom_quat[geom_id]))
        elif model.body_weldid[body_id] == 0:
            quaternion = Rotation.from_matrix(data.geom_xmat[geom_id].reshape(3, 3)).as_quat(scalar_first=True)
            static_bodies[geom_id] = physx.PhysxRigidStaticComponent()
            static_bodies[geom_id].attach(_create_shape(model, geom_id, data.geom_xpos[geom_id], quaternion))
        else:
            raise InputError(f"--engine physx cannot simulate the movable body {model.body(body_id).name!r}")
    for component in (*static_bodies.values(), *links.values()):
        scene.add_entity(sapien.Entity().add_component(component))
    return PhysxScene(scene, system, links[root_id].articulation, links, static_bodies)


def _create_link(model: mujoco.MjModel, body_id: int, parent: Any) -> Any:
    body, link = model.body(body_id), physx.PhysxArticulationLinkComponent(parent)
    link.mass, link.inertia = max(body.mass[0], _MIN_MASS), np.maximum(body.inertia, _MIN_INERTIA)
    link.cmass_local_pose = sapien.Pose(body.ipos, body.iquat)
    link.linear_damping = link.angular_damping = 0.0
    if parent is None:
        link.joint.type = "undefined"
        return link
    joint, body_pose = link.joint, sapien.Pose(body.pos, body.quat)
    if body.jntnum[0] == 0:
        joint.type, joint.pose_in_parent = "fixed", body_pose
        return link
    hinge = model.joint(body.jntadr[0])
    if body.jntnum[0] > 1 or hinge.type[0] != mujoco.mjtJoint.mjJNT_HINGE or hinge.qpos0[0] != 0:
        raise InputError(f"--engine physx needs one hinge with ref=0 in each body, which {body.name!r} does not have")
    x_to_axis = Rotation.align_vectors([hinge.axis], [[1.0, 0.0, 0.0]])[0].as_quat(scalar_first=True)
    joint.type, joint.name = "revolute_unwrapped", hinge.name
    joint.pose_in_child = sapien.Pose(hinge.pos, x_to_axis)
    joint.pose_in_parent = body_pose * joint.pose_in_child
    joint.limits = [hinge.range if hinge.limited[0] else [-np.inf, np.inf]]
    joint.armature, joint.friction = hinge.armature, 0.0
    joint.set_drive_properties(0.0, _FRICTION_DAMPING, hinge.frictionloss[0])
    return link


def _create_shape(model: mujoco.MjModel, geom_id: int, position: np.ndarray, quaternion: np.ndarray) -> Any:
    geom, pose = model.geom(geom_id), sapien.Pose(position, quaternion)
    material, geom_type = physx.PhysxMaterial(geom.friction[0], geom.friction[0], 0.0), _Geom(geom.type[0])
    shape: Any
    if geom_type == _Geom.mjGEOM_BOX:
        shape = physx.PhysxCollisionShapeBox(geom.size, material)
    elif geom_type == _Geom.mjGEOM_SPHERE:
        shape = physx.PhysxCollisionShapeSphere(geom.size[0], material)
    elif geom_type == _Geom.mjGEOM_CAPSULE:
        shape, pose = physx.PhysxCollisionShapeCapsule(geom.size[0], geom.size[1], material), pose * _X_TO_Z
    elif geom_type == _Geom.mjGEOM_CYLINDER:
        shape, pose = physx.PhysxCollisionShapeCylinder(geom.size[0], geom.size[1], material), pose * _X_TO_Z
    elif geom_type == _Geom.mjGEOM_PLANE:
        shape, pose = physx.PhysxCollisionShapePlane(material), pose * _X_TO_Z
    elif geom_type == _Geom.mjGEOM_MESH:
        mesh = model.mesh(geom.dataid[0])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        shape = physx.PhysxCollisionShapeConvexMesh(vertices, [1.0, 1.0, 1.0], material)
    else:
        raise InputError(f"--engine physx has no shape for geom {geom.name or geom_id!r} of type {geom_type.name}")
    shape.local_pose = pose
    # The first two groups act as contype and conaffinity. Shapes that share a bit of the third never collide.
    excluded_pairs = [(signature >> 16, signature & 0xFFFF) for signature in model.exclude_signature.tolist()]
    exclude_mask = sum(1 << index for index, pair in enumerate(excluded_pairs) if geom.bodyid[0] in pair)
    shape.set_collision_groups([int(geom.contype[0]), int(geom.conaffinity[0]), exclude_mask, 0])
    return shape
