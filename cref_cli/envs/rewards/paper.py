"""The reward terms of the paper's Table I, in its order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter, register_reward
from cref_cli.envs.constants import CONTACT_FORCE_THRESHOLD
from cref_cli.envs.rewards.common import (
    SOFT_VELOCITY_LIMIT,
    STUMBLE_FORCE_RATIO,
    TARGET_AIR_TIME,
    TARGET_HEIGHT,
    compute_base_height_error,
    compute_squared_norm,
)

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState


@register_reward(
    "track_lin_vel_xy_exp",
    sigma=RewardParameter(0.25, "The paper's sigma_v.", gt=0),
    l1_speed_threshold=RewardParameter(0.0, "The paper's v_s: slower commands use the L1 error (m/s).", ge=0),
)
def compute_track_lin_vel_xy_exp(state: EnvState, *, sigma: Tensor, l1_speed_threshold: Tensor) -> Tensor:
    """exp(-E / sigma), where E is the L1 velocity error for slow commands and the squared L2 error otherwise."""
    command = state.episode.command[:, :2]
    error = state.robot_data.base_lin_vel_yaw_frame - command
    is_slow = command.norm(dim=1) < l1_speed_threshold
    return (-error.abs().sum(1).where(is_slow, compute_squared_norm(error)) / sigma).exp()


@register_reward("track_ang_vel_z_exp", sigma=RewardParameter(0.25, "The paper's sigma_omega.", gt=0))
def compute_track_ang_vel_z_exp(state: EnvState, *, sigma: Tensor) -> Tensor:
    """exp(-(omega_z - omega_cmd)^2 / sigma)."""
    error = state.robot_data.sim_state.base_ang_vel_b[:, 2] - state.episode.command[:, 2]
    return (-error.square() / sigma).exp()


@register_reward("base_orientation_exp")
def compute_base_orientation_exp(state: EnvState) -> Tensor:
    """exp(-10 |g_xy|)."""
    return (-10 * state.robot_data.projected_gravity_b[:, :2].norm(dim=1)).exp()


@register_reward("feet_contact")
def compute_feet_contact(state: EnvState) -> Tensor:
    """1 at a zero command, or if exactly one foot was in contact within the last 0.2 s."""
    return (state.is_standing | (state.episode.time_since_single_support_s < 0.2)).float()


@register_reward(
    "feet_distance", target_distance=RewardParameter(0.27, "Target lateral distance between the feet (m).", gt=0)
)
def compute_feet_distance(state: EnvState, *, target_distance: Tensor) -> Tensor:
    """exp(-10 |d_y - target_distance|)."""
    return (-10 * (state.robot_data.foot_spacing - target_distance).abs()).exp()


@register_reward(
    "foothold",
    scale=RewardParameter(0.08, "The paper's s_xz (m).", gt=0),
    min_air_time_s=RewardParameter(0.15, "A touchdown is rewarded only after a swing of this duration (s).", ge=0),
)
def compute_foothold(state: EnvState, *, scale: Tensor, min_air_time_s: Tensor) -> Tensor:
    """Sum over feet of touchdown * exp(-d_xz / scale). Candidates lie ahead, so it needs a forward command."""
    contacts = state.foot_contacts
    touchdown_mask = contacts.touchdown & (contacts.air_time >= min_air_time_s) & (state.episode.command[:, :1] > 0)
    return (touchdown_mask * (-contacts.foothold_distance / scale).exp()).sum(1)


@register_reward("base_height_exp", target_height=TARGET_HEIGHT)
def compute_base_height_exp(state: EnvState, *, target_height: Tensor) -> Tensor:
    """exp(-10 |z_base - z_support - target_height|)."""
    return (-10 * compute_base_height_error(state, target_height).abs()).exp()


@register_reward("lin_vel_z_l2")
def compute_lin_vel_z_l2(state: EnvState) -> Tensor:
    """v_z^2."""
    return state.robot_data.base_lin_vel_b[:, 2].square()


@register_reward("ang_vel_xy_l2")
def compute_ang_vel_xy_l2(state: EnvState) -> Tensor:
    """|omega_xy|^2."""
    return compute_squared_norm(state.robot_data.sim_state.base_ang_vel_b[:, :2])


@register_reward("joint_vel_l2")
def compute_joint_vel_l2(state: EnvState) -> Tensor:
    """|dq|^2."""
    return compute_squared_norm(state.robot_data.joint_vel)


@register_reward("action_rate_l2")
def compute_action_rate_l2(state: EnvState) -> Tensor:
    """|a_t - a_t-1|^2."""
    return compute_squared_norm(state.episode.action_history[:, 0] - state.episode.action_history[:, 1])


@register_reward("action_acc_l2")
def compute_action_acc_l2(state: EnvState) -> Tensor:
    """|a_t - 2 a_t-1 + a_t-2|^2."""
    current, previous, second_previous = state.episode.action_history.unbind(1)
    return compute_squared_norm(current - 2 * previous + second_previous)


@register_reward(
    "feet_air_time",
    target_s=TARGET_AIR_TIME,
    max_s=RewardParameter(0.44, "A swing counts as at most this long (s).", gt=0),
)
def compute_feet_air_time(state: EnvState, *, target_s: Tensor, max_s: Tensor) -> Tensor:
    """Sum over feet of touchdown * (target_s - min(T_air, max_s))."""
    contacts = state.foot_contacts
    return (contacts.touchdown * (target_s - contacts.air_time.clamp(max=max_s))).sum(1)


@register_reward("feet_slip")
def compute_feet_slip(state: EnvState) -> Tensor:
    """Sum over feet of (|F| > 5 N) * |v_foot|."""
    contact_mask = state.robot_data.sim_state.foot_forces_w.norm(dim=-1) > CONTACT_FORCE_THRESHOLD
    return (contact_mask * state.episode.foot_vel_w.norm(dim=-1)).sum(1)


@register_reward("impact_acceleration", threshold=RewardParameter(50.0, "The paper's a_0 (m/s^2).", ge=0))
def compute_impact_acceleration(state: EnvState, *, threshold: Tensor) -> Tensor:
    """Sum over feet of [|dv_z / dt| - threshold]+."""
    return (state.foot_contacts.vertical_acceleration.abs() - threshold).relu().sum(1)


@register_reward("impact_velocity", threshold=RewardParameter(1.5, "The paper's v_0 (m/s).", ge=0))
def compute_impact_velocity(state: EnvState, *, threshold: Tensor) -> Tensor:
    """Sum over feet of [|v_z| - threshold]+."""
    return (state.episode.foot_vel_w[..., 2].abs() - threshold).relu().sum(1)


@register_reward(
    "joint_pos_limits",
    margin=RewardParameter(0.06, "The penalty starts this far inside a joint's range (rad).", ge=0, le=1),
)
def compute_joint_pos_limits(state: EnvState, *, margin: Tensor) -> Tensor:
    """Sum over leg joints of [max(q_min - q, q - q_max) + margin]+."""
    joint_pos = state.robot_data.joint_pos
    violation = (state.joints.joint_pos_lower - joint_pos).maximum(joint_pos - state.joints.joint_pos_upper)
    return (violation + margin).relu().sum(1)


@register_reward("joint_vel_limits", soft_limit=SOFT_VELOCITY_LIMIT)
def compute_joint_vel_limits(state: EnvState, *, soft_limit: Tensor) -> Tensor:
    """Sum over leg joints of [|dq| - soft_limit * dq_max]+."""
    return (state.robot_data.joint_vel.abs() - soft_limit * state.joints.joint_vel_limits).relu().sum(1)


@register_reward("hip_deviation")
def compute_hip_deviation(state: EnvState) -> Tensor:
    """Sum over the hip roll and yaw joints of (q - q_0)^2."""
    return (state.robot_data.joint_pos - state.joints.default_joint_pos).square() @ state.joints.hip_roll_yaw_mask


@register_reward("ankle_deviation")
def compute_ankle_deviation(state: EnvState) -> Tensor:
    """Sum over the ankle roll joints of (q - q_0)^2."""
    return (state.robot_data.joint_pos - state.joints.default_joint_pos).square() @ state.joints.ankle_roll_mask


@register_reward("feet_stumble", force_ratio=STUMBLE_FORCE_RATIO)
def compute_feet_stumble(state: EnvState, *, force_ratio: Tensor) -> Tensor:
    """1 if a foot has |F_xy| > force_ratio * |F_z|."""
    forces = state.robot_data.sim_state.foot_forces_w
    return (forces[..., :2].norm(dim=-1) > force_ratio * forces[..., 2].abs()).any(1).float()
