"""Joint layouts, and the interface between the controller and a real or simulated robot.

Joint arrays have shape (num_joints,), in the order of `JointLayout.names`. The constants here are the X2's.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from cref_cli.robots.model import RobotModel


def _expand_joint_names(parts: str) -> list[str]:
    return [f"{side}_{part}_joint" for side in ("left", "right") for part in parts.split()]


JOINT_GROUPS = {
    "leg": _expand_joint_names("hip_pitch hip_roll hip_yaw knee ankle_pitch ankle_roll"),
    "waist": ["waist_yaw_joint", "waist_pitch_joint", "waist_roll_joint"],
    "arm": _expand_joint_names("shoulder_pitch shoulder_roll shoulder_yaw elbow wrist_yaw wrist_pitch wrist_roll"),
    "head": ["head_yaw_joint", "head_pitch_joint"],
}
"""The vendor's joint groups, each in the order of its messages."""
STATE_TOPIC, COMMAND_TOPIC = "/aima/hal/joint/{}/state", "/aima/hal/joint/{}/command"
JOINT_NAMES = [name for names in JOINT_GROUPS.values() for name in names]
LEG_JOINT_SLICE = slice(len(JOINT_GROUPS["leg"]))


class RobotState(NamedTuple):
    """The latest joint and IMU state.

    Attributes:
        timestamp_s: Arrival time of the oldest reading, on the controller's clock.
        gyro: Angular velocity in the base frame (rad/s), shape (3,).
        gravity: Unit gravity in the base frame, shape (3,).
        joint_pos: Joint positions (rad).
        joint_vel: Joint velocities (rad/s).
        error: An error that the robot reports, or "".
        oldest_source: The topic of the oldest reading.
        head_timestamp_s: Arrival time of the head's state, if it has its own topic. `timestamp_s` then excludes it.
        head_error: An error on the head's topic, which `error` then excludes.
        joint_torque: Measured joint torques (N m), or None if they are not reported. They are only logged.
        yaw: The IMU's heading (rad), from an arbitrary origin. Only odometry uses it.
    """

    timestamp_s: float
    gyro: np.ndarray
    gravity: np.ndarray
    joint_pos: np.ndarray
    joint_vel: np.ndarray
    error: str = ""
    oldest_source: str = "joint or IMU state"
    head_timestamp_s: float = math.inf
    head_error: str = ""
    joint_torque: np.ndarray | None = None
    yaw: float = 0.0

    @property
    def tilt(self) -> float:
        """Angle of the base from upright (rad)."""
        return math.atan2(math.hypot(self.gravity[0], self.gravity[1]), -self.gravity[2])


class JointCommand(NamedTuple):
    """PD targets (rad) and gains. Each motor applies kp (position - q) - kd dq until its next command."""

    position: np.ndarray
    kp: np.ndarray
    kd: np.ndarray


# Close to the vendor's damping mode, with softer knees so that the robot kneels instead of toppling.
_DAMPING_KD = [9, 8, 8, 4, 7.5, 3] * 2 + [5, 6.25, 4] + [4, 5, 3, 3, 3, 1, 1] * 2 + [0.5, 0.5]
DAMPING_COMMAND = JointCommand(np.zeros(len(JOINT_NAMES)), np.zeros(len(JOINT_NAMES)), np.array(_DAMPING_KD))


class JointLayout(NamedTuple):
    """The order of one robot's joints in states, commands and logs.

    Attributes:
        leg_slice: The joints that the policy drives, which come first.
        body_slice: The joints whose fault damps the robot. On the X2 these are all but the head's.
        damping_command: Zero stiffness for every joint.
    """

    names: list[str]
    leg_slice: slice
    body_slice: slice
    damping_command: JointCommand


X2_LAYOUT = JointLayout(JOINT_NAMES, LEG_JOINT_SLICE, slice(-len(JOINT_GROUPS["head"])), DAMPING_COMMAND)


def has_x2_joints(robot: RobotModel) -> bool:
    """Return whether `robot` has exactly the joint names of the X2 Ultra, in any order."""
    return set(robot.joint_names) == set(JOINT_NAMES)


def get_joint_layout(robot: RobotModel) -> JointLayout:
    """Return the vendor's layout for an X2. Any other robot has its file's order, and is damped with its own kd."""
    if has_x2_joints(robot):
        return X2_LAYOUT
    kd = np.array([joint.kd for joint in robot.joints])
    damping_command = JointCommand(np.zeros_like(kd), np.zeros_like(kd), kd)
    return JointLayout(robot.joint_names, slice(len(robot.leg_joints)), slice(None), damping_command)


def compute_projected_gravity(w: float, x: float, y: float, z: float) -> np.ndarray:
    """Compute unit gravity, shape (3,), in the frame with this world orientation. NaN for a non-unit quaternion."""
    squared_norm = w * w + x * x + y * y + z * z
    gravity_b = np.array([2 * (w * y - x * z), -2 * (w * x + y * z), x * x + y * y - w * w - z * z])
    return gravity_b / (squared_norm if abs(squared_norm - 1) < 0.1 else np.nan)


def compute_yaw(w: float, x: float, y: float, z: float) -> float:
    """Compute the heading (rad) of the frame with this world orientation, which is a unit quaternion."""
    return float(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))


class CommandWriter(Protocol):
    """Write access to the joints."""

    def send_command(self, command: JointCommand) -> None:
        """Send `command` to every joint, without blocking."""


class StateReader(Protocol):
    """Read-only access to the robot."""

    def read_state(self) -> RobotState:
        """Return the latest state, without blocking. Until the first message, `timestamp_s` is minus infinity."""

    def count_command_publishers(self) -> int:
        """Count the publishers of joint commands, including cref's."""

    def has_command_subscribers(self) -> bool:
        """Return whether the robot subscribes to every joint command topic."""
