"""`evaluate_policy`, which the Python API, `cref eval` and `cref compare` all call."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from numbers import Integral
from pathlib import Path

from cref_cli.config.compatibility import resolve_policy_profile
from cref_cli.config.documents import Overrides
from cref_cli.config.loading import diff_profiles, import_profile_plugins
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.evaluation import protocol
from cref_cli.evaluation.gait import evaluate_gait
from cref_cli.evaluation.limits import MAX_EPISODE_COUNT, MAX_SEED, check_staircase_size
from cref_cli.evaluation.scenes import check_mesh_conditions, evaluate_scene
from cref_cli.evaluation.scoring import (
    EvaluationConfig,
    EvaluationResult,
    evaluate_scenarios,
    get_default_episode_count,
)
from cref_cli.export.graph import ExportablePolicy
from cref_cli.export.loading import load_policy
from cref_cli.robots.model import RobotModel, load_robot_model
from cref_cli.runners.resources import configure_threads
from cref_cli.runs import find_policy
from cref_cli.sim.backends import choose_backend
from cref_cli.terrains.scenes.loading import load_scene
from cref_cli.terrains.scenes.scene import Scene


def evaluate_policy(
    policy_or_path: ExportablePolicy | Path | str | None = None,
    *,
    terrain: str = "all",
    level: str = "all",
    episode_count: int | None = None,
    seed: int = 0,
    simulator: str = "auto",
    profile: Path | str | None = None,
    overrides: Overrides = None,
    staircases: Sequence[tuple[float, float]] = (),
    scenes: Sequence[Scene | Path | str] = (),
    extra_scenes: bool = False,
    gates: bool = False,
    footholds: bool = False,
    gait: bool = False,
    report_data: bool = False,
    blind: bool = False,
    policy_name: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    log_message: Callable[[str], None] | None = None,
) -> EvaluationResult:
    """Score a policy on stairs, gaps and platforms under the fixed evaluation protocol.

    Args:
        policy_or_path: A result of `load_policy`, which is not modified, or any argument of `load_policy`.
        terrain: The grid's rows: "stairs", "gap", "platform", "all" or "none".
        level: The grid's columns: "easy", "medium", "hard", "ood" or "all".
        episode_count: Episodes for each scenario, up to 20,000. None is 2000 on a GPU and 100 on a CPU.
        seed: Seeds the terrains and the environment, from 0 to 2**31 - 1.
        simulator: "mujoco", "mujoco-warp", "isaacgym", or "auto" for the fastest one available.
        profile: A shipped profile's name or a TOML file to use instead of the policy's own. Its plugins are imported.
        overrides: "key=value" strings or a mapping from dotted keys, applied after the protocol's conditions. A changed
            condition is listed in `metrics["protocol_overrides"]`.
        staircases: Additional stairs, each (riser height, tread depth) in m: 0.02 to 0.5, and 0.15 to 0.6.
        scenes: Scene files, which run after the other scenarios. One with a mesh has 20 episodes by default.
        extra_scenes: Adds stairs with short treads, handrails, open risers, clutter, depth dropout and depth noise,
            and walls, turns, slopes, kerbs, beams and stepping stones.
        gates: Records the highway gate.
        footholds: Records touchdowns on hard stairs, and adds that scenario if it is not selected.
        gait: Adds the standing, turning, stopping and endurance tests.
        report_data: Records all that the HTML report plots: the gate, attention samples and, if hard stairs are
            selected, touchdowns.
        blind: Replaces every depth image with one that has no readings.
        policy_name: The value of `metrics["policy"]`. None uses the file's path, or "policy" for a loaded one.
        on_progress: Called after each step with the number of completed episodes and their total.
        log_message: Receives a message at the start of each stage. None discards them.

    Raises:
        InputError: An argument or the policy file is invalid, or the profile does not fit the policy.
        SimulatorError: The simulator crashed or hung.
    """
    scenarios = select_scenarios(terrain, level, staircases, extra_scenes, footholds, bool(scenes))
    if gates and not scenarios:
        raise InputError("--gates measures nothing on a scene file; add --terrain")
    scenes = [scenes] if isinstance(scenes, Path | str) else scenes
    loaded_scenes = [scene if isinstance(scene, Scene) else load_scene(Path(scene)) for scene in scenes]
    if episode_count is not None:
        _check_integer("episode_count", episode_count, 1, MAX_EPISODE_COUNT)
    _check_integer("seed", seed, 0, MAX_SEED)
    import_profile_plugins(profile, overrides)
    if isinstance(policy_or_path, ExportablePolicy):
        policy, policy_name = policy_or_path, policy_name or "policy"
    else:
        path = find_policy(policy_or_path)
        policy, policy_name = load_policy(path), policy_name or str(path)
    selected_profile = resolve_policy_profile(policy.profile, profile, overrides)
    robot = resolve_robot_model(policy, selected_profile)
    protocol_profile, changed_keys = protocol.apply_protocol(selected_profile, overrides)
    check_mesh_conditions(loaded_scenes, changed_keys, blind)
    hardware_keys = ("camera.", "robot.")
    changed_keys += [key for key in diff_profiles(policy.profile, protocol_profile) if key.startswith(hardware_keys)]
    changed_keys += protocol.find_ood_violations(policy.profile) + (["blind"] if blind else [])

    backend = choose_backend(simulator)
    configure_threads(protocol_profile)
    if log_message:
        log_message(f"Policy: {policy_name} ({policy.env_steps:,} steps), with {backend.name} on {backend.device}")
    config = EvaluationConfig(
        scenarios,
        int(episode_count or get_default_episode_count(backend)),
        int(seed),
        record_gates=gates or report_data,
        record_footholds=footholds or report_data,
        record_attention=report_data,
        blind=blind,
    )
    actor = deepcopy(policy.actor)  # It is moved to the backend's device.
    if scenarios:
        result = evaluate_scenarios(actor, protocol_profile, robot, config, backend, on_progress)
    else:
        result = EvaluationResult(
            {"cells": [], "scenes": [], "seed": config.seed, "simulator": backend.name, "overflows": 0}
            | dict.fromkeys(("overall", "paper_overall", "tracking", "limits"))
        )
    for scene in loaded_scenes:
        scene_metrics, overflow_count = evaluate_scene(
            policy.actor, protocol_profile, robot, scene, backend, episode_count, config.seed, blind, on_progress
        )
        result.metrics["scenes"].append(scene_metrics)
        result.metrics["overflows"] += overflow_count
    identity = {"policy": policy_name, "env_steps": policy.env_steps, "protocol_overrides": changed_keys}
    result.metrics = identity | result.metrics
    if gait:
        if log_message:
            log_message("Running the gait tests")
        result.metrics["gait"] = evaluate_gait(actor, protocol_profile, robot, backend, config.seed, blind)
    return result


def select_scenarios(
    terrain: str,
    level: str,
    staircases: Sequence[tuple[float, float]],
    extra_scenes: bool,
    footholds: bool,
    has_scene_files: bool = False,
) -> list[protocol.Scenario]:
    """Return the scenarios that these arguments of `evaluate_policy` select, in the order in which they run."""
    grid_scenarios = protocol.build_grid_scenarios(terrain, level)
    if footholds and not any(scenario.is_hard_stairs for scenario in grid_scenarios):
        grid_scenarios = protocol.build_grid_scenarios("stairs", "hard") + grid_scenarios
    scenarios = protocol.build_extra_scenarios() if extra_scenes else []
    for size in staircases:
        check_staircase_size(size)
        scenarios.append(protocol.build_staircase_scenario(*size))
    if not scenarios and not grid_scenarios and not has_scene_files:
        raise InputError("--terrain none leaves nothing to score; add --scene, --scenes, --stairs or --footholds")
    return scenarios + grid_scenarios


def resolve_robot_model(policy: ExportablePolicy, profile: Profile) -> RobotModel:
    """Return the robot stored with `policy`, or the one that `profile` names if it changes `robot.model`."""
    if profile.robot.model == policy.profile.robot.model:
        return policy.robot
    robot = load_robot_model(profile.robot.model)
    joint_names, expected_names = ([joint.name for joint in model.leg_joints] for model in (robot, policy.robot))
    if joint_names != expected_names:
        raise InputError(
            f"robot.model {profile.robot.model!r} has the leg joints {', '.join(joint_names)}, "
            f"but the policy controls {', '.join(expected_names)}"
        )
    return robot


def _check_integer(name: str, value: object, min_value: int, max_value: int) -> None:
    if not isinstance(value, Integral) or not min_value <= int(value) <= max_value:
        raise InputError(f"{name} is {value!r}; expected an integer from {min_value} to {max_value}")
