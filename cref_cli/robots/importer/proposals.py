"""Proposes the gains, the standing pose and the camera mount, which a vendor's model does not give."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from cref_cli.robots.links import get_mirrored_name
from cref_cli.robots.model import RobotModel, load_legacy_robot_model


class RoleDefaults(NamedTuple):
    """The X2's PD gains and action scale for one kind of joint."""

    kp: float
    kd: float
    action_scale: float = 0.0


ROLE_DEFAULTS = {
    "hip_pitch": RoleDefaults(120, 5, 0.4),
    "hip_roll": RoleDefaults(100, 4, 0.2),
    "hip_yaw": RoleDefaults(100, 4, 0.2),
    "knee": RoleDefaults(150, 5, 0.4),
    "ankle_pitch": RoleDefaults(40, 2, 0.3),
    "ankle_roll": RoleDefaults(40, 2, 0.15),
    "ankle_yaw": RoleDefaults(40, 2, 0.15),
    "waist_pitch": RoleDefaults(200, 5),
    "waist_roll": RoleDefaults(200, 5),
    "waist_yaw": RoleDefaults(100, 3),
    "other": RoleDefaults(50, 3),
}
KNEE_BEND, SHOULDER_ABDUCTION = 0.669, 0.2
"""The X2's, in rad."""
_MIN_SATURATION_ERROR = 0.15
"""A motor reaches its torque limit at no smaller a position error (rad)."""
_X2_LEG_LENGTH = 0.675
"""From the hip to the sole, with every joint at 0 (m)."""
_RANGE_MARGIN = 0.1
_CAMERA_HEIGHT_RATIO, _CAMERA_PITCH_DEG = 1.16, 25.0
"""The X2's pelvis camera: its height over the hip's, and its pitch."""
_CAMERA_CLEARANCE = 0.02


def propose_gains(role: str, torque_limit: float, mass: float, leg_length: float) -> dict[str, float]:
    """Scale the X2's gains by dynamic similarity: kp with mass times length, and kd with that times sqrt(length)."""
    reference, defaults = load_legacy_robot_model(), ROLE_DEFAULTS[role]
    length_ratio = leg_length / _X2_LEG_LENGTH
    scale = min(mass / reference.mass * length_ratio, abs(torque_limit) / _MIN_SATURATION_ERROR / defaults.kp)
    gains = {"kp": defaults.kp * scale, "kd": defaults.kd * scale * math.sqrt(length_ratio)}
    return {key: float(f"{value:.2g}") for key, value in gains.items()}


def propose_leg_pose(robot: RobotModel, hip: str, knee: str, ankle: str, fixed_names: set[str]) -> dict[str, float]:
    """Bend the knee as the X2 does, and solve for a level sole under the center of mass.

    Args:
        robot: Gives the kinematics, and the angles of all other joints.
        hip: The name of the left hip pitch joint. `knee` and `ankle` are the other two pitch joints.
        fixed_names: The joints that keep their nominal angle.

    Returns:
        The three angles by joint name (rad).
    """
    indices = {name: robot.get_joint_index(name) for name in (hip, knee, ankle)}
    joints, zero_pose = {name: robot.joints[index] for name, index in indices.items()}, np.zeros(len(robot.joints))
    anchors = [robot.compute_link_pose(robot.links[index + 1].name, zero_pose)[0] for index in indices.values()]
    thigh_pitch, shin_pitch = (math.atan2(-x, -z) for x, _, z in np.diff(anchors, axis=0))
    lower, upper = joints[knee].range
    bend = KNEE_BEND if upper > -lower else -KNEE_BEND
    knee_angle = float(np.clip(bend - (shin_pitch - thigh_pitch), lower + _RANGE_MARGIN, upper - _RANGE_MARGIN))
    fixed_angles = {knee: knee_angle} | {name: joints[name].nominal for name in joints.keys() & fixed_names}

    def get_angles(values: np.ndarray) -> dict[str, float]:
        return dict(zip((hip, ankle), values.tolist(), strict=True)) | fixed_angles

    def compute_errors(values: np.ndarray) -> list[float]:
        posed = _replace_pitch_angles(robot, get_angles(values))
        rigid = posed.merge_fixed_joints(())
        sole_slope = rigid.link_frames[robot.foot_links[0]].rotation_matrix[2, 0]
        return [10 * sole_slope, rigid.links[0].com[0] - posed.compute_nominal_sole_position()[0]]

    bounds = np.array([joints[hip].range, joints[ankle].range]).T
    solution = least_squares(compute_errors, np.clip([-knee_angle / 2] * 2, *bounds), bounds=bounds)
    return {
        name: float(np.clip(round(angle, 3), *joints[name].range)) for name, angle in get_angles(solution.x).items()
    }


def propose_camera(robot: RobotModel, body_points_b: np.ndarray) -> dict[str, Any]:
    """Return the `camera` keys for a mount on the base, ahead of `body_points_b`, shape (point_count, 3)."""
    hip_height = robot.compute_hip_height()
    z = _CAMERA_HEIGHT_RATIO * hip_height - robot.compute_standing_height()
    is_below = body_points_b[:, 2] < z + 0.1 * hip_height
    x = body_points_b[is_below, 0].max(initial=0.0) + _CAMERA_CLEARANCE
    return {"link": robot.base_link, "position": np.round([x, 0.0, z], 3), "pitch_deg": _CAMERA_PITCH_DEG}


def _replace_pitch_angles(robot: RobotModel, angles: dict[str, float]) -> RobotModel:
    angles = angles | {get_mirrored_name(name): angle for name, angle in angles.items()}
    links = [
        replace(link, joint=replace(link.joint, nominal=angles.get(link.joint.name, link.joint.nominal)))
        if link.joint
        else link
        for link in robot.links
    ]
    return replace(robot, links=tuple(links))
