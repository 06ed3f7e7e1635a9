"""`cref identify`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cref_cli.commands.options import (
    JsonOption,
    ProfileOption,
    SetOption,
    log_message,
    print_json,
    print_tables,
    reject_unused_overrides,
    require_module,
)
from cref_cli.errors import InputError
from cref_cli.files import write_new_file
from cref_cli.text import escape_control_characters

if TYPE_CHECKING:
    from cref_cli.identification.estimates import Estimate

DEFAULT_MASS_ERROR, MAX_MASS_ERROR = 0.05, 0.5


def identify_command(
    log: Annotated[Path, typer.Argument(help="A deployment log from cref run --excite.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="The profile to write. Default: the log's name, in ./.")
    ] = None,
    mass_error: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help=f"The uncertainty of the links' masses. Default: {DEFAULT_MASS_ERROR}, or 0 for a rehearsal's log.",
        ),
    ] = None,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Fit action delay, motor strength, joint friction and rotor inertia, and write a profile centered on them."""
    require_module("mujoco")
    from cref_cli.config.loading import load_profile
    from cref_cli.config.randomization import MAX_ACTION_DELAY_S
    from cref_cli.deployment.recording.replay import McapLogReader
    from cref_cli.deployment.recording.series import read_series
    from cref_cli.deployment.revision import REVISION_PROFILES, require_x2
    from cref_cli.evaluation.tables import Table
    from cref_cli.identification.estimates import identify_parameters
    from cref_cli.identification.randomization import center_ranges, format_profile
    from cref_cli.robots.model import load_robot_model
    from cref_cli.robots.recipe import compute_key_ratios, scale_profile

    reject_unused_overrides(overrides)
    if mass_error is not None and not 0 <= mass_error <= MAX_MASS_ERROR:
        raise InputError(f"--mass-error {mass_error} must be from 0 to {MAX_MASS_ERROR}")
    log_reader, output_path = McapLogReader(log), out or Path(f"{log.stem}.toml")
    if output_path.suffix != ".toml":
        raise InputError(f"--out {output_path} must end in .toml")
    if not output_path.parent.is_dir():
        raise InputError(f"--out {output_path}: there is no directory {output_path.parent}")
    if mass_error is None:
        mass_error = 0.0 if log_reader.metadata.get("robot") == "sim" else DEFAULT_MASS_ERROR
    robot = log_reader.load_controller().robot
    require_x2(robot, "cref identify")
    profile = profile or REVISION_PROFILES.get(robot.x2_revision or "original")
    parent_profile = load_profile(profile)
    parent_robot = load_robot_model(parent_profile.robot.model)
    if parent_robot.x2_revision != robot.x2_revision:
        raise InputError(f"the log is of {robot.name!r}, but --profile trains {parent_robot.name!r}")
    base_config = scale_profile(parent_profile, parent_robot).randomization
    result = identify_parameters(read_series(log_reader), robot, mass_error)
    if not log_reader.is_complete:
        log_message("warning: the log is truncated or corrupt; only the steps before that point were used")
    if (delay_s := result.estimates[0].value) and delay_s > MAX_ACTION_DELAY_S:
        log_message(
            f"warning: the action delay is {delay_s:.4f} s, but randomization.action_delay_range_s is limited to "
            f"{MAX_ACTION_DELAY_S} s; reduce the robot's delay"
        )
    if ranges := center_ranges(result.estimates, base_config, robot):
        parent = _get_parent_reference(profile, output_path)
        ratios = compute_key_ratios(parent_profile, parent_robot)
        unscaled_ranges = {  # Training multiplies the written values by the ratios.
            key: (lower / (ratio := ratios.get(f"randomization.{key}", 1.0)), upper / ratio)
            for key, (lower, upper) in ranges.items()
        }
        text = format_profile(unscaled_ranges, parent, escape_control_characters(log.name))
        write_new_file(output_path, text.encode())
    if json:
        print_json(
            {
                "ok": bool(ranges),
                "error": result.error or None,
                "excitation_s": result.excitation_s,
                "residual_fraction": result.residual_fraction,
                "mass_error": mass_error,
                "estimates": [estimate.to_dict() for estimate in result.estimates],
                "randomization": ranges,
                "profile": str(output_path) if ranges else None,
            }
        )
    elif result.error:
        print(f"This log determines no parameter: {result.error}.")
    else:
        title = f"From {result.excitation_s:.1f} s of excitation, with a residual of {result.residual_fraction:.1%}"
        header = ("parameter", "joint", "value", "95% interval", "unit", "note")
        print_tables([Table(title, header, [_format_estimate(estimate) for estimate in result.estimates])])
        print()
        for key, value_range in ranges.items():
            print(f"randomization.{key}: {list(getattr(base_config, key))} -> {list(value_range)}")
        summary = f"Train with: cref train --profile {output_path}" if ranges else "No profile was written."
        print(escape_control_characters(summary))
    raise typer.Exit(int(not ranges))


def _format_estimate(estimate: "Estimate") -> tuple[str, ...]:
    return (
        estimate.parameter,
        estimate.joint or "all",
        "undetermined" if estimate.value is None else f"{estimate.value:.3g}",
        "{:.3g} to {:.3g}".format(*estimate.interval) if estimate.interval else "",
        estimate.to_dict()["unit"],
        estimate.reason,
    )


def _get_parent_reference(profile: str | None, output_path: Path) -> str:
    """Return the value of `extends`: a shipped profile's name, or a path relative to the directory of `output_path`."""
    from cref_cli.config.documents import BASE_PROFILE, DEFAULT_PROFILE, list_shipped_profiles

    if not profile or profile in (*list_shipped_profiles(), BASE_PROFILE):
        return profile or DEFAULT_PROFILE
    return "./" + os.path.relpath(Path(profile).expanduser().resolve(), output_path.resolve().parent)
