"""Formats a robot file's tree as commented TOML."""

import textwrap
from typing import Any

import numpy as np

from cref_cli.config.documents import format_assignment, format_value
from cref_cli.text import escape_control_characters

_LINE_LENGTH = 120
_HEADER = """\
Units: m, kg, rad, N*m, s. Each link is attached to its parent by one hinge. Links are in depth-first order, legs first.
A "left_" link also defines its "right_" counterpart, mirrored in y. Inertia is [xx, yy, zz, xy, xz, yz] about the
center of mass, in the link frame. Check edits with: cref robot show FILE"""
_TABLE_COMMENTS = {
    "profile": "Profile keys that apply when robot.model selects this file, unless they are set beside it.",
    "joint_groups": "The policy drives `legs`. In training, `waist` is held by PD gains, and other joints are fixed.",
    "vendor": "How this file corresponds to the vendor's model, for cref robot show and cref mujoco-check --model.",
}


class AssumedValue(float):
    """A number that the vendor's model does not give. It is written with a comment that says so."""


def format_robot_file(document: dict[str, Any], comments: list[str]) -> str:
    """Return the text of `document`, in which arrays may be numpy's, below a header with the paragraphs `comments`."""
    paragraphs = [*map(escape_control_characters, comments), _HEADER]
    lines = [f"# {line}" for paragraph in paragraphs for line in textwrap.wrap(paragraph, _LINE_LENGTH - 2)]
    lines += ["", *_format_assignments({key: value for key, value in document.items() if not _is_table(key, value)})]
    for key, table in document.items():
        if isinstance(table, dict):
            comment_lines = [f"# {_TABLE_COMMENTS[key]}"] if key in _TABLE_COMMENTS else []
            lines += ["", *comment_lines, f"[{key}]", *_format_assignments(table, dotted_keys=True)]
    for link in document["links"]:
        lines += ["", "[[links]]", *_format_assignments({key: link[key] for key in link if key != "joint"})]
        if "joint" in link:
            lines += ["", "[links.joint]", *_format_assignments(link["joint"])]
    return "\n".join(lines) + "\n"


def _is_table(key: str, value: Any) -> bool:
    return key == "links" or isinstance(value, dict)


def _format_assignments(table: dict[str, Any], dotted_keys: bool = False) -> list[str]:
    lines = []
    for key, original_value in table.items():
        value = _round_numbers(original_value)
        line = format_assignment(key, value)
        if dotted_keys and isinstance(value, dict):
            lines += [f"{key}.{assignment}" for assignment in _format_assignments(value)]
        elif isinstance(value, list) and len(line) > _LINE_LENGTH:
            lines += [f"{key} = [", *(f"    {format_value(item)}," for item in value), "]"]
        else:
            lines.append(line + "  # Assumed" * isinstance(original_value, AssumedValue))
    return lines


def _round_numbers(value: Any) -> Any:
    """Convert to the types that TOML has, with six significant digits."""
    if isinstance(value, dict):
        return {key: _round_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_round_numbers, value))
    return float(f"{round(value, 9):.6g}") + 0.0 if isinstance(value, float) else value  # Adding 0.0 removes -0.0.
