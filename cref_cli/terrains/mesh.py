"""All terrains as one triangle mesh, for simulators whose environments share one world."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cref_cli.terrains.shapes import compute_corners
from cref_cli.terrains.terrain import Terrain

ENVS_PER_TILE = 4
"""Overlapping robots fill the broad phase's pair buffers even if they never collide, so few may share a tile."""
_TILE_MARGIN = 2.0
# Two outward-facing triangles on each side of a box.
_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [1, 5, 7, 3], [0, 2, 6, 4]])
_TRIANGLES = np.concatenate([_FACES[:, [0, 1, 2]], _FACES[:, [0, 2, 3]]])


@dataclass(frozen=True)
class TerrainMesh:
    """A tile is one copy of a terrain's geometry. Each terrain has `tile_count` consecutive tiles from `first_tile`."""

    vertices: np.ndarray
    """(V, 3) float32."""
    triangles: np.ndarray
    """(T, 3) uint32."""
    tile_origins: np.ndarray
    """(num_tiles, 3) float32."""
    first_tile: np.ndarray
    """(num_terrains,)."""
    tile_count: np.ndarray
    """(num_terrains,)."""

    def get_origins(self, terrain_ids: np.ndarray, env_ids: np.ndarray) -> np.ndarray:
        """Return the world position, shape (n, 3), of the origin of `terrain_ids[i]` for environment `env_ids[i]`."""
        return self.tile_origins[self.first_tile[terrain_ids] + env_ids % self.tile_count[terrain_ids]]


def build_terrain_mesh(terrains: Sequence[Terrain], num_envs: int) -> TerrainMesh:
    """Tile the terrains around the world's origin.

    Equal terrains share their tiles. There are enough that `num_envs` environments, distributed uniformly over
    `terrains`, put at most `ENVS_PER_TILE` on each.
    """
    terrain_corners = [compute_corners(terrain.boxes, terrain.rotations) for terrain in terrains]
    keys = [corners.tobytes() for corners in terrain_corners]
    corners_by_key = dict(zip(keys, terrain_corners, strict=True))
    tiles: list[np.ndarray] = []
    tile_ranges = {}
    for key, terrain_count in Counter(keys).items():
        tile_count = math.ceil(num_envs * terrain_count / (len(terrains) * ENVS_PER_TILE))
        tile_ranges[key] = len(tiles), tile_count
        tiles += [corners_by_key[key]] * tile_count
    origins = _pack_tiles(tiles)
    boxes = np.concatenate([tile + origin for tile, origin in zip(tiles, origins, strict=True)])
    vertices = boxes.reshape(-1, 3).astype(np.float32)
    triangles = (_TRIANGLES + 8 * np.arange(len(boxes))[:, None, None]).reshape(-1, 3).astype(np.uint32)
    return TerrainMesh(vertices, triangles, origins, *np.array([tile_ranges[key] for key in keys]).T)


def _pack_tiles(tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Compute each tile's origin, shape (num_tiles, 3), in whole metres, so that the tiles pack into a square.

    Rows alternate outwards from y = 0, where float32 is finest, in order of decreasing depth along y. This wastes
    little area, and puts the flat terrain, which is the deepest and has the most robots, first.
    """
    lower = np.floor([tile[..., :2].min((0, 1)) - _TILE_MARGIN / 2 for tile in tiles])
    sizes = np.ceil([tile[..., :2].max((0, 1)) + _TILE_MARGIN / 2 for tile in tiles]) - lower
    max_row_length = math.sqrt(sizes.prod(1).sum())
    rows: list[list[int]] = []
    row_length = math.inf
    for index in np.argsort(-sizes[:, 1], kind="stable").tolist():
        if row_length + sizes[index, 0] > max_row_length:
            rows.append([])
            row_length = 0.0
        rows[-1].append(index)
        row_length += sizes[index, 0]
    origins = np.zeros((len(tiles), 3), np.float32)
    min_y = max_y = -(sizes[rows[0][0], 1] // 2)
    for row in rows:
        lengths, depth = sizes[row, 0], sizes[row[0], 1]
        origins[row, 0] = lengths.cumsum() - lengths - lengths.sum() // 2 - lower[row, 0]
        if max_y <= -min_y:
            row_y, max_y = max_y, max_y + depth
        else:
            row_y = min_y = min_y - depth
        origins[row, 1] = row_y - lower[row, 1]
    return origins
