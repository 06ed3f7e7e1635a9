"""Generalized advantage estimation (GAE), and discounted means over a rollout."""

import torch
from torch import Tensor


def compute_advantages(
    rewards: Tensor,
    values: Tensor,
    dones: Tensor,
    terminated: Tensor,
    gamma: Tensor | float,
    gae_lambda: Tensor | float,
) -> Tensor:
    """Compute GAE advantages, shape (num_steps, num_envs).

    Args:
        rewards: Shape (num_steps, num_envs).
        values: Shape (num_steps + 1, num_envs). The last row follows the final step.
        dones: True where an episode ended.
        terminated: True where it ended by failure, which bootstraps from 0. Other endings bootstrap from `values[t]`.
        gamma: Discount factor.
        gae_lambda: Trace decay, from 0 to 1.
    """
    next_values = torch.where(dones, values[:-1] * ~terminated, values[1:])
    return _accumulate_discounted_(rewards + gamma * next_values - values[:-1], dones, gamma * gae_lambda)


def compute_discounted_mean(values: Tensor, dones: Tensor, decay: float) -> Tensor:
    """Compute the weighted mean of each value and its successors, up to the end of its episode or of the rollout.

    Args:
        values: Shape (num_steps, num_envs), as is the result.
        dones: True where an episode ended.
        decay: The weight of a value k steps later is `decay ** k`.
    """
    weighted_sums = _accumulate_discounted_(values.clone(), dones, decay)
    return weighted_sums / _accumulate_discounted_(torch.ones_like(values), dones, decay)


def _accumulate_discounted_(values: Tensor, dones: Tensor, decay: Tensor | float) -> Tensor:
    """Replace `values`, in place, with their reverse discounted cumulative sums within each episode."""
    discounts = ~dones * decay
    for step in reversed(range(len(values) - 1)):
        values[step] += discounts[step] * values[step + 1]
    return values
