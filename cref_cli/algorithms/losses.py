"""Diagonal Gaussian formulas, and regularizers on the action mean.

`torch.distributions.Normal` gives the same values up to rounding. It launches more operations, and its argument
validation synchronizes with the device.
"""

from torch import Tensor


def compute_log_prob(actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Compute the log density of a diagonal Gaussian, up to a constant.

    Args:
        actions: Shape (..., num_actions).
        mean: Shape (..., num_actions).
        log_std: Shape (num_actions,).

    Returns:
        Shape (...).
    """
    return -0.5 * ((actions - mean) * (-log_std).exp()).square().sum(-1) - log_std.sum()


def compute_kl_divergence(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Compute the mean of KL(old || new) over samples. Shapes are as in `compute_log_prob`."""
    quadratic_term = ((2 * old_log_std).exp() + (mean - old_mean).square()) / (2 * (2 * log_std).exp())
    return (log_std - old_log_std + quadratic_term - 0.5).sum(-1).mean()


def compute_smoothness_loss(action_mean: Tensor, dones: Tensor) -> Tensor:
    """Compute the mean of |mu_t - 2 mu_t-1 + mu_t-2|^2. A difference that spans two episodes counts as 0.

    Args:
        action_mean: Shape (num_steps, num_envs, num_actions).
        dones: Shape (num_steps, num_envs). True where an episode ended.
    """
    squared_differences = action_mean.diff(2, 0).square().sum(-1) * ~(dones[:-2] | dones[1:-1])
    return squared_differences.sum() / max(squared_differences.numel(), 1)


def compute_action_bound_loss(action_mean: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Compute the mean squared distance outside the bounds, where exploration noise does not change the reward.

    Args:
        action_mean: Shape (..., num_actions).
        lower: Shape (num_actions,).
        upper: Shape (num_actions,).
    """
    return (action_mean - action_mean.clamp(lower, upper)).square().sum(-1).mean()
