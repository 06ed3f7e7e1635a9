import numpy as np
import pytest

from cref_cli.export.metadata import build_metadata
from cref_cli.viewer.scene import compute_frustum_corners


def test_frustum_matches_camera_mount_and_field_of_view(shipped_policy):
    robot = shipped_policy.robot
    mount = {"link": "pelvis", "position": (0.1, 0.0, 0.2), "pitch_deg": 90.0}
    intrinsics = {"width": 64, "height": 48, "fx": 32.0, "fy": 48.0}
    camera = build_metadata(shipped_policy.profile, robot, 0).camera.model_copy(update=mount | intrinsics)
    facing_y = [0.5**0.5, 0, 0, 0.5**0.5]
    corners = compute_frustum_corners(robot, camera, np.array([1, 2, 3, *facing_y] + [0] * len(robot.joints)))
    expected_offsets = [(0, 0, 0), (-0.6, 0.3, -0.6), (0.6, 0.3, -0.6), (0.6, -0.3, -0.6), (-0.6, -0.3, -0.6)]
    assert corners == pytest.approx(np.add(expected_offsets, (1, 2.1, 3.2)))
