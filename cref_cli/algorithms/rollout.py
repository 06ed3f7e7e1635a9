"""Rollout collection and storage."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cref_cli.algorithms.episode_metrics import EpisodeMetrics
from cref_cli.envs.env import LocomotionEnv
from cref_cli.models.stateful_policy import StatefulPolicy


@dataclass
class RolloutStorage:
    """One iteration's transitions. Tensors have shape (num_steps, num_envs, ...) unless stated otherwise.

    Each depth frame is stored once, however many steps use it.
    """

    initial_hidden_state: Tensor
    """Shape (num_envs, state_dim): the actor's hidden state before the first step."""
    log_std: Tensor
    """Shape (num_actions,): the log standard deviation of the exploration noise."""
    patches: Tensor
    """Shape (num_frames, num_envs, ...): the tokenizer's input."""
    pooled_patches: Tensor
    """Shape (num_frames, num_envs, ...): the velocity estimator's input."""
    frame_indices: Tensor
    """Shape (num_steps,): the frame that each step used."""
    is_reset_step: list[bool]
    """For each step, whether any episode could end on it."""
    reward_terms: dict[str, Tensor]
    """The weighted value of each active reward term."""
    teacher_features: Tensor | None
    """The input of the teacher's action head, if it was recorded."""
    critic_obs: Tensor
    """Shape (num_steps + 1, num_envs, ...). The last row follows the final step."""
    proprio_obs: Tensor
    base_lin_vel_b: Tensor
    """The true base velocity in the base frame, m/s."""
    estimated_lin_vel: Tensor
    """The actor's estimate of `base_lin_vel_b`."""
    action_mean: Tensor
    """The teacher's, if there was one."""
    actions: Tensor
    rewards: Tensor
    dones: Tensor
    """True where an episode ended."""
    terminated: Tensor
    """True where an episode ended by failure."""

    def subsample_env_ids(self, approximate_count: int) -> Tensor:
        """Return evenly spaced environment indices, which therefore cover every terrain type."""
        num_envs = self.rewards.shape[1]
        return torch.arange(0, num_envs, max(num_envs // approximate_count, 1), device=self.rewards.device)

    def get_reset_masks(self, env_ids: Tensor) -> list[Tensor | None]:
        """Return, for each step, the factor that zeroes the hidden state of `env_ids` where an episode starts.

        A factor has shape (len(env_ids), 1), and is None on a step where no episode can start.
        """
        masks = (~self.dones[:-1, env_ids, None]).float()
        return [None, *(mask if is_reset else None for mask, is_reset in zip(masks, self.is_reset_step, strict=False))]


class RolloutCollector:
    """Runs a policy in `env`, and records each step in `episode_metrics`."""

    def __init__(self, env: LocomotionEnv, episode_metrics: EpisodeMetrics) -> None:
        self._env, self._episode_metrics = env, episode_metrics

    @torch.no_grad()
    def collect_rollout(
        self,
        policy: StatefulPolicy,
        num_steps: int,
        teacher: StatefulPolicy | None = None,
        record_features: bool = False,
    ) -> RolloutStorage:
        """Step every environment `num_steps` times, continuing the episodes in progress.

        Args:
            policy: Chooses the actions.
            num_steps: Number of control steps.
            teacher: If given, `policy` acts without exploration noise, and `action_mean` records the teacher's.
            record_features: Whether to record `teacher_features`.
        """
        env, actor, initial_hidden_state = self._env, policy.actor, policy.hidden_state.clone()
        std, no_dones = actor.log_std.exp(), torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        patches, pooled_patches, frame_indices, is_reset_step = [], [], [], []
        critic_obs, reward_terms, teacher_features, transitions = [], [], [], []
        for step in range(num_steps):
            obs = env.observation
            with env.timer.measure_section("inference"):
                is_new_frame = obs.is_new_frame or step == 0
                output = policy.compute_action(obs.proprio, is_new_frame)
                if teacher:
                    teacher_output = teacher.compute_action(obs.proprio, is_new_frame)
                    action_mean, actions = teacher_output.action_mean, output.action_mean
                    if record_features:
                        teacher_features.append(teacher_output.features.float())
                else:
                    action_mean = output.action_mean
                    actions = action_mean + std * torch.randn_like(action_mean)
            with env.timer.measure_section("task"):
                result = env.step(actions)
                self._episode_metrics.record_step(result)
            outcome = result.outcome
            dones, terminated = (outcome.done, outcome.termination_reason > 0) if outcome else (no_dones, no_dones)
            policy.reset_hidden_state(dones)
            if teacher:
                teacher.reset_hidden_state(dones)
            if is_new_frame:
                patches.append(policy.patches)
                pooled_patches.append(policy.image_encoding.pooled_patches)
            frame_indices.append(torch.full((), len(patches) - 1, device=env.device))
            is_reset_step.append(outcome is not None)
            critic_obs.append(obs.critic_obs)
            reward_terms.append(result.reward_terms)
            transitions.append(
                {
                    "proprio_obs": obs.proprio,
                    "base_lin_vel_b": obs.base_lin_vel_b,
                    "estimated_lin_vel": output.estimated_lin_vel,
                    "action_mean": action_mean,
                    "actions": actions,
                    "rewards": result.reward,
                    "dones": dones,
                    "terminated": terminated,
                }
            )
        return RolloutStorage(
            initial_hidden_state=initial_hidden_state,
            log_std=actor.log_std.clone(),
            patches=torch.stack(patches),
            pooled_patches=torch.stack(pooled_patches),
            frame_indices=torch.stack(frame_indices),
            is_reset_step=is_reset_step,
            reward_terms=dict(zip(env.reward_names, torch.stack(reward_terms, 1), strict=True)),
            teacher_features=torch.stack(teacher_features) if teacher_features else None,
            critic_obs=torch.stack([*critic_obs, env.observation.critic_obs]),
            **{name: torch.stack([transition[name] for transition in transitions]) for name in transitions[0]},
        )
