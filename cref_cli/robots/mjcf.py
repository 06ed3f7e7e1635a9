"""Builds the MuJoCo specification of a robot model."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from cref_cli.robots.links import LEFT_PREFIX, Joint, Link
from cref_cli.robots.model import RobotModel

# Collision bits. The robot collides with the terrain, and the left leg with the right leg.
TERRAIN_BIT, _LEG_BIT = 1, 2
# A motor's torque falls linearly to zero between this fraction of its speed limit and the limit.
TORQUE_FADE_START = 0.85
# MuJoCo's default joint limit is exceeded by 0.1 rad under a landing impact.
_HARD_STOP_SOLREF, _HARD_STOP_SOLIMP = (0.01, 1.0), (0.95, 0.99, 0.001, 0.5, 2.0)


def build_robot_spec(robot: RobotModel) -> mujoco.MjSpec:
    """Build the floating robot without terrain. Actuator `i` is joint `i`'s PD servo, controlled by a target angle."""
    spec = mujoco.MjSpec()
    spec.modelname = robot.name
    spec.compiler.degree = False
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    bodies: dict[str | None, mujoco.MjsBody] = {None: spec.worldbody}
    leg_joints = robot.leg_joints
    for link in robot.links:
        moments, axes = link.compute_principal_inertia()
        body = bodies[link.name] = bodies[link.parent].add_body(
            name=link.name,
            pos=link.position,
            quat=_compute_quaternion(link.rotation_matrix),
            explicitinertial=True,
            mass=link.mass,
            ipos=link.com,
            iquat=_compute_quaternion(axes),
            inertia=moments,
        )
        if link.joint:
            body.add_joint(
                name=link.joint.name,
                axis=link.joint.direction,
                range=link.joint.range,
                solref_limit=_HARD_STOP_SOLREF,
                solimp_limit=_HARD_STOP_SOLIMP,
                actfrcrange=[-link.joint.torque_limit, link.joint.torque_limit],
                armature=link.joint.armature,
                frictionloss=robot.joint_friction,
            )
        else:
            body.add_freejoint()
        _add_shapes(body, link, is_leg=link.joint in leg_joints)
    for joint in robot.joints:
        _add_motor(spec, joint, joint.name, joint.kp, (0.0, -joint.kp, -joint.kd), (-1, 1))
    for joint in leg_joints:
        _add_speed_limit(spec, joint)
    return spec


def add_box(body: mujoco.MjsBody, lower: np.ndarray, upper: np.ndarray) -> mujoco.MjsGeom:
    """Add one terrain box to `body`, given its `lower` and `upper` corners (m), each of shape (3,)."""
    return body.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        pos=(lower + upper) / 2,
        size=(upper - lower) / 2,
        contype=TERRAIN_BIT,
        conaffinity=0,
    )


def _add_shapes(body: mujoco.MjsBody, link: Link, is_leg: bool) -> None:
    is_left = link.name.startswith(LEFT_PREFIX)
    # With the higher priority, a contact uses the robot's friction and not the terrain's.
    contact_attributes = {
        "contype": _LEG_BIT * (is_leg and is_left),
        "conaffinity": TERRAIN_BIT | _LEG_BIT * (is_leg and not is_left),
        "priority": 1,
    }
    for capsule in link.capsules:
        body.add_geom(
            name=capsule.name,
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            fromto=[*capsule.start, *capsule.end],
            size=[capsule.radius, 0, 0],
            **contact_attributes,
        )
    if link.foot:
        body.add_geom(
            name=link.name,
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=link.foot.center,
            size=link.foot.half_size,
            **contact_attributes,
        )


def _add_speed_limit(spec: mujoco.MjSpec, joint: Joint) -> None:
    """Add a one-way brake in each direction that cancels the motor's torque near the limit, which MuJoCo lacks."""
    slope = joint.torque_limit / ((1 - TORQUE_FADE_START) * joint.speed_limit)
    onset = slope * TORQUE_FADE_START * joint.speed_limit
    _add_motor(spec, joint, f"{joint.name}_forward_brake", 0.0, (onset, 0.0, -slope), (-1, 0))
    _add_motor(spec, joint, f"{joint.name}_reverse_brake", 0.0, (-onset, 0.0, -slope), (0, 1))


def _add_motor(
    spec: mujoco.MjSpec, joint: Joint, name: str, gain: float, bias: tuple[float, ...], signs: tuple[int, int]
) -> None:
    """Add an actuator: torque = gain * control + bias . (1, angle, velocity), within `signs` times the torque limit."""
    motor = spec.add_actuator(
        name=name,
        target=joint.name,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        biastype=mujoco.mjtBias.mjBIAS_AFFINE,
        forcerange=[sign * joint.torque_limit for sign in signs],
    )
    motor.gainprm[0] = gain
    motor.biasprm[:3] = bias


def _compute_quaternion(rotation_matrix: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(rotation_matrix).as_quat(scalar_first=True)
