"""Recurrent proximal policy optimization (PPO) with an asymmetric critic."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cref_cli.algorithms.advantages import compute_advantages, compute_discounted_mean
from cref_cli.algorithms.algorithm import Algorithm
from cref_cli.algorithms.distributed import DistributedContext
from cref_cli.algorithms.losses import (
    compute_action_bound_loss,
    compute_kl_divergence,
    compute_log_prob,
    compute_smoothness_loss,
)
from cref_cli.algorithms.optimizer import MuonAdamOptimizer
from cref_cli.algorithms.rollout import RolloutStorage
from cref_cli.config.schedules import SchedulePosition, interpolate_schedule
from cref_cli.config.schema import Profile
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.models.actor_critic import ActorCritic
from cref_cli.models.stateful_policy import autocast

_SCHEDULED_KEYS = (
    "gamma",
    "gae_lambda",
    "clip_param",
    "entropy_coef",
    "auxiliary_loss_coef",
    "smoothness_loss_coef",
    "action_bound_loss_coef",
    "whitening_strength",
    "encoder_learning_rate_scale",
    "critic_learning_rate",
    "min_std",
    "max_std",
    "advantage_scale_epsilon",
)
"""The keys of `[ppo]` that `optimize_parameters` reads as device tensors."""
_CRITIC_PARAMETER_PREFIXES = ("critic.", "advantage_scale_head.", "auxiliary_head.")
_ADVANTAGE_SCALE_LOSS_COEF = 0.1
_AUXILIARY_TARGET_DECAY = 0.92
"""Per control step, which gives a horizon of about 0.25 s."""
_KL_ENV_COUNT = 16
_KL_TOLERANCE_FACTOR = 1.3
_LEARNING_RATE_FACTOR = 1.2


class UpdateTargets(NamedTuple):
    """The quantities that stay fixed during an update. Shapes are (num_steps, num_envs) unless stated otherwise."""

    advantages: Tensor
    """Divided by their predicted scale, and normalized."""
    returns: Tensor
    auxiliary_targets: Tensor
    """Shape (num_steps, num_envs, 1 + terms): the return, then each auxiliary term's discounted mean; normalized."""
    absolute_advantages: Tensor
    """The magnitudes of the normalized GAE advantages, which the advantage scale head predicts."""


class PPO(Algorithm):
    """Trains an actor and the critic from rewards. The arguments are those of `Algorithm`.

    Attributes:
        learning_rate: The actor's, which adapts after each update to hold the KL divergence near `ppo.target_kl`.
    """

    def __init__(
        self,
        actor_critic: ActorCritic,
        actor_name: str,
        profile: Profile,
        dtype: torch.dtype,
        distributed: DistributedContext,
    ) -> None:
        super().__init__(actor_critic, actor_name, profile, dtype, distributed)
        self.learning_rate = profile.ppo.learning_rate
        self._compute_value = self._compile_if_enabled(actor_critic.compute_value)
        self._auxiliary_reward_terms = profile.policy.auxiliary_reward_terms
        critic_parameters = [
            (name, parameter)
            for name, parameter in actor_critic.named_parameters()
            if name.startswith(_CRITIC_PARAMETER_PREFIXES)
        ]
        self.optimizers["critic"] = MuonAdamOptimizer(critic_parameters, profile.ppo, dtype)
        device = self._actor.log_std.device
        self._scheduled_values = ScheduleTable({key: getattr(profile.ppo, key) for key in _SCHEDULED_KEYS}, device)
        self._learning_rate_tensor = torch.full((), self.learning_rate, device=device)

    def update_schedules(self, position: SchedulePosition) -> None:
        super().update_schedules(position)
        self._scheduled_values.update_values(position)
        self._learning_rate_tensor.fill_(self.learning_rate)

    def get_graph_key(self) -> tuple[bool, ...]:
        """Return what determines the operations that `optimize_parameters` launches, apart from the rollout's shape."""
        has_whitening_matrices = any(optimizer.whitening_matrices for optimizer in self.optimizers.values())
        is_whitening_enabled = bool(interpolate_schedule(self._config.whitening_strength, self._schedule_position))
        return has_whitening_matrices, is_whitening_enabled, self._has_action_bound_loss()

    def finish_update(self, metrics: dict[str, Tensor]) -> dict[str, float]:
        values = super().finish_update(metrics)
        self._adapt_learning_rate(values["kl"], interpolate_schedule(self._config.target_kl, self._schedule_position))
        return values | {"learning_rate": self.learning_rate}

    def optimize_parameters(self, rollout: RolloutStorage) -> dict[str, Tensor]:
        config, scheduled, log_std = self._config, self._scheduled_values, self._actor.log_std
        targets = self._compute_targets(
            rollout, scheduled["gamma"], scheduled["gae_lambda"], scheduled["advantage_scale_epsilon"]
        )
        mean_bounds = self._get_action_mean_bounds(rollout.log_std)
        old_mean = rollout.action_mean.clamp(*mean_bounds)
        actions = rollout.actions + (old_mean - rollout.action_mean)
        old_log_prob = compute_log_prob(actions, old_mean, rollout.log_std)
        learning_rates = self._compute_learning_rates()
        self._bias_learning_rate_scale = 1 / (1 + scheduled["whitening_strength"])
        mean_before_update = self._compute_float32_means(rollout).clamp(*mean_bounds)
        skipped_flags = []

        for epoch in range(config.num_learning_epochs):
            for env_ids in self._sample_mini_batches(rollout):
                with autocast(rollout.rewards.device, self._dtype):
                    output = self.evaluate_sequences(rollout, env_ids)
                    mean = output.action_mean
                    loss, value_loss = self._compute_critic_loss(rollout, env_ids, targets)
                    auxiliary_loss = self._compute_auxiliary_loss(
                        output.features, targets.auxiliary_targets[:, env_ids]
                    )
                    loss = loss + scheduled["auxiliary_loss_coef"] * auxiliary_loss
                    smoothness_loss = compute_smoothness_loss(mean, rollout.dones[:, env_ids])
                    loss = loss + scheduled["smoothness_loss_coef"] * smoothness_loss
                    action_bound_loss = compute_action_bound_loss(mean, *self._actor_critic.action_range)
                    loss = loss + scheduled["action_bound_loss_coef"] * action_bound_loss
                    if epoch < config.num_estimator_epochs:
                        loss = loss + config.estimator_loss_coef * self._compute_estimator_loss(rollout, env_ids)
                log_prob = compute_log_prob(actions[:, env_ids], mean.clamp(*mean_bounds), log_std)
                surrogate = self._compute_surrogate(log_prob - old_log_prob[:, env_ids], targets.advantages[:, env_ids])
                (loss - surrogate - scheduled["entropy_coef"] * log_std.sum()).backward()
                skipped_flags.append(self._step_optimizers(learning_rates))
                with torch.no_grad():
                    log_std.clamp_(scheduled["min_std"].log(), scheduled["max_std"].log())
        skipped_flags += self._run_critic_epochs(rollout, targets, learning_rates["critic"])

        mean_after_update = self._compute_float32_means(rollout).clamp(*mean_bounds)
        kl = compute_kl_divergence(mean_before_update, rollout.log_std, mean_after_update, log_std.detach())
        self._distributed.all_reduce_mean([kl])
        return self._finish_epochs(rollout, skipped_flags) | {
            "kl": kl,
            "auxiliary_loss": auxiliary_loss.detach(),
            "action_bound_loss": compute_action_bound_loss(rollout.action_mean, *self._actor_critic.action_range),
            "action_std": log_std.detach().exp().mean(),
            "value_loss": value_loss.detach(),
        }

    def _run_critic_epochs(
        self, rollout: RolloutStorage, targets: UpdateTargets, learning_rate: Tensor
    ) -> list[Tensor]:
        """Train the critic alone. Returns the result of `_step_optimizers` for each mini-batch."""
        skipped_flags = []
        for _ in range(self._config.num_critic_epochs):
            for env_ids in self._sample_mini_batches(rollout):
                with autocast(rollout.rewards.device, self._dtype):
                    loss, _ = self._compute_critic_loss(rollout, env_ids, targets)
                loss.backward()
                skipped_flags.append(self._step_optimizers({"critic": learning_rate}))
        return skipped_flags

    def _compute_learning_rates(self) -> dict[str, Tensor]:
        """Return each parameter group's learning rate. The velocity estimator uses the critic's."""
        actor_rates = {
            "actor": self._learning_rate_tensor,
            "encoder": self._learning_rate_tensor * self._scheduled_values["encoder_learning_rate_scale"],
        }
        critic_rate = self._scheduled_values["critic_learning_rate"]
        return {group: actor_rates.get(group, critic_rate) for group in self.optimizers}

    def _has_action_bound_loss(self) -> bool:
        return bool(interpolate_schedule(self._config.action_bound_loss_coef, self._schedule_position))

    def _run_networks(self, rollout: RolloutStorage, env_ids: Tensor) -> None:
        super()._run_networks(rollout, env_ids)
        self._compute_value(rollout.critic_obs[:, env_ids])

    @torch.no_grad()
    def _compute_float32_means(self, rollout: RolloutStorage) -> Tensor:
        """Return action means for the KL divergence, on a subsample of the environments.

        In a trained policy, bfloat16 rounding alone gives a KL of about 0.01, which would minimize the learning rate.
        """
        with torch.compiler.set_stance("force_eager"):
            return self.evaluate_sequences(rollout, rollout.subsample_env_ids(_KL_ENV_COUNT)).action_mean

    def _get_action_mean_bounds(self, log_std: Tensor) -> tuple[Tensor, Tensor]:
        """Return the range to which the mean is clamped in the probability ratio and in the KL divergence.

        Two standard deviations outside the action range, all means give the same joint targets. The clamp lets the
        action bound loss move such a mean without changing any probability.
        """
        lower, upper = self._actor_critic.action_range
        margin = 2 * log_std.exp() if self._has_action_bound_loss() else math.inf
        return lower - margin, upper + margin

    def _compute_targets(
        self, rollout: RolloutStorage, gamma: Tensor, gae_lambda: Tensor, advantage_scale_epsilon: Tensor
    ) -> UpdateTargets:
        """Compute the targets, dividing each advantage by the scale that the critic predicts for its state.

        That leaves each state's best action unchanged, and keeps a few high-variance states, such as stumbles, from
        dominating the gradient.
        """
        with torch.no_grad(), autocast(rollout.rewards.device, self._dtype):
            values, log_scales = self._actor_critic.compute_value(rollout.critic_obs)
        compute_gae = partial(compute_advantages, rollout.rewards, values, rollout.dones, rollout.terminated, gamma)
        advantages = self._normalize_across_ranks(compute_gae(gae_lambda))
        scaled_advantages = self._normalize_across_ranks(advantages / (log_scales[:-1].exp() + advantage_scale_epsilon))
        returns = compute_gae(self._config.value_lambda) + values[:-1]
        terms = (rollout.reward_terms.get(name, torch.zeros_like(returns)) for name in self._auxiliary_reward_terms)
        term_means = (compute_discounted_mean(term, rollout.dones, _AUXILIARY_TARGET_DECAY) for term in terms)
        auxiliary_targets = torch.stack([self._normalize_across_ranks(target) for target in (returns, *term_means)], -1)
        return UpdateTargets(scaled_advantages, returns, auxiliary_targets, advantages.abs())

    def _normalize_across_ranks(self, values: Tensor) -> Tensor:
        """Shift and scale `values` to zero mean and unit variance over all ranks."""
        mean, mean_square = values.mean(), values.square().mean()
        self._distributed.all_reduce_mean([mean, mean_square])
        return (values - mean) / (mean_square - mean.square()).clamp(min=1e-12).sqrt()

    def _compute_surrogate(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """Return the clipped objective, mean(min(r A, clip(r, 1 - eps, 1 + eps) A))."""
        ratio, clip_param = log_ratio.exp(), self._scheduled_values["clip_param"]
        return torch.minimum(ratio * advantages, ratio.clamp(1 - clip_param, 1 + clip_param) * advantages).mean()

    def _compute_critic_loss(
        self, rollout: RolloutStorage, env_ids: Tensor, targets: UpdateTargets
    ) -> tuple[Tensor, Tensor]:
        """Return the critic's total loss and its value loss. The scale head's is a Laplace negative log-likelihood."""
        values, log_scales = self._compute_value(rollout.critic_obs[:-1].index_select(1, env_ids))
        value_loss = functional.mse_loss(values, targets.returns[:, env_ids])
        scale_loss = (log_scales + targets.absolute_advantages[:, env_ids] * (-log_scales).exp()).mean()
        return value_loss + _ADVANTAGE_SCALE_LOSS_COEF * scale_loss, value_loss

    def _compute_auxiliary_loss(self, features: Tensor, auxiliary_targets: Tensor) -> Tensor:
        """Return the auxiliary head's L2 loss, in which the reward terms together weigh as much as the return.

        It trains the depth encoder with far lower variance than the policy gradient does.
        """
        if not self._actor_critic.auxiliary_head:
            return auxiliary_targets.new_zeros(())
        errors = (self._actor_critic.auxiliary_head(features).float() - auxiliary_targets).square().mean((0, 1))
        return errors[0] + errors[1:].sum() / max(len(errors) - 1, 1)

    def _adapt_learning_rate(self, kl: float, target_kl: float) -> None:
        factor = 1.0
        if kl > _KL_TOLERANCE_FACTOR * target_kl:
            factor = 1 / _LEARNING_RATE_FACTOR
        elif kl < target_kl / _KL_TOLERANCE_FACTOR:
            factor = _LEARNING_RATE_FACTOR
        min_learning_rate, max_learning_rate = self._config.learning_rate_range
        self.learning_rate = min(max(self.learning_rate * factor, min_learning_rate), max_learning_rate)
