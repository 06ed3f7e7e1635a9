"""Reads a scene's mesh file, and prepares a scan for simulation."""

import io
import json
import re
import struct
from contextlib import suppress
from pathlib import Path

import fast_simplification
import numpy as np
import trimesh
from scipy import ndimage, sparse

from cref_cli.errors import InputError
from cref_cli.terrains.scenes.triangles import TriangleMesh

MESH_SUFFIXES = (".obj", ".stl", ".ply", ".glb")
MAX_FILE_BYTES = 250_000_000
MAX_TRIANGLE_COUNT = 2_000_000
TRIANGLES_PER_SQUARE_METER = 400
"""The density to which a mesh is decimated. Contact costs time in proportion to the triangles under a foot."""
MIN_DECIMATED_COUNT = 20_000
_WELD_DECIMAL_COUNT = 4
_SIZE_ADVICE = "crop it to the route, or decimate it, in the scanning app or in MeshLab"
_STL_HEADER_BYTES, _STL_TRIANGLE_BYTES = 84, 50
_GLB_HEADER_BYTES = 20


def read_mesh_triangles(path: Path) -> np.ndarray:
    """Return shape (triangle_count, 3, 3), in the file's units and axes. No material or texture file is opened.

    Raises:
        InputError: The file is missing, is invalid, has no triangles, or exceeds a size limit.
    """
    suffix = path.suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"the mesh {path} must be an OBJ, STL, PLY or GLB file; export it in one of those formats")
    if not path.is_file():
        raise InputError(f"there is no mesh file {path}")
    if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(
            f"the mesh {path} has {byte_count / 1e6:,.0f} MB; the limit is {MAX_FILE_BYTES / 1e6:.0f} MB: "
            f"{_SIZE_ADVICE}"
        )
    content = _read_obj_content(path) if suffix == ".obj" else path.read_bytes()
    _check_triangle_count(path, _count_declared_faces(content, suffix))
    try:
        scene = trimesh.load_scene(io.BytesIO(content), suffix[1:], process=False, skip_materials=True)
        nodes = [scene.graph[name] for name in scene.graph.nodes_geometry]
        instances = [(scene.geometry[name], transform) for transform, name in nodes]
        instances = [(part, transform) for part, transform in instances if len(getattr(part, "faces", ()))]
        _check_triangle_count(path, sum(len(part.faces) for part, _ in instances))
        triangles = [trimesh.transform_points(part.vertices, transform)[part.faces] for part, transform in instances]
    except InputError:
        raise
    except Exception as error:  # trimesh's parsers raise many types for a malformed file.
        raise InputError(
            f"the mesh {path} is corrupt, truncated or not {suffix[1:].upper()} ({type(error).__name__}: {error})"
        ) from None
    if not triangles:
        raise InputError(
            f"the mesh {path} has no triangles; it is empty, truncated, or a point cloud instead of a mesh"
        )
    vertices = np.concatenate(triangles).reshape(-1, 3)
    if not np.isfinite(vertices).all():
        raise InputError(f"the mesh {path} has a vertex that is NaN or infinite")
    if not np.ptp(vertices, axis=0).any():
        raise InputError(f"the mesh {path} has all vertices at one point; export it without Draco compression")
    return vertices.reshape(-1, 3, 3)


def prepare_mesh(triangles: np.ndarray, max_hole_size: float) -> TriangleMesh:
    """Weld `triangles` (m) into a mesh, fill holes of up to `max_hole_size` (m) along every axis, and decimate it."""
    welded_mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)
    welded_mesh.merge_vertices(digits_vertex=_WELD_DECIMAL_COUNT)
    welded_mesh.update_faces(welded_mesh.unique_faces() & (welded_mesh.area_faces > 0))
    target_count = max(round(welded_mesh.area * TRIANGLES_PER_SQUARE_METER), MIN_DECIMATED_COUNT)
    vertices, faces = _fill_holes(welded_mesh, max_hole_size)
    if len(faces) > target_count:
        # Without `preserve_border`, the open edges of a scan recede. Each border edge keeps one triangle.
        target_count += len(_find_border_edges(faces))
        vertices, faces = fast_simplification.simplify(
            vertices, faces, target_count=min(target_count, len(faces)), preserve_border=True
        )
    result = trimesh.Trimesh(vertices, faces, process=False)
    result.update_faces(result.nondegenerate_faces())
    result.remove_unreferenced_vertices()
    return TriangleMesh(np.array(result.vertices), np.array(result.faces, np.int32))


def _read_obj_content(path: Path) -> bytes:
    """Remove a byte-order mark, tabs and indentation. trimesh skips such lines, which would shift vertex indices."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\t", " ")
    return re.sub("\n +", "\n", text.lstrip()).encode()


def _find_border_edges(faces: np.ndarray) -> np.ndarray:
    """Return the directed edges that belong to one face only, shape (edge_count, 2)."""
    edges = trimesh.geometry.faces_to_edges(faces)
    return edges[trimesh.grouping.group_rows(np.sort(edges, 1), require_count=1)]


def _fill_holes(mesh: trimesh.Trimesh, max_hole_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and the faces, with a fan of triangles about the centroid of each small border loop."""
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    edges = _find_border_edges(faces)
    if not len(edges) or not max_hole_size:
        return vertices, faces
    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (len(vertices), len(vertices)))
    vertex_labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    labels, loop_ids = np.unique(vertex_labels[edges[:, 0]], return_inverse=True)
    lower, upper, centroids = (
        np.column_stack([reduce(values, loop_ids, np.arange(len(labels))) for values in vertices[edges[:, 0]].T])
        for reduce in (ndimage.minimum, ndimage.maximum, ndimage.mean)
    )
    fan_faces = np.column_stack([edges[:, ::-1], len(vertices) + loop_ids])
    is_small_loop = (upper - lower).max(1) <= max_hole_size
    return np.concatenate([vertices, centroids]), np.concatenate([faces, fan_faces[is_small_loop[loop_ids]]])


def _count_declared_faces(content: bytes, suffix: str) -> int:
    """Return a lower bound on the triangle count without parsing the geometry, or 0 if the header is malformed."""
    if suffix == ".obj":
        return content.count(b"\nf ")
    if suffix == ".ply":
        match = re.search(rb"element\s+face\s+(\d{1,18})", content.partition(b"end_header")[0])
        return int(match[1]) if match else 0
    if suffix == ".stl":
        count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
        is_binary = len(content) == _STL_HEADER_BYTES + count * _STL_TRIANGLE_BYTES
        return count if is_binary else content.count(b"endfacet")
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
        (json_length,) = struct.unpack_from("<I", content, 12)
        tree = json.loads(content[_GLB_HEADER_BYTES : _GLB_HEADER_BYTES + json_length])
        primitives = [primitive for mesh in tree["meshes"] for primitive in mesh["primitives"]]
        accessor_ids = [primitive.get("indices", primitive["attributes"]["POSITION"]) for primitive in primitives]
        return sum(tree["accessors"][accessor_id]["count"] for accessor_id in accessor_ids) // 3
    return 0


def _check_triangle_count(path: Path, triangle_count: int) -> None:
    if triangle_count > MAX_TRIANGLE_COUNT:
        raise InputError(
            f"the mesh {path} has {triangle_count:,} triangles; the limit is {MAX_TRIANGLE_COUNT:,}: {_SIZE_ADVICE}"
        )
