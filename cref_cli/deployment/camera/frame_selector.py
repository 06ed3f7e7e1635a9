"""Selects, at the policy's frame rate, the depth frame whose age is nearest the latency that it was trained with."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from cref_cli.control_rate import CONTROL_HZ, is_frame_due
from cref_cli.deployment.camera.validation import FreezeMonitor, ScaleMonitor, check_depth_values
from cref_cli.deployment.metadata import CameraInfo

MAX_MISSED_FRAMES = 3
"""Depth is stale once the held frame is this many of the policy's frame periods older than `latency_s`."""


class DepthFrame(NamedTuple):
    """A frame that is resampled only if it is selected.

    Attributes:
        timestamp_s: Mid-exposure, on the controller's clock.
        get_image: Returns the policy's view (m), shape (height, width).
    """

    timestamp_s: float
    get_image: Callable[[], np.ndarray]


class DepthSource(Protocol):
    """A source of depth frames."""

    def poll_frames(self) -> list[DepthFrame]:
        """Return the frames that have arrived since the last call, oldest first, without blocking."""


class DepthFrameSelector:
    """Holds the policy's current depth frame. A frame that fails validation never replaces it.

    Attributes:
        image: The held frame (m), shape (height, width). Zeros until the first frame.
        timestamp_s: Its mid-exposure time, on the controller's clock.
    """

    def __init__(self, source: DepthSource, camera: CameraInfo) -> None:
        self._source, self._camera = source, camera
        self._pending_frames: deque[DepthFrame] = deque(maxlen=64)
        self._step_index, self._is_frame_due, self._rejection_reason = 0, False, ""
        self._scale_monitor, self._freeze_monitor = ScaleMonitor(camera), FreezeMonitor(camera)
        self.image = np.zeros((camera.height, camera.width), np.float32)
        self.timestamp_s = -math.inf

    def update_frame(self, now_s: float, leg_joint_pos: np.ndarray | None = None) -> bool:
        """Poll the source, once per control step. Return whether a new frame was accepted.

        Args:
            now_s: The controller's clock (s).
            leg_joint_pos: Leg joint angles (rad), given only while the robot stands on its feet, so that their motion
                moves the camera. They reveal a camera that froze before the robot began to move.
        """
        self._freeze_monitor.track_motion(now_s, leg_joint_pos)
        self._is_frame_due |= is_frame_due(self._step_index, self._camera.hz)
        self._step_index += 1
        try:
            self._pending_frames.extend(self._source.poll_frames())
            return self._is_frame_due and bool(self._pending_frames) and self._select_frame(now_s)
        except Exception as error:  # A camera failure must stop the robot, not damp it.
            self._rejection_reason = f"the camera failed: {error}"
            return False

    def get_error(self, now_s: float) -> str:
        """Return why the robot must not walk on the held frame at time `now_s`, or ""."""
        if self._rejection_reason:
            return self._rejection_reason
        if self.timestamp_s == -math.inf:
            return "no depth frame has arrived"
        if now_s - self.timestamp_s > self._camera.latency_s + MAX_MISSED_FRAMES / self._camera.hz:
            return "depth is stale"
        return ""

    def _select_frame(self, now_s: float) -> bool:
        frame = min(self._pending_frames, key=lambda frame: abs(now_s - self._camera.latency_s - frame.timestamp_s))
        while self._pending_frames.popleft() is not frame:
            pass
        self._is_frame_due = False
        if frame.timestamp_s > now_s + 1 / CONTROL_HZ:
            self._rejection_reason = "depth frames are stamped in the future"
            return False
        image = frame.get_image()
        self._rejection_reason = (
            check_depth_values(image, self.image, self._camera.max_range)
            or self._scale_monitor.check_frame(image, frame.timestamp_s, self.image)
            or self._freeze_monitor.check_frame(image, frame.timestamp_s, self.image)
        )
        if not self._rejection_reason:
            self.image, self.timestamp_s = image, frame.timestamp_s
        return not self._rejection_reason
