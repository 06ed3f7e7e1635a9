"""Which depth frames stop the robot, and which must not."""

import numpy as np
import pytest
from deployment_support import CAMERA, make_floor_image

from cref_cli.deployment.camera.frame_selector import DepthFrame, DepthFrameSelector
from cref_cli.deployment.camera.geometry import Intrinsics, Resampler, compute_pixel_rays
from cref_cli.robots.rotations import make_axis_rotation

MAX_RANGE = CAMERA.max_range
FORWARD = (compute_pixel_rays(CAMERA) @ make_axis_rotation("y", np.radians(25)).T)[..., 0]
FLOOR = make_floor_image()


class ScriptedCamera:
    """Passes `render(step_index)` to a `DepthFrameSelector` at each control step. None is a missing frame."""

    def __init__(self, camera=CAMERA):
        self.depth_selector, self.step_index, self._latency_s = DepthFrameSelector(self, camera), 0, camera.latency_s

    def poll_frames(self):
        if self._image is None:
            return []
        return [DepthFrame(self.step_index / 50 - self._latency_s, lambda image=self._image: image.astype(np.float32))]

    def run_steps(self, render, step_count, get_joint_pos=lambda step_index: None):
        """Return the selector's error at each step."""
        errors = []
        for _ in range(step_count):
            self._image = render(self.step_index)
            self.depth_selector.update_frame(self.step_index / 50, get_joint_pos(self.step_index))
            errors.append(self.depth_selector.get_error(self.step_index / 50))
            self.step_index += 1
        return errors


def render_walking(step_index):
    return make_floor_image(0.741 + 0.01 * np.sin(step_index / 3), 25 + 2 * np.cos(step_index / 5)).clip(max=MAX_RANGE)


def render_wall(distance):
    return np.minimum(FLOOR, distance / FORWARD).clip(max=MAX_RANGE)


def render_drop(distance, drop_height):
    return np.where(distance > FLOOR * FORWARD, FLOOR, make_floor_image(0.741 + drop_height)).clip(max=MAX_RANGE)


CORRUPTIONS = [
    ("saturated", lambda image: np.full_like(image, 65.535)),
    ("saturated", lambda image: np.full_like(image, np.inf)),
    ("saturated", lambda image: np.full_like(image, MAX_RANGE)),
    ("saturated", lambda image: np.where(np.arange(64) < 40, 65.535, image)),
    ("constant", lambda image: np.full_like(image, 1.0)),
    ("constant", lambda image: np.full_like(image, 8.0) * (np.arange(64) > 8)),
    *[("scaled", lambda image, scale=scale: image * scale) for scale in (0.001, 0.1, 0.25, 0.5, 2, 4, 10, 100, 1000)],
]


@pytest.mark.parametrize(("expected_reason", "corrupt"), CORRUPTIONS)
def test_corrupt_depth_is_rejected_until_valid_frames_return(expected_reason, corrupt):
    camera = ScriptedCamera()
    assert not any(camera.run_steps(render_walking, 20))
    held_image = camera.depth_selector.image.copy()
    assert all(
        expected_reason in error
        for error in camera.run_steps(lambda step_index: corrupt(render_walking(step_index)), 100)
    )
    assert np.array_equal(camera.depth_selector.image, held_image)
    assert not any(camera.run_steps(render_walking, 20))


@pytest.mark.parametrize(
    ("pixel_scale", "expected_reason"), [(1000, "scaled"), (0.001, "scaled"), (np.inf, "saturated")]
)
def test_corrupt_depth_is_rejected_after_resampling(pixel_scale, expected_reason):
    resampler = Resampler(Intrinsics(640, 480, 384, 384, 319.5, 239.5), CAMERA, upside_down=False)
    pixels = make_floor_image(size=(480, 640), focal_lengths=(384, 384)) * pixel_scale
    camera = ScriptedCamera()
    assert all(
        expected_reason in error
        for error in camera.run_steps(lambda step_index: resampler.resample_image(pixels, 1.0), 5)
    )
    assert not camera.depth_selector.image.any()


def test_scale_error_clears_after_camera_restart():
    camera = ScriptedCamera()
    camera.run_steps(render_walking, 20)
    camera.run_steps(lambda step_index: render_walking(step_index) * 4, 20)
    assert all(camera.run_steps(lambda step_index: None, 50))
    assert not any(camera.run_steps(render_walking, 20))


@pytest.mark.parametrize("hz", [10, 20])
@pytest.mark.parametrize("freeze_step", range(20, 25))
def test_frozen_depth_is_reported_no_later_than_missing_depth(freeze_step, hz):
    def get_errors(image):
        camera = ScriptedCamera(CAMERA.model_copy(update={"hz": hz}))
        assert not any(camera.run_steps(render_walking, freeze_step + 1))
        return camera.run_steps(lambda step_index: image, 100)

    first_stale_step = get_errors(None).index("depth is stale")
    assert all("frozen" in error for error in get_errors(render_walking(freeze_step))[first_stale_step:])


def test_frozen_noisy_camera_is_reported_on_motionless_robot():
    camera, rng = ScriptedCamera(), np.random.default_rng(0)
    assert not any(camera.run_steps(lambda step_index: rng.normal(FLOOR, 0.001).round(3), 20))
    assert "frozen" in camera.run_steps(lambda step_index: camera.depth_selector.image, 8)[-1]


def test_motionless_noise_free_robot_starts_walking_despite_camera_latency():
    camera, rng = ScriptedCamera(CAMERA.model_copy(update={"latency_s": 0.2})), np.random.default_rng(0)

    def get_joint_pos(step_index):
        return rng.uniform(-0.01, 0.01, 12) + 0.03 * max(step_index - 100, 0)

    assert not any(camera.run_steps(lambda step_index: render_walking(max(step_index - 110, 0)), 200, get_joint_pos))


VALID_SCENES = {
    "wall appears": lambda step_index: render_wall(0.3 if step_index > 20 else 9.0),
    "wall disappears": lambda step_index: render_wall(9.0 if step_index > 20 else 0.2),
    "wall is approached": lambda step_index: render_wall(0.2 + 2 * 0.98**step_index),
    "person appears": lambda step_index: np.where(
        abs(np.arange(64) - 32) < 26, render_wall(0.3 if step_index > 20 else 9), FLOOR
    ),
    "deep drop is approached": lambda step_index: render_drop(2 - 0.02 * step_index, 5.0),
    "starts at deep drop": lambda step_index: render_drop(0.0, 5.0),
    "starts above long flight": lambda step_index: (make_floor_image(0.741 * np.cos(0.59), 25 - 33.7)).clip(
        max=MAX_RANGE
    ),
}


@pytest.mark.parametrize("scene", VALID_SCENES)
def test_valid_scene_is_accepted(scene):
    assert not any(ScriptedCamera().run_steps(VALID_SCENES[scene], 150))
