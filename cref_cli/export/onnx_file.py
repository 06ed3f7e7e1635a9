"""Reads ONNX content from any policy file. Only a checkpoint needs torch."""

from pathlib import Path

from cref_cli.deployment.metadata import METADATA_KEY, Metadata
from cref_cli.errors import InputError

MAX_POLICY_BYTES = 500_000_000


def is_checkpoint(path: Path) -> bool:
    """Whether `path` is a safetensors file, by its suffix or its content: an 8-byte length, then a JSON header."""
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(10)[8:] == b'{"'


def load_onnx_bytes(path: Path) -> bytes:
    """Return the content of the ONNX file `path`, or the verified export of the checkpoint `path`."""
    if not is_checkpoint(path):
        if path.stat().st_size > MAX_POLICY_BYTES:
            raise InputError(f"{path} is too large to be a policy (over {MAX_POLICY_BYTES // 10**6} MB)")
        return path.read_bytes()

    from cref_cli.checkpoints.checkpoint import load_checkpoint
    from cref_cli.export.convert import export_policy_to_onnx
    from cref_cli.export.graph import ExportablePolicy

    return export_policy_to_onnx(ExportablePolicy.from_checkpoint(load_checkpoint(path)))


def replace_metadata(content: bytes, metadata: Metadata) -> bytes:
    """Return the ONNX file `content` with `metadata` instead of its own."""
    import onnx

    model = onnx.load_from_string(content)
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
    return model.SerializeToString()
