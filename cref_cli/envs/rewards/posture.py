"""Reward terms for the posture of the base, torso, hips and feet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter, register_reward
from cref_cli.envs.rewards.common import (
    TARGET_HEIGHT,
    compute_base_height_error,
    compute_squared_norm,
    is_on_flat_ground,
)
from cref_cli.terrains.paths import wrap_to_pi

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState

_ADDUCTION_TOLERANCE = 0.02
_FOOT_YAW_TOLERANCE = 0.06


@register_reward(
    "base_orientation_l2", target_base_pitch=RewardParameter(0.0, "Target forward pitch of the base (rad).")
)
def compute_base_orientation_l2(state: EnvState, *, target_base_pitch: Tensor) -> Tensor:
    """(g_x - sin(target_base_pitch))^2 + g_y^2. A backward pitch moves the ground out of the camera's view."""
    gravity = state.robot_data.projected_gravity_b
    return (gravity[:, 0] - target_base_pitch.sin()).square() + gravity[:, 1].square()


@register_reward("base_height_l2", target_height=TARGET_HEIGHT)
def compute_base_height_l2(state: EnvState, *, target_height: Tensor) -> Tensor:
    """(z_base - z_support - target_height)^2, up to 0.05 so that stepping onto a platform costs little."""
    return compute_base_height_error(state, target_height).square().clamp(max=0.05)


@register_reward("torso_roll")
def compute_torso_roll(state: EnvState) -> Tensor:
    """The squared sine of the torso's roll, up to that of 13 degrees."""
    return state.robot_data.torso_roll_sin.square().clamp(max=0.05)


@register_reward("waist_deviation")
def compute_waist_deviation(state: EnvState) -> Tensor:
    """Sum over the waist joints of q^2. Their targets are constant, so they deflect under the torso's loads."""
    return compute_squared_norm(state.robot_data.sim_state.joint_pos[:, len(state.joints.kp) :])


@register_reward("hip_adduction")
def compute_hip_adduction(state: EnvState) -> Tensor:
    """Sum over hips of the inward roll beyond 0.02 rad. At 0.06 rad, the vendor's convex hulls touch the pelvis."""
    return (state.robot_data.joint_pos * state.joints.hip_adduction_signs - _ADDUCTION_TOLERANCE).relu().sum(1)


@register_reward("foot_heading")
def compute_foot_heading(state: EnvState) -> Tensor:
    """On flat ground, the sum over feet of the yaw relative to the base beyond 0.06 rad."""
    relative_yaw = wrap_to_pi(state.robot_data.foot_yaw - state.robot_data.yaw[:, None]).abs()
    return (relative_yaw - _FOOT_YAW_TOLERANCE).relu().sum(1) * is_on_flat_ground(state)
