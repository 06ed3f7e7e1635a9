import runpy

import pytest
import torch
from support import NOMINAL_OVERRIDES, ROOT, make_test_env, make_test_profile

import cref_cli
from cref_cli.adapters.rsl_rl import RslRlVecEnv
from cref_cli.terminations import TerminationReason
from cref_cli.terrains.builder import build_flat_terrain


def make_flat_adapter(*overrides):
    return RslRlVecEnv(make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES, *overrides, num_envs=3))


@pytest.mark.slow
def test_rsl_rl_ppo_updates_actor_and_keeps_it_finite():
    env = RslRlVecEnv(cref_cli.make_env(make_test_profile(), num_envs=8, simulator="mujoco"))
    runner = runpy.run_path(str(ROOT / "examples" / "train_rsl_rl.py"))["create_runner"](env)
    initial = torch.nn.utils.parameters_to_vector(runner.alg.actor.parameters()).clone()
    runner.learn(3, init_at_random_ep_len=True)
    trained = torch.nn.utils.parameters_to_vector(runner.alg.actor.parameters())
    assert env.env.step_count == 3 * 24 and trained.isfinite().all() and (trained - initial).abs().max() > 1e-3


def test_step_reports_timeout_but_not_failure_as_time_out():
    adapter = make_flat_adapter()
    adapter.episode_length_buf = torch.tensor([adapter.max_episode_length + 9, 0, 0])
    adapter.env.episode.termination_reason[1] = TerminationReason.FELL
    for _ in range(3):
        _, _, dones, extras = adapter.step(torch.zeros(3, 12))
    assert dones.tolist() == [True, True, False] and extras["time_outs"].tolist() == [True, False, False]
    assert adapter.episode_length_buf.tolist() == [0, 0, 3]


def test_step_leaves_previous_observations_unchanged():
    adapter = make_flat_adapter()
    for _ in range(5):
        observations = adapter.get_observations()
        expected = observations.clone()
        adapter.step(torch.ones(3, 12))
        assert (observations == expected).all() and observations["depth"].shape == (3, 1, 48, 64)


def test_update_schedules_changes_logged_reward():
    adapter = make_flat_adapter("rewards.action_rate_l2={ start = 0, end = -2 }")
    adapter.update_schedules(ramp=0.5)
    assert adapter.step(torch.ones(3, 12))[3]["log"]["/reward/action_rate_l2"] == pytest.approx(-12)
