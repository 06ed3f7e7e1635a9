import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from envs.helpers import STAIRS, STEEP_STAIRS, UNLIMITED_ACCELERATION, WALKING_OVERRIDES, step_with_zero_action
from hypothesis import given
from hypothesis import strategies as st
from support import NOMINAL_OVERRIDES, make_test_env, make_test_profile

from cref_cli.config.schedules import SchedulePosition
from cref_cli.envs.commands import HAZARD_DISTANCE, HAZARD_HOLD_S
from cref_cli.evaluation import protocol
from cref_cli.terrains.builder import build_flat_terrain
from cref_cli.terrains.context import TerrainSampleContext
from cref_cli.terrains.sampling import generate_terrain


def test_commands_at_full_ramp_cover_all_axes_and_steer_to_path():
    env = make_test_env(
        [build_flat_terrain(), STAIRS], UNLIMITED_ACCELERATION, "terrain.stair_start_probability=0", num_envs=600
    )
    env.update_schedules(SchedulePosition(ramp=1))
    env.reset()
    flat, stairs = env.episode.command[::2], env.episode.command[1::2]
    moving = flat != 0
    for pattern in ([0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]):
        assert (moving == torch.tensor(pattern).bool()).all(1).any(), pattern
    assert flat[:, 0].min() < -0.3
    assert (stairs == 0).all(1).any()
    walking, robot_data = stairs[:, 0] > 0, env.robot_data
    steering_error = (robot_data.heading_error + 0.5 * robot_data.lateral_path_error)[1::2]
    assert (stairs[walking, 2].sign() == -steering_error[walking].sign()).all()


@pytest.mark.slow
def test_commands_with_turn_probability_give_expected_turn_fraction():
    for probability, low, high in ((0, 0.03, 0.1), (1, 0.6, 0.8)):
        env = make_test_env(
            [build_flat_terrain()],
            f"commands.turn_probability={probability}",
            "commands.flat_stop_probability=0",
            num_envs=2000,
        )
        moving = env.episode.command != 0
        assert low <= (moving[:, 2] & ~moving[:, :2].any(1)).float().mean() <= high


def test_stair_stop_rate_stops_only_robots_that_walk_on_a_flight():
    overrides = (*WALKING_OVERRIDES, "terrain.stair_start_probability=0.5", "commands.stair_stop_rate=1000")
    env = make_test_env([STAIRS], *overrides, num_envs=20)
    is_on_tread = env.episode.support_height > 0
    env.episode.sampled_command[:, 0], env.episode.command_end_time_s[:] = 0.5, 9.0
    step_with_zero_action(env, 3)
    assert 0 < is_on_tread.sum() < 20
    assert torch.equal(env.episode.sampled_command[:, 0] == 0, is_on_tread)
    assert protocol.apply_protocol(env.profile, [])[0].commands.stair_stop_rate == 0


def test_low_speed_probability_biases_training_but_not_protocol():
    env = make_test_env(
        [STAIRS],
        *NOMINAL_OVERRIDES,
        "commands.low_speed_probability=1",
        "commands.path_speed_range=[0.3, 0.9]",
        num_envs=50,
    )
    speeds = env.episode.sampled_command
    assert 0.3 <= speeds[:, 0].min() < 0.35 and 0.45 < speeds[:, 0].max() <= 0.5
    protocol_profile, _ = protocol.apply_protocol(make_test_profile("commands.low_speed_probability=1"), [])
    assert protocol_profile.commands.low_speed_probability == 0


def test_hazard_zeroes_rewarded_command_but_not_actor_input():
    terrains = [replace(STEEP_STAIRS, hazard_x=HAZARD_DISTANCE + offset) for offset in (0.5, -0.1)]
    env = make_test_env(terrains, *WALKING_OVERRIDES)
    step_with_zero_action(env, 2)
    assert env.episode.command[:, 0].tolist() == [0.5, 0]
    assert env.observation.proprio[0, 9] == env.observation.proprio[1, 9] > 0
    env.episode.hazard_time_s[1] = HAZARD_HOLD_S
    step_with_zero_action(env, 2)
    assert env.episode.command[1, 0] == 0 and env.episode.command[1, 2].abs() > 0.5


def test_hazard_proximity_is_penalized_only_within_its_margin():
    terrains = [replace(STEEP_STAIRS, hazard_x=hazard_x) for hazard_x in (math.inf, 0.7, 0.4)]
    env = make_test_env(terrains, *WALKING_OVERRIDES, "rewards.hazard_proximity=-10")
    terms = env.step(torch.zeros(3, env.num_actions)).reward_terms
    assert terms[env.reward_names.index("hazard_proximity")].tolist() == pytest.approx([0, 0, -2], abs=0.02)


@given(st.integers(0, 10**6))
def test_hazard_terrain_beyond_hazard_x_is_impassable(seed):
    terrain = generate_terrain(
        "hazard", TerrainSampleContext(make_test_profile().terrain, 1.0, np.random.default_rng(seed))
    )

    def get_height(x):
        point, (low, high) = np.array([x, x * math.tan(terrain.heading)]), terrain.boxes.transpose(1, 0, 2)
        return high[((low[:, :2] <= point) & (point <= high[:, :2])).all(1), 2].max()

    rise = np.array([get_height(terrain.hazard_x + x) for x in (0.05, 0.7, 1.35)]) - get_height(terrain.hazard_x - 0.05)
    assert rise[0] > 0.54 or (rise < -0.69).all()
