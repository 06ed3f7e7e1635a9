"""The directories of the shipped data, and atomic file writes."""

import os
from pathlib import Path

from cref_cli.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel holds the data inside the package; a checkout holds it beside the package.
_DATA_DIRECTORY = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "profiles").is_dir() else _PACKAGE_DIRECTORY.parent
PROFILE_DIRECTORY = _DATA_DIRECTORY / "profiles"
ASSET_DIRECTORY = _DATA_DIRECTORY / "assets"
ROBOT_DIRECTORY = ASSET_DIRECTORY / "robots"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`. After a crash or a full disk, the old file is intact."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_new_file(path: Path, content: bytes) -> None:
    """Write the file of an `--out` option, or raise `InputError` if it exists with other content."""
    if path.exists() and not (path.is_file() and path.read_bytes() == content):
        raise InputError(f"{path} exists with other content, so it is kept; name another file with --out")
    write_atomically(path, content)
