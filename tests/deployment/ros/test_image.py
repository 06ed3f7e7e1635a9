from array import array
from types import SimpleNamespace

import numpy as np
import pytest

from cref_cli.deployment.ros.image import decode_depth_image
from cref_cli.errors import CrefError

PIXELS = np.arange(1000, 1012).reshape(3, 4)


def make_message(dtype="<u2", padding_bytes=0, **changes):
    rows = [row.tobytes() + b"\xff" * padding_bytes for row in PIXELS.astype(dtype)]
    fields = {"height": 3, "width": 4, "step": len(rows[0]), "data": array("B", b"".join(rows))}
    fields |= {"encoding": "32FC1" if "f" in dtype else "16UC1", "is_bigendian": dtype.startswith(">")}
    return SimpleNamespace(**fields | changes)


@pytest.mark.parametrize("padding_bytes", [0, 1, 3, 8])
@pytest.mark.parametrize(("dtype", "expected_unit"), [("<u2", 0.001), (">u2", 0.001), ("<f4", 1.0), (">f4", 1.0)])
def test_image_is_decoded_with_any_row_padding(dtype, expected_unit, padding_bytes):
    pixels, meters_per_unit = decode_depth_image(make_message(dtype, padding_bytes))
    assert np.array_equal(pixels, PIXELS) and meters_per_unit == expected_unit


@pytest.mark.parametrize("step", [0, 4])
def test_unpadded_image_is_decoded_when_step_is_not_in_bytes(step):
    assert np.array_equal(decode_depth_image(make_message(step=step))[0], PIXELS)


@pytest.mark.parametrize("changes", [{"height": 4}, {"height": 0}, {"step": 12}, {"encoding": "32FC1"}, {"height": 2}])
def test_inconsistent_image_size_is_named(changes):
    with pytest.raises(CrefError, match="has 24 bytes, which does not fit width 4"):
        decode_depth_image(make_message(**changes))


def test_unsupported_encoding_is_named():
    with pytest.raises(CrefError, match="'rgb8', not one of 16UC1"):
        decode_depth_image(make_message(encoding="rgb8"))
