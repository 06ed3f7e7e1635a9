import torch
from envs.helpers import STAIRS, STEEP_STAIRS, step_with_zero_action
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.config.schedules import SchedulePosition
from cref_cli.terrains.builder import build_flat_terrain


def test_pushes_on_open_terrain_scale_the_scheduled_velocity():
    overrides = ["max_push_velocity=[[1, 0.1], [2, 0.5]]", "flat_push_scale=2", "push_interval_s=0.01"]
    env, pushes = (
        make_test_env([STAIRS, build_flat_terrain()], *(f"randomization.{override}" for override in overrides)),
        [],
    )
    env.sim.add_root_velocity = pushes.append
    for env_steps, max_velocity in ((0, 0.1), (1_500_000, 0.3)):
        env.update_schedules(SchedulePosition(env_steps))
        for _ in range(200):
            env._apply_pushes()
        expected = torch.tensor([[max_velocity, max_velocity, 0], [2 * max_velocity, 2 * max_velocity, 0]])
        torch.testing.assert_close(torch.stack(pushes).abs().amax(0), expected, rtol=0.05, atol=0)


def test_stair_start_places_both_feet_on_one_tread_at_zero_command():
    env = make_test_env([STEEP_STAIRS], *NOMINAL_OVERRIDES, "terrain.stair_start_probability=1", num_envs=40)
    heights = env.episode.support_height.clone()
    assert len(heights.unique()) >= 5 and not env.episode.command.any()
    assert (env.robot_data.foot_height_scan[..., :5] + 0.01).abs().max() < 1e-3
    assert not step_with_zero_action(env, 10).outcome.done.any() and env.episode.foot_contact.all()
    torch.testing.assert_close(env.episode.support_height, heights, atol=0.005, rtol=0)


def test_encoder_bias_shifts_readings_and_targets_equally():
    env = make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES, "randomization.max_encoder_bias=0.05")
    sent_targets = []
    bias = env.episode.observed_joint_state[:, 0] - env.robot_data.joint_pos
    env.sim.step = sent_targets.append
    step_with_zero_action(env)
    assert bias.abs().max() > 0.03
    torch.testing.assert_close(sent_targets[0][:, -1] + bias, env.episode.joint_pos_target)
