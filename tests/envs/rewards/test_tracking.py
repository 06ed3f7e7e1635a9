import math

import pytest
import torch
from envs.helpers import capture_state, compute_term
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.envs.rewards.tracking import update_velocity_error
from cref_cli.terrains.builder import build_flat_terrain


def test_velocity_error_under_oscillation_converges_to_bias():
    state, errors = capture_state(make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES)), []
    state.episode.command[0], state.robot_data.sim_state.base_ang_vel_b[:] = torch.tensor([0.5, 0, 0]), 0
    for step in range(300):
        state.robot_data.base_lin_vel_yaw_frame[0] = torch.tensor([0.6, 0.3 * math.sin(step * 0.02 * math.tau / 0.7)])
        update_velocity_error(state)
        errors.append(state.episode.velocity_error[0])
    assert errors[-1][0] == pytest.approx(0.1, abs=1e-3) and torch.stack(errors[200:])[:, 1].abs().max() < 0.07


@pytest.mark.parametrize(("command", "expected"), [(0.4, 0.4), (0.9, 0.2)])
def test_forward_speed_excess_starts_above_command_and_stair_speed(state, command, expected):
    state.episode.command[0, 0], state.robot_data.base_lin_vel_yaw_frame[0, 0] = command, 1.1
    assert compute_term(state, "forward_speed_excess") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command", "speed", "step", "expected_speed_error", "expected_overshoot"),
    [(0.4, 0.5, 0.0, 0.1, 0.25), (0.4, 0.3, 0.0, 0.1, 0), (0.8, 1.0, 0.0, 0.2, 0), (0.4, 0.5, 0.1, 0, 0)],
)
def test_speed_error_terms_apply_only_on_flat_ground(
    state, command, speed, step, expected_speed_error, expected_overshoot
):
    state.episode.command[0, 0], state.robot_data.base_lin_vel_yaw_frame[0, 0] = command, speed
    state.robot_data.foot_pos_w[0, :, 2] = torch.tensor([0.2, 0.27])
    state.robot_data.foot_height_scan[0] = torch.tensor([[0.0] * 8, [-0.07] * 7 + [step - 0.07]])
    assert [
        compute_term(state, name) for name in ("flat_segment_speed_error_l1", "command_overshoot")
    ] == pytest.approx([expected_speed_error, expected_overshoot])


@pytest.mark.parametrize(("command", "expected"), [(0.4, 0.25), (0.21, 1), (0.8, 0), (-0.4, 0), (0.1, 0)])
def test_command_overshoot_on_open_terrain_penalizes_excess_yaw_rate(state, command, expected):
    state.episode.command[0, 2], state.is_open_terrain[:] = command, True
    assert compute_term(state, "command_overshoot") == pytest.approx(expected)


def test_command_ratios_on_open_terrain_sum_achieved_fractions(state):
    state.episode.command[0, 2], state.is_open_terrain[:] = -0.8, True
    assert compute_term(state, "per_axis_command_ratio") == pytest.approx(0.75 + 1 - 0.5 / 0.8)
    assert compute_term(state, "ang_vel_z_command_ratio") == pytest.approx(-0.5 / 0.8)
    assert compute_term(state, "lin_vel_xy_error_l1") == pytest.approx(0.15 + 0.1)
