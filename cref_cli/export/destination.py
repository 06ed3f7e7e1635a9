"""Decides which existing files an export may replace."""

import zipfile
from pathlib import Path

from cref_cli.deployment.engine import is_engine_file
from cref_cli.deployment.metadata import Metadata
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.errors import InputError
from cref_cli.export.onnx_file import MAX_POLICY_BYTES, is_checkpoint


def read_replaced_metadata(output_path: Path, source_path: Path | None) -> Metadata | None:
    """Return the metadata of the export at `output_path`, or None if nothing is there or the file is empty.

    Raises:
        InputError: `output_path` is `source_path`, or is anything but an ONNX file or an engine from `cref export`.
    """
    if not output_path.exists():
        return None
    if not output_path.is_file():
        file_type = "a directory" if output_path.is_dir() else "not a regular file"
        raise InputError(f"--out {output_path} is {file_type}; name a file")
    if (source_path and output_path.samefile(source_path)) or is_checkpoint(output_path):
        raise InputError(f"--out {output_path} is a policy that would be lost; name another file")
    if not output_path.stat().st_size:
        return None
    try:
        return OnnxPolicy(_read_onnx_bytes(output_path), str(output_path)).metadata
    except (InputError, zipfile.BadZipFile, KeyError):
        raise InputError(
            f"--out {output_path} exists and is not a readable export, so it is kept; name another file, or delete it"
        ) from None


def _read_onnx_bytes(path: Path) -> bytes:
    if not is_engine_file(path):
        with path.open("rb") as file:
            return file.read(MAX_POLICY_BYTES)
    with zipfile.ZipFile(path) as archive, archive.open("policy.onnx") as member:
        return member.read(MAX_POLICY_BYTES)
