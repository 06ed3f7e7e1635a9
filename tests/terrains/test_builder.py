import math

import numpy as np
import pytest
from terrain_support import measure_heights, sample_path

from cref_cli.errors import InputError
from cref_cli.terrains.builder import TerrainBuilder


@pytest.mark.parametrize(
    ("method", "arguments", "expected_message"),
    [
        ("add_stairs", ([0.1, math.nan], 0.3), r"risers = \[0.1, nan\]"),
        ("add_gap", (0.3, math.inf), "rise = inf"),
        ("add_ramp", (1.0, 2.0), "at most 60 degrees"),
        ("add_ramp", (1.0, 0.1, math.nan), "cross_slope = nan"),
        ("add_turn", (0.0,), "angle = 0 rad"),
        ("add_turn", (1.0, 1.0), "at least half the width of 3"),
        ("add_winding_stairs", ([0.1, 0.1], 1.0, 2.0), "at most 45 degrees per tread"),
        ("add_box", (1.0, 0.0, (1, 1, 1), 0.0, (0, math.nan, 0)), "expected a finite roll"),
        ("add_world_box", ((0, 0, 0), (1, 0, 1)), "a positive size"),
        ("add_stairs", ([], 0.3), "risers is empty"),
        ("add_stairs", ([0.1, 0.1], -0.3), "tread_depth = -0.3"),
        ("add_flat", (math.nan,), "length = nan"),
        ("add_gap", (-1,), "width = -1"),
        ("add_box", (1.0, 0.0, (0.5, 0.5)), r"size = \(0.5, 0.5\)"),
        ("add_box", (1.0, 0.0, (0.5, 0, 0.5)), r"size = \(0.5, 0, 0.5\)"),
    ],
)
def test_builder_with_invalid_argument_names_it(method, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        getattr(TerrainBuilder(), method)(*arguments)


def make_builder(**attributes):
    builder = TerrainBuilder(**{"width": 1.2} | attributes)
    builder.add_flat(1.0)
    return builder


@pytest.mark.parametrize("ground_width", [0.0, 12.0])
def test_descent_below_start_lowers_ground_and_pit(ground_width):
    builder = make_builder(ground_width=ground_width)
    builder.add_stairs([-0.8] * 3, 0.3)
    builder.add_flat(1.0)
    builder.add_gap(0.5)
    terrain = builder.build_terrain(1.0)
    heights = measure_heights(terrain, sample_path(terrain, [0.5, 1.1, 1.4, 2.0, 2.8, 3.5]))
    np.testing.assert_allclose(heights, [0, -0.8, -1.6, -2.4, -3.6, -2.4], atol=1e-6)
    assert (terrain.ground_height, terrain.start_pose) == (-2.4, (0, 0, 0, 0))


@pytest.mark.parametrize(("rise", "cross_slope"), [(0.9, 0.0), (-0.9, 0.0), (0.0, 0.4)])
def test_ramp_after_turn_is_specified_plane(rise, cross_slope):
    builder = make_builder()
    builder.add_turn(0.7)
    start_x = builder.x
    builder.add_ramp(2.0, rise, cross_slope)
    terrain, distances = builder.build_terrain(1.0), np.linspace(0.001, 1.999, 9)
    for offset in (-0.59, 0.59):
        heights = measure_heights(terrain, sample_path(terrain, start_x + distances, offset))
        np.testing.assert_allclose(heights, rise * distances / 2 + offset * math.tan(cross_slope), atol=1e-5)


@pytest.mark.parametrize(("angle_deg", "radius"), [(90, None), (-180, None), (180, 0.7), (35, None), (-130, 2.5)])
def test_turn_is_level_and_leaves_adjacent_treads_exposed(angle_deg, radius):
    builder = make_builder()
    builder.add_stairs([0.1, 0.1], 0.3)
    builder.add_turn(math.radians(angle_deg), radius)
    builder.add_stairs([-0.1, -0.1], 0.3)
    terrain = builder.build_terrain(0.5)
    start_x, end_x = terrain.obstacles[1].edges
    for offset in (-0.3, 0.3):
        landing_points = sample_path(terrain, np.linspace(start_x + 0.05, end_x - 0.05, 40), offset)
        np.testing.assert_allclose(measure_heights(terrain, landing_points), 0.2, atol=1e-6)
        tread_points = sample_path(terrain, [start_x - 0.01, end_x + 0.01], 1.9 * offset)
        np.testing.assert_allclose(measure_heights(terrain, tread_points), 0.1, atol=1e-6)
    goal = terrain.project_onto_path(terrain.waypoints[-1], terrain.goal_x)
    assert (goal.progress, goal.heading) == pytest.approx((terrain.goal_x, math.radians(angle_deg)))
    assert bool(terrain.rotations) == bool(angle_deg % 90)


@pytest.mark.parametrize(("riser", "angle"), [(0.15, 3.0), (-0.15, -3.0)])
def test_winding_stairs_change_height_at_each_edge(riser, angle):
    builder = make_builder(runout_length=0.5)
    builder.add_winding_stairs([riser] * 10, angle, 0.9)
    terrain = builder.build_terrain(1.0)
    for index_offset, distance in enumerate((-0.06, 0.06)):
        for offset in (-0.2, 0.2):
            points = sample_path(terrain, np.add(terrain.obstacles[0].edges, distance), offset)
            expected_heights = riser * (np.arange(10) + index_offset)
            np.testing.assert_allclose(measure_heights(terrain, points), expected_heights, atol=1e-6)


def test_finite_floor_thickness_leaves_lower_storey_free():
    builder = make_builder(floor_thickness=0.2, runout_length=1.0)
    builder.add_winding_stairs([0.15] * 20, math.tau, 1.0)
    terrain = builder.build_terrain(1.0)
    assert measure_heights(terrain, [(1.5, 0.0)], 5.0) == pytest.approx(3.0)
    assert measure_heights(terrain, [(0.9, 0.0)], 2.0) == pytest.approx(0.0, abs=1e-6)


def test_box_after_turn_is_placed_relative_to_path():
    builder = make_builder()
    builder.add_turn(math.pi / 2)
    builder.add_box(builder.x + 1.0, 0.3, (0.8, 0.1, 0.5), rotation=(0, 0, math.pi / 4))
    heights = measure_heights(builder.build_terrain(2.0), [(1.3 - 0.2, 1.6 + 0.2), (1.3 + 0.2, 1.6 + 0.2)])
    np.testing.assert_allclose(heights, [0.5, 0.0], atol=1e-6)


def test_turn_on_angled_path_raises_input_error():
    with pytest.raises(InputError, match="vary_layout=False"):
        make_builder(heading=0.2).add_turn(1.0)
