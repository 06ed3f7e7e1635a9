"""Scores a policy on a scene file: in a batched simulator, or on the single-robot loop if the scene has a mesh."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.evaluation.closed_loop import SimulationConfig
from cref_cli.evaluation.episodes import EpisodeRunner
from cref_cli.evaluation.protocol import DepthCorruption
from cref_cli.evaluation.scoring import compute_wilson_interval, get_default_episode_count
from cref_cli.evaluation.sim2sim import (
    DYNAMICS_KEYS,
    USED_PROFILE_KEY_PREFIXES,
    build_scene_courses,
    fit_protocol_to_terrain,
    run_sim2sim_episodes,
)
from cref_cli.export.convert import export_policy_to_onnx
from cref_cli.export.graph import ExportablePolicy
from cref_cli.models.actor import Actor
from cref_cli.robots.model import RobotModel
from cref_cli.sim.backends import Backend
from cref_cli.terminations import STOPPED_SHORT, TerminationReason
from cref_cli.terrains.scenes.scene import FEATURE_NAMES, Scene

DEFAULT_MESH_EPISODE_COUNT = 20
MESH_SIMULATOR_NAME = "mujoco-full-robot"


class _Outcome(NamedTuple):
    failure_reason: str | None
    progress: float
    base_pos_w: Sequence[float]


def check_mesh_conditions(scenes: Sequence[Scene], changed_conditions: Sequence[str], blind: bool = False) -> None:
    """Raise `InputError` if a scene has a mesh, and the single-robot loop would ignore a changed condition.

    Args:
        scenes: The scenes to run.
        changed_conditions: The keys that `apply_protocol` returns.
        blind: Whether depth images are to be blank.
    """
    if not (mesh_names := [scene.name for scene in scenes if scene.mesh]):
        return
    if blind:
        raise InputError(f"--blind cannot be used with the mesh of scene {mesh_names[0]!r}")
    for key in changed_conditions:
        if not key.startswith(USED_PROFILE_KEY_PREFIXES + DYNAMICS_KEYS):
            raise InputError(f"{key} would have no effect on scene {mesh_names[0]!r}, which has a mesh")


def export_actor(actor: Actor, profile: Profile, robot: RobotModel) -> bytes:
    """Return an ONNX file of `actor` that has the camera, gains and command ranges of `profile` and `robot`."""
    policy = ExportablePolicy(profile, robot, env_steps=0)
    policy.actor.load_state_dict(actor.state_dict())
    return export_policy_to_onnx(policy)


def evaluate_scene(
    actor: Actor,
    profile: Profile,
    robot: RobotModel,
    scene: Scene,
    backend: Backend,
    episode_count: int | None,
    seed: int,
    blind: bool = False,
    on_progress: Callable[[int, int], None] | None = None,
) -> tuple[dict[str, Any], int]:
    """Return an entry of `metrics["scenes"]`, and the simulator's overflow count.

    Args:
        actor: It is not modified.
        profile: The conditions, usually from `apply_protocol`.
        robot: The full robot model.
        scene: From `load_scene`.
        backend: The simulator of a scene without a mesh.
        episode_count: None is `DEFAULT_MESH_EPISODE_COUNT` with a mesh, and otherwise the grid's default.
        seed: Seeds the episodes.
        blind: Replaces every depth image with one that has no readings. See `check_mesh_conditions`.
        on_progress: Called with the number of completed episodes and their total.
    """
    scene_profile, overflow_count = fit_protocol_to_terrain(profile, scene), 0
    if scene.mesh:
        courses = build_scene_courses(
            scene, episode_count or DEFAULT_MESH_EPISODE_COUNT, seed, has_random_dynamics=True
        )
        outcomes = []
        for result in run_sim2sim_episodes(export_actor(actor, profile, robot), courses, SimulationConfig(profile)):
            outcomes.append(_Outcome(result.failure_reason, result.final_x, result.final_pos_w))
            if on_progress:
                on_progress(len(outcomes), len(courses))
    else:
        terrains = [scene] * (episode_count or get_default_episode_count(backend))
        corruptions: list[DepthCorruption] = ["blank" if blind else "none"] * len(terrains)
        runner = EpisodeRunner(deepcopy(actor), scene_profile, robot, terrains, backend, seed, corruptions)
        outcomes = list(_run_batched_episodes(runner, scene, robot, on_progress))
        overflow_count = runner.overflow_count
    conditions = {
        "simulator": MESH_SIMULATOR_NAME if scene.mesh else backend.name,
        "path_length_m": scene.goal_x,
        "time_limit_s": scene_profile.termination.episode_length_s,
        "start_offset_m": scene_profile.randomization.reset_position_offset,
    }
    return _summarize_outcomes(scene, outcomes) | conditions, overflow_count


def _run_batched_episodes(
    runner: EpisodeRunner, scene: Scene, robot: RobotModel, on_progress: Callable[[int, int], None] | None
) -> Iterator[_Outcome]:
    results, sole_z_b = runner.run_episodes(on_progress), robot.compute_nominal_sole_position()[2]
    for index, base_pos_w in enumerate(results.final_pos_w.tolist()):
        failure_reason: str | None
        if results.success[index]:
            failure_reason = scene.find_goal_failure(base_pos_w[2] + sole_z_b)
        else:
            reason = TerminationReason(int(results.termination_reason[index]))
            failure_reason = STOPPED_SHORT if reason is TerminationReason.NONE else reason.serialized_name
        yield _Outcome(failure_reason, float(results.final_x[index]), base_pos_w)


def _summarize_outcomes(scene: Scene, outcomes: Sequence[_Outcome]) -> dict[str, Any]:
    failures = [
        {
            "reason": reason.partition(":")[0],
            "where": scene.classify_location(progress),
            "progress_m": round(progress, 3),
            "position": [round(value, 3) for value in base_pos_w],
        }
        for reason, progress, base_pos_w in outcomes
        if reason
    ]
    success_count = len(outcomes) - len(failures)
    return {
        "terrain": "scene",
        "level": scene.name,
        "size_m": None,
        "episodes": len(outcomes),
        "success_rate": success_count / len(outcomes),
        "interval": compute_wilson_interval(success_count, len(outcomes)),
        "paper": None,
        "failures": dict(Counter(failure["reason"] for failure in failures).most_common()),
        "failures_at": dict.fromkeys(FEATURE_NAMES, 0) | Counter(failure["where"] for failure in failures),
        "failure_positions": failures,
    }
