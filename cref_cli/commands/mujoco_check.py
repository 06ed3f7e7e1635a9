"""`cref mujoco-check`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cref_cli.commands.options import JsonOption, PolicyArgument, ProfileOption, SetOption, log_message, print_json
from cref_cli.commands.terrain_options import SceneListOption, StairsListOption, load_scene_option, parse_staircase_size
from cref_cli.errors import InputError
from cref_cli.runs import find_policy
from cref_cli.text import escape_control_characters

if TYPE_CHECKING:
    from cref_cli.deployment.metadata import Metadata
    from cref_cli.evaluation.behaviour.trial import Criterion, TrialResult
    from cref_cli.evaluation.sim2sim import Sim2SimResult

MAX_REPEAT_COUNT = 100


def mujoco_check_command(
    policy: PolicyArgument = None,
    suite: Annotated[
        Literal["courses", "behaviour", "all"] | None,
        typer.Option(help="Default: all, or only what --course, --scene, --stairs and --check name."),
    ] = None,
    engine: Annotated[
        Literal["mujoco", "physx"], typer.Option(help="The physics engine. physx needs the physx extra.")
    ] = "mujoco",
    mjcf_path: Annotated[
        Path | None,
        typer.Option("--model", metavar="FILE.xml", help="The vendor's MJCF, instead of the policy's robot model."),
    ] = None,
    course_patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--course", metavar="NAME", help="Only this course or kind, such as gap-40 or stairs. Repeatable."
        ),
    ] = None,
    scene_paths: SceneListOption = None,
    stairs: StairsListOption = None,
    check_patterns: Annotated[
        list[str] | None,
        typer.Option("--check", metavar="NAME", help="Only this behaviour check, such as stop or hazards. Repeatable."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, help="Samples other behaviour trials, and episodes of --scene and --stairs.")
    ] = 0,
    repeat_count: Annotated[
        int,
        typer.Option(
            "--repeats",
            min=1,
            max=MAX_REPEAT_COUNT,
            help="Multiplies the behaviour trials, and the episodes of --scene and --stairs.",
        ),
    ] = 1,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json_output: JsonOption = False,
) -> None:
    """Test the exported policy on 20 fixed courses and the behaviour protocol, through the deployment controller."""
    from cref_cli.config.loading import import_profile_plugins
    from cref_cli.deployment.policy import OnnxPolicy
    from cref_cli.evaluation.behaviour.suite import plan_trials, run_checks
    from cref_cli.evaluation.closed_loop import SimulationConfig
    from cref_cli.evaluation.sim2sim import (
        Course,
        build_scene_courses,
        build_staircase_courses,
        resolve_sim2sim_protocol,
        run_sim2sim_episodes,
    )
    from cref_cli.export.onnx_file import load_onnx_bytes

    has_custom_courses = bool(scene_paths or stairs)
    course_names, check_names = _select_suites(suite, course_patterns or [], check_patterns or [], has_custom_courses)
    if not check_names and not has_custom_courses and (seed, repeat_count) != (0, 1):
        raise InputError("--seed and --repeats apply only to behaviour checks, --scene and --stairs; none is selected")
    courses: list[Course | str] = [*course_names]
    for text in stairs or ():
        courses += build_staircase_courses(parse_staircase_size(text), repeat_count, seed)
    for scene in map(load_scene_option, scene_paths or ()):
        if scene.mesh and engine != "mujoco":
            raise InputError(f"--engine {engine} cannot simulate the mesh of scene {scene.name!r}; use --engine mujoco")
        courses += build_scene_courses(scene, repeat_count, seed)
    if engine == "physx":
        _require_sapien()
    source = find_policy(policy, pretrained_suffix=".onnx")
    log_message(f"Policy: {source}")
    import_profile_plugins(profile, overrides)
    onnx_bytes = load_onnx_bytes(source)
    metadata = OnnxPolicy(onnx_bytes, str(source)).metadata
    protocol, overridden_keys = resolve_sim2sim_protocol(metadata, profile, overrides)

    config = SimulationConfig(protocol, mjcf_path, engine)
    print_line = partial(print, file=sys.stderr if json_output else sys.stdout, flush=True)
    report: dict[str, Any] = {"policy": str(source), "model": mjcf_path and str(mjcf_path), "engine": engine}
    report |= {"seed": seed, "repeats": repeat_count}
    course_results = run_sim2sim_episodes(onnx_bytes, courses, config)
    report |= _report_courses(course_results, metadata, print_line, show_torques=not json_output)
    plans = [plan_trials(name, metadata, seed, repeat_count) for name in check_names]
    report |= _report_behaviour(run_checks(plans, onnx_bytes, config), print_line)
    has_passed = report["passed"] >= report["required"] and all(row["passed"] for row in report["behaviour"])
    if json_output:
        print_json(report | {"ok": has_passed, "overridden": overridden_keys})
    elif overridden_keys:
        print(f"This is not the standard check: it overrides {', '.join(overridden_keys)}.")
    raise typer.Exit(int(not has_passed))


def _require_sapien() -> None:
    try:
        import_module("cref_cli.sim2sim.physx_scene")
    except ImportError as error:
        raise InputError(
            f'--engine physx cannot load SAPIEN ({error}): run pip install "cref[physx]"; on Linux it also needs libX11'
        ) from None


def _select_suites(
    suite: str | None, courses: list[str], checks: list[str], has_custom_courses: bool
) -> tuple[list[str], list[str]]:
    """Return the names of the courses and of the behaviour checks to run."""
    from cref_cli.evaluation.behaviour.suite import select_checks
    from cref_cli.evaluation.sim2sim_terrains import select_courses

    has_courses = bool(courses) or has_custom_courses
    if (suite == "courses" and checks) or (suite == "behaviour" and has_courses):
        options = "--check" if suite == "courses" else "--scene or --stairs" if has_custom_courses else "--course"
        raise InputError(f"--suite {suite} excludes what {options} selects")
    if suite is None and has_courses != bool(checks):
        suite = "courses" if has_courses else "behaviour"
    has_fixed_courses = suite != "behaviour" and (courses or not has_custom_courses)
    return select_courses(courses) if has_fixed_courses else [], [] if suite == "courses" else select_checks(checks)


def _report_courses(
    pending_results: Iterable["Sim2SimResult"],
    metadata: "Metadata",
    print_line: Callable[[str], None],
    show_torques: bool,
) -> dict[str, Any]:
    """Print each result as it arrives, then a summary, and return the courses' part of the JSON report."""
    from cref_cli.evaluation.sim2sim import get_required_pass_count

    results = []
    for result in pending_results:
        results.append(result)
        print_line(_format_course_result(result))
    pass_count, required_count = sum(result.passed for result in results), get_required_pass_count(len(results))
    joint_names = results[0].peak_torque if results else {}
    peak_torques = {name: max(result.peak_torque[name] for result in results) for name in joint_names}
    torque_limits = {name: metadata.joints[name].torque_limit for name in joint_names}
    if results and show_torques:
        print_line(f"\n{'Peak torque demand (N*m)':<28}{'peak':>7}{'limit':>7}")
        for name, peak in peak_torques.items():
            print_line(f"{name:<28}{peak:7.1f}{torque_limits[name]:7.1f}{'  over' * (peak > torque_limits[name])}")
    if results:
        print_line(f"\nPassed {pass_count} of {len(results)} courses; {required_count} are needed.\n")
    return {
        "courses": len(results),
        "passed": pass_count,
        "required": required_count,
        "peak_torque": peak_torques,
        "torque_limit": torque_limits,
        "results": [result.to_json() for result in results],
    }


def _report_behaviour(
    checks: Iterable[tuple[list["Criterion"], list["TrialResult"]]], print_line: Callable[[str], None]
) -> dict[str, Any]:
    """Print each check's criteria as they arrive, and return the behaviour part of the JSON report."""
    rows: list[dict[str, Any]] = []
    trials: list[dict[str, Any]] = []
    for criteria, results in checks:
        for criterion in criteria:
            print_line(_format_criterion(criterion))
            rows.append(criterion.to_json() | {"check": results[0].check_name})
        reason_counts = Counter(result.failure_reason.partition(":")[0] for result in results if result.failure_reason)
        if reason_counts:
            print_line("    " + ", ".join(f"{count} {reason}" for reason, count in reason_counts.most_common()))
        trials += [result.to_json() for result in results]
    if rows:
        print_line(f"\nPassed {sum(row['passed'] for row in rows)} of {len(rows)} behaviour limits; all are needed.")
    return {"behaviour": rows, "behaviour_trials": trials}


def _format_criterion(criterion: "Criterion") -> str:
    value = "none" if criterion.value is None else f"{criterion.value:.4f}"
    limit = f"{criterion.comparison} {criterion.limit:g} {criterion.unit}"
    trials = f"{criterion.failed_trial_count:3} of {criterion.trial_count:3} trials failed"
    return f"{criterion.name:<24} {value:>8}  {limit:<23} {trials}  {'pass' if criterion.passed else 'FAIL'}"


def _format_course_result(result: "Sim2SimResult") -> str:
    joint_name = max(result.peak_torque, key=result.peak_torque.__getitem__)
    progress = f"{result.final_x:4.1f} of {result.goal_x:4.1f} m in {result.duration_s:4.1f} s"
    peak_torque = f"{result.peak_torque[joint_name]:3.0f} N*m {joint_name.removesuffix('_joint'):<16}"
    status = "pass" if result.passed else f"FAIL {result.failure_reason} ({result.failure_obstacle})"
    return f"{escape_control_characters(result.course_name):<20} {progress}  {peak_torque} {status}"
