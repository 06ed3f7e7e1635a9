import numpy as np
import pytest
from deployment_support import CAMERA, ControlLoopHarness, make_floor_image
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.deployment.camera.floor import estimate_mount_error
from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.camera.geometry import Intrinsics, Resampler
from cref_cli.errors import CrefError

D435 = Intrinsics(640, 480, 390.43, 390.43, 331.39, 242.19)
SOURCE_INTRINSICS = [
    D435,
    Intrinsics(848, 480, 380.0, 380.0, 423.5, 239.5),
    Intrinsics(1280, 800, 620.0, 620.0, 645.0, 395.0),
]


def render_scene(intrinsics):
    """A floor, with a box 0.6 m away in the lower left."""
    image = make_floor_image(
        size=(intrinsics.height, intrinsics.width),
        focal_lengths=(intrinsics.fy, intrinsics.fx),
        center_row=intrinsics.cy,
    )
    rows, columns = np.indices(image.shape)
    image[((columns - intrinsics.cx) / intrinsics.fx < -0.31) & ((rows - intrinsics.cy) / intrinsics.fy > 0.105)] = 0.6
    return image


@given(st.sampled_from(SOURCE_INTRINSICS), st.sampled_from([0.001, 0.00025]), st.booleans(), st.integers(0, 99))
def test_resampler_with_holes_matches_policy_view(intrinsics, meters_per_unit, upside_down, seed):
    pixels = np.rint(render_scene(intrinsics) / meters_per_unit).astype(np.uint16)
    pixels[np.random.default_rng(seed).random(pixels.shape) < 0.15] = 0
    if upside_down:
        pixels, intrinsics = (
            pixels[::-1, ::-1],
            intrinsics._replace(cx=intrinsics.width - 1 - intrinsics.cx, cy=intrinsics.height - 1 - intrinsics.cy),
        )
    resampled = Resampler(intrinsics, CAMERA, upside_down).resample_image(pixels, meters_per_unit)
    assert resampled.dtype == np.float32 and np.mean(resampled > 0) > 0.95
    error = np.abs(resampled.clip(max=2) - render_scene(Intrinsics.from_camera(CAMERA)).clip(max=2))[resampled > 0]
    assert error.max() < 0.03 and np.median(error) < 0.002


def test_resampler_distinguishes_holes_from_far_pixels():
    pixels = np.full((480, 640), 1.5, np.float32)
    pixels[:, 100:150], pixels[:, 200:250], pixels[:, 300:350], pixels[:, 400:450] = 0, np.nan, -np.inf, np.inf
    resampled = Resampler(D435, CAMERA, False).resample_image(pixels, 1.0)
    assert set(np.unique(resampled)) == {0.0, 1.5, 100.0}
    assert resampled[20, [11, 21, 31, 41]].tolist() == [0, 0, 0, 100]


def test_resampler_with_narrow_lens_raises():
    with pytest.raises(CrefError, match="55 by 43 degrees, but the policy needs 79 by 64"):
        Resampler(Intrinsics(640, 480, 615.0, 615.0, 320.0, 240.0), CAMERA, False)


@pytest.mark.parametrize("fov_deg", [(91, 60), (86, 55)])
def test_real_head_camera_is_accepted_for_view_of_86_by_62_degrees(fov_deg):
    (fx, fy), policy_focal = [640, 360] / np.tan(np.radians(fov_deg) / 2), [32, 24] / np.tan(np.radians([43, 31]))
    camera = CAMERA.model_copy(update=dict(zip(("fx", "fy"), policy_focal, strict=True)))
    image = Resampler(Intrinsics(1280, 720, fx, fy, 638.5, 360.5), camera, True).resample_image(
        np.ones((720, 1280)), 1.0
    )
    assert image[4:-4].all() and not image[0].any()


@pytest.mark.parametrize("source_hz", [19, 25, 30])
@pytest.mark.parametrize("policy_hz", [10, 20])
def test_head_camera_rates_pass_frame_rate_check(harness, source_hz, policy_hz):
    camera = CAMERA.model_copy(update={"hz": policy_hz})
    harness.controller.metadata = harness.controller.metadata.model_copy(update={"camera": camera})
    harness.depth_selector, harness.frame_period_s = (
        DepthFrameSelector(harness.depth_selector._source, camera),
        1 / source_hz,
    )
    assert not {"frame rate", "depth"} & harness.run_robot_checks().keys()


def test_selector_at_20_hz_picks_frame_nearest_latency(harness):
    harness.frame_age_s, frame_ages_s, update_steps = 0.003, [], []
    for step in range(501):
        harness.now_s += 0.02
        if harness.depth_selector.update_frame(harness.now_s) and step:
            frame_ages_s.append(harness.now_s - harness.depth_selector.timestamp_s)
            update_steps.append(step)
    assert len(frame_ages_s) == 200 and set(np.diff(update_steps)) == {2, 3}
    assert np.abs(np.array(frame_ages_s) - 0.02).max() <= 1 / 120 + 1e-9


@given(st.floats(18, 40), st.floats(0.6, 0.9), st.integers(0, 99))
def test_mount_estimate_with_clutter_recovers_pose(pitch, height, seed):
    harness, rng = ControlLoopHarness(), np.random.default_rng(seed)
    harness.joint_pos = harness.controller.default_pose_command.position
    image = make_floor_image(height, pitch) * rng.normal(1, 0.004, (48, 64))
    image[:, :12], image[rng.random(image.shape) < 0.1] = 0.5, 0
    mount_error = estimate_mount_error(image, harness.read_state(), CAMERA, harness.controller.robot)
    assert (mount_error.pitch_deg, mount_error.roll_deg) == pytest.approx((pitch - 25, 0), abs=0.5)
    assert mount_error.height_m == pytest.approx(height - 0.741, abs=0.01)
