"""Pixel rays of the policy's camera, and resampling of a real camera's image to them."""

from typing import NamedTuple

import numpy as np

from cref_cli.deployment.metadata import CameraInfo
from cref_cli.errors import CrefError

MIN_COVERAGE = 0.85
"""The fraction of the policy's view that the lens must cover; the rest becomes holes.

A head camera whose depth is registered to color, at 86 by 55 degrees, covers 87% of a view of 86 by 62.
"""
_SAMPLE_OFFSETS = np.array([-0.2, 0.0, 0.2])
_MIN_VALID_SAMPLE_COUNT = 3
_MAX_DEPTH_M = 100.0


class Intrinsics(NamedTuple):
    """A pinhole camera, in pixels. The center of the top left pixel is (0, 0)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def format_field_of_view(self) -> str:
        """Format the horizontal and vertical field of view for an error message."""
        horizontal_deg, vertical_deg = 2 * np.degrees(np.arctan2([self.width / 2, self.height / 2], [self.fx, self.fy]))
        return f"{horizontal_deg:.0f} by {vertical_deg:.0f} degrees"

    @classmethod
    def from_camera(cls, camera: CameraInfo) -> "Intrinsics":
        """Return the intrinsics of the camera that a policy was trained with."""
        return cls(camera.width, camera.height, camera.fx, camera.fy, (camera.width - 1) / 2, (camera.height - 1) / 2)


def compute_pixel_rays(camera: CameraInfo) -> np.ndarray:
    """Compute each pixel's ray in the camera frame (x forward, y left, z up) with x = 1, shape (height, width, 3)."""
    intrinsics = Intrinsics.from_camera(camera)
    rows, columns = np.indices((intrinsics.height, intrinsics.width))
    return np.stack(
        [np.ones(rows.shape), (intrinsics.cx - columns) / intrinsics.fx, (intrinsics.cy - rows) / intrinsics.fy], -1
    )


class Resampler:
    """Computes each of the policy's pixels as the median of nine samples close to its ray.

    Training casts one ray per pixel, so a mean over the whole pixel would create false depths at every edge.

    Args:
        source_intrinsics: The real camera.
        camera: The camera that the policy was trained with.
        upside_down: Whether the source images are rotated by 180 degrees.
    """

    def __init__(self, source_intrinsics: Intrinsics, camera: CameraInfo, upside_down: bool) -> None:
        rays, sign = compute_pixel_rays(camera)[..., None], 1 if upside_down else -1
        left = rays[:, :, 1] + np.tile(_SAMPLE_OFFSETS, 3) / camera.fx
        up = rays[:, :, 2] + np.repeat(_SAMPLE_OFFSETS, 3) / camera.fy
        columns, rows = (
            np.rint(source_intrinsics.cx + sign * source_intrinsics.fx * left),
            np.rint(source_intrinsics.cy + sign * source_intrinsics.fy * up),
        )
        self._in_bounds_mask = (
            (columns >= 0) & (columns < source_intrinsics.width) & (rows >= 0) & (rows < source_intrinsics.height)
        )
        if self._in_bounds_mask.mean() < MIN_COVERAGE or min(source_intrinsics.fx, source_intrinsics.fy) <= 0:
            raise CrefError(
                f"the camera's field of view is {source_intrinsics.format_field_of_view()}, "
                f"but the policy needs {Intrinsics.from_camera(camera).format_field_of_view()}"
            )
        self._source_shape = (source_intrinsics.height, source_intrinsics.width)
        self._sample_indices = np.where(self._in_bounds_mask, rows * source_intrinsics.width + columns, 0).astype(
            np.intp
        )

    def resample_image(self, pixels: np.ndarray, meters_per_unit: float) -> np.ndarray:
        """Return the policy's view in meters, with 0 for no reading, shape (camera.height, camera.width).

        Args:
            pixels: The source image. 0, NaN and minus infinity mean no reading, and infinity means out of range.
            meters_per_unit: The scale of `pixels`.
        """
        if pixels.shape != self._source_shape:
            raise CrefError(f"its image has the shape {pixels.shape}, but its intrinsics are for {self._source_shape}")
        samples = pixels.take(self._sample_indices).astype(np.float32) * np.float32(meters_per_unit)
        valid_mask = self._in_bounds_mask & (samples > 0)
        sorted_samples = np.sort(np.where(valid_mask, np.minimum(samples, _MAX_DEPTH_M), np.inf), -1)
        valid_counts = valid_mask.sum(-1, keepdims=True)
        return np.where(
            valid_counts >= _MIN_VALID_SAMPLE_COUNT, np.take_along_axis(sorted_samples, valid_counts // 2, -1), 0
        )[..., 0]
