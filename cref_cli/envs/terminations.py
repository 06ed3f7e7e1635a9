"""Decides which episodes end, and why."""

import torch
from torch import Tensor

from cref_cli.config.schema import TerminationConfig
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.curriculum import EpisodeOutcome
from cref_cli.envs.state import EnvState
from cref_cli.envs.tensor_ops import assign_masked_
from cref_cli.terminations import TerminationReason, check_failure_conditions
from cref_cli.terrains.batch import TerrainBatch

_MIN_PROGRESS_DISTANCE = 0.3
"""The distance along the path that resets the stall timer (m)."""
_HAZARD_SUCCESS_TIME_S = 8.5
"""An episode succeeds this long after reaching a hazard, which covers the stop and the retreat."""


def update_terminations(
    state: EnvState, config: TerminationConfig, terrains: TerrainBatch, robot_weight: float
) -> None:
    """Advance the stall timer, and record each episode's first failure in `episode.termination_reason`.

    Args:
        state: The state after the step. Divergence overwrites an earlier reason.
        config: The limits.
        terrains: The terrains that `episode.terrain_ids` indexes.
        robot_weight: The nominal robot's weight (N).
    """
    robot_data, episode, sim_state = state.robot_data, state.episode, state.robot_data.sim_state
    progress = robot_data.path_progress
    has_advanced = progress > episode.last_progress_x + _MIN_PROGRESS_DISTANCE
    assign_masked_(episode.last_progress_x, has_advanced, progress)
    is_exempt = state.is_open_terrain | state.is_standing | (episode.hazard_time_s > 0)
    episode.stall_time_s = (episode.stall_time_s + CONTROL_DT) * ~(has_advanced | is_exempt)

    conditions = check_failure_conditions(
        config,
        lateral_path_error=robot_data.lateral_path_error,
        half_width=terrains.half_width[episode.terrain_ids],
        body_contact_force=sim_state.body_force_w[:, 2],
        robot_weight=robot_weight,
        projected_gravity_z=robot_data.projected_gravity_b[:, 2],
        min_foot_height=robot_data.foot_pos_w[..., 2].amin(1),
        ground_height=terrains.ground_height[episode.terrain_ids],
        diverged=sim_state.diverged,
    )
    conditions[TerminationReason.STALLED] = episode.stall_time_s > config.stall_timeout_s
    condition_masks = torch.stack([conditions[reason] for reason in sorted(conditions)], 1)
    reasons = (condition_masks * torch.arange(1, len(TerminationReason), device=progress.device)).amax(1)
    assign_masked_(episode.termination_reason, (episode.termination_reason == 0) | sim_state.diverged, reasons)


def has_reached_goal(state: EnvState, terrains: TerrainBatch) -> Tensor:
    """Return True, shape (N,), where a robot has passed its goal or retreated from its hazard, without a failure."""
    episode = state.episode
    is_past_goal = state.robot_data.path_progress >= terrains.goal_x[episode.terrain_ids]
    return (is_past_goal | (episode.hazard_time_s > _HAZARD_SUCCESS_TIME_S)) & (episode.termination_reason == 0)


def compute_outcome(state: EnvState, config: TerminationConfig, terrains: TerrainBatch) -> EpisodeOutcome:
    """Return which episodes end in this step, by failure, success or timeout."""
    episode = state.episode
    elapsed_time_s = episode.time_s if config.count_stopped_time else episode.time_s - episode.total_standing_time_s
    time_fraction = elapsed_time_s / config.episode_length_s
    has_failed, has_timed_out = episode.termination_reason > 0, time_fraction >= 1
    success = torch.where(state.is_open_terrain, has_timed_out & ~has_failed, has_reached_goal(state, terrains))
    path_fraction = episode.last_progress_x / terrains.goal_x[episode.terrain_ids]
    progress = torch.where(state.is_open_terrain, time_fraction, path_fraction)
    return EpisodeOutcome(has_failed | success | has_timed_out, success, episode.termination_reason.clone(), progress)
