"""Converts a mesh to metres with z up, and explains why waypoints are not on its surface."""

import itertools

import numpy as np

from cref_cli.errors import InputError
from cref_cli.terrains.scenes.file_format import MAX_COORDINATE, SceneSettings
from cref_cli.terrains.scenes.surface import WAYPOINT_TOLERANCE, describe_waypoint_error, find_floor_height
from cref_cli.terrains.scenes.triangles import SurfaceQuery

MESH_EXTENT_RANGE = (1.0, 300.0)
"""The bounds on the longest side of a mesh's bounding box (m)."""
_UNIT_NAMES = {1.0: "metres", 0.001: "millimetres", 0.01: "centimetres", 0.0254: "inches", 0.3048: "feet"}
_MAX_WAYPOINT_SCALE = 0.03
"""Waypoints are not read as feet, because a third of almost any path fits on the floor at its start."""
_UP_ROTATIONS = {"z": np.eye(3), "y": np.array([[1.0, 0.0, 0.0], [0.0, 0.0, -1.0], [0.0, 1.0, 0.0]])}


def convert_points(points: np.ndarray, scale: float, up: str) -> np.ndarray:
    """Convert points, shape (..., 3), from a mesh file's frame to the scene's. With y up, (x, y, z) is (x, -z, y)."""
    return (points.reshape(-1, 3) @ (scale * _UP_ROTATIONS[up]).T).reshape(points.shape)


def check_placement(settings: SceneSettings, file_triangles: np.ndarray, box_triangles: np.ndarray) -> None:
    """Raise `InputError` unless the mesh has a plausible size, and every waypoint is on the mesh or on a box.

    Args:
        settings: It has waypoints.
        file_triangles: The mesh in its file's frame, shape (triangle_count, 3, 3). It is empty without a mesh.
        box_triangles: The faces of the pieces in the scene's frame, with the same last two axes.
    """
    waypoints, file_extent = np.array(settings.waypoints), _compute_extent(file_triangles)

    def find_error(scale: float, up: str, points: np.ndarray) -> str:
        if len(file_triangles) and not MESH_EXTENT_RANGE[0] <= scale * file_extent <= MESH_EXTENT_RANGE[1]:
            advice = "if it is in millimetres, set scale = 0.001" if scale * file_extent > 1 else "correct scale"
            limits = " to ".join(f"{limit:g}" for limit in MESH_EXTENT_RANGE)
            return f"at scale = {scale:g} the mesh is {scale * file_extent:.4g} m across; expected {limits}: {advice}"
        if np.abs(points).max() > MAX_COORDINATE:
            return (
                f"waypoints has a coordinate of {np.abs(points).max():g}; expected at most {MAX_COORDINATE:g}: "
                "waypoints are in metres, not millimetres, and the scene must be near the origin"
            )
        query = SurfaceQuery(np.concatenate([convert_points(file_triangles, scale, up), box_triangles]))
        for index, point in enumerate(points):
            if find_floor_height(query, point, WAYPOINT_TOLERANCE) is None:
                return describe_waypoint_error(query, index, point)
        return ""

    if not (error := find_error(settings.scale, settings.up, waypoints)):
        return
    # Report the first reading of the units and axes under which every waypoint is on a floor.
    scales, up_axes = dict.fromkeys([settings.scale, *_UNIT_NAMES]), dict.fromkeys([settings.up, *_UP_ROTATIONS])
    for converts_waypoints, scale, up in itertools.product((False, True), scales, up_axes):
        mesh_scale, mesh_up = (scale, up) if len(file_triangles) else (settings.scale, settings.up)
        points = convert_points(waypoints, scale, up) if converts_waypoints else waypoints
        if converts_waypoints and _MAX_WAYPOINT_SCALE < scale < 1:
            continue
        if np.ptp(points[:, :2], axis=0).max() < MESH_EXTENT_RANGE[0] / 2 or find_error(mesh_scale, mesh_up, points):
            continue
        advice = []
        if mesh_scale != settings.scale:
            advice.append(f"the mesh seems to be in {_UNIT_NAMES[scale]}: set scale = {scale:g}")
        if mesh_up != settings.up:
            advice.append(f'the mesh seems to have {up} up: set up = "{up}"')
        if converts_waypoints:
            advice.append(
                f"waypoints seem to be in {_UNIT_NAMES.get(scale, 'the units of the mesh')} with {up} up, but must be "
                f"in metres with z up: set waypoints = {(points.round(3) + 0.0).tolist()}"
            )
        raise InputError("; ".join(advice) + f". As written, {error}" * error.startswith("waypoints["))
    raise InputError(error)


def _compute_extent(triangles: np.ndarray) -> float:
    return float(max(np.ptp(triangles[..., axis]) for axis in range(3))) if len(triangles) else 0.0
