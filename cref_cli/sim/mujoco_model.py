"""The MuJoCo model that both MuJoCo back ends run: one robot, and box slots for the terrain near it."""

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from cref_cli.control_rate import CONTROL_DT
from cref_cli.robots.mjcf import add_box, build_robot_spec
from cref_cli.sim.protocol import SceneSpec, SimulationState, SubstepTrace

COLLISION_RADIUS = 0.55
"""A box without a slot that is nearer than this to the robot's vertical axis (m) counts as an overflow."""
BOX_FIELDS = ("geom_pos", "geom_size", "geom_rbound", "geom_aabb")
TRACE_FIELDS = ("qpos", "qvel", "sensordata")
_DISABLED_HALF_SIZE = np.full(3, 0.001)
_TOE_SUFFIX = "_toe"
# The parameters of a contact sensor: report the force, reduce to the net force, in one slot.
_NET_FORCE_SENSOR_PARAMETERS = (1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 3, 1)


def compile_scene_model(scene: SceneSpec) -> mujoco.MjModel:
    """Compile the model. Its first `sim.max_collision_boxes` geoms are the box slots."""
    spec = build_robot_spec(scene.robot)
    for slot in range(scene.config.max_collision_boxes):
        geom = add_box(spec.worldbody, np.array([slot, 0.0, -101.0]), np.array([slot + 1, 1.0, -100.0]))
        if scene.terrains.has_rotated_boxes:  # MuJoCo ignores later changes to a `geom_quat` compiled as the identity.
            geom.quat = 0.0, 0.0, 0.0, 1.0
    for link_name in scene.robot.foot_links if scene.has_heel_toe_contact else ():
        foot = spec.geom(link_name)
        fields = {name: getattr(foot, name) for name in ("type", "pos", "size", "contype", "conaffinity", "priority")}
        spec.body(link_name).add_geom(name=link_name + _TOE_SUFFIX, **fields)
    _add_contact_sensors(spec, scene)
    spec.option.timestep = CONTROL_DT / scene.config.decimation
    spec.option.iterations = scene.config.solver_iterations
    spec.option.ls_iterations = 10
    spec.option.tolerance = 1e-4
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    spec.visual.global_.bvactive = False
    return spec.compile()


def build_randomized_batch(model: mujoco.MjModel, scene: SceneSpec) -> Batch:
    """Build one simulation per environment, with its dynamics and the constants that MuJoCo derives from them."""
    dynamics, joint_count = scene.dynamics, len(scene.robot.joints)
    batch = Batch(model, scene.num_envs, scene.num_threads)
    batch.expand("body_mass")[:, 1:] = dynamics.mass
    batch.expand("body_ipos")[:, 1:] = dynamics.com
    batch.expand("body_inertia")[:, 1:] = dynamics.inertia
    batch.expand("geom_friction")[:, :, 0] = dynamics.friction[:, None]
    batch.expand("dof_frictionloss")[:, 6:] = dynamics.joint_friction
    batch.expand("dof_armature")[:, 6:] = dynamics.armature
    batch.expand("actuator_gainprm")[:, :joint_count, 0] = dynamics.kp
    batch.expand("actuator_biasprm")[:, :joint_count, 1] = -dynamics.kp
    batch.expand("actuator_biasprm")[:, :joint_count, 2] = -dynamics.kd
    torque_range = dynamics.torque_limit[..., None] * [-1, 1]
    batch.expand("actuator_forcerange")[:, :joint_count] = batch.expand("jnt_actfrcrange")[:, 1:] = torque_range
    batch.set_const()
    return batch


def compute_foot_geoms(
    model: mujoco.MjModel, scene: SceneSpec, heel_toe_mask: Tensor
) -> tuple[list[int], dict[str, np.ndarray]]:
    """Compute the shapes of the two geoms of each foot.

    A full foot shrinks its second box to 2 mm, inside the first. Both were compiled at full size, so the links'
    bounding volumes contain every shape.

    Args:
        model: From `compile_scene_model`, with `scene.has_heel_toe_contact`.
        scene: The scene that it was compiled from.
        heel_toe_mask: Shape (num_envs,), True for the robots with separate heel and toe boxes.

    Returns:
        The four geom ids, and each environment's `BOX_FIELDS` for them.
    """
    feet = scene.robot.feet
    geom_ids = [model.geom(link.name + suffix).id for link, _ in feet for suffix in ("", _TOE_SUFFIX)]
    full_foot_corners = [
        [foot.center - half_size, foot.center + half_size]
        for _, foot in feet
        for half_size in (foot.half_size, _DISABLED_HALF_SIZE)
    ]
    corners = np.tile(full_foot_corners, (len(heel_toe_mask), 1, 1, 1))
    corners[heel_toe_mask.cpu().numpy()] = np.concatenate([foot.compute_heel_toe_boxes() for _, foot in feet])
    return geom_ids, compute_box_fields(corners.mean(2), (corners[:, :, 1] - corners[:, :, 0]) / 2)


def compute_box_fields(center: np.ndarray, half_size: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the `BOX_FIELDS` of boxes. `center` and `half_size` have shape (num_envs, box_count, 3)."""
    radius = np.linalg.norm(half_size, axis=-1)
    aabb = np.concatenate([0 * half_size, half_size], -1)
    return dict(zip(BOX_FIELDS, (center, half_size, radius, aabb), strict=True))


def build_simulation_state(
    qpos: Tensor, qvel: Tensor, qfrc_actuator: Tensor, sensordata: Tensor, diverged: Tensor
) -> SimulationState:
    """Copy MuJoCo's arrays of these names, each of shape (num_envs, size), into a `SimulationState`."""
    qpos, qvel, torques, forces = (
        values.to(torch.float32, copy=True) for values in (qpos, qvel, qfrc_actuator, sensordata)
    )
    forces = forces.view(-1, 4, 3)
    return SimulationState(
        base_pos_w=qpos[:, :3],
        base_quat_w=qpos[:, 3:7],
        base_lin_vel_w=qvel[:, :3],
        base_ang_vel_b=qvel[:, 3:6],
        joint_pos=qpos[:, 7:],
        joint_vel=qvel[:, 6:],
        joint_torques=torques[:, 6:],
        foot_forces_w=forces[:, :2],
        body_force_w=forces[:, 2] - forces[:, 0] - forces[:, 1],
        leg_contact_force_w=forces[:, 3],
        diverged=diverged.clone(),
    )


def build_substep_trace(qpos: Tensor, qvel: Tensor, sensordata: Tensor) -> SubstepTrace:
    """Convert MuJoCo's `TRACE_FIELDS`, each of shape (num_envs, decimation, size)."""
    return SubstepTrace(qpos[..., 7:].float(), qvel[..., 6:].float(), sensordata[..., :6].float().unflatten(-1, (2, 3)))


def _add_contact_sensors(spec: mujoco.MjSpec, scene: SceneSpec) -> None:
    """Add four net-force sensors: the terrain on each foot, the terrain on the whole robot, and leg on leg."""
    robot, body, subtree = scene.robot, mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_XBODY
    left_hip, right_hip, *_ = (link.name for link in robot.links if link.parent == robot.base_link)
    pairs = [(body, "world", body, link_name) for link_name in robot.foot_links]
    pairs += [(body, "world", subtree, robot.base_link), (subtree, left_hip, subtree, right_hip)]
    for object_type, object_name, reference_type, reference_name in pairs:
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=object_type,
            objname=object_name,
            reftype=reference_type,
            refname=reference_name,
            intprm=list(_NET_FORCE_SENSOR_PARAMETERS),
        )
