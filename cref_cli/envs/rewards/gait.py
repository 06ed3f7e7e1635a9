"""Reward terms for the timing of swing and stance."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter, register_reward
from cref_cli.envs.rewards.common import TARGET_AIR_TIME

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState

_MAX_AIR_TIME_RATIO = 1.3
_MAX_ASYMMETRY_S = 0.15


@register_reward("single_support_time", target_s=TARGET_AIR_TIME)
def compute_single_support_time(state: EnvState, *, target_s: Tensor) -> Tensor:
    """In single support at a nonzero command, min(T_air / target_s, 1); 0 once the ratio reaches 1.3.

    Unlike `feet_air_time`, it is positive from the first step of a swing.
    """
    episode = state.episode
    ratio = episode.air_time.amax(1) / target_s
    is_valid_swing = (ratio < _MAX_AIR_TIME_RATIO) & (episode.foot_contact.sum(1) == 1) & ~state.is_standing
    return ratio.clamp(max=1) * is_valid_swing


@register_reward("air_time_asymmetry")
def compute_air_time_asymmetry(state: EnvState) -> Tensor:
    """At a touchdown on open terrain, the difference between the two feet's last air times, up to 0.15 s."""
    left_s, right_s = state.episode.last_air_time.unbind(1)
    touchdown_mask = state.foot_contacts.touchdown.any(1) & state.is_open_terrain & ~state.is_standing
    return (left_s - right_s).abs().clamp(max=_MAX_ASYMMETRY_S) * touchdown_mask


@register_reward(
    "max_air_time_exceeded", max_air_time_s=RewardParameter(0.8, "The longest unpenalized swing (s).", gt=0)
)
def compute_max_air_time_exceeded(state: EnvState, *, max_air_time_s: Tensor) -> Tensor:
    """1 if a foot has been in the air for more than max_air_time_s, as when hopping on the other."""
    return (state.episode.air_time.amax(1) > max_air_time_s).float()


@register_reward("stand_still")
def compute_stand_still(state: EnvState) -> Tensor:
    """The number of feet in the air at a zero command."""
    return (~state.episode.foot_contact).sum(1).float() * state.is_standing
