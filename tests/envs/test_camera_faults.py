import pytest
import torch
from envs.helpers import STEEP_STAIRS, WALKING_OVERRIDES, step_with_zero_action
from support import make_test_env


def test_camera_freeze_holds_frame_and_zeroes_command():
    env = make_test_env(
        [STEEP_STAIRS],
        *WALKING_OVERRIDES,
        "randomization.camera_freeze_rate=20",
        "commands.stop_time_range_s=[0.4, 0.4]",
    )
    first_frame = env.observation.depth
    assert env.episode.command[0, 0] == 0.5
    step_with_zero_action(env, 15)
    assert torch.equal(env.observation.depth, first_frame) and not env.episode.command.any()
    assert env.observation.proprio[0, 2] > 0.5


def test_frame_drops_repeat_frames_without_changing_command():
    env = make_test_env([STEEP_STAIRS], *WALKING_OVERRIDES, "randomization.frame_drop_rate=10", num_envs=8)
    repeat_count = 0
    for _ in range(20):
        previous = env.observation.depth
        if step_with_zero_action(env).outcome:
            repeat_count += int((env.observation.depth == previous).flatten(1).all(1).sum())
        assert (env.episode.command[:, 0] == 0.5).all()
    assert repeat_count > 8


@pytest.mark.parametrize("stop_probability", [0, 1])
def test_depth_artifacts_appear_only_at_zero_command(stop_probability):
    overrides = (
        *WALKING_OVERRIDES,
        f"commands.path_stop_probability={stop_probability}",
        "randomization.depth_artifact_probability=1",
    )
    env = make_test_env([STEEP_STAIRS], *overrides, num_envs=60)
    step_with_zero_action(env, 20)
    changed_count = int((env.depth_m != env.camera.render_depth(env.episode)).flatten(1).any(1).sum())
    assert changed_count > 5 if stop_probability else changed_count == 0
