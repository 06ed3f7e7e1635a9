import math
import re

import numpy as np
import pytest
import trimesh
from scene_support import (
    EXAMPLE_DIRECTORY,
    STAIRWELL_WAYPOINTS,
    build_stairwell_scan,
    compute_stairwell_height,
    write_scene,
)

from cref_cli.errors import InputError
from cref_cli.terrains.scenes.loading import load_scene

SCAN = build_stairwell_scan(500)
FLAT = {"type": "flat", "length": 2.0}
STAIRS = {"type": "stairs", "riser_height": 0.2, "tread_depth": 0.3, "riser_count": 3}


def convert_scan(scale=1.0, is_y_up=False):
    vertices = SCAN.vertices[:, [0, 2, 1]] * [1, 1, -1] if is_y_up else SCAN.vertices
    return trimesh.Trimesh(vertices / scale, SCAN.faces, process=False)


def get_floor_height(scene, progress):
    return np.interp(progress, scene.floor_profile[:, 0], scene.floor_profile[:, 3])


@pytest.mark.parametrize(
    ("name", "expected_goal"),
    [("entrance", [7.2, 4.04, 0.0]), ("stairwell", [0.3, 1.6, 2.72]), ("porch", [3.6, 2.2, 0.45])],
)
def test_example_has_floor_up_to_goal(name, expected_goal):
    scene = load_scene(EXAMPLE_DIRECTORY / f"{name}.toml")
    np.testing.assert_allclose(scene.floor_profile[-1, 1:], expected_goal, atol=1e-3)
    assert scene.name == name and np.isfinite(scene.floor_profile).all()


def test_pieces_give_expected_profile_and_locations(tmp_path):
    pieces = [
        FLAT,
        STAIRS | {"riser_height": -0.2},
        FLAT,
        {"type": "gap", "length": 0.5, "rise": 0.1},
        FLAT,
        {"type": "platform", "height": 0.3, "length": 1.0},
        {"type": "ramp", "length": 2.0, "slope_deg": math.degrees(math.atan(0.25))},
        {"type": "turn", "angle_deg": -90},
    ]
    scene = load_scene(write_scene(tmp_path, pieces=pieces))
    heights = get_floor_height(scene, [1, 2.15, 2.45, 3.5, 4.85, 6, 7.6, 9.1, 11])
    np.testing.assert_allclose(heights, [0, -0.2, -0.4, -0.6, np.nan, -0.5, -0.2, -0.25, 0], atol=1e-4)
    locations = [scene.classify_location(progress) for progress in (-1, 2.3, 4.8, 9.1, 11.3)]
    assert locations == ["flat", "descent", "gap", "ascent", "turn"]
    assert scene.ground_height == pytest.approx(-0.6)
    np.testing.assert_allclose(scene.waypoints[-1], [11.6, -2.5, 0], atol=1e-6)


def test_winding_stairs_pass_over_their_start(tmp_path):
    stairs = STAIRS | {"riser_count": 19, "angle_deg": 360}
    scene = load_scene(write_scene(tmp_path, width=1.4, pieces=[FLAT, stairs]))
    np.testing.assert_allclose(get_floor_height(scene, [0, 1.9, 2.15, scene.goal_x]), [0, 0, 0.2, 3.8], atol=1e-4)


def test_pieces_are_placed_on_mesh(tmp_path):
    ramp = {"type": "ramp", "length": 1.0, "rise": 0.2}
    keys = {"pieces": [ramp], "pieces_origin": [5.5, 0, 0.9], "pieces_yaw_deg": 180, "width": 1.0}
    scene = load_scene(write_scene(tmp_path, SCAN, waypoints=[[0, 0, 0], [5.8, 0, 0.9]], **keys))
    np.testing.assert_allclose(get_floor_height(scene, [0.5, 4, 4.75, 5.25]), [0, 0.9, 1.05, 0.95], atol=0.01)


@pytest.mark.parametrize(("wall_y", "expected_offset"), [(1.0, 0.3), (0.7, 0.2), (0.55, 0.1), (0.4, 0.0)])
def test_start_offset_shrinks_beside_wall(tmp_path, wall_y, expected_offset):
    wall = {"type": "wall", "start": [-1, wall_y + 0.05, 0], "end": [2, wall_y + 0.05, 0]}
    assert load_scene(write_scene(tmp_path, pieces=[FLAT, wall])).start_offset == expected_offset


def test_scale_and_up_restore_mesh(tmp_path):
    scene = load_scene(write_scene(tmp_path, convert_scan(0.001, is_y_up=True), scale=0.001, up="y"))
    x = np.array([0.5, 1.65, 2.25, 3.5])
    np.testing.assert_allclose(get_floor_height(scene, x), compute_stairwell_height(x), atol=0.01)


def test_inverted_mesh_is_reversed(tmp_path):
    scene = load_scene(write_scene(tmp_path, trimesh.Trimesh(SCAN.vertices, SCAN.faces[:, ::-1], process=False)))
    mesh = trimesh.Trimesh(scene.mesh.vertices, scene.mesh.faces, process=False)
    assert mesh.face_normals[mesh.triangles_center[:, 2] < 0.01, 2].min() > 0.9


def test_goal_on_another_storey_is_failure(tmp_path):
    scene = load_scene(write_scene(tmp_path, SCAN))
    assert [scene.find_goal_failure(z) for z in (0.0, 0.95, 3.0)] == ["left_course", None, "left_course"]


@pytest.mark.parametrize(
    ("scan", "waypoints", "expected_message"),
    [
        (convert_scan(0.001), STAIRWELL_WAYPOINTS, "the mesh seems to be in millimetres: set scale = 0.001"),
        (convert_scan(0.01), STAIRWELL_WAYPOINTS, "the mesh seems to be in centimetres: set scale = 0.01"),
        (convert_scan(is_y_up=True), STAIRWELL_WAYPOINTS, 'the mesh seems to have y up: set up = "y"'),
        (convert_scan(0.001, True), STAIRWELL_WAYPOINTS, 'scale = 0.001; the mesh seems to have y up: set up = "y"'),
        (convert_scan(0.001), [[0, 0, 0], [3900, 0, 900]], "set waypoints = [[0.0, 0.0, 0.0], [3.9, 0.0, 0.9]]"),
        (convert_scan(is_y_up=True), [[0, 0, 0], [3.9, 0.9, 0]], "waypoints seem to be in metres with y up"),
        (convert_scan(0.001), [[0, 0, 0], [3.9, 0, 2]], "if it is in millimetres, set scale = 0.001"),
        (
            SCAN,
            [[0, 0, 0], [3.9, 0, 1.5]],
            "[3.9, 0.0, 1.5] is off the surface: the nearest floor at that x and y has z = 0.9",
        ),
        (SCAN, [[0, 0, 0], [3.9, 5, 0.9]], "waypoints[1] = [3.9, 5.0, 0.9] is off the surface: there is no floor"),
        (SCAN, [[1.95, 0, 0.3], [3.9, 0, 0.9]], "the robot cannot stand at the start"),
    ],
)
def test_misplaced_mesh_names_cause(tmp_path, scan, waypoints, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        load_scene(write_scene(tmp_path, scan, waypoints=waypoints))


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"name": "empty"}, "there is no geometry"),
        ({"mesh": "scan.obj"}, "waypoints is missing"),
        ({"mesh": "scan.obj", "waypoints": STAIRWELL_WAYPOINTS}, "there is no mesh file"),
        ({"format_version": 2, "pieces": [FLAT]}, "upgrade cref"),
        ({"waypoint": [], "pieces": [FLAT]}, "unknown key 'waypoint'; the nearest is 'waypoints'"),
        ({"waypoints": [[0, 0], [1, 0]], "pieces": [FLAT]}, "waypoints[0] = [0, 0]; expected [x, y, z]"),
        ({"waypoints": [[0, 0, 0], [math.nan, 0, 0]], "pieces": [FLAT]}, "finite"),
        ({"waypoints": [[0, 0, 0], [0.2, 0, 0]], "pieces": [FLAT]}, "the path is 0.2 m long"),
        (
            {"waypoints": [[0, 0, 0], [3, 0, 0]], "pieces": [FLAT, STAIRS]},
            "the nearest floor at that x and y has z = 0.6",
        ),
        ({"scale": 0.001, "pieces": [FLAT]}, "scale applies only to a mesh"),
        ({"pieces": FLAT}, "in double brackets"),
        ({"pieces": [FLAT] * 201}, "the limit is 200"),
        ({"pieces": [{"type": "lift"}]}, "pieces[0].type = 'lift'; expected type to be one of flat"),
        ({"pieces": [{"type": "flat"}]}, "pieces[0].length is missing"),
        ({"pieces": [FLAT | {"waypoints": []}]}, "move it above the first [[pieces]]"),
        (
            {"pieces": [FLAT, STAIRS | {"riser_height": 170}]},
            "riser_height = 170: expected -1 to 1; lengths are in metres",
        ),
        ({"pieces": [FLAT, STAIRS, STAIRS]}, "put a flat piece between them"),
        ({"pieces": [FLAT, STAIRS | {"angle_deg": 90}]}, "pieces[1]: riser_count, tread_depth and angle_deg"),
        ({"pieces": [FLAT, {"type": "ramp", "length": 1}]}, "exactly one of rise and slope_deg"),
        ({"pieces": [FLAT, {"type": "wall", "start": [0, 1, 0], "end": [0, 1, 2]}]}, "the same x and y"),
        ({"pieces": [STAIRS]}, "begin with a longer flat piece"),
    ],
)
def test_invalid_scene_names_cause(tmp_path, keys, expected_message):
    with pytest.raises(InputError, match=f"scene.toml: .*{re.escape(expected_message)}"):
        load_scene(write_scene(tmp_path, **keys))
