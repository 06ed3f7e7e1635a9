import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.algorithms.advantages import compute_advantages, compute_discounted_mean


@given(st.integers(0, 10**6))
def test_advantages_with_timeouts_equal_discounted_sum_of_bootstrapped_td_errors(seed):
    torch.manual_seed(seed)
    rewards, values, dones = torch.randn(8, 3), torch.randn(9, 3), torch.rand(8, 3) < 0.3
    terminated = dones & (torch.rand(8, 3) < 0.5)
    expected = torch.zeros(8, 3)
    for start, env_id in np.ndindex(8, 3):
        for step in range(start, 8):
            next_step = step if dones[step, env_id] else step + 1
            next_value = 0 if terminated[step, env_id] else values[next_step, env_id]
            td_error = rewards[step, env_id] + 0.9 * next_value - values[step, env_id]
            expected[start, env_id] += (0.9 * 0.8) ** (step - start) * td_error
            if dones[step, env_id]:
                break
    torch.testing.assert_close(compute_advantages(rewards, values, dones, terminated, 0.9, 0.8), expected)


def test_discounted_mean_stops_at_end_of_episode_or_rollout():
    values, dones = torch.tensor([[3.0], [6.0], [12.0], [0.0]]), torch.tensor([[False], [True], [False], [False]])
    assert compute_discounted_mean(values, dones, 0.5)[:, 0].tolist() == pytest.approx([(3 + 3) / 1.5, 6, 12 / 1.5, 0])
    assert values[0] == 3
