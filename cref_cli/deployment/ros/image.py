"""Decodes a sensor_msgs/Image of depth. This module imports no ROS package."""

from typing import Any

import numpy as np

from cref_cli.errors import CrefError

_ENCODINGS = {"16UC1": ("u2", 0.001), "mono16": ("u2", 0.001), "32FC1": ("f4", 1.0)}


def decode_depth_image(message: Any) -> tuple[np.ndarray, float]:
    """Return the pixels, shape (height, width), and meters per unit. Rows may be padded by any number of bytes."""
    if message.encoding not in _ENCODINGS:
        raise CrefError(f"its encoding is {message.encoding!r}, not one of {', '.join(_ENCODINGS)}")
    type_code, meters_per_unit = _ENCODINGS[message.encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + type_code)
    height, width, byte_count = message.height, message.width, len(message.data)
    row_bytes = width * dtype.itemsize
    # Some drivers leave step at 0, or give it in pixels.
    step = max(message.step, row_bytes)
    if not height * width or not step * (height - 1) + row_bytes <= byte_count <= step * height:
        raise CrefError(
            f"its image has {byte_count} bytes, which does not fit width {width}, height {height}, "
            f"step {message.step} and encoding {message.encoding}"
        )
    return np.ndarray((height, width), dtype, message.data, strides=(step, dtype.itemsize)), meters_per_unit
