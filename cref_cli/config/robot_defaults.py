"""Reads the `[profile]` table of a robot file: the profile keys whose values depend on the robot."""

from pathlib import Path
from typing import Any

import tomli

from cref_cli.errors import InputError
from cref_cli.files import ROBOT_DIRECTORY

_ALLOWED_KEYS = {"camera": None, "actions": None, "robot": {"scale_recipe"}}
"""None allows a whole section. A robot file must not name a plugin or change a safety limit."""
_MAX_READ_BYTES = 1 << 20


def read_robot_defaults(model: str) -> dict[str, Any]:
    """Return the table as a profile tree.

    The result is empty if the file is missing or invalid. `load_robot_model` reports that when the file is needed; a
    stored run and a robot's computer use the profile without it.

    Args:
        model: The value of `robot.model`: a shipped robot's name, or an absolute path.

    Raises:
        InputError: The table has a key that a robot file may not set.
    """
    path = Path(model) if Path(model).is_absolute() else ROBOT_DIRECTORY / f"{model}.toml"
    try:
        is_readable = path.is_file() and path.stat().st_size <= _MAX_READ_BYTES
        tree = tomli.loads(path.read_text(encoding="utf-8-sig")).get("profile") if is_readable else None
    except (OSError, ValueError, RecursionError):
        return {}
    if not isinstance(tree, dict):
        return {}
    for section, table in tree.items():
        is_table = section in _ALLOWED_KEYS and isinstance(table, dict)
        if not is_table or not table.keys() <= (_ALLOWED_KEYS[section] or table.keys()):
            raise InputError(
                f"{path}: profile.{section} = {table!r:.200}: a robot file may set only camera.*, actions.* and "
                "robot.scale_recipe"
            )
    return tree
