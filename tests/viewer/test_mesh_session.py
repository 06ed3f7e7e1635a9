import imageio.v3 as imageio
import numpy as np
import pytest
from deployment_support import PRETRAINED_ONNX_PATH, make_controller
from scene_support import EXAMPLE_DIRECTORY, build_stairwell_scan, write_scene

from cref_cli.config.loading import load_profile
from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.terrains.scenes.loading import load_scene
from cref_cli.viewer.browser import BrowserViewer
from cref_cli.viewer.mesh_session import MeshSession
from cref_cli.viewer.session import CUSTOM_TERRAIN_TYPE

pytestmark = pytest.mark.slow


def test_viewer_drives_and_restarts_robot_on_mesh(appearance):
    controller, scene = make_controller(PRETRAINED_ONNX_PATH), load_scene(EXAMPLE_DIRECTORY / "porch.toml")
    profile, _ = apply_protocol(load_profile(), ["termination.episode_length_s=1.5"])
    session = MeshSession(controller, profile, scene, 0.7, 0)
    viewer = BrowserViewer(lambda *_: session, appearance, controller.metadata, CUSTOM_TERRAIN_TYPE, "hard", 0)
    try:
        for _ in range(71):
            viewer.update()
        assert session.get_velocity()[0] > 0.3 and session.capture_snapshot().leg_loads.max() > 0.1
        left_speed = session.get_velocity()[1]
        session.push_robot(0.0, 0.5)
        assert session.get_velocity()[1] - left_speed == pytest.approx(0.5)
        for _ in range(6):
            viewer.update()
        assert session.completed_count == 1 and abs(session.get_velocity()[0]) < 0.2
    finally:
        viewer.server.stop()


def test_video_shows_robot_through_wall_of_scan(cli, tmp_path):
    scan = build_stairwell_scan(500)
    wall = {"type": "wall", "start": [-1, -1.2, 0], "end": [3, -1.2, 0], "height": 3}
    options = ["--video", "walk.gif", "--seconds", 0.1, "--size", "256x160"]
    assert cli("play", "x2", "--scene", write_scene(tmp_path, scan, pieces=[wall]), *options).code == 0
    frame = imageio.imread(tmp_path / "walk.gif", index=0)[:, 64:, :3].astype(int)
    assert np.mean(frame[..., 0] - frame[..., 2] > 60) > 0.005, "the robot is orange"


def test_play_refuses_stairs_with_terrain(cli):
    result = cli("play", "x2", "--stairs", "17x28", "--terrain", "gap")
    assert result.code == 2 and "replace --terrain" in result.err
