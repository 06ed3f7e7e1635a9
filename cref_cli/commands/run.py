"""`cref run`."""

import hashlib
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cref_cli.commands.calibrate_latency import DEFAULT_CALIBRATION_PATH
from cref_cli.commands.options import (
    JsonOption,
    ProfileOption,
    SetOption,
    log_message,
    print_json,
    reject_unused_overrides,
    require_module,
)
from cref_cli.commands.terrain_options import SceneOption, StairsOption, load_custom_terrain
from cref_cli.errors import InputError
from cref_cli.runs import find_latest_run, find_policy, get_pretrained_path, make_timestamped_path
from cref_cli.text import escape_control_characters

if TYPE_CHECKING:
    from cref_cli.config.deploy import DeployConfig
    from cref_cli.deployment.controller import Controller
    from cref_cli.deployment.policy import OnnxPolicy
    from cref_cli.deployment.session import RobotInterface
    from cref_cli.terrains.terrain import Terrain

DEFAULT_LOG_DIRECTORY = Path("flights")
_FLAT_TERRAIN_SIZE = 4000.0


def run_command(
    robot: Annotated[
        Literal["x2-ultra", "sim"], typer.Option(help="The real robot, or a rehearsal of any robot in MuJoCo.")
    ],
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="An ONNX export or a TensorRT engine.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Run the startup checks only; command nothing.")] = False,
    revision: Annotated[
        Literal["original", "n"] | None,
        typer.Option(help='The real X2\'s revision: n if its nameplate says "-N". It is saved, so give it once.'),
    ] = None,
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"From cref calibrate-latency. Default: ./{DEFAULT_CALIBRATION_PATH}."),
    ] = None,
    logs: Annotated[
        Path, typer.Option(metavar="DIR", help="The directory of the deployment log.")
    ] = DEFAULT_LOG_DIRECTORY,
    course: Annotated[str | None, typer.Option(metavar="NAME", help="Rehearse on a course of mujoco-check.")] = None,
    scene_path: SceneOption = None,
    stairs: StairsOption = None,
    gamepad: Annotated[bool, typer.Option("--gamepad", help="Rehearse with the gamepad, not the keyboard.")] = False,
    walk: Annotated[
        int | None, typer.Option(min=0, max=3600, metavar="SECONDS", help="Rehearse unattended, walking this long.")
    ] = None,
    input_source: Annotated[
        Literal["gamepad", "cmd-vel"] | None,
        typer.Option(
            "--input",
            help="The source of velocity commands: the sticks, or a ROS 2 topic while the dead-man switch is held. "
            "Default: the gamepad, or the keyboard in a rehearsal.",
        ),
    ] = None,
    excite: Annotated[
        bool, typer.Option("--excite", help="Move the hanging robot's legs for cref identify; the policy never runs.")
    ] = False,
    view: Annotated[bool, typer.Option("--view", help="Show the rehearsal in a browser.")] = False,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Walk the robot, or rehearse doing so. Read docs/deployment.md first."""
    # Set before numpy is imported: idle library threads have stalled other controllers for 70 ms.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))
    from cref_cli.config.deploy import load_deploy_config
    from cref_cli.deployment.controller import Controller
    from cref_cli.deployment.export_profile import require_matching_camera
    from cref_cli.deployment.revision import check_revision, require_x2

    if robot != "sim" and (course or walk is not None):
        raise InputError(
            "--course and --walk are for --robot sim; the real robot always needs an operator with a gamepad"
        )
    if (scene_path or stairs is not None) and (robot != "sim" or course):
        raise InputError("--scene and --stairs are for --robot sim, and replace --course")
    gamepad = gamepad or input_source == "gamepad"
    if robot != "sim" and view:
        raise InputError("--view is for --robot sim; the viewer does not connect to a real robot")
    if robot == "sim" and revision:
        raise InputError("--revision describes the real robot; --robot sim simulates the policy's own")
    if gamepad and walk is not None:
        raise InputError("--walk replaces the input device, so it cannot be combined with --gamepad or --input gamepad")
    if excite and input_source == "cmd-vel":
        raise InputError("--excite takes no velocity command, so it cannot be combined with --input cmd-vel")
    policy_path = find_policy(policy or (None if robot == "sim" else _prompt_for_policy()), pretrained_suffix=".onnx")
    loaded_policy = load_deployed_policy(policy_path)
    controller = Controller(loaded_policy)
    config = load_deploy_config(loaded_policy.metadata.profile or None, profile, overrides)
    reject_unused_overrides(overrides, "deploy.")
    if profile:
        require_matching_camera(loaded_policy.metadata, profile)
    if calibration and (robot == "sim" or config.depth_source != "realsense"):
        raise InputError("--calibration has no effect here: it is for a RealSense on the real robot")
    if excite:
        require_x2(controller.robot, "--excite")
    revision_checks = [] if robot == "sim" else [check_revision(controller.robot, revision)]
    digest = hashlib.sha256(loaded_policy.content).hexdigest()[:8]
    policy_name = escape_control_characters(
        f"{policy_path} ({loaded_policy.metadata.env_steps:,} steps, sha256 {digest})"
    )
    log_message(f"Policy: {policy_name}")
    if robot == "sim":
        require_module("viser" if view else "mujoco")

    from cref_cli.deployment.navigation import open_navigation
    from cref_cli.deployment.session import run_deployment, run_startup_checks

    with ExitStack() as stack:
        if robot == "sim":
            terrain = load_custom_terrain(scene_path, stairs, seed=0) or _build_builtin_terrain(course)
            robot_interface = _open_simulation(
                stack, controller, terrain, gamepad, 0 if check and not gamepad else walk, view
            )
        else:
            robot_interface = _open_hardware(stack, controller, config, overrides, calibration)
        if input_source == "cmd-vel":
            robot_interface = stack.enter_context(open_navigation(robot_interface, config))
        checks = revision_checks + run_startup_checks(robot_interface, controller, config)
        for check_result in checks:
            status = "ok" if check_result.ok else "FAIL"
            line = f"{status:<5}{check_result.name:<13}{escape_control_characters(check_result.detail)}"
            print(line, file=sys.stdout if check and not json else sys.stderr, flush=True)
        result: dict[str, Any] = {"ok": all(check_result.ok for check_result in checks)}
        if not result["ok"]:
            log_message("A startup check failed. Nothing was commanded.")
        elif not check:
            log_metadata = {"policy": policy_name, "robot": robot, "deploy": config.model_dump_json()}
            result = run_deployment(robot_interface, controller, config, _create_log_path(logs), log_metadata, excite)
            log_message(_format_summary(result))
    if json:
        print_json(
            {"robot": robot, "policy": str(policy_path), "checks": [check_result.to_dict() for check_result in checks]}
            | result
        )
    raise typer.Exit(int(not result["ok"]))


def load_deployed_policy(policy_path: Path) -> "OnnxPolicy":
    """Load an engine, an export or a checkpoint. A checkpoint gets the export trial that the startup checks read."""
    from cref_cli.deployment.engine import EnginePolicy, is_engine_file
    from cref_cli.deployment.policy import OnnxPolicy
    from cref_cli.export.onnx_file import is_checkpoint, load_onnx_bytes

    if is_engine_file(policy_path):
        return EnginePolicy(policy_path, str(policy_path))
    if not is_checkpoint(policy_path):
        return OnnxPolicy(load_onnx_bytes(policy_path), str(policy_path))
    from cref_cli.evaluation.export_trial import export_with_trial

    return OnnxPolicy(export_with_trial(policy_path), str(policy_path))


def _prompt_for_policy() -> Path:
    """Ask the user to choose between the latest run and the pretrained policy. On hardware there is no default."""
    latest_run, pretrained_path = find_latest_run(), get_pretrained_path(".onnx")
    if latest_run is None:
        return pretrained_path
    if not sys.stdin.isatty():
        raise InputError(
            f"name the policy with --policy: there is your run {latest_run}, and the shipped {pretrained_path}"
        )
    log_message(f"1  your newest run, {latest_run}\n2  the shipped policy, {pretrained_path}")
    while (choice := typer.prompt("Which policy is to drive the robot, 1 or 2", err=True).strip()) not in ("1", "2"):
        pass
    return latest_run if choice == "1" else pretrained_path


def _open_hardware(
    stack: ExitStack,
    controller: "Controller",
    config: "DeployConfig",
    overrides: list[str] | None,
    calibration_path: Path | None,
) -> "RobotInterface":
    from cref_cli.deployment.hardware import open_hardware_robot
    from cref_cli.deployment.timing.calibration import Calibration

    calibration_path = calibration_path or (DEFAULT_CALIBRATION_PATH if DEFAULT_CALIBRATION_PATH.exists() else None)
    calibration = Calibration.from_file(calibration_path) if calibration_path else None
    config = calibration.apply_transport_delay(config, overrides) if calibration else config
    if config.depth_source == "realsense":
        log_message(f"Calibration: {calibration_path or 'none, so the camera clock is fitted from scratch'}")
    return stack.enter_context(open_hardware_robot(controller.metadata.camera, config, calibration))


def _build_builtin_terrain(course_name: str | None) -> "Terrain":
    from cref_cli.evaluation.sim2sim_terrains import build_course_terrain, select_courses
    from cref_cli.terrains.builder import build_flat_terrain

    if course_name:
        return build_course_terrain(select_courses([course_name])[0])
    return build_flat_terrain(_FLAT_TERRAIN_SIZE)


def _open_simulation(
    stack: ExitStack,
    controller: "Controller",
    terrain: "Terrain",
    gamepad: bool,
    walk_duration_s: int | None,
    view: bool,
) -> "RobotInterface":
    from cref_cli.deployment.gamepad import open_gamepad
    from cref_cli.deployment.operator_input import InputDevice
    from cref_cli.sim2sim.input_devices import ScriptedInput, open_keyboard
    from cref_cli.sim2sim.interface import open_simulated_robot

    input_device: InputDevice
    if gamepad:
        input_device = stack.enter_context(open_gamepad(allow_wireless=True))
    else:
        input_device = (
            stack.enter_context(open_keyboard()) if walk_duration_s is None else ScriptedInput(walk_duration_s)
        )
    robot_interface = stack.enter_context(open_simulated_robot(controller, terrain, input_device))
    if view:
        from cref_cli.viewer.rehearsal import open_rehearsal_viewer

        stack.enter_context(open_rehearsal_viewer(robot_interface, controller, terrain))
    return robot_interface


def _create_log_path(log_directory: Path) -> Path:
    log_directory.mkdir(parents=True, exist_ok=True)
    return make_timestamped_path(log_directory, suffix=".mcap")


def _format_summary(result: dict[str, Any]) -> str:
    latency_ms = result["sensor_to_command_ms"]
    timing = f"; sensor to command {latency_ms['p99']:.2f} ms at the 99th percentile" if latency_ms else ""
    error = f"\nerror: during the run, {result['log_error']}" if result["log_error"] else ""
    counts = f"{result['steps']:,} steps, {result['missed_deadlines']} missed deadlines"
    return f"{counts}{timing}. Log: {result['log']}{error}"
