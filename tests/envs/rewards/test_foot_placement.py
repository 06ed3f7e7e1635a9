import pytest
import torch
from envs.helpers import compute_term
from support import make_test_env

from cref_cli.terrains.builder import TerrainBuilder


@pytest.mark.parametrize(
    ("edge_distance", "expected"), [(0.17, (0, 0, 0)), (0.12, (1, 0, 0)), (0.07, (1, 0.2, 0)), (-0.02, (1, 0.6, 2 / 3))]
)
def test_edge_penalties_increase_with_overhang(state, edge_distance, expected):
    state.robot_data.foot_height_scan[0, :] = -0.2 * (state.joints.foot_scan_offsets > edge_distance)
    assert [
        compute_term(state, name) for name in ("toe_edge_proximity", "foot_overhang", "midfoot_overhang")
    ] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("step", "sole", "vertical_velocity", "expected"),
    [(0.4, 0.3, 1, 1), (0.4, 0.42, 1, 0.25), (0.4, 0.45, 1, 0), (0.4, 0.3, -1, 0), (0.2, 0.1, 1, 0)],
)
def test_toe_step_clearance_penalizes_rising_toe_below_tall_step(state, step, sole, vertical_velocity, expected):
    state.robot_data.foot_pos_w[0, 1, 2] = 1 + sole
    state.episode.liftoff_pose[0, 1, 2] = 1
    state.robot_data.foot_slope[:] = 0
    state.robot_data.foot_height_scan[0, 1] = step * (state.joints.foot_scan_offsets > 0.17) - sole
    state.episode.foot_vel_w[0, 1, 2] = vertical_velocity
    assert compute_term(state, "toe_step_clearance") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("slope", [-0.47, 0.47])
@pytest.mark.parametrize(("edge_distance", "expected"), [(1.0, (0, 0, 0)), (0.07, (1, 0.2, 0))])
def test_edge_penalties_on_slope_count_only_drop(state, slope, edge_distance, expected):
    offsets = state.joints.foot_scan_offsets
    state.robot_data.foot_height_scan[0, :] = slope * offsets - 0.2 * (offsets > edge_distance)
    names = "toe_edge_proximity", "foot_overhang", "midfoot_overhang"
    assert [compute_term(state, name) for name in names] == pytest.approx(expected)


def test_foot_side_overhang_counts_only_lateral_drop(state):
    builder = TerrainBuilder(width=0.4)
    builder.add_flat(1.0)
    builder.add_gap(0.5)
    builder.add_ramp(1.0, 0.0, cross_slope=0.44)
    state.scan_sole_heights = make_test_env([builder.build_terrain(1.0)])._tracker.scan_sole_heights
    state.robot_data.foot_yaw[:] = 0
    # Centered, over the left edge, over the right edge, with the toe over the gap, and on the cross slope.
    for x, y, expected in [(0.5, 0, 0), (0.5, 0.16, 0.2), (0.5, -0.19, 0.4), (0.97, 0, 0), (2.0, 0, 0)]:
        state.robot_data.foot_pos_w[0] = torch.tensor([x, y, 0.0])
        assert compute_term(state, "foot_side_overhang") == pytest.approx(expected)


def test_contact_quality_at_gap_is_unsupported_sole_fraction(state):
    builder = TerrainBuilder()
    builder.add_flat(1.0)
    builder.add_gap(0.5)
    state.scan_sole_heights = make_test_env([builder.build_terrain(1.0)])._tracker.scan_sole_heights
    state.robot_data.foot_pos_w[0], state.robot_data.foot_yaw[:] = torch.tensor([0.95, 0.0, 0.0]), 0
    assert compute_term(state, "contact_quality") == pytest.approx(0.3)


@pytest.mark.parametrize("name", ["lateral_path_error_l1", "shin_clearance", "foot_overhang", "midfoot_overhang"])
def test_placement_penalty_at_zero_command_uses_standing_scale(state, name):
    walking_penalty = compute_term(state, name, standing_scale=0.25)
    state.is_standing[:] = True
    assert 0 < compute_term(state, name, standing_scale=0.25) == pytest.approx(0.25 * walking_penalty)
