"""Reward terms for motor loads, contact forces and collisions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter, register_reward
from cref_cli.envs.constants import CONTACT_FORCE_THRESHOLD
from cref_cli.envs.rewards.common import SOFT_VELOCITY_LIMIT, STUMBLE_FORCE_RATIO, compute_squared_norm

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState

_SOFT_TORQUE_LIMIT = RewardParameter(0.8, "The penalty starts at this fraction of the torque limit.", ge=0, le=1)
_MAX_EXCESS_RATIO = 1.5
# In multiples of the robot's weight.
_MAX_UNPENALIZED_FORCE = 1.6
_MIN_COLLISION_FORCE = 0.02


@register_reward("joint_torques_l2")
def compute_joint_torques_l2(state: EnvState) -> Tensor:
    """|tau|^2 over the leg joints."""
    return compute_squared_norm(state.robot_data.sim_state.joint_torques[:, : len(state.joints.kp)])


@register_reward("joint_torque_limits", soft_limit=_SOFT_TORQUE_LIMIT)
def compute_joint_torque_limits(state: EnvState, *, soft_limit: Tensor) -> Tensor:
    """Sum over the leg and waist joints of [|tau| / tau_max - soft_limit]+."""
    torque_ratio = state.robot_data.sim_state.joint_torques.abs() / state.joints.joint_effort_limits
    return (torque_ratio - soft_limit).relu().sum(1)


@register_reward("peak_torque", soft_limit=_SOFT_TORQUE_LIMIT)
def compute_peak_torque(state: EnvState, *, soft_limit: Tensor) -> Tensor:
    """Sum over the leg and waist joints of [|PD demand| / tau_max - soft_limit]+, at the peak substep."""
    return (state.loads.compute_torque_ratio() - soft_limit).clamp(0, _MAX_EXCESS_RATIO).sum(1)


@register_reward("peak_joint_speed", soft_limit=SOFT_VELOCITY_LIMIT)
def compute_peak_joint_speed(state: EnvState, *, soft_limit: Tensor) -> Tensor:
    """Sum over the leg and waist joints of [|dq| / dq_max - soft_limit]+, at the peak substep."""
    return (state.loads.compute_speed_ratio() - soft_limit).clamp(0, _MAX_EXCESS_RATIO).sum(1)


@register_reward("peak_contact_force")
def compute_peak_contact_force(state: EnvState) -> Tensor:
    """Sum over feet of [F_z / weight - 1.6]+, at the peak substep."""
    return (state.loads.compute_foot_forces()[..., 2].amax(1) - _MAX_UNPENALIZED_FORCE).clamp(0, 5).sum(1)


@register_reward("riser_collision", force_ratio=STUMBLE_FORCE_RATIO)
def compute_riser_collision(state: EnvState, *, force_ratio: Tensor) -> Tensor:
    """1 if a foot has |F_xy| > force_ratio * |F_z| at any substep."""
    forces = state.loads.compute_foot_forces()
    threshold = force_ratio * forces[..., 2].abs() + _MIN_COLLISION_FORCE
    return (forces[..., :2].norm(dim=-1) > threshold).flatten(1).any(1).float()


@register_reward("undesired_contacts")
def compute_undesired_contacts(state: EnvState) -> Tensor:
    """1 if a link other than a foot touches the terrain, or the legs touch each other."""
    sim_state = state.robot_data.sim_state
    force = sim_state.body_force_w.norm(dim=1) + sim_state.leg_contact_force_w.norm(dim=1)
    return (force > CONTACT_FORCE_THRESHOLD).float()
