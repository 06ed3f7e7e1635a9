import torch
from envs.helpers import STAIRS, step_until_new_frame, step_with_zero_action
from support import make_test_env

STORED_EPISODE_NAMES = """
    course time failure command drawn_command interface_state velocity_error stopped_s total_stopped_s hazard_s
    command_until actions target measured poses frame_pose contact air_time last_swing since_single_support
    support_height foot_velocity liftoff candidates milestone stalled_for action_delay depth_latency
    camera_error frozen_until camera_lost_at phantom imu_bias encoder_bias noise_scale
"""


def test_get_state_uses_checkpoint_format_2_keys():
    keys = [key for key in make_test_env([STAIRS]).get_state() if not key.startswith("sim.")]
    episode_keys = [f"episode.{name}" for name in STORED_EPISODE_NAMES.split()]
    assert keys == [*episode_keys, "proprio", "privileged", "velocity", "dice", "steps"]


def test_load_state_into_other_env_continues_exactly():
    env, restored_env = (make_test_env([STAIRS], num_envs=2) for _ in range(2))
    step_with_zero_action(env, 3)
    step_until_new_frame(env)
    restored_env.load_state({key: value.clone() for key, value in env.get_state().items()})
    expected, actual = (step_with_zero_action(test_env, 4) for test_env in (env, restored_env))
    assert torch.equal(actual.reward_terms, expected.reward_terms)
    torch.testing.assert_close(vars(restored_env.observation), vars(env.observation), atol=0, rtol=0)
