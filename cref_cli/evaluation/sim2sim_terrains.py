"""The twenty fixed courses of `cref mujoco-check`. Names give sizes in centimetres."""

import math
import zlib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from cref_cli.errors import InputError, find_closest_match
from cref_cli.terrains.builder import Terrain, TerrainBuilder

_Segment = Callable[[TerrainBuilder], None]


def _make_stairs(risers: Sequence[float], tread_depth: float = 0.0) -> list[_Segment]:
    """Return an ascent with `risers` (m) and the matching descent. One riser makes a platform."""
    up, down = list(risers), [-riser for riser in risers]
    return [lambda builder: builder.add_stairs(up, tread_depth), lambda builder: builder.add_stairs(down, tread_depth)]


def _make_gap(width: float, rise: float = 0.0) -> list[_Segment]:
    return [lambda builder: builder.add_gap(width, rise)]


_COURSE_SEGMENTS = {
    "stairs-12x35": _make_stairs([0.12] * 6, 0.35) * 2,
    "stairs-14x28": _make_stairs([0.14] * 6, 0.28) * 2,
    "stairs-16x32": _make_stairs([0.16] * 6, 0.32) * 2,
    "stairs-18x30": _make_stairs([0.18] * 6, 0.30) * 2,
    "stairs-20x26": _make_stairs([0.20] * 6, 0.26) * 2,
    "stairs-21x30": _make_stairs([0.21] * 6, 0.30) * 2,
    "stairs-uneven-12-17": _make_stairs([0.14, 0.17, 0.12, 0.16, 0.13, 0.17], 0.31) * 2,
    "stairs-uneven-15-21": _make_stairs([0.18, 0.15, 0.21, 0.16, 0.20, 0.17], 0.29) * 2,
    "gap-40": _make_gap(0.40) * 4,
    "gap-60": _make_gap(0.60) * 4,
    "gap-75": _make_gap(0.75) * 4,
    "gap-45-step-15": (_make_gap(0.45, 0.15) + _make_gap(0.45, -0.15)) * 2,
    "gap-60-step-10": (_make_gap(0.60, 0.10) + _make_gap(0.60, -0.10)) * 2,
    "platform-25": _make_stairs([0.25]) * 3,
    "platform-33": _make_stairs([0.33]) * 3,
    "platform-41": _make_stairs([0.41]) * 3,
    "platform-28-left": _make_stairs([0.28]) * 3,
    "platform-35-right": _make_stairs([0.35]) * 3,
    "mixed-medium": _make_stairs([0.15] * 6, 0.30) + _make_gap(0.50) + _make_stairs([0.30]) + _make_gap(0.45),
    "mixed-hard": _make_gap(0.70) + _make_stairs([0.38]) + _make_stairs([0.19] * 6, 0.28) + _make_gap(0.65),
}
_HEADING_DEG = {"platform-28-left": 20.0, "platform-35-right": -20.0}
COURSE_NAMES = list(_COURSE_SEGMENTS)


def create_course_rng(name: str) -> np.random.Generator:
    """Return a generator whose seed depends only on `name`."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def build_course_terrain(name: str) -> Terrain:
    """Build the course `name`: 3 m wide, with 1.0 to 1.5 m of level ground around each obstacle."""
    rng = create_course_rng(f"{name} landings")
    builder = TerrainBuilder(heading=math.radians(_HEADING_DEG.get(name, 0.0)))
    for add_segment in _COURSE_SEGMENTS[name]:
        builder.add_flat(rng.uniform(1.0, 1.5))
        add_segment(builder)
    return builder.build_terrain(1.0)


def select_courses(patterns: Sequence[str]) -> list[str]:
    """Return the course names that match a pattern: a name, a kind such as "gap", or a glob. No pattern selects all."""
    selected_names: set[str] = set()
    for pattern in patterns or ["*"]:
        matches = [name for name in COURSE_NAMES if fnmatchcase(name, pattern) or name.partition("-")[0] == pattern]
        if not matches:
            closest_name = find_closest_match(pattern, COURSE_NAMES)
            raise InputError(f"there is no course {pattern!r}; the nearest is {closest_name!r}")
        selected_names.update(matches)
    return [name for name in COURSE_NAMES if name in selected_names]
