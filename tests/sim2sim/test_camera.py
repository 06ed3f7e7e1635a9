"""The ray camera against trigonometry, the mount check and the training camera."""

import numpy as np
import pytest
import torch
from deployment_support import CAMERA, PRETRAINED_ONNX_PATH, make_controller, make_floor_image
from scipy.spatial.transform import Rotation
from sim2sim.helpers import DEFAULT_POSE_COMMAND, MJCF_PATHS, make_simulated_robot
from support import CPU, ROBOT, TRAINING_ROBOT

from cref_cli.config.loading import load_profile
from cref_cli.deployment.camera.floor import estimate_mount_error
from cref_cli.deployment.camera.geometry import Intrinsics, Resampler
from cref_cli.evaluation.sim2sim_terrains import build_course_terrain
from cref_cli.export.loading import load_policy
from cref_cli.sensors.depth import DepthCamera
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sensors.kinematics import Kinematics
from cref_cli.sim2sim.camera import RayCamera
from cref_cli.terrains.batch import TerrainBatch


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
def test_floor_depth_matches_trigonometry(mjcf_path):
    robot = make_simulated_robot(mjcf_path, yaw=0.7)
    (frame,) = RayCamera(robot, CAMERA).poll_frames()
    assert frame.timestamp_s == -0.02 and frame.get_image() == pytest.approx(make_floor_image().clip(max=2), abs=0.003)


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
def test_mount_error_of_head_camera_accounts_for_bent_waist(mjcf_path):
    head_camera = load_profile("x2-stock-camera").camera
    fx, fy = head_camera.focal_lengths
    camera = CAMERA.model_copy(update=head_camera.model_dump(exclude={"fov_deg"}) | {"fx": fx, "fy": fy})
    joint_pos = DEFAULT_POSE_COMMAND.position + 0.1 * ROBOT.get_joint_mask("waist", "head")
    robot = make_simulated_robot(mjcf_path, joint_pos=joint_pos, sole_height=0.1)
    depth = RayCamera(robot, camera).render_depth(robot.data.qpos)
    mount_error = estimate_mount_error(depth, robot.read_state(), camera, ROBOT)
    assert mount_error == pytest.approx((0, 0, 0.1), abs=0.02) and mount_error.height_m == pytest.approx(0.1, abs=0.003)


@pytest.mark.slow
def test_deployment_matches_training_depth_and_joint_targets():
    policy, controller = load_policy(PRETRAINED_ONNX_PATH), make_controller(PRETRAINED_ONNX_PATH)
    camera, terrain, rng = controller.metadata.camera, build_course_terrain("stairs-18x30"), np.random.default_rng(0)
    joint_pos = DEFAULT_POSE_COMMAND.position + rng.uniform(-0.15, 0.15, 31) * ROBOT.get_joint_mask("legs", "waist")
    robot = make_simulated_robot(terrain=terrain, joint_pos=joint_pos, x=0.3, y=0.9)
    robot.root_pose[3:] = Rotation.from_euler("zyx", [0.4, 0.1, -0.1]).as_quat(scalar_first=True)
    robot.root_velocity[:], robot.data.qvel[6:] = rng.normal(size=6), rng.normal(size=31)

    launcher, terrain_ids = KernelLauncher(CPU, 1), torch.zeros(1, dtype=torch.int32)
    training_camera = DepthCamera(policy.profile.camera, TRAINING_ROBOT, TerrainBatch([terrain], CPU), launcher)
    link_poses = Kinematics(TRAINING_ROBOT, launcher).compute_link_poses(
        torch.tensor(robot.data.qpos[None, :22]).float()
    )
    camera_pose = training_camera.compute_pose(*link_poses)
    expected_depth = training_camera.render_depth(terrain_ids, *camera_pose, *link_poses)[0].numpy()
    depth = RayCamera(robot, camera).render_depth(robot.data.qpos)
    assert np.mean(np.abs(depth - expected_depth) < 1e-3) > 0.995 and depth.std() > 0.2

    vga_camera = camera.model_copy(update={"width": 640, "height": 480, "fx": 384.0, "fy": 384.0, "max_range": 10.0})
    pixels = np.rint(RayCamera(robot, vga_camera).render_depth(robot.data.qpos) * 1000).astype(np.uint16)
    pixels[(rng.random(pixels.shape) < 0.1) | (pixels == 10_000)] = 0
    resampler = Resampler(Intrinsics.from_camera(vga_camera), camera, False)
    resampled_depth = resampler.resample_image(pixels, 0.001).clip(max=camera.max_range)
    assert np.mean(np.abs(resampled_depth - expected_depth)[expected_depth < camera.max_range] < 0.015) > 0.98

    state, command = robot.read_state(), np.array([0.6, -0.1, 0.3])
    joints = [robot.data.joint(joint.name) for joint in TRAINING_ROBOT.leg_joints]
    leg_joint_pos, leg_joint_vel = [joint.qpos[0] for joint in joints], [joint.qvel[0] for joint in joints]
    inputs = [state.gyro, state.gravity, command, leg_joint_pos, leg_joint_vel, depth]
    expected_targets = policy(*(torch.tensor(np.float32(value))[None] for value in inputs), policy.create_state())[0]
    controller.command = command  # The rate limit has already reached the command.
    assert controller.step(state, command, depth)[0].position[:12] == pytest.approx(
        expected_targets[0].numpy(), abs=1e-4
    )
