"""`cref export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cref_cli.commands.options import JsonOption, PolicyArgument, ProfileOption, SetOption, log_message, print_json
from cref_cli.runs import find_policy


def export_command(
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")],
    policy: PolicyArgument = None,
    export_format: Annotated[
        Literal["onnx", "tensorrt"], typer.Option("--format", help="A TensorRT engine runs only on this machine.")
    ] = "onnx",
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json_output: JsonOption = False,
) -> None:
    """Write a policy as one self-contained, verified file."""
    from cref_cli.api import export_policy

    source = find_policy(policy, pretrained_suffix=".onnx")
    log_message(f"Policy: {source}")
    result = export_policy(source, output_path, format=export_format, profile=profile, overrides=overrides)
    trial = result.metadata.trial
    if result.trial_failure:
        log_message(f"warning: {result.trial_failure}; cref run will refuse it on a real robot")
    elif trial:
        log_message("The policy stands and walks in simulation.")
    log_message(f"Wrote {output_path}")
    if json_output:
        summary = {"policy": str(source), "out": str(output_path), "format": export_format, "bytes": result.byte_count}
        print_json(summary | {"trial": trial and trial.model_dump()})
