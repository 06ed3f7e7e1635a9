import numpy as np
import pytest
import torch
from support import CPU

from cref_cli.config.loading import load_profile
from cref_cli.sensors.footholds import REJECTED_COORDINATE, FootholdDetector
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.builder import TerrainBuilder

CONFIG = load_profile("x2-paper").foothold


def detect_candidates(terrain, foot_pos_w, forward_command, yaw=0.0, config=CONFIG):
    """Return the left foot's candidates, shape (candidate_count, 2), and its point cloud, shape (num_points, 3)."""
    detector = FootholdDetector(config, TerrainBatch([terrain], CPU), KernelLauncher(CPU, 1))
    candidates = torch.full((1, 2, detector.window_count, 2), 7.0)
    scan_arguments = (torch.zeros(1).int(), torch.tensor([[foot_pos_w] * 2]).float(), torch.full((1, 2), yaw))
    detector.update_candidates(
        candidates, torch.tensor([[True, False]]), *scan_arguments, torch.tensor([forward_command])
    )
    assert (candidates[0, 1] == 7).all(), "a foot outside update_mask keeps its candidates"
    points = torch.cat([detector.scanner.pattern, detector.scanner.scan_heights(*scan_arguments)[0, 0, :, None]], 1)
    return candidates[0, 0][candidates[0, 0, :, 0] != REJECTED_COORDINATE].numpy(), points.double().numpy()


@pytest.mark.parametrize("seed", range(9))
def test_candidates_match_paper_equations(terrains, seed):
    rng = np.random.default_rng(seed)
    speed, foot_pos_w, yaw = rng.uniform(0, 1), [rng.uniform(0.3, 1.0), 0, 0], rng.uniform(-0.3, 0.3)
    candidates, points = detect_candidates(terrains[seed % 3], foot_pos_w, speed, yaw)
    assert points.shape == (60 * 5, 3)
    rows, expected_candidates = points[points[:, 0] >= 0.5 * speed].reshape(-1, 5, 3), []
    for first_row in range(0, len(rows) - 11, 2):
        window = rows[first_row : first_row + 12].reshape(-1, 3)
        eigenvalues, eigenvectors = np.linalg.eigh(np.cov(window.T, bias=True))
        roughness, mean = max(eigenvalues[0], 0) ** 0.5, window.mean(0)
        if roughness < CONFIG.max_roughness and abs(eigenvectors[2, 0]) > CONFIG.min_normal_z and mean[2] > -0.5:
            expected_candidates.append(mean[[0, 2]])
    np.testing.assert_allclose(candidates, np.reshape(expected_candidates, (-1, 2)), atol=1e-5)


def test_candidates_on_stairs_are_at_tread_centers():
    builder = TerrainBuilder()
    builder.add_flat(0.2)
    builder.add_stairs([0.2] * 6, 0.3)
    candidates, _ = detect_candidates(builder.build_terrain(1.0), [0, 0, 0], 0.4)
    assert set(np.round(candidates[:, 1].astype(float), 3)) == {0.2, 0.4, 0.6}
    assert np.abs((candidates[:, 0] - 0.2) % 0.3 - 0.15).max() <= 0.04


def test_candidates_before_gap_start_on_far_side():
    builder = TerrainBuilder()
    builder.add_flat(0.3)
    builder.add_gap(0.5)
    candidates, _ = detect_candidates(builder.build_terrain(1.0), [0, 0, 0], 0.4)
    assert candidates[:, 0].min() == pytest.approx(0.92, abs=0.021)


def test_candidates_with_lower_min_normal_z_include_ramp_but_no_stair_edge():
    config, ramp_builder = CONFIG.model_copy(update={"min_normal_z": 0.88}), TerrainBuilder()
    ramp_builder.add_ramp(2.0, 2.0 * np.tan(np.radians(25)))
    ramp = ramp_builder.build_terrain(1.0)
    assert len(detect_candidates(ramp, [0, 0, 0], 0.4)[0]) == 0
    candidates, _ = detect_candidates(ramp, [0, 0, 0], 0.4, config=config)
    assert len(candidates) == 20
    np.testing.assert_allclose(candidates[:, 1], candidates[:, 0] * np.tan(np.radians(25)), atol=1e-4)
    for riser_height in (0.02, 0.05, 0.2):
        builder = TerrainBuilder()
        builder.add_flat(0.2)
        builder.add_stairs([riser_height] * 6, 0.3)
        candidates, _ = detect_candidates(builder.build_terrain(1.0), [0, 0, 0], 0.4, config=config)
        assert np.abs((candidates[:, 0] - 0.2) % 0.3 - 0.15).max() <= 0.04
