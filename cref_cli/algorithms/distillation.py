"""Policy distillation with DAgger: the student acts, and the teacher labels each state with its own action."""

from torch import Tensor
from torch.nn import functional

from cref_cli.algorithms.algorithm import Algorithm
from cref_cli.algorithms.rollout import RolloutStorage
from cref_cli.models.stateful_policy import autocast


class Distillation(Algorithm):
    """Minimizes the L1 error of the action mean, plus the L2 error of the features if the rollout recorded them."""

    learning_rate_scale = 1.0
    """Multiplies `ppo.learning_rate`."""

    def optimize_parameters(self, rollout: RolloutStorage) -> dict[str, Tensor]:
        config, skipped_flags = self._config, []
        learning_rates = dict.fromkeys(self.optimizers, self.learning_rate_scale * config.learning_rate)
        for _ in range(config.num_learning_epochs + config.num_critic_epochs):  # As many epochs as PPO runs in total.
            for env_ids in self._sample_mini_batches(rollout):
                with autocast(rollout.rewards.device, self._dtype):
                    output = self.evaluate_sequences(rollout, env_ids)
                    action_loss = functional.l1_loss(output.action_mean, rollout.action_mean[:, env_ids])
                    loss = action_loss + config.estimator_loss_coef * self._compute_estimator_loss(rollout, env_ids)
                    if rollout.teacher_features is not None:
                        loss = loss + functional.mse_loss(output.features.float(), rollout.teacher_features[:, env_ids])
                loss.backward()
                skipped_flags.append(self._step_optimizers(learning_rates))
        return self._finish_epochs(rollout, skipped_flags) | {"distillation_loss": action_loss.detach()}
