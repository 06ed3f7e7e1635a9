import math

import numpy as np
import pytest
import torch

from cref_cli.errors import InputError
from cref_cli.terrains.builder import TerrainBuilder, build_flat_terrain
from cref_cli.terrains.paths import (
    compute_heading_yaw_rate,
    compute_path_velocity,
    compute_path_yaw_rate,
    project_onto_path,
    stack_segments,
)

# Two storeys of a stairwell: the last leg lies above the first.
STAIRWELL = build_flat_terrain().replace_path([[1, 1, 0], [1, 4, 1], [-0.3, 4, 1], [-0.3, 0, 2], [1, 0, 2], [1, 4, 3]])


@pytest.mark.parametrize("convert", [float, np.float32, np.array, torch.tensor])
@pytest.mark.parametrize(
    ("lateral_path_error", "heading_error", "expected_yaw_rate"),
    [(0.2, 0.0, -0.15), (5.0, 0.0, -0.6), (-5.0, 0.1, 0.45), (0.0, math.tau - 0.2, 0.3)],
)
def test_path_yaw_rate_on_each_value_type_follows_steering_law(
    convert, lateral_path_error, heading_error, expected_yaw_rate
):
    yaw_rate = compute_path_yaw_rate(convert(lateral_path_error), convert(heading_error))
    assert float(yaw_rate) == pytest.approx(expected_yaw_rate, abs=1e-5)


def test_heading_yaw_rate_across_pi_takes_shorter_arc():
    assert compute_heading_yaw_rate(-math.pi + 0.1, math.pi - 0.1) == pytest.approx(0.3)


def test_projection_on_overlapping_legs_selects_leg_near_previous_progress():
    position = np.array([0.9, 2.0])
    assert STAIRWELL.start_pose == pytest.approx((1, 1, math.pi / 2, 0))
    assert STAIRWELL.project_onto_path(position, 0.8) == pytest.approx((1.0, 0.1, math.pi / 2, 0.0))
    expected_position = STAIRWELL.goal_x - 2, 0.1, 2.5 * math.pi, 0.0
    assert STAIRWELL.project_onto_path(position, STAIRWELL.goal_x - 2.2) == pytest.approx(expected_position)


def test_projection_without_waypoints_uses_world_x_as_progress():
    position = TerrainBuilder(heading=0.3).build_terrain(5.0).project_onto_path(np.array([4.0, 0.0]), 0.0)
    assert position == (4.0, -4 * math.sin(0.3), 0.3, 0.0)


def test_projection_of_padded_torch_batch_matches_numpy():
    terrains = [STAIRWELL, TerrainBuilder(heading=0.3).build_terrain(5.0)]
    segments = torch.tensor(stack_segments([terrain.path_segments for terrain in terrains]), dtype=torch.float32)
    batch = torch.stack(project_onto_path(segments, torch.tensor([[0.8, 3.7]] * 2), torch.tensor([2.5, 2.5])), 1)
    expected = [terrain.project_onto_path(np.array([0.8, 3.7]), 2.5) for terrain in terrains]
    np.testing.assert_allclose(batch, expected, atol=1e-4)


@pytest.mark.parametrize("speed", [0.3, 0.8])
def test_path_velocity_keeps_lagging_unicycle_near_path(speed):
    pose, velocity, position = (
        np.array(STAIRWELL.start_pose[:3]),
        np.zeros(2),
        STAIRWELL.project_onto_path(np.ones(2), 0),
    )
    for _ in range(1000):
        position = STAIRWELL.project_onto_path(pose, position.progress)
        command = compute_path_velocity(speed, position.lateral_error, pose[2] - position.heading, position.curvature)
        velocity += (np.clip(command, -1, 1) - velocity) * 0.05 / 0.25
        pose += 0.05 * np.array([velocity[0] * math.cos(pose[2]), velocity[0] * math.sin(pose[2]), velocity[1]])
        assert abs(position.lateral_error) < 0.2
    assert position.progress > STAIRWELL.goal_x


@pytest.mark.parametrize(
    ("waypoints", "expected_message"),
    [
        ([[0, 0, 0]], "two or more points"),
        ([[0, 0, 0], [1, 0]], "three finite numbers"),
        ([[0, 0, 0], [1, 0, 0], [1, 0, 2]], r"waypoints\[1\] and waypoints\[2\] are 0 m apart"),
        ([[0, 0, 0], [2, 0, 0], [0, 0, 0]], r"180 degrees at waypoints\[1\]"),
    ],
)
def test_replace_path_with_invalid_waypoints_raises_input_error(waypoints, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_flat_terrain().replace_path(waypoints)
