"""The `cref` command."""

import io
import os
import sys
from typing import Annotated

import typer

from cref_cli.commands import (
    calibrate_latency,
    compare,
    doctor,
    evaluate,
    export,
    identify,
    mujoco_check,
    play,
    profile,
    replay,
    robot,
    run,
    train,
)
from cref_cli.commands.options import log_message
from cref_cli.errors import CrefError, InputError

_EXTRA_BY_MODULE = {
    module: extra
    for extra, modules in {
        "robot": "jinja2 matplotlib mcap pyrealsense2",
        "sim": "fast_simplification mujoco scipy trimesh",
        "train": "filelock imageio mujoco_warp onnx psutil safetensors tensorboard torch viser warp",
    }.items()
    for module in modules.split()
}

app = typer.Typer(
    help="Train, evaluate, export and deploy depth-conditioned walking for the AGIBOT X2 Ultra and other bipeds.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command, example in (
    ("train", train.train_command, "--profile x2 --minutes 30"),
    ("eval", evaluate.evaluate_command, "x2 --terrain stairs --level hard"),
    ("compare", compare.compare_command, "x2-no-grf --steps 40000000"),
    ("mujoco-check", mujoco_check.mujoco_check_command, "x2 --check stop"),
    ("export", export.export_command, "x2 --out policy.onnx"),
    ("calibrate-latency", calibrate_latency.calibrate_latency_command, "--from stamps.csv"),
    ("run", run.run_command, "--robot sim"),
    ("replay", replay.replay_command, "walk.mcap"),
    ("identify", identify.identify_command, "excite.mcap --out my-robot.toml"),
    ("doctor", doctor.doctor_command, "--target robot"),
    ("play", play.play_command, "x2 --seconds 5 --video walk.mp4"),
):
    app.command(name, epilog=f"Example: cref {name} {example}")(command)
app.add_typer(profile.app, name="profile")
app.add_typer(robot.app, name="robot")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"cref {version('cref')}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line, turning expected failures into one line and an exit code."""
    # torch's idle OpenMP threads would spin for milliseconds on the cores that the physics needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if isinstance(sys.stdout, io.TextIOWrapper):  # TOML and JSON are UTF-8 in every locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        app()
    except ModuleNotFoundError as error:
        extra = _EXTRA_BY_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        _exit_with_error(InputError(f'this command needs {error.name}: run pip install "cref[{extra}]"'))
    except CrefError as error:
        _exit_with_error(error)
    except OSError as error:
        _exit_with_error(InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)))


def _exit_with_error(error: CrefError) -> None:
    log_message(f"error: {error}")
    sys.exit(error.exit_code)
