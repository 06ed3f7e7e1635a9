import numpy as np
import pytest
from support import make_test_profile

from cref_cli.config.loading import load_profile
from cref_cli.terrains.builder import build_flat_terrain
from cref_cli.terrains.mesh import build_terrain_mesh
from cref_cli.terrains.sampling import generate_training_terrains

NUM_ENVS = 4096


@pytest.fixture(scope="module")
def default_terrains_and_mesh():
    terrains = generate_training_terrains(load_profile().terrain, seed=0)
    return terrains, build_terrain_mesh(terrains, NUM_ENVS)


@pytest.mark.slow
def test_default_mesh_spreads_flat_terrain_envs_over_tiles(default_terrains_and_mesh):
    terrains, mesh = default_terrains_and_mesh
    flat_ids = [
        index for index, terrain in enumerate(terrains) if np.array_equal(terrain.boxes, build_flat_terrain().boxes)
    ]
    env_ids = np.arange(NUM_ENVS // 4)
    origins = mesh.get_origins(np.random.default_rng(0).choice(flat_ids, len(env_ids)), env_ids)
    assert np.unique(origins, axis=0, return_counts=True)[1].max() <= 34  # As many as legged_gym puts on a tile.
    assert np.abs(origins[:, 1]).max() < 128


@pytest.mark.slow
def test_default_mesh_keeps_float32_resolution(default_terrains_and_mesh):
    assert np.spacing(np.abs(default_terrains_and_mesh[1].vertices).max()) < 0.13e-3


@pytest.mark.parametrize("num_envs", [1, 2000])
def test_mesh_tile_contains_exactly_its_terrain(num_envs):
    terrains = generate_training_terrains(make_test_profile().terrain, seed=0)
    mesh = build_terrain_mesh(terrains, num_envs)
    corners = mesh.vertices.reshape(-1, 8, 3)
    boxes = np.stack([corners.min(1), corners.max(1)], 1)
    for terrain_id, terrain in enumerate(terrains):
        lower, upper = terrain.box_bounds[:, 0, :2].min(0) - 1, terrain.box_bounds[:, 1, :2].max(0) + 1
        for origin in mesh.get_origins(np.full(3, terrain_id), np.array([0, 1, num_envs - 1])):
            local = boxes - origin
            overlap_mask = ((local[:, 0, :2] < upper) & (local[:, 1, :2] > lower)).all(1)
            np.testing.assert_allclose(local[overlap_mask], terrain.box_bounds, atol=1e-4)
