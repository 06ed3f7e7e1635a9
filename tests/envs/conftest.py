from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from envs.helpers import capture_state
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.terrains.builder import build_flat_terrain


@pytest.fixture(scope="session")
def flat_ground_state():
    return capture_state(make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES))


@pytest.fixture
def state(flat_ground_state):
    """A synthetic EnvState of one robot, which the test may modify."""
    state = deepcopy(replace(flat_ground_state, loads=None, scan_sole_heights=None, reward_parameters={}))
    state.scan_sole_heights = flat_ground_state.scan_sole_heights
    state.reward_parameters = flat_ground_state.reward_parameters
    robot_data = state.robot_data
    sim_state = state.robot_data.sim_state
    episode = state.episode
    foot_contacts = state.foot_contacts
    robot_data.joint_pos[:] = state.joints.default_joint_pos
    robot_data.joint_vel[:] = 0
    episode.action_history[:] = 0
    sim_state.joint_torques[:] = 0
    robot_data.joint_pos[0, [1, 8, 5]] = torch.tensor([0.1, -0.2, 0.362])
    robot_data.joint_vel[0, 3], sim_state.joint_torques[0, 3] = -13.94, 30
    sim_state.joint_torques[0, 13], sim_state.joint_pos[0, 12:] = -32.4, torch.tensor([0.0, 0.2, -0.1])
    episode.action_history[0, :, 0] = torch.tensor([1.0, 0.5, 0.3])
    for tensor, value in (
        (episode.command, [0.6, 0.0, 0.3]),
        (robot_data.base_lin_vel_yaw_frame, [0.45, 0.1]),
        (robot_data.base_lin_vel_b, [0.45, 0.1, -0.2]),
        (sim_state.base_ang_vel_b, [0.3, -0.4, 0.5]),
        (robot_data.projected_gravity_b, [0.06, 0.08, -0.995]),
        (sim_state.base_pos_w, [0, 0, 0.9]),
        (episode.support_height, 0.2),
        (episode.time_since_single_support_s, 0.1),
        (episode.air_time, [0.0, 0.9]),
        (episode.foot_contact, [True, False]),
        (robot_data.foot_slope, [0.0, -0.2]),
        (robot_data.foot_height_scan, [[-0.2, -0.2, 0, 0, 0, 0, 0, 0], [-0.1] * 5 + [0.1] * 3]),
        (robot_data.lateral_path_error, -0.2),
        (robot_data.foot_spacing, 0.22),
        (robot_data.shin_terrain_distance, [0.01, 0.2]),
        (foot_contacts.touchdown, [True, False]),
        (foot_contacts.air_time, [0.3, 0.1]),
        (foot_contacts.foothold_distance, [0.04, 0.0]),
        (foot_contacts.vertical_acceleration, [60.0, -55.0]),
        (episode.foot_vel_w, [[0.3, 0.0, -0.4], [1.0, 0.0, 2.0]]),
        (sim_state.foot_forces_w, [[60.0, 0.0, 10.0], [0.0, 0.0, 0.0]]),
        (sim_state.body_force_w, [20.0, 0.0, 0.0]),
        (episode.velocity_error, [0.1, -0.2, 0.4]),
        (episode.standing_time_s, 0.4),
        (robot_data.torso_roll_sin, -0.1),
        (state.is_open_terrain, False),
        (state.is_standing, False),
        (state.hazard_distance, 0.45),
    ):
        tensor[0] = torch.tensor(value)
    state.loads = SimpleNamespace(
        compute_torque_ratio=lambda: torch.tensor([[0.5, 1.2, 9.0]]),
        compute_speed_ratio=lambda: torch.tensor([[0.9, 1.2]]),
        compute_foot_forces=lambda: torch.tensor([[[[0, 0, 2.5], [0.6, 0, 0.1]], [[0, 0, 1.0], [0, 0, 0.0]]]]),
    )
    return state
