import imageio.v3 as imageio
import numpy as np
import pytest
import torch

from cref_cli.terrains.builder import TerrainBuilder
from cref_cli.viewer.session import PlaybackSession
from cref_cli.viewer.video import ChaseCamera, render_frames
from cref_cli.viewer.video_options import NAMED_VIEWPOINTS, Viewpoint


@pytest.mark.slow
@pytest.mark.parametrize("filename", ["walk é.mp4", "walk.gif"])
def test_video_without_display_shows_moving_robot(cli, checkpoint_file, tmp_path, monkeypatch, filename):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert cli("play", checkpoint_file, "--video", filename, "--seconds", 0.2).code == 0
    frames = np.array(list(imageio.imiter(tmp_path / filename)))[..., :3].astype(int)
    assert frames.shape == (5, 400, 640, 3)
    robot_mask = frames[..., 0] - frames[..., 2] > 60
    robot_mask[:, :130, :140] = False  # The depth inset.
    assert 0.02 < robot_mask.mean() < 0.15 and (robot_mask[0] != robot_mask[-1]).any()
    inset_blue = frames[0, 10:100, 10:130, 2]
    assert inset_blue[0].mean() > inset_blue[-1].mean() + 50, "the floor is nearer, so less blue, in the bottom row"


@pytest.mark.slow
def test_mp4_has_requested_size_and_viewpoint(cli, tmp_path):
    robot_heights = {}
    for viewpoint in ("side", "-90,5,5.6"):
        options = ["--size", "640x202", "--viewpoint", viewpoint, "--terrain", "flat", "--seconds", 0.1]
        assert cli("play", "x2", "--video", "walk.mp4", *options).code == 0
        frame = next(imageio.imiter(tmp_path / "walk.mp4")).astype(int)
        assert frame.shape == (202, 640, 3)
        robot_heights[viewpoint] = np.ptp(np.nonzero(frame[:, 100:, 0] - frame[:, 100:, 2] > 60)[0])
    assert robot_heights["side"] / robot_heights["-90,5,5.6"] == pytest.approx(2, rel=0.15)


@pytest.mark.slow
def test_top_view_shows_dark_line_at_each_riser(create_session, appearance):
    session = create_session("all", "hard")
    frame = ChaseCamera(session, appearance, (640, 400), Viewpoint(-90, 90, 8.0)).render_frame()
    is_dark = frame[250].max(-1) < 170  # With the fog at 8 m, treads are about 225 and risers about 190.
    edge_columns = np.flatnonzero(is_dark)
    base_x, _, base_z = session.capture_snapshot().pose[:3]
    focal_length = 200 / np.tan(np.radians(20))
    for index, riser_x in enumerate(session.terrain.obstacles[0].edges):
        expected_column = 319.5 + focal_length * (riser_x - base_x - 0.3) / (8 + base_z - 0.02 - 0.2 * (index + 1))
        assert np.abs(edge_columns - expected_column).min() < 2
    assert is_dark.mean() < 0.1


@pytest.mark.slow
def test_rendering_does_not_change_observations_or_motion(create_session, appearance):
    rendered_session, reference_session = create_session("all", "hard"), create_session("all", "hard")
    camera = ChaseCamera(rendered_session, appearance, (640, 128), NAMED_VIEWPOINTS["front"])
    assert len(list(render_frames(rendered_session, camera, 0.2))) == 5
    for _ in range(10):
        reference_session.runner.step()
    assert torch.equal(rendered_session.env.observation.depth, reference_session.env.observation.depth)
    assert torch.equal(rendered_session.env.robot_data.pose, reference_session.env.robot_data.pose)


@pytest.mark.parametrize(
    "options",
    [
        ["--video", "walk.avi"],
        ["--seconds", "nan"],
        ["--speed", "nan"],
        *(["--size", size] for size in ("", "640", "641x400", "64x64", "9000x400")),
        *(["--viewpoint", view] for view in ("", "left", "30", "nan,10", "0,91", "0,10,0", "0,10,3,4")),
    ],
)
def test_play_names_invalid_option(cli, options):
    result = cli("play", "x2", "--video", "walk.gif", *options)
    assert (result.code, options[0] in result.err) == (2, True)


def test_video_options_require_video(cli):
    result = cli("play", "x2", "--viewpoint", "side")
    assert result.code == 2 and "only to --video" in result.err


@pytest.mark.slow
def test_top_view_shows_dark_line_along_rotated_box(shipped_policy, appearance):
    builder = TerrainBuilder()
    builder.add_box(2.0, 0.0, (1.0, 4.0, 0.01), rotation=(0.0, 0.0, np.pi / 4))
    profile, robot, terrain = shipped_policy.profile, shipped_policy.robot, builder.build_terrain(5.0)
    session = PlaybackSession(shipped_policy.actor, profile, robot, terrain, 0.5, 0)
    frame = ChaseCamera(session, appearance, (320, 200), Viewpoint(-90, 90, 6.0)).render_frame()
    edge_columns = [np.flatnonzero(frame[row].max(-1) < 180).max() for row in (80, 100)]
    assert edge_columns[1] - edge_columns[0] == pytest.approx(20, abs=1)
