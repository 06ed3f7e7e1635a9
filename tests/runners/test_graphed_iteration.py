"""A graphed iteration must equal an eager one. Without a GPU, a fake enforces the rules of a CUDA graph."""

from dataclasses import replace

import pytest
import torch
from fakes.fake_cuda import capture_graph_on_cpu, requires_gpu
from support import make_test_profile

from cref_cli import cuda_graph
from cref_cli.config.registry import REWARD_TERMS, get_reward_term
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sim.backends import choose_backend

pytestmark = pytest.mark.slow

OVERRIDES = (
    "train.cuda_graphs=true",
    "ppo.num_steps_per_env=5",
    "termination.episode_length_s=0.3",
    "randomization.camera_freeze_rate=3",
    "train.anneal_steps=[0, 300]",
    "rewards.lin_vel_command_ratio={ start = 1, end = 1, annealed = 9 }",
    "rewards.track_lin_vel_xy_exp.sigma={ start = 0.2, end = 0.2, annealed = 0.9 }",
)


def run_iterations(iteration_count):
    """Return the runner, and each iteration's metrics without the timings."""
    runner = OnPolicyRunner(make_test_profile(*OVERRIDES), choose_backend("mujoco-warp"))
    records = [runner.run_iteration() for _ in range(iteration_count)]
    return runner, [
        {name: value for name, value in record.items() if "second" not in name and name != "steps_per_s"}
        for record in records
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's contact order is not repeatable")
def test_replayed_iterations_equal_eager_iterations(monkeypatch):
    eager_runner, expected_records = run_iterations(10)
    monkeypatch.setattr(OnPolicyRunner, "_can_use_cuda_graphs", lambda runner: True)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    monkeypatch.setattr(cuda_graph, "capture_graph", lambda function, *_: capture_graph_on_cpu(function))
    monkeypatch.setattr(cuda_graph, "find_synchronizations", lambda function, stream: ([], function()))
    runner, records = run_iterations(10)
    assert set(runner._graphed_iteration._graphs) == {"rollout", "update"}
    assert records == expected_records
    torch.testing.assert_close(runner.actor_critic.state_dict(), eager_runner.actor_critic.state_dict(), atol=0, rtol=0)


@requires_gpu
def test_gpu_training_captures_both_graphs():
    runner, records = run_iterations(6)
    assert set(runner._graphed_iteration._graphs) == {"rollout", "update"}
    assert records[-1]["reward/lin_vel_command_ratio"] != records[-2]["reward/lin_vel_command_ratio"]
    assert records[-1]["kl"] > 0


@requires_gpu
def test_reward_term_that_synchronizes_falls_back_to_eager(monkeypatch):
    def compute_synchronizing_reward(state):
        return state.episode.time_s * float(state.episode.time_s.sum())

    term = replace(get_reward_term("lin_vel_command_ratio"), function=compute_synchronizing_reward)
    monkeypatch.setitem(REWARD_TERMS, "lin_vel_command_ratio", term)
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        runner, _ = run_iterations(4)
    assert not runner._graphed_iteration._graphs
