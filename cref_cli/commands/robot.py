"""`cref robot import` and `cref robot show`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cref_cli.commands.options import JsonOption, log_message, print_json, print_tables, require_module
from cref_cli.errors import InputError
from cref_cli.files import write_atomically, write_new_file
from cref_cli.text import escape_control_characters

if TYPE_CHECKING:
    from cref_cli.robots.model import RobotModel

_PNG_SIGNATURE = b"\x89PNG"
_JOINT_KEYS = ("nominal", "torque_limit", "speed_limit", "kp", "kd", "armature")

app = typer.Typer(
    help="Import a biped from its MJCF or URDF, or inspect a robot file.", no_args_is_help=True, rich_markup_mode=None
)


@app.command("import", epilog="Example: cref robot import g1.xml --out g1.toml --set 'joints.*.speed_limit=20'")
def import_robot_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL.xml|MODEL.urdf", help="The vendor's model, as shipped.")],
    out: Annotated[Path, typer.Option(metavar="ROBOT.toml", help="The robot file to create.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="name, torso, feet, keyframe, x2_revision, or joints.PATTERN.KEY for a joint's range, torque_limit, "
            "speed_limit, armature, kp, kd or nominal. Repeatable.",
        ),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Write an editable robot file, with proposed gains, standing pose, collision shapes and camera mount."""
    require_module("mujoco")
    from cref_cli.robots.importer.convert import import_robot

    _check_output_path(out, ".toml")
    result = import_robot(model, out.parent, assignments or ())
    summary = _summarize_robot(result.robot)
    write_new_file(out, result.robot.source.encode())
    for warning in result.warnings:
        log_message(f"warning: {escape_control_characters(warning)}")
    if json:
        print_json(summary | {"out": str(out), "warnings": result.warnings})
    else:
        _print_summary(summary)
    log_message(f"Wrote {out}. Check it with: cref robot show {out}\nTrain it with: cref train --set robot.model={out}")


@app.command("show", epilog="Example: cref robot show g1 --model scene_mjx.xml")
def show_robot_command(
    name: Annotated[str, typer.Argument(metavar="NAME|ROBOT.toml", help="A shipped robot's name, or a robot file.")],
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The MJCF or URDF to draw beside it. Default: the imported one.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="The picture to write. Default: the robot's name, in ./.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Draw a robot beside its vendor's model, and list its mass, its limits and whether it stands. Exit 1 if not."""
    require_module("mujoco")
    from cref_cli.config.documents import format_value
    from cref_cli.config.loading import load_profile
    from cref_cli.evaluation.tables import Table
    from cref_cli.robots.importer.drawing import draw_robot
    from cref_cli.robots.importer.source import load_source_model
    from cref_cli.robots.model import load_robot_model
    from cref_cli.robots.recipe import compute_scaled_values

    robot, output_path = load_robot_model(name), out or Path(f"{Path(name).stem}.png")
    _check_output_path(output_path, ".png")
    if output_path.exists() and not (output_path.is_file() and output_path.read_bytes().startswith(_PNG_SIGNATURE)):
        raise InputError(f"{output_path} exists and is not a PNG image, so it is kept; name another file with --out")
    if not model and robot.vendor.file:
        model = Path(name).expanduser().parent / robot.vendor.file
        if not model.is_file():
            log_message(f"warning: there is no file {model}, so only the robot file is drawn; name it with --model")
            model = None
    profile = load_profile(overrides={"robot.model": name})
    write_atomically(output_path, draw_robot(robot, profile.camera, load_source_model(model) if model else None))
    summary, scaled_values = _summarize_robot(robot), compute_scaled_values(profile, robot)
    if json:
        print_json(summary | {"scaled_recipe": scaled_values, "picture": str(output_path)})
    else:
        _print_summary(summary)
        header = ("joint", "range", *_JOINT_KEYS, "standing torque")
        print_tables([Table("Joints (rad, N m, rad/s, kg m^2)", header, list(map(_format_joint, summary["joints"])))])
        if rows := [(key, format_value(value)) for key, value in scaled_values.items()]:
            print_tables([Table("The default recipe, scaled to this robot", ("key", "value"), rows)])
    log_message(f"Picture: {output_path}")
    raise typer.Exit(int(not summary["stands"]))


def _check_output_path(path: Path, suffix: str) -> None:
    if path.suffix != suffix:
        raise InputError(f"--out {path} must end in {suffix}")
    if not path.parent.is_dir():
        raise InputError(f"--out {path}: there is no directory {path.parent}")


def _summarize_robot(robot: "RobotModel") -> dict[str, Any]:
    from cref_cli.robots.standing import check_standing

    standing = check_standing(robot)
    return {
        "name": robot.name,
        "mass": robot.mass,
        "standing_height": robot.compute_standing_height(),
        "sole_size": (2 * robot.feet[0][1].half_size[:2]).tolist(),
        "base": robot.base_link,
        "torso": robot.torso_link,
        "feet": list(robot.foot_links),
        "legs": list(robot.joint_groups["legs"]),
        "waist": list(robot.joint_groups["waist"]),
        "stands": not standing.error,
        "standing_error": standing.error or None,
        "balance_margin": standing.balance_margin,
        "joints": [
            {key: getattr(joint, key) for key in ("name", "range", *_JOINT_KEYS)}
            | {"standing_torque_fraction": fraction if math.isfinite(fraction) else None}
            for joint, fraction in zip(robot.joints, standing.torque_fractions.tolist(), strict=True)
        ],
    }


def _print_summary(summary: dict[str, Any]) -> None:
    stands = f"yes, with the center of mass {summary['balance_margin']:.3f} m inside the soles"
    rows = {
        "name": summary["name"],
        "mass": f"{summary['mass']:.2f} kg",
        "base": f"{summary['base']}, {summary['standing_height']:.3f} m above the soles",
        "torso": summary["torso"],
        "feet": "{} and {}, with soles of {:.3f} by {:.3f} m".format(*summary["feet"], *summary["sole_size"]),
        "joints": f"{len(summary['joints'])}: {len(summary['legs'])} in the legs, {len(summary['waist'])} in the waist",
        "stands": stands if summary["stands"] else f"no: {summary['standing_error']}",
    }
    for label, text in rows.items():
        print(f"{label:<8}{text}")


def _format_joint(joint: dict[str, Any]) -> tuple[str, ...]:
    fraction = joint["standing_torque_fraction"]
    values = (f"{joint[key]:.3g}" for key in _JOINT_KEYS)
    return (
        joint["name"],
        "{:.2f} to {:.2f}".format(*joint["range"]),
        *values,
        "" if fraction is None else f"{fraction:.0%}",
    )
