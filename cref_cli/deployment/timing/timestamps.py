"""Pairs of camera and host timestamps, and reading them from a CSV file."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cref_cli.errors import InputError

MAX_CSV_BYTES = 100_000_000
_MAX_HEADER_LINE = 100
_MIN_GLOBAL_TIME_US = 1e15
"""The year 2001 as Unix time. No camera's own clock has run for that long."""


class _CsvLayout(NamedTuple):
    """The camera and host time columns, their factors to microseconds and seconds, and the stream type column."""

    columns: tuple[str, str]
    factors: tuple[float, float]
    stream_column: str | None = None


_DEFAULT_LAYOUT = _CsvLayout(("camera_us", "host_s"), (1.0, 1.0))
_RS_DATA_COLLECT_LAYOUT = _CsvLayout(("hw_timestamp_ms", "host_timestamp_ms"), (1e3, 1e-3), "stream_type")


class FrameTimestamps(NamedTuple):
    """The timestamps of a sequence of frames.

    Attributes:
        camera_us: Each frame's hardware counter, shape (num_frames,).
        host_s: Each frame's arrival time, shape (num_frames,).
        exposure_lead_s: Time from mid-exposure to the counter's reading, if the camera reports it.
        serial: The camera's serial number, if known.
        is_global_time: Whether librealsense has already mapped `camera_us` to the host's clock.
    """

    camera_us: np.ndarray
    host_s: np.ndarray
    exposure_lead_s: float | None = None
    serial: str | None = None
    is_global_time: bool = False


def read_timestamp_csv(path: Path) -> FrameTimestamps:
    """Read a CSV file. Its header may follow a title, and determines the delimiter. Decimal commas are accepted.

    A file from rs-data-collect has a section for each stream, of which only depth is read.
    """
    if path.stat().st_size > MAX_CSV_BYTES:
        raise InputError(f"{path} is over {MAX_CSV_BYTES // 10**6} MB; an hour of frames is sufficient")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        header_index, delimiter, column_names, layout = _find_header(lines, path)
        column_indices, values = [column_names.index(name) for name in layout.columns], []
        rows = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
        for row in rows:
            if not "".join(row).strip() or row[0].startswith("#") or _normalize_cells(row) == column_names:
                continue
            if layout.stream_column in column_names and _normalize_cells(row)[
                column_names.index(layout.stream_column) :
            ][:1] != ["depth"]:
                continue
            location = f"{path}, line {header_index + 1 + rows.line_num}"
            if "".join(row[len(column_names) :]).strip():
                raise InputError(
                    f"{location}: more values than columns; with decimal commas, separate them by semicolons"
                )
            row += [""] * len(column_names)
            values.append(
                [_parse_number(row[column], f"{location}: {column_names[column]}") for column in column_indices]
            )
    except UnicodeDecodeError:
        raise InputError(f"{path} is neither UTF-8 text nor a RealSense recording (.bag or .db3)") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None
    if layout.stream_column and not values:
        raise InputError(f"{path} has no Depth rows; record the depth stream with rs-data-collect")
    camera_us, host_s = (np.array(values).reshape(-1, 2) * layout.factors).T
    is_global_time = layout is _RS_DATA_COLLECT_LAYOUT and bool(camera_us.min() > _MIN_GLOBAL_TIME_US)
    return FrameTimestamps(camera_us, host_s, is_global_time=is_global_time)


def _normalize_cells(row: list[str]) -> list[str]:
    return ["_".join(re.sub(r"[-()\[\]]", " ", cell.lower()).split()) for cell in row]


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str], _CsvLayout]:
    for index, line in enumerate(lines[:_MAX_HEADER_LINE]):
        for delimiter in ",;\t|":
            column_names = _normalize_cells(
                next(csv.reader([line.lstrip("#")], delimiter=delimiter, skipinitialspace=True), [])
            )
            for layout in (_DEFAULT_LAYOUT, _RS_DATA_COLLECT_LAYOUT):
                if set(layout.columns) <= set(column_names):
                    if duplicate_names := [name for name in layout.columns if column_names.count(name) > 1]:
                        raise InputError(
                            f"{path}, line {index + 1}: the column {duplicate_names[0]} must appear only once"
                        )
                    return index, delimiter, column_names, layout
    raise InputError(f"{path} has no header row with the columns camera_us and host_s, or those of rs-data-collect")


def _parse_number(text: str, location: str) -> float:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e18:
        raise InputError(f"{location} is {text[:40]!r}; it must be a number, without thousands separators or a unit")
    return value
