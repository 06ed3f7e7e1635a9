from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import CPU, NOMINAL_OVERRIDES, TRAINING_ROBOT, make_test_env, make_test_profile

from cref_cli.sensors.depth import DepthCamera
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sensors.kinematics import Kinematics
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.builder import build_flat_terrain


@pytest.mark.parametrize(("link", "num_threads"), [("pelvis", 1), ("head_pitch_link", 2)])
def test_depth_in_every_pixel_matches_mujoco_ray_caster(terrains, build_reference_scene, link, num_threads):
    config, rng = make_test_profile(f"camera.link={link}").camera, np.random.default_rng(1)
    launcher, num_envs = KernelLauncher(CPU, num_threads), 200
    camera = DepthCamera(config, TRAINING_ROBOT, TerrainBatch(terrains, CPU), launcher)
    poses = np.zeros((num_envs, 22))
    poses[:, :3] = rng.uniform([0, -0.4, 0.7], [1.0, 0.4, 1.0], (num_envs, 3))
    poses[:, 3:7] = Rotation.from_rotvec(rng.normal(0, 0.25, (num_envs, 3))).as_quat(scalar_first=True)
    poses[:, 7:] = rng.normal(0, 0.1, (num_envs, 15))
    poses[:, 7], poses[:, 10] = rng.uniform(-1.9, -0.8, num_envs), rng.uniform(0, 1.2, num_envs)  # A leg in view.
    terrain_ids = (torch.arange(num_envs) % len(terrains)).int()
    link_poses = Kinematics(TRAINING_ROBOT, launcher).compute_link_poses(torch.tensor(poses, dtype=torch.float32))
    camera_pos_w, camera_rot_w = camera.compute_pose(*link_poses)
    for _ in range(2):  # The first launch of a kernel is never split across threads.
        depth = camera.render_depth(terrain_ids, camera_pos_w, camera_rot_w, *link_poses).numpy()

    (fx, fy), (v, u) = config.focal_lengths, np.mgrid[:48, :64]
    rays = np.stack([np.ones(u.shape), (31.5 - u) / fx, (23.5 - v) / fy], -1).reshape(-1, 3)
    scenes = [build_reference_scene(terrain, has_robot_shapes=True) for terrain in terrains]
    robot_pixel_count = 0
    for env_id in range(0, num_envs, 17):
        model, data = scenes[env_id % len(terrains)]
        data.qpos[:] = poses[env_id]
        mujoco.mj_forward(model, data)
        geom_id, origin = np.zeros(1, np.int32), camera_pos_w[env_id].double().numpy()
        expected_depth = np.full(len(rays), config.max_range)
        for pixel, ray in enumerate(rays @ camera_rot_w[env_id].double().numpy().T):
            if 0 <= (distance := mujoco.mj_ray(model, data, origin, ray, None, True, -1, geom_id)) < config.max_range:
                expected_depth[pixel] = distance
                robot_pixel_count += model.geom_bodyid[geom_id[0]] > 0
        np.testing.assert_allclose(depth[env_id].ravel(), expected_depth, atol=1e-3)
    assert robot_pixel_count > 500 or link != "pelvis"


def test_depth_in_nominal_pose_is_analytic_floor_without_self_occlusion():
    env = make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES)
    config = env.profile.camera
    height, pitch = float(env.robot_data.sim_state.base_pos_w[0, 2]) + config.position[2], np.radians(25)
    downward_slope = np.sin(pitch) + (np.arange(48) - 23.5) / (24 / np.tan(np.radians(32))) * np.cos(pitch)
    floor_depth = np.minimum(np.where(downward_slope > 0, height / downward_slope, np.inf), config.max_range)
    expected_image = np.tile(floor_depth[:, None], 64) / config.max_range - 0.5
    np.testing.assert_allclose(env.observation.depth[0], expected_image, atol=1e-4)


@pytest.mark.slow
def test_depth_frames_at_20_hz_show_pose_delayed_by_latency():
    overrides = [f"randomization.depth_latency_range_s=[{latency_s}, {latency_s}]" for latency_s in (0.0, 0.02, 0.04)]
    envs = [make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES, override) for override in overrides]
    new_frame_flags, undelayed_frames = [], []
    for _ in range(25):
        for env in envs:
            env.step(torch.full((1, 12), 0.5))
        new_frame_flags.append(envs[0].observation.is_new_frame)
        undelayed_episode = replace(envs[0].episode, frame_pose=envs[0].robot_data.pose)
        undelayed_frames.append(envs[0].camera.render_depth(undelayed_episode))
    assert new_frame_flags == [False, False, True, False, True] * 5
    assert (undelayed_frames[-1] - undelayed_frames[-2]).abs().max() > 0.01
    for delay_steps, env in enumerate(envs):
        torch.testing.assert_close(env.depth_m, undelayed_frames[-1 - delay_steps], atol=1e-4, rtol=0)
