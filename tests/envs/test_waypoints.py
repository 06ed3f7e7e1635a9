"""The environment on a path of waypoints: its start, steering and goal."""

import math

import pytest
import torch
from envs.helpers import WALKING_OVERRIDES, step_until_new_frame
from support import make_test_env

from cref_cli.terrains.builder import TerrainBuilder
from cref_cli.terrains.paths import MAX_CURVE_YAW_RATE


@pytest.fixture
def env():
    """The path starts at (3, 1) on a floor at z = -2, heads along y, and turns left at (3, 3)."""
    builder = TerrainBuilder(width=10.0, z=-2.0)
    terrain = builder.build_terrain(5.0).replace_path([[3, 1, -2], [3, 3, -2], [1, 3, -2]])
    return make_test_env([terrain], *WALKING_OVERRIDES)


def move_robot(env, x, y, yaw, previous_progress):
    env.sim.batch.qpos[0, :2], env.sim.batch.qpos[0, 3:7] = (x, y), (math.cos(yaw / 2), 0, 0, math.sin(yaw / 2))
    env.episode.last_progress_x[:] = previous_progress
    return step_until_new_frame(env)


def test_episode_starts_at_first_waypoint_facing_second(env):
    assert not step_until_new_frame(env).done.any()
    robot_data = env.robot_data
    torch.testing.assert_close(robot_data.sim_state.base_pos_w[0, :2], torch.tensor([3.0, 1.0]), atol=0.02, rtol=0)
    assert robot_data.foot_pos_w[0, :, 2].tolist() == pytest.approx([-2, -2], abs=0.02)
    assert (float(robot_data.yaw), float(robot_data.path_progress)) == pytest.approx((math.pi / 2, 0), abs=0.02)
    assert env.episode.command[0].tolist() == pytest.approx([0.5, 0, 0], abs=0.02)


def test_command_in_curve_slows_down_to_curve_yaw_rate(env):
    move_robot(env, 2.85, 2.85, 0.75 * math.pi, previous_progress=1.7)
    speed, _, yaw_rate = env.episode.command[0].tolist()
    assert 0.25 < speed < 0.45
    assert yaw_rate == pytest.approx(MAX_CURVE_YAW_RATE, abs=0.05)


@pytest.mark.parametrize(("x", "expected_success"), [(1.1, False), (0.9, True)])
def test_episode_succeeds_beyond_last_waypoint(env, x, expected_success):
    outcome = move_robot(env, x, 3.0, math.pi, previous_progress=3.5)
    assert bool(outcome.done) == bool(outcome.success) == expected_success
