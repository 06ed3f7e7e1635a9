"""Faults injected at the camera source, upstream of `DepthFrameSelector` and its checks."""

import math
from functools import partial

import numpy as np

from cref_cli.deployment.camera.frame_selector import DepthFrame, DepthSource

CAMERA_LOSS_FAULTS = ("frozen", "saturated", "unplugged")
SATURATED_DEPTH = 65.535
"""The largest 16-bit depth in millimetres (m)."""
PATCH_DEPTH, PATCH_FRACTION = 3.0, 0.05
"""The false depth of a reflection on a glossy floor (m), and the fraction of the pixels that have it."""


class FaultyCamera:
    """Passes frames through until `fault` is set.

    Attributes:
        fault: "" for none. `frozen` repeats the last image with fresh timestamps, `saturated` reads
            `SATURATED_DEPTH` everywhere, `unplugged` delivers nothing, and `far_patch` overwrites a rectangle.
        patch_center: The center of that rectangle, as fractions of the image's height and width.
    """

    def __init__(self, source: DepthSource) -> None:
        self._source = source
        self._last_image: np.ndarray | None = None
        self.fault = ""
        self.patch_center = (0.5, 0.5)

    def poll_frames(self) -> list[DepthFrame]:
        """See `DepthSource`."""
        if self.fault == "unplugged":
            return []
        frames = self._source.poll_frames()
        return [DepthFrame(frame.timestamp_s, partial(self._render_image, frame, self.fault)) for frame in frames]

    def _render_image(self, frame: DepthFrame, fault: str) -> np.ndarray:
        if fault == "frozen" and self._last_image is not None:
            return self._last_image.copy()
        if fault == "saturated" and self._last_image is not None:
            return np.full_like(self._last_image, SATURATED_DEPTH)
        self._last_image = image = frame.get_image()
        if fault == "far_patch":
            size = np.rint(np.multiply(image.shape, math.sqrt(PATCH_FRACTION))).astype(int)
            top, left = np.rint(np.multiply(image.shape, self.patch_center) - size / 2).astype(int)
            image[top : top + size[0], left : left + size[1]] = PATCH_DEPTH
        return image
