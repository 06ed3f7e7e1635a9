import struct

import numpy as np
import pytest
import trimesh
from scene_support import build_stairwell_scan

from cref_cli.errors import InputError
from cref_cli.terrains.scenes import mesh_file
from cref_cli.terrains.scenes.mesh_file import MESH_SUFFIXES, prepare_mesh, read_mesh_triangles
from cref_cli.terrains.scenes.triangles import SurfaceQuery

SCAN = build_stairwell_scan(500)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_each_format_gives_same_triangles(tmp_path, suffix):
    SCAN.export(path := tmp_path / f"Scan é{suffix.upper()}", suffix[1:])
    np.testing.assert_allclose(read_mesh_triangles(path), SCAN.triangles, atol=1e-6)


@pytest.mark.parametrize(
    ("prefix", "separator", "line_end"), [(b"\xef\xbb\xbf", b" ", b"\r\n"), (b"# caf\xe9\n", b"\t", b"\n  ")]
)
def test_obj_text_variants_give_same_triangle(tmp_path, prefix, separator, line_end):
    content = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 5 5 5\nf 1 2 3\n".replace(b" ", separator).replace(b"\n", line_end)
    (path := tmp_path / "scan.obj").write_bytes(prefix + content)
    assert read_mesh_triangles(path).tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


def test_glb_node_transforms_are_applied(tmp_path):
    scene = trimesh.Scene()
    scene.add_geometry(SCAN, transform=trimesh.transformations.translation_matrix([0, 0, 5]))
    scene.export(path := tmp_path / "scan.glb")
    np.testing.assert_allclose(read_mesh_triangles(path) - [0, 0, 5], SCAN.triangles, atol=1e-5)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_triangle_limit_applies_before_parsing(tmp_path, monkeypatch, suffix):
    SCAN.export(path := tmp_path / f"scan{suffix}")
    monkeypatch.setattr(mesh_file, "MAX_TRIANGLE_COUNT", 100)
    monkeypatch.delattr(trimesh, "load_scene")
    with pytest.raises(InputError, match=f"has {len(SCAN.faces)} triangles; the limit is 100"):
        read_mesh_triangles(path)


def test_triangle_limit_counts_quads_twice(tmp_path, monkeypatch):
    (path := tmp_path / "quad.obj").write_text("v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3 4\n")
    monkeypatch.setattr(mesh_file, "MAX_TRIANGLE_COUNT", 1)
    with pytest.raises(InputError, match="has 2 triangles"):
        read_mesh_triangles(path)


def test_oversized_file_is_refused(tmp_path):
    with (path := tmp_path / "scan.obj").open("wb") as file:
        file.truncate(300_000_000)
    with pytest.raises(InputError, match="has 300 MB; the limit is 250 MB"):
        read_mesh_triangles(path)


@pytest.mark.parametrize(
    ("filename", "content", "expected_message"),
    [
        ("scan.usdz", b"PK", "must be an OBJ, STL, PLY or GLB"),
        ("points.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\n", "point cloud"),
        ("empty.stl", b"", "no triangles"),
        ("nan.obj", b"v 0 0 nan\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "NaN"),
        ("index.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "corrupt"),
        ("short.ply", SCAN.export(file_type="ply")[:-50], "truncated"),
        ("short.stl", SCAN.export(file_type="stl")[:-70], "truncated"),
        ("short.glb", b"glTF" + struct.pack("<I", 2), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_mesh_names_cause(tmp_path, filename, content, expected_message):
    (tmp_path / filename).write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_mesh_triangles(tmp_path / filename)


@pytest.mark.parametrize(("max_hole_size", "expected_hit_count"), [(0.0, 0), (0.2, 0), (0.4, 1)])
def test_only_holes_up_to_max_size_are_filled(max_hole_size, expected_hit_count):
    scan, point = build_stairwell_scan(20_000, noise_std=0.0), np.array([0.5, 0.01, 0.0])
    triangles = scan.triangles[np.linalg.norm(scan.triangles_center - point, axis=1) > 0.13]
    query = SurfaceQuery(prepare_mesh(triangles, max_hole_size).triangles)
    _, front_mask = query.intersect_segment(np.add(point, [0, 0, 0.1]), np.add(point, [0, 0, -0.1]))
    assert front_mask.tolist() == [True] * expected_hit_count
