"""Detects states in which the robot must be damped, stopped or not started. Each check returns a reason, or ""."""

import math

import numpy as np

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.robot import STATE_TOPIC, JointLayout, RobotState

MAX_START_TILT = 0.35
"""A hanging robot leans by about 0.16 rad."""
MAX_START_JOINT_SPEED = 1.0
JOINT_LIMIT_MARGIN = 0.15
"""An unpowered robot rests slightly outside the published joint ranges (rad)."""


def detect_fault(state: RobotState, now_s: float, config: DeployConfig, layout: JointLayout) -> str:
    """Return why the robot must be damped, because the policy can no longer balance it on `state` at time `now_s`."""
    if state.error:
        return state.error
    timeout_s = max(config.state_timeout_s, config.stop_timeout_s)
    if now_s - state.timestamp_s > timeout_s:
        return f"{state.oldest_source} is stale: no update for over {timeout_s:g} s (deploy.state_timeout_s)"
    return _check_readings(state, layout.body_slice, config, layout)


def detect_stop_condition(state: RobotState, now_s: float, config: DeployConfig, layout: JointLayout) -> str:
    """Return why the robot must stop walking, although the policy can still balance it."""
    if state.head_error:
        return state.head_error
    for source, arrival_time_s in (
        (state.oldest_source, state.timestamp_s),
        (STATE_TOPIC.format("head"), state.head_timestamp_s),
    ):
        if now_s - arrival_time_s > config.stop_timeout_s:
            return f"{source} is stale: no update for over {config.stop_timeout_s:g} s (deploy.stop_timeout_s)"
    return _check_readings(state, slice(None), config, layout)


def check_hanging_tilt(state: RobotState) -> str:
    """Return why a suspended robot is not upright."""
    if state.tilt > MAX_START_TILT:
        return f"the pelvis is tilted by {math.degrees(state.tilt):.0f} degrees; hang the robot upright"
    return ""


def check_start_conditions(state: RobotState, joint_pos_limits: np.ndarray, layout: JointLayout) -> str:
    """Return why a fault-free robot is not upright and at rest within `joint_pos_limits`, shape (2, num_joints)."""
    if tilt_error := check_hanging_tilt(state):
        return tilt_error
    limit_violation = np.abs(state.joint_pos - np.clip(state.joint_pos, *joint_pos_limits))
    if limit_violation.max() > JOINT_LIMIT_MARGIN:
        joint_index = limit_violation.argmax()
        position = state.joint_pos[joint_index]
        return f"{layout.names[joint_index]} reads {position:.2f} rad, outside its range; check its zero"
    return _check_joint_speed(state.joint_vel, MAX_START_JOINT_SPEED, "the limit for starting", layout)


def _check_readings(state: RobotState, joint_slice: slice, config: DeployConfig, layout: JointLayout) -> str:
    joint_pos, joint_vel = state.joint_pos[joint_slice], state.joint_vel[joint_slice]
    if not math.isfinite(np.concatenate([state.gyro, state.gravity, joint_pos, joint_vel]).sum()):
        return "a joint or IMU reading is not finite"
    if state.tilt > config.max_tilt:
        tilt_deg = math.degrees(state.tilt)
        return f"the pelvis is tilted by {tilt_deg:.0f} degrees; deploy.max_tilt is {config.max_tilt:g} rad"
    return _check_joint_speed(joint_vel, config.max_joint_speed, "deploy.max_joint_speed", layout)


def _check_joint_speed(joint_vel: np.ndarray, max_speed: float, limit_name: str, layout: JointLayout) -> str:
    joint_index = np.abs(joint_vel).argmax()
    speed = abs(joint_vel[joint_index])
    if speed > max_speed:
        return f"{layout.names[joint_index]} is moving at {speed:.1f} rad/s; {limit_name} is {max_speed:g}"
    return ""
