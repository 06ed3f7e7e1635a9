import numpy as np
import pytest
import torch

from cref_cli.evaluation.episodes import EpisodeRunner
from cref_cli.evaluation.protocol import apply_protocol, build_stairs_terrain
from cref_cli.export.loading import load_policy
from cref_cli.sim.backends import choose_backend
from cref_cli.terminations import TerminationReason


@pytest.mark.slow
def test_runner_starts_each_episode_once_with_zero_hidden_state(checkpoint_file):
    policy, terrain = load_policy(checkpoint_file), build_stairs_terrain(np.random.default_rng(0), 0.2)
    profile, _ = apply_protocol(policy.profile)
    runner = EpisodeRunner(policy.actor, profile, policy.robot, [terrain] * 7, choose_backend("mujoco"), 0, num_envs=2)
    started_ids = []

    def check_actor_inputs(actor, inputs):
        is_first_step = runner.env.episode.time_s == 0
        assert torch.equal((inputs[2] == 0).all(1), is_first_step)
        started_ids.extend(runner.scheduler.episode_ids[is_first_step].tolist())
        speeds = runner.env.episode.sampled_command[:, 0]
        assert ((speeds >= 0.4) & (speeds <= 0.8)).all()

    policy.actor.register_forward_pre_hook(check_actor_inputs)
    results = runner.run_episodes()
    assert started_ids[:7] == list(range(7))
    assert (results.termination_reason != TerminationReason.NONE).all() and (results.duration_s > 0.3).all()


@pytest.mark.slow
def test_suspending_idle_environments_leaves_the_results_unchanged(checkpoint_file):
    policy, terrain = load_policy(checkpoint_file), build_stairs_terrain(np.random.default_rng(0), 0.2)
    arguments = policy.actor, apply_protocol(policy.profile)[0], policy.robot, [terrain] * 4, choose_backend("mujoco")
    runner, reference_runner = (EpisodeRunner(*arguments, 0, num_envs=3) for _ in range(2))
    results = runner.run_episodes()
    while reference_runner.completed_count < 4:
        reference_runner.step()
    assert not torch.equal(runner.env.robot_data.pose, reference_runner.env.robot_data.pose)
    assert torch.equal(results.final_pos_w, reference_runner.run_episodes().final_pos_w)
