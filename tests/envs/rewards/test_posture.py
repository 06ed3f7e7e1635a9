import pytest
import torch
from envs.helpers import capture_state, compute_term
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.terrains.builder import build_flat_terrain


def test_foot_heading_on_flat_ground_sums_yaw_beyond_tolerance():
    state = capture_state(make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES))
    state.robot_data.foot_yaw[0] = state.robot_data.yaw + torch.tensor([0.26, -0.05])
    assert compute_term(state, "foot_heading") == pytest.approx(0.2)


@pytest.mark.parametrize(("left", "right", "expected"), [(-0.1, 0.05, 0.11), (0.3, -0.3, 0), (-0.02, 0.02, 0)])
def test_hip_adduction_counts_only_inward_roll(state, left, right, expected):
    state.robot_data.joint_pos[0, [1, 7]] = torch.tensor([left, right])
    assert compute_term(state, "hip_adduction") == pytest.approx(expected)
