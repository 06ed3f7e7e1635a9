"""The color map of every depth image that is displayed. Policies never receive these colors."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from PIL import Image, ImageDraw, ImageFont

DEPTH_COLORMAP = colormaps["turbo_r"].with_extremes(bad="black")
_FAR_TO_NEAR_RATIO = 15
_SCALE_HEIGHT_FRACTION, _FONT_SIZE_FRACTION = 0.17, 0.085
"""The height of the scale and the size of its labels, as fractions of the image's width."""
_TICK_FRACTIONS = (1 / 15, 1 / 6, 1 / 3, 1.0)
"""The labelled depths, as fractions of the camera's range."""


def create_depth_norm(max_range: float) -> LogNorm:
    """Return the scale of `DEPTH_COLORMAP`. It is logarithmic, because nearby stairs span a small part of the range."""
    return LogNorm(max_range / _FAR_TO_NEAR_RATIO, max_range)


def colorize_depth(depth_m: np.ndarray, max_range: float) -> np.ndarray:
    """Map `depth_m`, shape (height, width), to uint8 RGB: red is near, blue is `max_range`, and 0 or NaN is black."""
    return DEPTH_COLORMAP(create_depth_norm(max_range)(depth_m), bytes=True)[..., :3]


class DepthPanel:
    """Draws depth images above a labelled color scale.

    Args:
        max_range: The camera's range (m).
        width: The width of the output (pixels).
    """

    def __init__(self, max_range: float, width: int) -> None:
        self._max_range, self._width = max_range, width
        norm, height = create_depth_norm(max_range), round(width * _SCALE_HEIGHT_FRACTION)
        scale = Image.new("RGB", (width, height), "white")
        gradient = DEPTH_COLORMAP(np.linspace(0, 1, width), bytes=True)[None, :, :3]
        scale.paste(Image.fromarray(gradient.repeat(height // 4, 0)), (0, height // 8))
        draw, font = ImageDraw.Draw(scale), ImageFont.load_default(width * _FONT_SIZE_FRACTION)
        for fraction in _TICK_FRACTIONS:
            x = float(norm(fraction * max_range)) * (width - 1)
            label = f"{fraction * max_range:.2g}" + (" m" if fraction == 1 else "")
            half_width = draw.textlength(label, font) / 2 + 2
            draw.line([(x, height // 8), (x, height // 2 - 1)], "black")
            draw.text((min(max(x, half_width), width - half_width), height - 2), label, "black", font, "ms")
        self._scale = np.asarray(scale)

    def render_image(self, depth_m: np.ndarray) -> np.ndarray:
        """Return uint8 RGB, shape (height, `width`, 3). `depth_m` keeps its aspect ratio and is not interpolated."""
        image = Image.fromarray(colorize_depth(depth_m, self._max_range))
        size = self._width, max(round(self._width * image.height / image.width), 1)
        return np.vstack([image.resize(size, Image.Resampling.NEAREST), self._scale])
