"""Running totals of rewards and episode outcomes, which stay on the device until they are read."""

import torch

from cref_cli.algorithms.distributed import DistributedContext
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.curriculum import TerrainCurriculum
from cref_cli.envs.env import StepResult
from cref_cli.terminations import TerminationReason

_EPISODE_COUNT_DECAY = 0.95
"""Episode totals are multiplied by this at each read, so that rates cover about the last 20 iterations."""


class EpisodeMetrics:
    """Accumulates step results into the reward, failure and curriculum keys of `metrics.jsonl`.

    Args:
        reward_names: Names of the rows of `StepResult.reward_terms`.
        curriculum: Gives each environment's terrain type and level.
        distributed: The ranks over which the metrics are combined.
    """

    def __init__(self, reward_names: list[str], curriculum: TerrainCurriculum, distributed: DistributedContext) -> None:
        self._reward_names, self._curriculum, self._distributed = reward_names, curriculum, distributed
        # The total reward, and then each term.
        self._reward_sums = torch.zeros(1 + len(reward_names), device=curriculum.levels.device)
        self._termination_counts = self._reward_sums.new_zeros(len(TerminationReason))
        # Rows: episodes, successes, progress, duration (s). Columns: terrain types.
        self._episode_sums = self._reward_sums.new_zeros(4, len(curriculum.terrain_types))
        self._step_count = self._reward_sums.new_zeros(())
        self._episode_times_s = self._reward_sums.new_zeros(len(curriculum.levels))

    def set_episode_times(self, times_s: torch.Tensor) -> None:
        """Set the time that each environment's episode has already run, shape (num_envs,), after loading a state."""
        self._episode_times_s.copy_(times_s)

    def record_step(self, result: StepResult) -> None:
        """Add one control step of every environment, without synchronizing with the device."""
        self._step_count += 1
        self._episode_times_s += CONTROL_DT
        self._reward_sums[0] += result.reward.mean() / CONTROL_DT
        self._reward_sums[1:] += result.reward_terms.mean(1)
        if outcome := result.outcome:
            dones = outcome.done.float()
            durations_s = self._episode_times_s * dones
            self._episode_times_s -= durations_s
            increments = torch.stack([dones, outcome.success, outcome.progress.clamp(0, 1) * dones, durations_s])
            self._episode_sums.index_add_(1, self._curriculum.type_ids, increments)
            self._termination_counts.index_add_(0, outcome.termination_reason, dones)

    def pop_metrics(self) -> dict[str, float]:
        """Return the metrics, and reset the totals. Every rank must call this together.

        Returns:
            `reward` and `reward/*` per second, and `failures/*` counts, since the last call; and for each terrain
            type the current mean `level/*`, and recent episodes' `success/*` and `progress/*` fractions. Once
            an episode has ended, also the recent episodes' mean `episode_length_s`.
        """
        curriculum, distributed = self._curriculum, self._distributed
        levels = curriculum.levels.float()
        increments = torch.stack([levels, torch.ones_like(levels)])
        level_sums, env_counts = torch.zeros_like(self._episode_sums[:2]).index_add_(1, curriculum.type_ids, increments)
        distributed.all_reduce_mean(
            [self._reward_sums, self._termination_counts, self._episode_sums, level_sums, env_counts]
        )

        total_reward, *term_rewards = (self._reward_sums / self._step_count.clamp(min=1)).tolist()
        metrics = {"reward": total_reward}
        metrics |= {f"reward/{name}": value for name, value in zip(self._reward_names, term_rewards, strict=True)}
        counts = (self._termination_counts * distributed.world_size).tolist()
        metrics |= {
            f"failures/{reason.serialized_name}": round(counts[reason]) for reason in TerminationReason if reason
        }
        mean_levels = level_sums / env_counts.clamp(min=1e-6)
        episode_means = self._episode_sums[1:3] / self._episode_sums[0].clamp(min=1e-6)
        for prefix, values in zip(("level", "success", "progress"), (mean_levels, *episode_means), strict=True):
            for terrain_type, value in zip(curriculum.terrain_types, values.tolist(), strict=True):
                metrics[f"{prefix}/{terrain_type}"] = value
        episode_count, *_, total_duration_s = self._episode_sums.sum(1).tolist()
        if episode_count:
            metrics["episode_length_s"] = total_duration_s / episode_count

        self._episode_sums *= _EPISODE_COUNT_DECAY
        self._reward_sums.zero_()
        self._termination_counts.zero_()
        self._step_count.zero_()
        return metrics
