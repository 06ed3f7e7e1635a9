"""The limit on the torque that a held joint's target demands."""

import numpy as np

from cref_cli.control_rate import CONTROL_DT

WAIST_TORQUE_FRACTION = 0.8
"""The fraction of a waist motor's limit that its target may demand. The rest is for impacts between control steps."""


def limit_pd_demand(
    target: np.ndarray,
    joint_pos: np.ndarray,
    joint_vel: np.ndarray,
    kp: np.ndarray,
    kd: np.ndarray,
    max_torque: np.ndarray,
) -> np.ndarray:
    """Move `target` as little as possible so that |kp (target - q) - kd dq| <= `max_torque` for one control period.

    The joint is assumed to keep its velocity. That prediction uses at most half of `max_torque`, which bounds the
    effect of a wrong velocity reading.

    Args:
        target: Joint position targets (rad), shape (..., num_joints).
        joint_pos: The measured q (rad), with the same shape.
        joint_vel: The measured dq (rad/s), with the same shape.
        kp: In N m/rad, shape (num_joints,).
        kd: In N m s/rad, shape (num_joints,).
        max_torque: In N m, shape (num_joints,).
    """
    max_offset, zero_torque_target = max_torque / kp, joint_pos + joint_vel * (kd / kp)
    displacement = (joint_vel * CONTROL_DT).clip(-max_offset / 2, max_offset / 2)
    return target.clip(
        zero_torque_target - max_offset + displacement.clip(min=0),
        zero_torque_target + max_offset + displacement.clip(max=0),
    )
