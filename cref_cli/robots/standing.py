"""Checks whether a robot's nominal pose is one that it can stand in."""

from dataclasses import dataclass

import mujoco
import numpy as np

from cref_cli.robots.mjcf import TERRAIN_BIT, build_robot_spec
from cref_cli.robots.model import RobotModel

DURATION_S = 3.0
_TIMESTEP_S = 0.001
_STIFFNESS_RATIO = 3.0
"""Each joint's kp over the toppling stiffness m g h. Below about 1, fixed targets cannot balance any pose."""
_MIN_SATURATION_ERROR, _DAMPING_TIME_S = 0.02, 0.02
"""The smallest position error at which a motor saturates (rad), and kd over kp."""
_MAX_TILT, _MAX_SOLE_TILT = 0.1, 0.05


@dataclass(frozen=True)
class StandingResult:
    """The result of `check_standing`.

    Attributes:
        error: Why the robot does not stand, or "".
        balance_margin: From the center of mass to the heel or the toe, whichever is nearer (m). Negative is outside.
        torque_fractions: Each joint's mean torque in the last second, over its limit.
    """

    error: str
    balance_margin: float
    torque_fractions: np.ndarray


def check_standing(robot: RobotModel) -> StandingResult:
    """Simulate the nominal pose on a level floor, with stiff joints and the real torque limits.

    The file's gains are not used: they are for a policy, and are usually too soft to balance fixed targets.
    """
    rigid, (foot_link, foot) = robot.merge_fixed_joints(()), robot.feet[0]
    com_b, sole_b = rigid.links[0].com, robot.compute_nominal_sole_position()
    balance_margin = float(foot.half_size[0] - abs(com_b[0] - sole_b[0]))
    sole_tilt = np.arccos(min(rigid.link_frames[foot_link.name].rotation_matrix[2, 2], 1.0))

    spec = build_robot_spec(robot)
    spec.option.timestep = _TIMESTEP_S
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[1, 1, 1], contype=TERRAIN_BIT, conaffinity=0)
    model, joint_count = spec.compile(), len(robot.joints)
    kp = _STIFFNESS_RATIO * robot.mass * -model.opt.gravity[2] * abs(com_b[2] - sole_b[2])
    torque_limits = np.array([joint.torque_limit for joint in robot.joints])
    kp = np.minimum(kp, torque_limits / _MIN_SATURATION_ERROR)
    model.actuator_gainprm[:joint_count, 0] = kp
    model.actuator_biasprm[:joint_count, 1:3] = np.outer(kp, [-1, 0])
    model.dof_damping[6:] = _DAMPING_TIME_S * kp  # Passive damping stays implicit while a motor is saturated.
    data = mujoco.MjData(model)
    data.qpos[2] = -sole_b[2]
    data.qpos[7:] = data.ctrl[:joint_count] = [joint.nominal for joint in robot.joints]
    mujoco.mj_forward(model, data)
    touching_links = [
        [model.body(body_id).name for body_id in model.geom_bodyid[contact.geom]] for contact in data.contact
    ]
    mujoco.mj_step(model, data, round((DURATION_S - 1) / _TIMESTEP_S))
    torques = []
    for _ in range(100):
        mujoco.mj_step(model, data, round(0.01 / _TIMESTEP_S))
        torques.append(data.qfrc_actuator[6:].copy())
    torque_fractions = np.abs(np.mean(torques, 0)) / torque_limits

    error, sole_contacts = "", [["world", name] for name in robot.foot_links]
    if sole_tilt > _MAX_SOLE_TILT:
        error = f"the soles are tilted by {sole_tilt:.2f} rad; change the nominal angles of the legs"
    elif balance_margin < 0:
        error = f"the center of mass is {-balance_margin:.3f} m outside the soles; change the nominal angles"
    elif pairs := [pair for pair in touching_links if pair not in sole_contacts]:
        error = f"{pairs[0][0]} touches {pairs[0][1]}; change the nominal angles or the collision shapes"
    elif not data.xmat[1, 8] > np.cos(_MAX_TILT) or not data.qpos[2] > -0.9 * sole_b[2]:
        error = f"it falls within {DURATION_S:g} s; check the torque limits, the masses and the size of the feet"
    return StandingResult(error, balance_margin, torque_fractions)
