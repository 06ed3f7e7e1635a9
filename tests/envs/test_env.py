from dataclasses import replace

import numpy as np
import pytest
import torch
from envs.helpers import PROCESSOR, STAIRS, step_until_new_frame
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.config.schedules import SchedulePosition
from cref_cli.errors import InputError
from cref_cli.terminations import TerminationReason
from cref_cli.terrains.builder import build_flat_terrain


@pytest.mark.parametrize(
    ("delay", "expected_fractions"), [(0, [1, 1, 1, 1]), (0.0075, [0, 0.5, 1, 1]), (0.02, [0, 0, 0, 0])]
)
def test_step_with_action_delay_interpolates_substep_targets(delay, expected_fractions):
    env = make_test_env(
        [build_flat_terrain()], *NOMINAL_OVERRIDES, f"randomization.action_delay_range_s=[{delay}, {delay}]"
    )
    sent_targets = []
    env.sim.step = sent_targets.append
    env.step(torch.full((1, 12), 0.1))
    fraction = (sent_targets[0][0] - PROCESSOR.joints.default_joint_pos) / (0.1 * PROCESSOR.action_scale)
    torch.testing.assert_close(
        fraction, torch.tensor(expected_fractions).float()[:, None].expand(4, 12), atol=1e-4, rtol=0
    )


def test_reset_of_one_env_clears_only_its_buffers():
    env, reference_env = (make_test_env([STAIRS], *NOMINAL_OVERRIDES, num_envs=3) for _ in range(2))
    initial_obs = env.observation
    for test_env in (env, reference_env):
        for _ in range(4):
            test_env.step(torch.full((3, 12), 0.7))
    marker = 77
    for name, value in vars(env.episode).items():
        if name not in ("terrain_ids", "foot_contact", "pose_history", "termination_reason"):
            value[1] = marker
    env.episode.pose_history[1, :, 0], env.episode.termination_reason[1] = marker, TerminationReason.FELL
    assert step_until_new_frame(env).done.tolist() == [False, True, False]
    step_until_new_frame(reference_env)
    for name, value in vars(env.episode).items():
        assert not ((value[1].float() - marker).abs() < 1).any(), name
        assert torch.equal(value[::2], getattr(reference_env.episode, name)[::2]), name
    assert torch.equal(env.observation.depth[1], initial_obs.depth[1])
    assert torch.equal(env.observation.proprio[1, 9:], initial_obs.proprio[1, 9:])
    assert torch.equal(env.observation.critic_obs[1, 9:], initial_obs.critic_obs[1, 9:])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_step_on_raised_terrain_gives_same_rewards_and_terminations(seed):
    """Each step starts both scenes from one state, since float32's rounding at 4 m would grow over an episode."""
    raised = replace(STAIRS, boxes=STAIRS.boxes + np.float32([0, 0, 4]), ground_height=4.0)
    raised = raised.replace_path([[0, 0, 4], [STAIRS.goal_x, 0, 4]])
    envs = [
        make_test_env([terrain], "terrain.stair_start_probability=0", num_envs=4, seed=seed)
        for terrain in (STAIRS, raised)
    ]
    done_count = 0
    for _ in range(100):
        envs[1].sim.batch.qpos[:], envs[1].sim.batch.qvel[:] = envs[0].sim.batch.qpos, envs[0].sim.batch.qvel
        envs[1].sim.batch.qpos[:, 2] += 4
        ground_result, raised_result = (env.step(torch.full((4, 12), 0.3)) for env in envs)
        torch.testing.assert_close(ground_result.reward_terms, raised_result.reward_terms, atol=0.01, rtol=0.01)
        torch.testing.assert_close(envs[0].observation.critic_obs, envs[1].observation.critic_obs, atol=0.02, rtol=0)
        if ground_result.outcome:
            assert torch.equal(ground_result.outcome.termination_reason, raised_result.outcome.termination_reason)
            done_count += int(ground_result.outcome.done.sum())
    assert done_count


def test_termination_penalty_on_failure_applies_once_and_not_on_timeout():
    def compute_return(penalty):
        env = make_test_env(
            [STAIRS], f"reward_parameters.termination_penalty={penalty}", "termination.episode_length_s=0.1", num_envs=2
        )
        env.on_step = lambda state: (
            state.episode.termination_reason[0].fill_(TerminationReason.FELL) if env.step_count == 1 else None
        )
        return sum(env.step(torch.zeros(2, 12)).reward for _ in range(12))

    assert (compute_return(0) - compute_return(7)).tolist() == pytest.approx([7, 0], abs=1e-5)


def test_heel_toe_contact_with_scheduled_fraction_is_evenly_distributed():
    env = make_test_env(
        [build_flat_terrain()], "randomization.heel_toe_contact_fraction=[[1, 0], [2, 0.6]]", num_envs=60
    )
    masks = []
    env.sim.set_heel_toe_contact = masks.append
    for env_steps, expected_count in ((1_500_000, 6), (3_000_000, 12), (0, 0)):
        env.update_schedules(SchedulePosition(env_steps))
        assert masks[-1].view(3, 20).sum(1).tolist() == pytest.approx([expected_count] * 3, abs=1)


@pytest.mark.parametrize("shape", [(12,), (1, 12), (2, 11)])
def test_step_with_wrong_action_shape_raises_input_error(shape):
    with pytest.raises(InputError, match=r"actions has shape .*expected \(2, 12\)"):
        make_test_env([build_flat_terrain()], num_envs=2).step(torch.zeros(shape))


def test_step_with_differentiable_actions_keeps_no_autograd_graph():
    env = make_test_env([build_flat_terrain()])
    env.step(torch.zeros(1, 12, dtype=torch.float64, requires_grad=True))
    assert not env.observation.proprio.requires_grad and env.observation.proprio.dtype == torch.float32
