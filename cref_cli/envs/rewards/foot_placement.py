"""Reward terms for the position of the feet and shins relative to the terrain and to each other."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter, register_reward
from cref_cli.envs.rewards.common import STANDING_SCALE, apply_standing_scale

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState

_MIN_TALL_STEP_HEIGHT = 0.25
_MIN_DROP_HEIGHT = 0.03
# Indices into foot_scan_offsets.
_TOE_POINT = 4
_SOLE_POINTS, _MIDFOOT_POINTS, _AHEAD_OF_TOE_POINTS = slice(0, 5), slice(1, 4), slice(5, 7)


def _compute_height_above_sole(state: EnvState) -> Tensor:
    """Return the terrain height (m) above the pitched sole, or ahead of the sole above its toe. Shape (N, 2, 8)."""
    sole_offsets = state.joints.foot_scan_offsets.clamp(max=state.joints.foot_scan_offsets[_TOE_POINT])
    return state.robot_data.foot_height_scan - state.robot_data.foot_slope[..., None] * sole_offsets


def _find_drops(heights: Tensor, offsets: Tensor) -> Tensor:
    """Return True where a line of terrain `heights` is over 3 cm below the surface that supports its first five points.

    The surface's slope is the smallest between two adjacent points of those five, so an edge does not count as a slope.

    Args:
        heights: Shape (..., point_count), in m.
        offsets: The points' positions along the line, in any unit, shape (point_count,).
    """
    slopes = heights[..., _SOLE_POINTS].diff() / offsets[_SOLE_POINTS].diff()
    level_heights = heights - slopes.gather(-1, slopes.abs().argmin(-1, keepdim=True)) * offsets
    return level_heights < level_heights[..., _SOLE_POINTS].amax(-1, keepdim=True) - _MIN_DROP_HEIGHT


def _compute_drop_mask(state: EnvState) -> Tensor:
    """Return 1.0 where a stance foot's scan is over a drop. Shape (N, 2, 8)."""
    is_drop = _find_drops(state.robot_data.foot_height_scan, state.joints.foot_scan_offsets)
    return (is_drop & state.episode.foot_contact[..., None]).float()


@register_reward(
    "feet_proximity", min_distance=RewardParameter(0.16, "The smallest unpenalized lateral foot distance (m).", ge=0)
)
def compute_feet_proximity(state: EnvState, *, min_distance: Tensor) -> Tensor:
    """[min_distance - d_y]+, up to 0.2 m, where d_y is the lateral distance between the feet."""
    return (min_distance - state.robot_data.foot_spacing).clamp(0, 0.2)


@register_reward(
    "feet_clearance", margin=RewardParameter(0.04, "Target height of a moving sole above the terrain (m).", ge=0)
)
def compute_feet_clearance(state: EnvState, *, margin: Tensor) -> Tensor:
    """Sum over feet of the horizontal speed times the height that the sole lacks to clear the terrain by margin.

    Terrain ahead of the toe counts as lower the farther away it is, so the penalty rises before a riser is struck.
    """
    distances_from_toe = (state.joints.foot_scan_offsets - state.joints.foot_scan_offsets[_TOE_POINT]).relu()
    height_deficit = (_compute_height_above_sole(state) - 2 * distances_from_toe).amax(-1) + margin
    return (height_deficit.clamp(0, 0.2) * state.episode.foot_vel_w[..., :2].norm(dim=-1)).sum(1)


@register_reward("toe_step_clearance")
def compute_toe_step_clearance(state: EnvState) -> Tensor:
    """Sum over rising feet of the toe's deficit from 4 cm above a tall step that is 5 or 10 cm ahead.

    Each point counts up to 1, at a deficit of 8 cm. With `feet_clearance` alone, the toe passes so close to the edge
    that it would strike a taller step.
    """
    robot_data, episode = state.robot_data, state.episode
    lift_height = robot_data.foot_pos_w[..., 2:] - episode.liftoff_pose[..., 2:3]
    is_rising = ~episode.foot_contact & (episode.foot_vel_w[..., 2] > 0)
    is_tall_step = robot_data.foot_height_scan[..., _AHEAD_OF_TOE_POINTS] + lift_height > _MIN_TALL_STEP_HEIGHT
    deficit = (_compute_height_above_sole(state)[..., _AHEAD_OF_TOE_POINTS] / 0.08 + 0.5).clamp(0, 1)
    return (deficit * (is_tall_step & is_rising[..., None])).sum((1, 2))


@register_reward(
    "shin_clearance",
    margin=RewardParameter(0.04, "Target distance from the shins and knees to the terrain (m).", gt=0, le=0.2),
    standing_scale=STANDING_SCALE,
)
def compute_shin_clearance(state: EnvState, *, margin: Tensor, standing_scale: Tensor) -> Tensor:
    """Sum over shins of [1 - d / margin]+, where d is the distance to the terrain."""
    penalty = (1 - state.robot_data.shin_terrain_distance / margin).clamp(0, 1).sum(1)
    return apply_standing_scale(state, penalty, standing_scale)


@register_reward("foot_overhang", standing_scale=STANDING_SCALE)
def compute_foot_overhang(state: EnvState, *, standing_scale: Tensor) -> Tensor:
    """Sum over stance feet of the fraction of the sole that is over a drop of more than 3 cm."""
    return apply_standing_scale(state, _compute_drop_mask(state)[..., _SOLE_POINTS].mean(-1).sum(1), standing_scale)


@register_reward("midfoot_overhang", standing_scale=STANDING_SCALE)
def compute_midfoot_overhang(state: EnvState, *, standing_scale: Tensor) -> Tensor:
    """`foot_overhang` for the middle half of the sole. A foot with only heel and toe contacts tips on an edge there."""
    return apply_standing_scale(state, _compute_drop_mask(state)[..., _MIDFOOT_POINTS].mean(-1).sum(1), standing_scale)


@register_reward("foot_side_overhang", standing_scale=STANDING_SCALE)
def compute_foot_side_overhang(state: EnvState, *, standing_scale: Tensor) -> Tensor:
    """Sum over stance feet of the fraction of the sole that is over a drop of more than 3 cm to its left or right."""
    # Each row of five samples runs across the sole, so an edge at a right angle to the foot costs nothing.
    heights = -state.scan_sole_heights(state.robot_data, state.episode).unflatten(-1, (-1, _SOLE_POINTS.stop))
    is_drop = _find_drops(heights, state.joints.foot_scan_offsets[_SOLE_POINTS])
    return apply_standing_scale(
        state, (is_drop.float().mean((2, 3)) * state.episode.foot_contact).sum(1), standing_scale
    )


@register_reward("toe_edge_proximity")
def compute_toe_edge_proximity(state: EnvState) -> Tensor:
    """The number of stance feet with a drop 5 cm ahead of the toe."""
    return _compute_drop_mask(state)[..., _AHEAD_OF_TOE_POINTS.start].sum(1)


@register_reward("contact_quality")
def compute_contact_quality(state: EnvState) -> Tensor:
    """BeamDojo's FCQR: sum over stance feet of the fraction of the sole's samples more than 3 cm above the terrain."""
    sole_heights = state.scan_sole_heights(state.robot_data, state.episode)
    return ((sole_heights > _MIN_DROP_HEIGHT).float().mean(-1) * state.episode.foot_contact).sum(1)
