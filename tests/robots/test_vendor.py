import numpy as np
import pytest
from deployment_support import requires_shared_files
from robot_support import SHARED_DIRECTORY, import_biped

from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.robot import JointCommand
from cref_cli.errors import InputError
from cref_cli.robots.model import load_robot_model
from cref_cli.sim2sim.camera import RayCamera
from cref_cli.sim2sim.model import build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.terrains.builder import build_flat_terrain


def simulate_nominal_pose(robot, mjcf_path, duration_s=0.3):
    simulated = SimulatedRobot(build_model(robot, build_flat_terrain(), mjcf_path), robot)
    command = JointCommand(*np.array([(joint.nominal, joint.kp, joint.kd) for joint in robot.joints]).T)
    simulated.reset_pose(command.position)
    simulated.send_command(command)
    simulated.step_simulation(duration_s)
    return simulated


def assert_moves_like_robot_file(robot, mjcf_path):
    actual, expected = (simulate_nominal_pose(robot, path) for path in (mjcf_path, None))
    np.testing.assert_allclose(actual.get_support_positions(), expected.get_support_positions(), atol=0.005)
    np.testing.assert_allclose(actual.read_state().joint_pos, expected.read_state().joint_pos, atol=0.03)


@pytest.mark.slow
@requires_shared_files
@pytest.mark.parametrize(
    ("name", "path"), [("g1", "g1/scene_mjx.xml"), ("g1", "g1/g1_mjx.xml"), ("x2-ultra-n", "x2_ultra_n/scene.xml")]
)
def test_vendor_model_on_terrain_moves_like_shipped_robot(name, path):
    assert_moves_like_robot_file(load_robot_model(name), SHARED_DIRECTORY / path)


@pytest.mark.slow
@requires_shared_files
def test_g1_camera_sees_same_image_in_both_models():
    mount = {"link": "torso_link", "position": (0.0576, 0.0175, 0.4299), "pitch_deg": 55}
    camera = CameraInfo(**mount, width=64, height=48, fx=38.8, fy=38.4, max_range=3, hz=20, latency_s=0)
    robots = (
        simulate_nominal_pose(load_robot_model("g1"), p, 0) for p in (SHARED_DIRECTORY / "g1/scene_mjx.xml", None)
    )
    actual, expected = (RayCamera(robot, camera).render_depth(robot.data.qpos) for robot in robots)
    assert expected.min() < 0.5, "the chest must be in view"
    assert np.mean(np.abs(actual - expected) > 0.02) < 0.01


def test_vendor_model_with_renamed_and_reversed_joints_moves_like_robot_file(tmp_path):
    assert_moves_like_robot_file(import_biped(tmp_path).robot, tmp_path / "mini.xml")


def test_vendor_model_with_other_foot_frame_raises_input_error(tmp_path):
    robot = import_biped(tmp_path).robot
    path = tmp_path / "mini.xml"
    path.write_text(path.read_text().replace('name="sole_L" pos="0 0 -0.16"', 'name="sole_L" pos="0 0 -0.21"'))
    with pytest.raises(InputError, match=r"the frame of left_sole differs .* by 0\.050 m"):
        build_model(robot, build_flat_terrain(), path)
