"""The terrains with slopes, turns and narrow footholds, measured with MuJoCo's ray caster."""

import numpy as np
import pytest
from terrain_support import cast_rays, measure_heights, sample_path

from cref_cli.config.loading import load_profile
from cref_cli.evaluation.protocol import build_extra_scenarios
from cref_cli.terrains.context import TerrainSampleContext
from cref_cli.terrains.sampling import generate_terrain

CONFIG = load_profile().terrain
SCENARIOS = {f"{scenario.terrain} {scenario.level}": scenario for scenario in build_extra_scenarios()}


def sample_terrains(name, terrain_count=6, difficulty=1.0):
    """Sample an evaluation scenario, or a training terrain type."""
    if name in SCENARIOS:
        return SCENARIOS[name].sample_terrains(terrain_count, 0)
    context = TerrainSampleContext(CONFIG, difficulty, np.random.default_rng(0))
    return [generate_terrain(name, context) for _ in range(terrain_count)]


def measure_profile(terrain, lateral_offset=0.0, spacing=0.02):
    progress = np.arange(0.0013, terrain.goal_x, spacing)
    points = sample_path(terrain, progress, lateral_offset)
    return progress, points, measure_heights(terrain, points)


@pytest.mark.parametrize(
    ("name", "max_step_height"),
    [
        *[("turning_landings", 0.2), ("winding_stairs", 0.2), ("angled_kerbs", 0.2), ("ramps", 0.01)],
        *[("cross_slopes", 0.025), ("beams", 0.0), ("stairs walls 1.1 m", 0.17), ("landing 90 deg", 0.17)],
        *[("landing 180 deg", 0.17), ("winding 180 deg", 0.17), ("kerb any angle", 0.15)],
    ],
)
def test_both_foot_tracks_are_continuous_and_unobstructed(name, max_step_height):
    for terrain in sample_terrains(name):
        for lateral_offset in (-0.15, 0.15):
            heights = measure_profile(terrain, lateral_offset)[2]
            assert np.abs(np.diff(heights)).max() <= max_step_height + 1e-4
            assert heights.min() >= terrain.ground_height - 1e-4


@pytest.mark.parametrize(
    ("name", "expected_distance"), [("stairs walls 1.1 m", 0.55), ("landing 180 deg", 0.6), ("winding 180 deg", 0.6)]
)
def test_walls_stand_at_half_width_from_path(name, expected_distance):
    terrain = sample_terrains(name, 1)[0]
    progress, points, heights = measure_profile(terrain, spacing=0.1)
    origins, left = np.c_[points, heights + 1.5], np.c_[sample_path(terrain, progress, 1.0) - points, 0 * heights]
    distances = np.minimum(cast_rays(terrain, origins, left), cast_rays(terrain, origins, -left))
    assert distances.min() == pytest.approx(expected_distance, abs=0.05)


@pytest.mark.parametrize(
    ("name", "difficulty", "expected_deg"),
    [
        *[("ramps", 0.0, 2), ("ramps", 1.0, 25), ("cross_slopes", 1.0, 25)],
        *[("ramp 20 deg", 1.0, 20), ("cross slope 15 deg", 1.0, 15)],
    ],
)
def test_steepest_slope_matches_level(name, difficulty, expected_deg):
    slopes = []
    for terrain in sample_terrains(name, 4, difficulty):
        point = sample_path(terrain, [np.mean(terrain.obstacles[0].edges)])
        heights = measure_heights(terrain, point + np.array([[0, 0], [0.1, 0], [0, 0.1]]))
        slopes.append(np.hypot(*(heights[1:] - heights[0]) / 0.1))
    assert np.degrees(np.arctan(max(slopes))) == pytest.approx(expected_deg, abs=0.01)


@pytest.mark.parametrize("name", ["beams", "beam 35 cm"])
def test_narrowest_beam_is_35_cm_wide(name):
    widths = []
    for terrain in sample_terrains(name, 4):
        y = np.arange(-0.4975, 0.5, 0.005)
        heights = measure_heights(terrain, np.c_[np.full_like(y, np.mean(terrain.obstacles[0].edges)), y])
        widths.append(0.005 * (heights > -1.0).sum())
    assert min(widths) == pytest.approx(0.35)


def test_evaluation_stones_alternate_between_foot_tracks():
    for terrain in sample_terrains("stones 30-40 cm", 3):
        start_x, end_x = terrain.obstacles[0].edges
        stones = []
        for side in (-1, 1):
            progress, _, heights = measure_profile(terrain, 0.15 * side, 0.005)
            edges = progress[1:][np.diff(heights > -1.0)]
            inner_edges = edges[(edges > start_x - 0.01) & (edges < end_x + 0.01)][1:-1]
            stones += [(*pair, side) for pair in inner_edges.reshape(-1, 2)]
        near_edges, far_edges, sides = np.array(sorted(stones)).T
        assert len(sides) == 8 and (np.diff(sides) != 0).all()
        assert np.abs(far_edges - near_edges - 0.35).max() <= 0.055
        assert np.abs(np.diff(near_edges) - 0.375).max() <= 0.08


def test_training_stones_shrink_and_move_apart_with_level():
    def measure_supported_fraction(difficulty):
        terrain = sample_terrains("stepping_stones", 1, difficulty)[0]
        points = sample_path(terrain, np.linspace(*terrain.obstacles[0].edges, 200), 0.15)
        return (measure_heights(terrain, points) > -0.1).mean()

    assert measure_supported_fraction(0.0) > 0.85
    assert 0.3 < measure_supported_fraction(1.0) < 0.6


@pytest.mark.parametrize("name", ["turning_landings", "winding_stairs"])
def test_turning_terrains_turn_both_ways_and_go_below_start(name):
    terrains = sample_terrains(name, 16)
    assert {np.sign(terrain.waypoints[-1, 1]) for terrain in terrains} == {-1, 1}
    assert min(terrain.ground_height for terrain in terrains) < -1.0
    assert all(terrain.tread_centers for terrain in terrains)
