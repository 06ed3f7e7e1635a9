"""Builds the boxes of a scene's pieces."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import trimesh

from cref_cli.errors import InputError
from cref_cli.terrains.builder import RUNOUT_LENGTH, TerrainBuilder
from cref_cli.terrains.scenes.file_format import (
    Box,
    Flat,
    Gap,
    PathPiece,
    Piece,
    Platform,
    Ramp,
    SceneSettings,
    Stairs,
    Turn,
    Wall,
)
from cref_cli.terrains.shapes import compute_corners, make_rotation
from cref_cli.terrains.terrain import Terrain

_FINAL_LENGTH = 1.0
"""The level ground up to the goal, if the last piece is not flat (m)."""
_TURNING_RUNOUT_LENGTH = 1.0
"""A longer runout could cross another part of a path that turns (m)."""
_MIN_SLAB_THICKNESS = 0.2
_MIN_WALL_LENGTH = 0.01


def build_piece_terrain(settings: SceneSettings, pieces: Sequence[Piece]) -> Terrain:
    """Return the boxes of all `pieces`. If there are path pieces, `waypoints` and `goal_x` follow their center line."""
    path_pieces = {index: piece for index, piece in enumerate(pieces) if isinstance(piece, PathPiece)}
    if path_pieces:
        terrain = _transform_terrain(_build_path(settings, path_pieces), settings)
    else:
        terrain = Terrain(np.empty((0, 2, 3)), goal_x=0.0)
    builder = TerrainBuilder()
    for index, piece in enumerate(pieces):
        if isinstance(piece, Box):
            center = np.add(piece.position, (0.0, 0.0, piece.size[2] / 2))
            builder.add_world_box(center.tolist(), piece.size, (0.0, 0.0, math.radians(piece.yaw_deg)))
        elif isinstance(piece, Wall):
            _add_wall(builder, piece, f"pieces[{index}]")
    rotations = {len(terrain.boxes) + index: matrix for index, matrix in builder.rotations.items()}
    return replace(
        terrain,
        boxes=np.concatenate([terrain.boxes, np.reshape(builder.boxes, (-1, 2, 3))], dtype=np.float32),
        rotations={**terrain.rotations, **rotations},
        half_width=max([settings.width, *(piece.width or 0.0 for piece in path_pieces.values())]) / 2,
    )


def triangulate_boxes(terrain: Terrain) -> np.ndarray:
    """Return the faces of the terrain's boxes, shape (12 * box_count, 3, 3)."""
    corners = compute_corners(terrain.boxes.astype(float), terrain.rotations)
    return corners[:, trimesh.creation.box().faces].reshape(-1, 3, 3)  # trimesh orders a box's corners the same way.


def _add_wall(builder: TerrainBuilder, wall: Wall, label: str) -> None:
    offset_x, offset_y, offset_z = np.subtract(wall.end, wall.start).tolist()
    if (length := math.hypot(offset_x, offset_y)) < _MIN_WALL_LENGTH:
        raise InputError(f"{label}: start and end have the same x and y; expected the wall's two ends on the floor")
    center = np.add(wall.start, wall.end) / 2 + (0.0, 0.0, wall.height / 2)
    size = length, wall.thickness, wall.height + abs(offset_z)
    builder.add_world_box(center.tolist(), size, (0.0, 0.0, math.atan2(offset_y, offset_x)))


def _build_path(settings: SceneSettings, pieces: dict[int, PathPiece]) -> Terrain:
    """Append `pieces`, which are keyed by their index in the file, from the origin along x."""
    total_turn_deg = sum(abs(piece.angle_deg) for piece in pieces.values() if isinstance(piece, Turn | Stairs))
    builder = TerrainBuilder(runout_length=_TURNING_RUNOUT_LENGTH if total_turn_deg else RUNOUT_LENGTH)
    if settings.mesh:
        builder.runout_length = 0.0
    if settings.mesh or total_turn_deg > 180:  # Solid floors would fill the storey below.
        builder.floor_thickness = max(_MIN_SLAB_THICKNESS, *map(_get_step_height, pieces.values()))
    piece: PathPiece = Flat(length=_FINAL_LENGTH)
    for index, next_piece in pieces.items():
        if piece.ends_at_edge and next_piece.ends_at_edge:
            raise InputError(
                f"pieces[{index}] starts at the last edge of the piece before it; put a flat piece between them"
            )
        piece = next_piece
        builder.width = piece.width or settings.width
        try:
            _add_piece(builder, piece)
        except InputError as error:
            raise InputError(f"pieces[{index}]: {error}") from None
    terrain = builder.build_terrain(0.0 if settings.mesh or isinstance(piece, Flat) else _FINAL_LENGTH)
    if terrain.waypoints is None:
        terrain = replace(terrain, waypoints=np.array([[0.0, 0.0, 0.0], [terrain.goal_x, 0.0, builder.z]]))
    # The last box is the pit's floor, which could cut through a mesh.
    return replace(terrain, boxes=terrain.boxes[:-1]) if settings.mesh else terrain


def _get_step_height(piece: PathPiece) -> float:
    if isinstance(piece, Stairs):
        return abs(piece.riser_height)
    return abs(piece.height) if isinstance(piece, Platform) else 0.0


def _add_piece(builder: TerrainBuilder, piece: PathPiece) -> None:
    if not builder.boxes:
        builder.add_flat(0.0)  # Adds the runout behind the start at the initial height.
    if isinstance(piece, Flat):
        builder.add_flat(piece.length)
    elif isinstance(piece, Stairs):
        _add_stairs(builder, piece)
    elif isinstance(piece, Ramp):
        rise = piece.length * math.tan(math.radians(piece.slope_deg)) if piece.slope_deg else piece.rise or 0.0
        builder.add_ramp(piece.length, rise, math.radians(piece.cross_slope_deg))
    elif isinstance(piece, Turn):
        builder.add_turn(math.radians(piece.angle_deg), piece.radius)
    elif isinstance(piece, Gap):
        builder.add_gap(piece.length, piece.rise)
    elif isinstance(piece, Platform):
        builder.add_stairs([piece.height], 0.0)
        builder.add_flat(piece.length)
        builder.add_stairs([-piece.height], 0.0)


def _add_stairs(builder: TerrainBuilder, stairs: Stairs) -> None:
    risers, angle = [stairs.riser_height] * stairs.riser_count, math.radians(stairs.angle_deg)
    if not angle:
        builder.add_stairs(risers, stairs.tread_depth, stairs.nosing, stairs.open_risers, stairs.handrails)
        return
    radius = stairs.tread_depth * (stairs.riser_count - 1) / abs(angle)
    if radius < builder.width / 2:
        raise InputError(
            f"riser_count, tread_depth and angle_deg give the path a radius of {radius:.2f} m; expected at least half "
            f"of width = {builder.width:g}"
        )
    builder.add_winding_stairs(risers, angle, radius)


def _transform_terrain(terrain: Terrain, settings: SceneSettings) -> Terrain:
    """Move `terrain`, which has waypoints, to `pieces_origin` and `pieces_yaw_deg`."""
    assert terrain.waypoints is not None
    origin, rotation = np.array(settings.pieces_origin), make_rotation(yaw=math.radians(settings.pieces_yaw_deg))
    centers = terrain.boxes.mean(1, keepdims=True, dtype=float)
    return replace(
        terrain,
        boxes=terrain.boxes - centers + centers @ rotation.T + origin,
        rotations=dict(enumerate(rotation @ terrain.box_rotations)) if settings.pieces_yaw_deg else terrain.rotations,
        waypoints=terrain.waypoints @ rotation.T + origin,
        tread_centers=(),
    )
