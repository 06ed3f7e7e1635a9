"""Generated scans and scene files for the tests."""

from pathlib import Path

import numpy as np
import tomli_w
import trimesh

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples" / "scenes"
RISER_HEIGHT, TREAD_DEPTH, RISER_COUNT = 0.15, 0.3, 6
FIRST_RISER_X, HALF_WIDTH = 1.5, 0.9
LANDING_HEIGHT = RISER_HEIGHT * RISER_COUNT
STAIRWELL_WAYPOINTS = [[0.0, 0.0, 0.0], [3.9, 0.0, LANDING_HEIGHT]]


def compute_stairwell_height(x):
    """Return the floor height of `build_stairwell_scan` at `x`, without noise."""
    return RISER_HEIGHT * np.clip(np.floor((x - FIRST_RISER_X) / TREAD_DEPTH) + 1, 0, RISER_COUNT)


def build_stairwell_scan(triangle_count, noise_std=0.002, hole_count=0, hole_radius=0.04, start_x=-1.0):
    """Return an open, one-sided surface: a floor, a flight up along x, a landing, two walls and a ceiling."""
    rng, ceiling_z, end_x = np.random.default_rng(0), 3.2, 6.0
    profile = [(start_x, 0.0)]
    for index in range(RISER_COUNT):
        profile += [(FIRST_RISER_X + index * TREAD_DEPTH, (index + offset) * RISER_HEIGHT) for offset in (0, 1)]
    profile = np.array([*profile, (end_x, LANDING_HEIGHT), (end_x, ceiling_z), (start_x, ceiling_z)])
    distances = np.r_[0, np.linalg.norm(np.diff(profile, axis=0), axis=1).cumsum()]
    wall_size = np.array([end_x - start_x, ceiling_z])
    spacing = np.sqrt(2 * (distances[-1] * 2 * HALF_WIDTH + 2 * wall_size.prod()) / triangle_count)

    def sample_interval(start, end):
        return np.linspace(start, end, int(np.ceil((end - start) / spacing)) + 1)

    samples = np.unique(np.concatenate(list(map(sample_interval, distances, distances[1:]))))
    distance, y = np.meshgrid(samples, sample_interval(-HALF_WIDTH, HALF_WIDTH), indexing="ij")
    grids = [
        np.stack([np.interp(distance, distances, profile[:, 0]), y, np.interp(distance, distances, profile[:, 1])])
    ]
    x, z = np.meshgrid(sample_interval(start_x, end_x), sample_interval(0, ceiling_z), indexing="ij")
    grids += [np.stack([x, 0 * x + side * HALF_WIDTH, z])[:, ::side] for side in (1, -1)]
    faces = []
    for grid in grids:
        ids = np.arange(grid[0].size).reshape(grid[0].shape)
        quads = np.stack([ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]], -1).reshape(-1, 4)
        faces.append(quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
    vertices, faces = trimesh.util.append_faces([grid.reshape(3, -1).T for grid in grids], faces)
    is_removed = np.zeros(len(vertices), bool)
    for center in vertices[rng.integers(len(vertices), size=hole_count)]:
        nearby_ids = np.flatnonzero(np.abs(vertices[:, 0] - center[0]) < hole_radius)
        is_removed[nearby_ids] |= np.linalg.norm(vertices[nearby_ids] - center, axis=1) < hole_radius
    noisy_vertices = vertices + rng.normal(0, noise_std, vertices.shape)
    return trimesh.Trimesh(noisy_vertices, faces[~is_removed[faces].any(1)], process=False)


def write_scene(directory, scan=None, mesh_name="scan.ply", **keys):
    """Write scene.toml with `keys`. With `scan`, also write it as `mesh_name`, and default to its waypoints."""
    if scan is not None:
        scan.export(directory / mesh_name)
        keys = {"mesh": mesh_name, "waypoints": STAIRWELL_WAYPOINTS} | keys
    path = directory / "scene.toml"
    path.write_text(tomli_w.dumps(keys), encoding="utf-8")
    return path
