"""Reads and validates a scene file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cref_cli.config.documents import parse_toml_text, read_profile_text
from cref_cli.errors import InputError
from cref_cli.terrains.scenes.file_format import SceneSettings, parse_scene_tree
from cref_cli.terrains.scenes.mesh_file import MESH_SUFFIXES, prepare_mesh, read_mesh_triangles
from cref_cli.terrains.scenes.pieces import build_piece_terrain, triangulate_boxes
from cref_cli.terrains.scenes.placement import check_placement, convert_points
from cref_cli.terrains.scenes.scene import Scene
from cref_cli.terrains.scenes.surface import measure_start, trace_floor
from cref_cli.terrains.scenes.triangles import SurfaceQuery, TriangleMesh

PATH_LENGTH_RANGE = (0.5, 200.0)
"""In m."""


def load_scene(path: Path) -> Scene:
    """Return the scene in the TOML file `path`, or raise an `InputError` that names the file and the cause."""
    if path.suffix.lower() in MESH_SUFFIXES:
        raise InputError(f'{path} is a mesh; --scene takes a TOML file that has mesh = "{path.name}" and waypoints')
    tree = parse_toml_text(read_profile_text(path, "scene"), str(path))
    try:
        return _build_scene(path, tree)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _build_scene(path: Path, tree: dict[str, object]) -> Scene:
    settings, pieces = parse_scene_tree(tree)
    terrain = build_piece_terrain(settings, pieces)
    triangles, mesh = triangulate_boxes(terrain), None
    file_triangles = read_mesh_triangles(_locate_mesh(path, settings.mesh)) if settings.mesh else triangles[:0]
    if settings.waypoints:
        check_placement(settings, file_triangles, triangles)
        terrain = replace(terrain, obstacles=()).replace_path(settings.waypoints)
    if not PATH_LENGTH_RANGE[0] <= terrain.goal_x <= PATH_LENGTH_RANGE[1]:
        limits = " to ".join(f"{limit:g}" for limit in PATH_LENGTH_RANGE)
        raise InputError(f"the path is {terrain.goal_x:.4g} m long; expected {limits} m")
    assert terrain.waypoints is not None
    waypoints = terrain.waypoints.copy()
    if settings.mesh:
        mesh = _build_mesh(settings, file_triangles, waypoints[0])
        triangles = np.concatenate([triangles, mesh.triangles])
    query = SurfaceQuery(triangles)
    start_offset, waypoints[0, 2] = measure_start(query, waypoints[0])
    floor_profile = trace_floor(query, waypoints)
    ground_height = float(np.nanmin([*floor_profile[:, 3], *waypoints[:, 2]]))
    return Scene(
        boxes=terrain.boxes,
        rotations=terrain.rotations,
        goal_x=terrain.goal_x,
        half_width=terrain.half_width,
        ground_height=ground_height if settings.waypoints else terrain.ground_height + settings.pieces_origin[2],
        obstacles=terrain.obstacles,
        waypoints=waypoints,
        name=settings.name or path.stem,
        mesh=mesh,
        start_offset=start_offset,
        floor_profile=floor_profile,
    )


def _locate_mesh(scene_path: Path, mesh_name: str) -> Path:
    try:
        return scene_path.parent / Path(mesh_name.replace("\\", "/")).expanduser()
    except RuntimeError as error:  # An unknown ~user.
        raise InputError(f"mesh = {mesh_name!r}: {error}") from None


def _build_mesh(settings: SceneSettings, file_triangles: np.ndarray, start: np.ndarray) -> TriangleMesh:
    """Prepare the mesh, and reverse its faces if the floor at `start` faces down. The viewers cull back faces."""
    mesh = prepare_mesh(convert_points(file_triangles, settings.scale, settings.up), settings.max_hole_size)
    offset = np.array([0.0, 0.0, 0.25])
    hit_points, front_mask = SurfaceQuery(mesh.triangles).intersect_segment(start + offset, start - offset)
    is_reversed = len(hit_points) and not front_mask[hit_points[:, 2].argmax()]
    return TriangleMesh(mesh.vertices, mesh.faces[:, ::-1].copy()) if is_reversed else mesh
