import numpy as np
import pytest
import torch
from support import make_runner

from cref_cli.terminations import TerminationReason


def force_terminations(runner, select_envs):
    """At every step, terminate the environments whose indices or mask `select_envs()` returns."""

    def terminate_envs(state):
        state.episode.termination_reason[select_envs()] = TerminationReason.FELL

    runner.env.on_step = terminate_envs


@pytest.mark.parametrize("termination_probability", [0.0, 0.2, 1.0])
def test_evaluate_sequences_reproduces_collected_outputs(termination_probability):
    runner, env_ids = make_runner("ppo.num_steps_per_env=11"), torch.tensor([4, 0, 3])
    force_terminations(runner, lambda: torch.rand(6) < termination_probability)
    for _ in range(3):  # Later rollouts start between frames, and with a nonzero hidden state.
        rollout = runner.collector.collect_rollout(runner.policy, 11)
        assert bool(rollout.dones.any()) == (termination_probability > 0)
        action_mean = runner.ppo.evaluate_sequences(rollout, env_ids).action_mean
        torch.testing.assert_close(action_mean, rollout.action_mean[:, env_ids], atol=1e-6, rtol=0)
        expected_loss = (rollout.estimated_lin_vel - rollout.base_lin_vel_b)[:, env_ids].square().mean()
        torch.testing.assert_close(runner.ppo._compute_estimator_loss(rollout, env_ids), expected_loss)


@pytest.mark.parametrize("num_envs", [1, 2, 5])
@pytest.mark.slow
def test_episode_end_resets_only_its_own_hidden_state(num_envs):
    runner = make_runner(f"train.num_envs={num_envs}")
    force_terminations(runner, lambda: [num_envs - 1])
    runner.collector.collect_rollout(runner.policy, 3)
    assert (runner.policy.hidden_state != 0).all(1).tolist() == [True] * (num_envs - 1) + [False]
    actor, obs = runner.actor_critic.actor, runner.env.observation
    image_encoding = actor.encode_image(actor.tokenizer.extract_patches(obs.depth, torch.float32))
    expected = actor(obs.proprio, image_encoding, actor.create_hidden_state(num_envs)).action_mean[-1]
    torch.testing.assert_close(runner.collector.collect_rollout(runner.policy, 1).action_mean[0, -1], expected)
    assert np.isfinite(list(runner.run_iteration().values())).all()
