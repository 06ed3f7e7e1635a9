"""Detects depth images that cannot be a view of the scene: empty, saturated, constant, wrongly scaled or frozen.

Images are in meters, with 0 for no reading. A simulated camera reports exactly `max_range` for anything beyond it.
"""

import math

import numpy as np

from cref_cli.deployment.metadata import CameraInfo

MAX_HOLE_FRACTION = 0.5
MIN_DEPTH_M, MAX_DEPTH_M = 0.1, 20.0
"""No supported camera measures outside this range."""
MAX_SCALE_CHANGE = 1.8
"""Walking at 1 m/s towards a wall 0.3 m away scales the image by 1.33 between two frames at 10 Hz."""
FROZEN_PERIODS = 2
"""With up to one more period before the first copy is selected, a freeze is reported as soon as a loss of frames."""
_CONSTANT_FRACTION, _CONSTANT_TOLERANCE_M = 0.9, 1e-4
_MIN_PIXEL_FRACTION = 0.25
_SCALE_INLIER_FRACTION, _SCALE_TOLERANCE = 0.8, 0.15
_MAX_SCALE_INTERVAL_S = 0.3
_MIN_CHANGE_M = 5e-4
_MIN_JOINT_MOTION_RAD = 0.05


def get_in_range_mask(image: np.ndarray, max_range: float) -> np.ndarray:
    """Select the pixels that have a reading nearer than `max_range`."""
    return (image > 0) & (image < np.float32(max_range))


def check_depth_values(image: np.ndarray, held_image: np.ndarray, max_range: float) -> str:
    """Return why `image` is not a valid view, or "". `held_image` is the last valid one, or zeros."""
    readings = np.sort(image[image > 0])
    if readings.size < (1 - MAX_HOLE_FRACTION) * image.size:
        return "most depth pixels have no reading"
    lower_decile, median = float(readings[readings.size // 10]), float(readings[readings.size // 2])
    if median > MAX_DEPTH_M:
        return f"depth is saturated or wrongly scaled: most readings are over {MAX_DEPTH_M:g} m"
    if lower_decile < MIN_DEPTH_M:
        return f"depth is wrongly scaled, or the lens is covered: many readings are under {MIN_DEPTH_M:g} m"
    if np.mean(np.abs(readings - median) < _CONSTANT_TOLERANCE_M) < _CONSTANT_FRACTION:
        return ""
    if abs(median - max_range) > _CONSTANT_TOLERANCE_M:
        return "depth is constant: nearly every pixel has the same reading"
    # A deep drop also fills the image with max_range, but the floor leaves the view over many frames.
    lost_mask = get_in_range_mask(held_image, max_range) & ~get_in_range_mask(image, max_range)
    if lost_mask.mean() > _MIN_PIXEL_FRACTION:
        return f"depth is saturated: nearly every pixel jumped to the maximum range of {max_range:g} m"
    return ""


def estimate_scale(reference: np.ndarray, image: np.ndarray, max_range: float) -> float | None:
    """Return the factor that maps `reference` to `image`, or None if no single factor fits most pixels."""
    mask = (reference > 0) & (image > 0) & (reference != np.float32(max_range)) & (image != np.float32(max_range))
    if mask.mean() < _MIN_PIXEL_FRACTION:
        return None
    ratios = np.sort(image[mask] / reference[mask])
    scale = float(ratios[ratios.size // 2])
    return scale if np.mean(np.abs(ratios / scale - 1) < _SCALE_TOLERANCE) >= _SCALE_INLIER_FRACTION else None


def _is_scale_jump(scale: float) -> bool:
    return max(scale, 1 / scale) > MAX_SCALE_CHANGE


class ScaleMonitor:
    """Detects a change of depth unit between consecutive frames, and reports it until the unit changes back."""

    def __init__(self, camera: CameraInfo) -> None:
        self._max_range, self._scale = camera.max_range, 1.0
        self._previous_image, self._previous_time_s = np.zeros((camera.height, camera.width)), -math.inf

    def check_frame(self, image: np.ndarray, frame_time_s: float, held_image: np.ndarray) -> str:
        """Return why the scale of `image` is wrong, or "". `held_image` is the last valid image."""
        if frame_time_s - self._previous_time_s < _MAX_SCALE_INTERVAL_S:
            change = estimate_scale(self._previous_image, image, self._max_range)
            if change and _is_scale_jump(change):
                self._scale *= change
        self._previous_image, self._previous_time_s = image, frame_time_s
        if _is_scale_jump(self._scale):  # The unit may have changed back while no frames arrived.
            scale_from_held = estimate_scale(held_image, image, self._max_range)
            if not scale_from_held or abs(scale_from_held - 1) > _SCALE_TOLERANCE:
                return f"depth is wrongly scaled: every reading changed by a factor of {self._scale:.2g}"
        self._scale = 1.0
        return ""


class FreezeMonitor:
    """Detects one image that is delivered repeatedly with new timestamps.

    A motionless, noise-free simulation also repeats its image. Repetition therefore counts only if the image was
    changing until then, through motion or sensor noise, or if the legs have moved since the image first arrived.
    """

    def __init__(self, camera: CameraInfo) -> None:
        self._camera = camera
        self._change_count = 0
        self._first_frame_time_s, self._motion_time_s = -math.inf, math.inf
        self._reference_joint_pos: np.ndarray | None = None

    def track_motion(self, now_s: float, joint_pos: np.ndarray | None) -> None:
        """Record when `joint_pos` first differs from its value at the arrival of the held image."""
        if joint_pos is None or self._reference_joint_pos is None:
            self._reference_joint_pos = None if joint_pos is None else joint_pos.copy()
        elif np.abs(joint_pos - self._reference_joint_pos).max() > _MIN_JOINT_MOTION_RAD:
            self._motion_time_s = min(self._motion_time_s, now_s)

    def check_frame(self, image: np.ndarray, frame_time_s: float, held_image: np.ndarray) -> str:
        """Return why `image` is frozen, or "". `held_image` is the last valid image."""
        in_range_mask = get_in_range_mask(image, self._camera.max_range)
        # An image with nothing in range looks the same from every pose.
        if not in_range_mask.any() or not np.array_equal(image, held_image, equal_nan=True):
            compared_mask = in_range_mask & (held_image > 0)
            changed_mask = compared_mask & (np.abs(image - held_image) > _MIN_CHANGE_M)
            changed = changed_mask.sum() > _MIN_PIXEL_FRACTION * compared_mask.sum()
            self._change_count = self._change_count + 1 if changed else 0
            self._first_frame_time_s, self._motion_time_s, self._reference_joint_pos = frame_time_s, math.inf, None
            return ""
        # A single change is an object that appeared in front of a motionless camera.
        change_expected = self._change_count > 1 or frame_time_s > self._motion_time_s
        repeat_count = round((frame_time_s - self._first_frame_time_s) * self._camera.hz)
        if change_expected and repeat_count >= FROZEN_PERIODS:
            return "depth is frozen: the camera repeats one image with new timestamps"
        return ""
