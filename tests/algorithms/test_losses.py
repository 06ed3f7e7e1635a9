import pytest
import torch
from torch.distributions import Normal, kl_divergence

from cref_cli.algorithms.losses import (
    compute_action_bound_loss,
    compute_kl_divergence,
    compute_log_prob,
    compute_smoothness_loss,
)


@pytest.fixture
def gaussians():
    """Two (mean, log_std) pairs."""
    torch.manual_seed(0)
    return list(zip(torch.randn(2, 7, 12), 0.3 * torch.randn(2, 12), strict=True))


def make_normal(mean, log_std):
    return Normal(mean, log_std.exp())


def test_kl_divergence_matches_torch_distributions(gaussians):
    old, new = gaussians
    expected = kl_divergence(make_normal(*old), make_normal(*new)).sum(1).mean()
    torch.testing.assert_close(compute_kl_divergence(*old, *new), expected)


def test_log_prob_ratio_matches_torch_distributions(gaussians):
    (old, new), actions = gaussians, torch.randn(7, 12)
    expected = (make_normal(*old).log_prob(actions) - make_normal(*new).log_prob(actions)).sum(1)
    torch.testing.assert_close(compute_log_prob(actions, *old) - compute_log_prob(actions, *new), expected)


def test_smoothness_loss_equals_squared_second_difference():
    steps, dones = torch.arange(6.0)[:, None, None], torch.zeros(6, 1, dtype=torch.bool)
    assert compute_smoothness_loss(3 * steps, dones) == 0
    assert compute_smoothness_loss(steps.square().expand(6, 1, 2), dones) == 8


def test_smoothness_loss_across_episodes_or_for_one_step_is_zero():
    steps, dones = torch.arange(6.0)[:, None, None], torch.arange(6)[:, None] == 2
    assert compute_smoothness_loss(steps + 10 * (steps > 2), dones) == 0
    assert compute_smoothness_loss(steps[:1], dones[:1]) == 0


def test_action_bound_loss_counts_only_distance_outside_bounds():
    action_mean = torch.tensor([[0.5, -3.0], [2.0, 1.0]])
    assert compute_action_bound_loss(action_mean, -torch.ones(2), torch.ones(2)) == (2**2 + 1**2) / 2
