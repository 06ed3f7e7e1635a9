"""Parses a video's size and viewpoint. It has no heavy imports, so that invalid options are rejected at once."""

import math
import re
from typing import NamedTuple

from cref_cli.errors import InputError

_MIN_SIZE, _MAX_SIZE = 128, 3840
_DEFAULT_DISTANCE, _DISTANCE_RANGE = 2.8, (1.0, 10.0)


class Viewpoint(NamedTuple):
    """The camera's position relative to the robot.

    Attributes:
        azimuth_deg: Counterclockwise from the course's direction: 0 is in front, 90 on the left, 180 behind.
        elevation_deg: Above the horizontal.
        distance: In m.
    """

    azimuth_deg: float
    elevation_deg: float
    distance: float = _DEFAULT_DISTANCE


DEFAULT_SIZE, DEFAULT_VIEWPOINT = "640x400", "chase"
NAMED_VIEWPOINTS = {
    "chase": Viewpoint(-112, 17),
    "side": Viewpoint(-90, 5),
    "front": Viewpoint(-35, 35),
    "back": Viewpoint(180, 35),
    "top": Viewpoint(-90, 90, 4.0),
}


def parse_size(text: str) -> tuple[int, int]:
    """Parse `--size` into a width and a height in pixels. Both must be even, as H.264's chroma subsampling requires."""
    if match := re.fullmatch(r"([0-9]{1,4})x([0-9]{1,4})", text):
        width, height = map(int, match.groups())
        if all(_MIN_SIZE <= size <= _MAX_SIZE and size % 2 == 0 for size in (width, height)):
            return width, height
    raise InputError(f"--size {text!r}: expected WIDTHxHEIGHT, two even numbers from {_MIN_SIZE} to {_MAX_SIZE}")


def parse_viewpoint(text: str) -> Viewpoint:
    """Parse `--viewpoint`: a key of `NAMED_VIEWPOINTS`, or AZIMUTH,ELEVATION[,DISTANCE]."""
    if text in NAMED_VIEWPOINTS:
        return NAMED_VIEWPOINTS[text]
    try:
        viewpoint = Viewpoint(*map(float, text.split(",")))
    except (TypeError, ValueError):
        raise InputError(
            f"--viewpoint {text!r}: expected one of {', '.join(NAMED_VIEWPOINTS)}, or AZIMUTH,ELEVATION[,DISTANCE]"
        ) from None
    min_distance, max_distance = _DISTANCE_RANGE
    if not (
        math.isfinite(viewpoint.azimuth_deg)
        and 0 <= viewpoint.elevation_deg <= 90
        and min_distance <= viewpoint.distance <= max_distance
    ):
        raise InputError(
            f"--viewpoint {text!r}: expected a finite azimuth, an elevation from 0 to 90 degrees, "
            f"and a distance from {min_distance:g} to {max_distance:g} m"
        )
    return viewpoint
