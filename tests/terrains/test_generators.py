"""The geometry of the training and evaluation terrains, measured from their boxes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.config.loading import load_profile
from cref_cli.evaluation import protocol
from cref_cli.terrains.context import TerrainSampleContext
from cref_cli.terrains.sampling import generate_terrain

CONFIG = load_profile().terrain
NOMINAL_CONFIG = CONFIG.model_copy(update={"variation_probability": 0.0})
SEEDS = st.integers(0, 10**6)


def sample_terrain(terrain_type, config, difficulty, seed):
    return generate_terrain(terrain_type, TerrainSampleContext(config, difficulty, np.random.default_rng(seed)))


def measure_path(terrain):
    """Return the height changes, the gap widths and the x of each edge along the path, sampled every 1 mm."""
    x = np.arange(0.0005, terrain.goal_x, 0.001)
    y, (lower, upper) = x * math.tan(terrain.heading), terrain.boxes.transpose(1, 2, 0)[..., None]
    is_inside = (lower[0] <= x) & (x <= upper[0]) & (lower[1] <= y) & (y <= upper[1])
    heights = np.where(is_inside, upper[2], -np.inf).max(0)
    gap_mask = heights < -0.5
    assert (heights[gap_mask] <= -1.0).all()
    height_changes = np.diff(heights)[~gap_mask[1:] & ~gap_mask[:-1]]
    edges = x[1:][np.diff(heights) != 0]
    return height_changes[np.abs(height_changes) > 1e-6], np.diff(x[1:][np.diff(gap_mask)])[::2], edges


@given(st.sampled_from(["stairs", "gap", "platform", "mixed"]), st.sampled_from([0.0, 1.0]), SEEDS)
def test_training_obstacles_at_extreme_levels_stay_within_hard_sizes(terrain_type, difficulty, seed):
    terrain = sample_terrain(terrain_type, CONFIG, difficulty, seed)
    height_changes, gap_widths, _ = measure_path(terrain)
    size_ranges = CONFIG.riser_height_range, CONFIG.gap_width_range, CONFIG.platform_height_range
    riser_height, gap_width, platform_height = (size_range[int(difficulty)] for size_range in size_ranges)
    assert (terrain.boxes[:, 1] > terrain.boxes[:, 0]).all()
    assert len(height_changes) + len(gap_widths) >= 2
    assert (np.abs(height_changes) <= (riser_height if terrain_type == "stairs" else platform_height) + 1e-5).all()
    assert (gap_widths <= gap_width + 0.0011).all()
    assert [upper for _, upper in size_ranges] == [sizes[2] for sizes in protocol.OBSTACLE_SIZES.values()]


@given(SEEDS)
def test_stairs_with_handrails_has_handrail_on_each_side_of_every_tread(seed):
    terrain = sample_terrain("stairs_with_handrails", NOMINAL_CONFIG, 1.0, seed)
    lower, upper = terrain.boxes.transpose(1, 2, 0)
    for obstacle in terrain.obstacles:
        for x in np.convolve(obstacle.edges, [0.5, 0.5], "valid"):
            handrail_y = ((lower[1] + upper[1]) / 2)[(lower[0] < x) & (x < upper[0]) & (lower[2] > 0.5)]
            assert len(handrail_y) == 2
            assert handrail_y.sum() == pytest.approx(0, abs=1e-6)
            assert 0.599 < handrail_y.max() < 0.801


@given(SEEDS, st.floats(0, 1))
def test_low_obstacles_at_every_level_stay_small(seed, difficulty):
    terrain = sample_terrain("low_obstacles", NOMINAL_CONFIG, difficulty, seed)
    assert all(np.ptp(obstacle.edges) < 0.44 for obstacle in terrain.obstacles if obstacle.kind == "gap")
    assert np.diff(np.unique(terrain.boxes[:, 1, 2].clip(0))).max(initial=0) < 0.12


def test_terrain_length_given_as_range_grows_with_difficulty():
    def sample_obstacles(length, difficulty):
        return sample_terrain("platform", NOMINAL_CONFIG.model_copy(update={"length": length}), difficulty, 0).obstacles

    assert sample_obstacles((3, 12), 0) == sample_obstacles(3, 0)
    assert sample_obstacles((3, 12), 1) == sample_obstacles(12, 1)
    assert len(sample_obstacles(3, 1)) < len(sample_obstacles(12, 1))


def test_find_ood_violations_with_riser_above_hard_size_names_key():
    assert protocol.find_ood_violations(load_profile()) == []
    profile = load_profile("x2", ["terrain.riser_height_range=[0.02, 0.21]"])
    assert protocol.find_ood_violations(profile) == ["terrain.riser_height_range"]


@pytest.mark.parametrize(
    "scenario", protocol.build_grid_scenarios(), ids=lambda scenario: f"{scenario.terrain}-{scenario.level}"
)
def test_evaluation_terrains_match_protocol_dimensions(scenario):
    for terrain in scenario.sample_terrains(3, seed=5):
        height_changes, gap_widths, edges = measure_path(terrain)
        expected_signs = {"stairs": ([1] * 6 + [-1] * 6) * 2, "gap": [], "platform": [1, -1] * 3}[scenario.terrain]
        np.testing.assert_allclose(height_changes, np.array(expected_signs) * scenario.size, atol=1e-5)
        np.testing.assert_allclose(gap_widths, [scenario.size] * 4 * (scenario.terrain == "gap"), atol=0.0011)
        lengths = np.diff([0, *edges, terrain.goal_x])
        obstacle_length = 0.30 if scenario.terrain == "stairs" else scenario.size
        assert (np.isclose(lengths, obstacle_length, atol=0.0011) | ((lengths > 0.998) & (lengths < 1.502))).all()
        np.testing.assert_allclose(terrain.boxes[:-1, 1, 1] - terrain.boxes[:-1, 0, 1], 3.0)
