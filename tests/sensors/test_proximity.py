import mujoco
import numpy as np
import pytest
import torch
from support import CPU, TRAINING_ROBOT

from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sensors.kinematics import Kinematics
from cref_cli.sensors.proximity import MAX_DISTANCE, ShinProximitySensor
from cref_cli.terrains.batch import TerrainBatch


@pytest.mark.parametrize("terrain_id", range(4))
def test_shin_distances_match_mujoco_geom_distances(terrains, build_reference_scene, terrain_id):
    rng, launcher, terrain = np.random.default_rng(terrain_id), KernelLauncher(CPU, 1), terrains[terrain_id]
    model, data = build_reference_scene(terrain, has_robot_shapes=True)
    sensor = ShinProximitySensor(TRAINING_ROBOT, TerrainBatch(terrains, CPU), launcher)
    kinematics, in_range_count = Kinematics(TRAINING_ROBOT, launcher), 0
    for _ in range(60):
        data.qpos[:3] = terrain.obstacles[0].edges[0] + rng.uniform(-0.4, 0.1), 0, rng.uniform(0.5, 0.7)
        data.qpos[7:] = rng.uniform(-0.6, 0.6, len(TRAINING_ROBOT.joints))
        mujoco.mj_forward(model, data)
        link_poses = kinematics.compute_link_poses(torch.tensor(data.qpos[None]).float())
        distances = sensor.compute_distances(torch.tensor([terrain_id]).int(), *link_poses)
        for side, distance in zip(("left", "right"), distances[0], strict=True):
            shin_geom_id = model.body(f"{side}_knee_link").geomadr[0]
            expected_distance = min(
                mujoco.mj_geomDistance(model, data, shin_geom_id, box_geom_id, MAX_DISTANCE, None)
                for box_geom_id in range(model.body_geomnum[0])
            )
            in_range_count += 0 < expected_distance < MAX_DISTANCE
            assert max(distance, 0) == pytest.approx(max(expected_distance, 0), abs=2e-3)
    assert in_range_count > 20
