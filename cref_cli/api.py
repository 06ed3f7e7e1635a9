"""Public functions that combine several layers. `cref_cli` re-exports them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from cref_cli.config.documents import Overrides
from cref_cli.config.loading import diff_profiles, import_profile_plugins, load_profile
from cref_cli.deployment.metadata import COMMAND_KEYS, Metadata
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.errors import CrefError, InputError
from cref_cli.export.destination import read_replaced_metadata
from cref_cli.export.metadata import resolve_export_profile
from cref_cli.export.onnx_file import is_checkpoint, load_onnx_bytes
from cref_cli.files import write_atomically
from cref_cli.runs import find_policy

if TYPE_CHECKING:
    from cref_cli.export.graph import ExportablePolicy

ExportFormat = Literal["onnx", "tensorrt"]


@dataclass(frozen=True)
class ExportResult:
    """What `export_policy` wrote.

    Attributes:
        source: The file that was exported, or None for a policy in memory.
        output_path: The file that was written.
        format: "onnx" or "tensorrt".
        byte_count: The size of `output_path`.
        metadata: The export's metadata. `metadata.trial` is the result of the standing and walking trial.
        trial_failure: Why `cref run` will refuse the export on a real robot, or "".
    """

    source: Path | None
    output_path: Path
    format: ExportFormat
    byte_count: int
    metadata: Metadata
    trial_failure: str


def export_policy(
    source: "ExportablePolicy | Path | str | None",
    output_path: Path | str,
    *,
    format: ExportFormat = "onnx",
    profile: str | None = None,
    overrides: Overrides = None,
) -> ExportResult:
    """Write a policy as one self-contained file, after verifying it against torch and simulating a short trial.

    The export holds the robot model that the policy was trained with. An ONNX `source` needs no torch.

    Args:
        source: A run directory, a checkpoint, an ONNX export, a shipped policy's name, or a result of `load_policy`.
            None selects the latest run or, if there is none, the shipped policy.
        output_path: The file to write. If it exists, it must be empty or an earlier export.
        format: "onnx", or "tensorrt" for an engine that runs only on this machine.
        profile: A profile's name or path, which must fit the policy. Its `plugins` are imported first, as a checkpoint
            with a user's encoder requires.
        overrides: `key=value` strings. Apart from `plugins`, each must equal the training value.

    Raises:
        InputError: An argument is invalid, or `output_path` is not an export.
        CrefError: The export differs from the checkpoint, or it failed its trial and would replace one that did not.
    """
    if format not in get_args(ExportFormat):
        raise InputError(f"format is {format!r}; it must be 'onnx' or 'tensorrt'")
    output_path = Path(output_path)
    import_profile_plugins(profile, overrides)
    if source is None or isinstance(source, Path | str):
        source = find_policy(source, pretrained_suffix=".onnx")
    source_path = source if isinstance(source, Path) else None
    replaced_metadata = read_replaced_metadata(output_path, source_path)
    content = _create_onnx_bytes(source)
    metadata = OnnxPolicy(content, str(source_path or "the export")).metadata
    _validate_profile(metadata, profile, overrides)
    trial_failure = _describe_trial_failure(metadata)
    if trial_failure and replaced_metadata and not _describe_trial_failure(replaced_metadata):
        raise CrefError(f"{trial_failure}, so it does not replace {output_path}; name another policy, or another --out")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if format == "onnx":
        write_atomically(output_path, content)
    else:
        from cref_cli.export.tensorrt import build_engine

        build_engine(content, output_path)
    return ExportResult(source_path, output_path, format, output_path.stat().st_size, metadata, trial_failure)


def _create_onnx_bytes(source: "ExportablePolicy | Path") -> bytes:
    """Read an ONNX file, which needs neither torch nor MuJoCo, or convert an actor and run the export trial."""
    if isinstance(source, Path) and not is_checkpoint(source):
        return load_onnx_bytes(source)
    from cref_cli.evaluation.export_trial import add_trial_result, export_with_trial
    from cref_cli.export.convert import export_policy_to_onnx

    return export_with_trial(source) if isinstance(source, Path) else add_trial_result(export_policy_to_onnx(source))


def _validate_profile(metadata: Metadata, profile_name: str | None, overrides: Overrides) -> None:
    """An export records its training settings, so `profile_name` and `overrides` can only confirm them."""
    trained = resolve_export_profile(metadata)
    requested = resolve_export_profile(metadata, profile_name, overrides, "deploy.", *COMMAND_KEYS)
    overridden_keys = diff_profiles(load_profile(profile_name) if profile_name else trained, requested)
    for key in diff_profiles(trained, requested):
        if key in overridden_keys and key != "plugins":
            raise InputError(f"--set {key} has no effect on an export, which keeps its training settings; remove it")


def _describe_trial_failure(metadata: Metadata) -> str:
    trial = metadata.trial
    if trial is None or (trial.stands and trial.walks):
        return ""
    return f"the policy cannot {'walk' if trial.stands else 'stand'} in simulation after {metadata.env_steps:,} steps"
