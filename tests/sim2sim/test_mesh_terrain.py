import mujoco
import numpy as np
import pytest
from deployment_support import make_controller
from scene_support import build_stairwell_scan, write_scene
from sim2sim.helpers import DEFAULT_POSE_COMMAND, MJCF_PATHS, make_simulated_robot

from cref_cli.sim2sim.camera import RayCamera
from cref_cli.sim2sim.gantry import Gantry
from cref_cli.terrains.scenes.loading import load_scene


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return load_scene(write_scene(tmp_path_factory.mktemp("scene"), build_stairwell_scan(2000, noise_std=0.0)))


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
def test_dropped_robot_lands_on_floor_inside_concave_mesh(scene, mjcf_path):
    robot = make_simulated_robot(mjcf_path, scene, x=4.5, sole_height=1.3)
    robot.send_command(DEFAULT_POSE_COMMAND)
    robot.step_simulation(0.2)
    assert robot.data.ncon == 0, "the robot is inside the convex hull, which must not collide"
    robot.step_simulation(0.2)
    assert robot.get_min_sole_height() == pytest.approx(0.9, abs=0.01)
    assert robot.compute_body_contact_fraction() == 0


def test_fallen_robot_has_body_contact_with_mesh(scene):
    robot = make_simulated_robot(terrain=scene)
    robot.step_simulation(3.0)
    assert robot.compute_body_contact_fraction() > 0.3


def test_step_without_flex_update_equals_mj_step(scene):
    robot, reference_robot = (make_simulated_robot(terrain=scene, sole_height=0.02) for _ in range(2))
    robot.step_simulation(0.2)
    mujoco.mj_step(reference_robot.model, reference_robot.data, 200)
    assert robot.data.ncon > 0
    np.testing.assert_array_equal(robot.data.qpos, reference_robot.data.qpos)


def test_depth_of_mesh_equals_depth_of_same_boxes(scene, tmp_path):
    stairs = {"type": "stairs", "riser_height": 0.15, "tread_depth": 0.3, "riser_count": 6}
    walls = [{"type": "wall", "start": [-1, y, 0], "end": [6, y, 0], "height": 3.2} for y in (-0.95, 0.95)]
    box_scene = load_scene(write_scene(tmp_path, pieces=[{"type": "flat", "length": 1.5}, stairs, *walls]))
    robots = [make_simulated_robot(terrain=terrain, x=0.8, yaw=0.3) for terrain in (scene, box_scene)]
    camera_info = make_controller().metadata.camera
    depth, expected_depth = (RayCamera(robot, camera_info).render_depth(robot.data.qpos) for robot in robots)
    assert np.ptp(expected_depth) > 0.5
    np.testing.assert_allclose(depth, expected_depth, atol=1e-4)


def test_gantry_suspends_robot_above_start_pose(scene):
    robot = make_simulated_robot(terrain=scene)
    Gantry(robot, DEFAULT_POSE_COMMAND.position, (4.5, 0.2, 3.0, 0.9))
    assert [*robot.root_pose[:2], robot.get_yaw(), robot.get_min_sole_height()] == pytest.approx([4.5, 0.2, 3.0, 0.94])
