import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import CPU

from cref_cli.sensors.heights import HeightScanner
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.builder import TerrainBuilder


@pytest.mark.parametrize("terrain_id", range(4))
def test_scan_heights_match_vertical_mujoco_rays(terrains, build_reference_scene, terrain_id):
    rng = np.random.default_rng(terrain_id)
    pattern, origin_w, yaw = rng.uniform(-1.2, 1.2, (200, 2)), np.array([2.0, 0.1, 1.5]), 0.4
    scanner = HeightScanner(torch.tensor(pattern).float(), TerrainBatch(terrains, CPU), KernelLauncher(CPU, 1))
    heights = scanner.scan_heights(
        torch.tensor([terrain_id]).int(), torch.tensor(origin_w).float()[None, None], torch.tensor([[yaw]])
    )
    model, data = build_reference_scene(terrains[terrain_id], has_robot_shapes=False)
    mujoco.mj_forward(model, data)
    points = origin_w + Rotation.from_euler("z", yaw).apply(np.c_[pattern, np.full(200, 5.0)])
    direction = np.array([0.0, 0.0, -1.0])
    expected_heights = [5.0 - mujoco.mj_ray(model, data, point, direction, None, True, -1, None) for point in points]
    np.testing.assert_allclose(heights[0, 0], expected_heights, atol=1e-5)


@pytest.mark.parametrize("box_yaw", [0.0, 0.5])
def test_scan_heights_with_edge_slope_descend_linearly_from_edge(box_yaw):
    builder = TerrainBuilder()
    builder.add_flat(1.0)
    builder.add_box(1.0 + 0.5 / np.cos(box_yaw), 0.0, (1.0, 3.0, 0.2), rotation=(0, 0, box_yaw))
    x = np.linspace(0.85, 1.05, 21)
    pattern, terrains = torch.tensor(np.c_[x, 0 * x]).float(), TerrainBatch([builder.build_terrain(1.0)], CPU)
    scanner = HeightScanner(pattern, terrains, KernelLauncher(CPU, 1), edge_slope=2.5)
    heights = scanner.scan_heights(torch.zeros(1).int(), torch.zeros(1, 1, 3), torch.zeros(1, 1))
    np.testing.assert_allclose(heights[0, 0], np.interp(x, [1 - 0.08 / np.cos(box_yaw), 1.0], [0.0, 0.2]), atol=1e-4)


def test_scan_heights_ignore_overhead_part_of_ramp():
    builder = TerrainBuilder()
    builder.add_world_box((2.0, 0.0, 1.1), (4.0, 1.0, 0.02), (0.0, -0.4, 0.0))
    pattern, terrains = torch.tensor([[1.5, 0.0], [2.5, 0.0]]), TerrainBatch([builder.build_terrain(1.0)], CPU)
    scanner = HeightScanner(pattern, terrains, KernelLauncher(CPU, 1))
    heights = scanner.scan_heights(torch.zeros(1).int(), torch.zeros(1, 1, 3), torch.zeros(1, 1))
    np.testing.assert_allclose(heights[0, 0], [1.1 - 0.5 * np.tan(0.4) + 0.01 / np.cos(0.4), 0.0], atol=1e-4)
