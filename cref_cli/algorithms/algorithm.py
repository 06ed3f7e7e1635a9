"""What PPO and distillation share: gradient steps on a recurrent actor.

A mini-batch is the whole sequences of some environments, evaluated from their initial hidden states.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cref_cli.algorithms.distributed import DistributedContext
from cref_cli.algorithms.optimizer import MuonAdamOptimizer
from cref_cli.algorithms.rollout import RolloutStorage
from cref_cli.algorithms.whitening import compute_whitening_matrices
from cref_cli.config.schedules import SchedulePosition, interpolate_schedule
from cref_cli.config.schema import Profile
from cref_cli.models.actor import Actor, ActorOutput
from cref_cli.models.actor_critic import ActorCritic
from cref_cli.models.stateful_policy import autocast

_PARAMETER_GROUPS = {"estimator": "estimator", "tokenizer": "encoder", "attention": "encoder", "embedding": "encoder"}
"""The parameter group of each submodule of an actor. The others are in the group "actor"."""
_WHITENING_ENV_COUNT = 64


class Algorithm(ABC):
    """Trains one actor of an `ActorCritic`. Each parameter group has its own learning rate and gradient clipping.

    Args:
        actor_critic: The networks.
        actor_name: The attribute of `actor_critic` to train: "actor" or "teacher".
        profile: Gives `[ppo]` and `train.compile`.
        dtype: Precision of the matrix products.
        distributed: The ranks over which gradients are averaged.
    """

    def __init__(
        self,
        actor_critic: ActorCritic,
        actor_name: str,
        profile: Profile,
        dtype: torch.dtype,
        distributed: DistributedContext,
    ) -> None:
        self._actor_critic, self._config, self._dtype, self._distributed = actor_critic, profile.ppo, dtype, distributed
        self._actor: Actor = getattr(actor_critic, actor_name)
        self._should_compile = profile.train.compile
        self._encode_patches = self._compile_if_enabled(self._actor.encode_patches)
        self._forward_sequence = self._compile_if_enabled(self._actor.forward_sequence)
        self._estimator = self._compile_if_enabled(self._actor.estimator)
        self._bias_learning_rate_scale: Tensor | float = 1.0
        self._schedule_position = SchedulePosition()
        groups = defaultdict(list)
        for name, parameter in self._actor.named_parameters(actor_name):
            groups[_PARAMETER_GROUPS.get(name.split(".")[1], "actor")].append((name, parameter))
        self.optimizers = {
            group: MuonAdamOptimizer(parameters, profile.ppo, dtype) for group, parameters in groups.items()
        }

    def update_schedules(self, position: SchedulePosition) -> None:
        """Evaluate the `[ppo]` schedules at `position`."""
        self._schedule_position = position

    def update_policy(self, rollout: RolloutStorage) -> dict[str, float]:
        """Run every epoch on `rollout`, and return the metrics of the update."""
        return self.finish_update(self.optimize_parameters(rollout))

    @abstractmethod
    def optimize_parameters(self, rollout: RolloutStorage) -> dict[str, Tensor]:
        """Run the part of `update_policy` that never synchronizes with the device. Returns metrics as 0-d tensors."""

    def finish_update(self, metrics: dict[str, Tensor]) -> dict[str, float]:
        """Run the part of `update_policy` that needs the result of `optimize_parameters` on the host."""
        values = dict(zip(metrics, torch.stack([*metrics.values()]).tolist(), strict=True))
        return values | {"skipped_updates": round(values["skipped_updates"])}

    def update_preconditioners(self, rollout: RolloutStorage) -> None:
        """Recompute the optimizers' whitening matrices from a subsample of `rollout`."""
        env_ids = rollout.subsample_env_ids(_WHITENING_ENV_COUNT)

        def run_forward() -> None:
            with autocast(env_ids.device, self._dtype), torch.compiler.set_stance("force_eager"):
                self._run_networks(rollout, env_ids)

        matrices = {}
        if strength := interpolate_schedule(self._config.whitening_strength, self._schedule_position):
            matrices = compute_whitening_matrices(self._actor_critic, run_forward, strength, self._distributed)
        for optimizer in self.optimizers.values():
            optimizer.set_whitening_matrices(
                {name: matrices[weight] for name, weight in optimizer.parameters.items() if weight in matrices}
            )

    def get_state(self) -> dict[str, Tensor]:
        """Return the state of every optimizer."""
        return {key: value for optimizer in self.optimizers.values() for key, value in optimizer.get_state().items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Load this algorithm's entries from `state`, which may also hold other algorithms' entries."""
        for optimizer in self.optimizers.values():
            optimizer.load_state(state)

    def evaluate_sequences(self, rollout: RolloutStorage, env_ids: Tensor) -> ActorOutput:
        """Run the current actor on the sequences of `env_ids`. Outputs have shape (num_steps, len(env_ids), ...).

        The policy gradient does not reach the velocity estimator, so its recorded output is reused.
        """
        patches = rollout.patches.index_select(1, env_ids)
        tokens = self._encode_patches(patches if torch.is_autocast_enabled(patches.device.type) else patches.float())
        tokens = tokens.index_select(0, rollout.frame_indices)
        gru_hidden_state = rollout.initial_hidden_state[env_ids].split(self._actor.hidden_state_sizes, -1)[1]
        proprio_obs, lin_vel = rollout.proprio_obs[:, env_ids], rollout.estimated_lin_vel[:, env_ids]
        return self._forward_sequence(proprio_obs, lin_vel, tokens, gru_hidden_state, rollout.get_reset_masks(env_ids))

    def _run_networks(self, rollout: RolloutStorage, env_ids: Tensor) -> None:
        """Run each network whose layers get whitening matrices."""
        self.evaluate_sequences(rollout, env_ids)

    def _compile_if_enabled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, dynamic=False) if self._should_compile else function

    def _sample_mini_batches(self, rollout: RolloutStorage) -> tuple[Tensor, ...]:
        """Return a random partition of the environment indices."""
        return torch.rand_like(rollout.rewards[0]).argsort().chunk(self._config.num_mini_batches)

    def _compute_estimator_loss(self, rollout: RolloutStorage, env_ids: Tensor) -> Tensor:
        hidden_state = rollout.initial_hidden_state[env_ids].split(self._actor.hidden_state_sizes, -1)[0]
        pooled_patches = rollout.pooled_patches[:, env_ids][rollout.frame_indices]
        estimated_lin_vel, _ = self._estimator(
            rollout.proprio_obs[:, env_ids], pooled_patches, hidden_state, rollout.get_reset_masks(env_ids)
        )
        return functional.mse_loss(estimated_lin_vel, rollout.base_lin_vel_b[:, env_ids])

    def _step_optimizers(self, learning_rates: Mapping[str, Tensor | float]) -> Tensor:
        """Average the gradients over the ranks, and step the parameter groups in `learning_rates`.

        Returns:
            1.0 if any group was skipped for a non-finite gradient, else 0.0.
        """
        gradients = [parameter.grad for parameter in self._actor_critic.parameters() if parameter.grad is not None]
        self._distributed.all_reduce_mean(gradients)
        self._actor_critic.symmetry.project_gradients()
        is_finite = [
            self.optimizers[group].step(learning_rate, self._bias_learning_rate_scale)
            for group, learning_rate in learning_rates.items()
        ]
        return (~torch.stack(is_finite).all()).float()

    def _finish_epochs(self, rollout: RolloutStorage, skipped_flags: list[Tensor]) -> dict[str, Tensor]:
        """Remove accumulated rounding error from the parameters, and return the metrics that all algorithms share."""
        # Rounding in the optimizers would otherwise break the mirror symmetry of the weights.
        self._actor_critic.symmetry.project_parameters()
        # Floating-point rounding differs between hosts, so copy rank 0's parameters to every rank after each update.
        self._distributed.broadcast_tensors(list(self._actor_critic.parameters()))
        estimator_error = (rollout.estimated_lin_vel - rollout.base_lin_vel_b).square().sum(-1).mean().sqrt()
        return {"estimator_error": estimator_error, "skipped_updates": torch.stack(skipped_flags).sum()}
