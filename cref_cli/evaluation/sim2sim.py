"""Sim-to-sim validation: an exported policy drives the full robot over fixed courses, through `Controller`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cref_cli.config.documents import Overrides, get_override_keys
from cref_cli.config.loading import diff_profiles
from cref_cli.config.schema import Profile
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.metadata import Metadata
from cref_cli.errors import InputError
from cref_cli.evaluation.closed_loop import ClosedLoop, SimulationConfig, TrialFailure, run_closed_loop_jobs
from cref_cli.evaluation.protocol import apply_protocol, build_staircase_scenario
from cref_cli.evaluation.sim2sim_terrains import build_course_terrain, create_course_rng
from cref_cli.export.metadata import resolve_export_profile
from cref_cli.terrains.scenes.scene import Scene
from cref_cli.terrains.terrain import Terrain

REQUIRED_PASS_FRACTION = 0.9
USED_PROFILE_KEY_PREFIXES = (
    "commands.path_speed_range",
    "randomization.action_delay_range_s",
    "randomization.reset_position_offset",
    "randomization.reset_yaw_offset",
    "termination.episode_length_s",
    "termination.max_foot_drop",
    "termination.max_tilt",
    "termination.max_body_contact_weight_fraction",
    "noise.",
    "deploy.stop_timeout_s",
    "deploy.max_tilt",
    "deploy.max_joint_speed",
)
"""The profile keys that an episode reads start with one of these."""
DYNAMICS_KEYS = (
    "randomization.added_torso_mass_range",
    "randomization.max_torso_com_offset",
    "randomization.friction_range",
    "randomization.pd_gain_scale_range",
    "randomization.reset_joint_pos_offset",
)
"""The additional keys that it reads with `Course.has_random_dynamics`."""


@dataclass(frozen=True)
class Course:
    """One episode's terrain.

    Attributes:
        name: The label in results.
        terrain: The geometry and the path.
        seed_text: Seeds the episode's conditions and its sensor noise.
        has_random_dynamics: Whether `DYNAMICS_KEYS` apply.
    """

    name: str
    terrain: Terrain
    seed_text: str
    has_random_dynamics: bool = False


@dataclass(frozen=True)
class Sim2SimResult:
    """The result of one episode.

    Attributes:
        course_name: `Course.name`.
        failure_reason: None if the robot reached the goal.
        failure_obstacle: The kind of obstacle nearest to the failure, or None.
        speed: The forward command (m/s).
        duration_s: The simulated time.
        final_x: The base's progress along the path at the end (m).
        goal_x: The progress at the course's goal (m).
        peak_torque: The largest PD demand of each joint, before the motor's limit (N*m).
        final_pos_w: The base's world position at the end (m).
    """

    course_name: str
    failure_reason: str | None
    failure_obstacle: str | None
    speed: float
    duration_s: float
    final_x: float
    goal_x: float
    peak_torque: dict[str, float]
    final_pos_w: list[float]

    @property
    def passed(self) -> bool:
        return self.failure_reason is None

    def to_json(self) -> dict[str, Any]:
        """Return an entry of `results` in `cref mujoco-check --json`."""
        return {
            "name": self.course_name,
            "passed": self.passed,
            "failure": self.failure_reason,
            "where": self.failure_obstacle,
            "speed": self.speed,
            "seconds": self.duration_s,
            "distance": self.final_x,
            "length": self.goal_x,
            "peak_torque": self.peak_torque,
            "end_position": self.final_pos_w,
        }


def resolve_sim2sim_protocol(
    metadata: Metadata, profile_name: str | None = None, overrides: Overrides = None
) -> tuple[Profile, list[str]]:
    """Return an export's profile under the evaluation protocol, and the keys by which it is not the standard check.

    Raises:
        InputError: The profile does not fit the export, or an override sets dynamics that come from the robot model.
    """
    if "robot.model" in get_override_keys(overrides):
        raise InputError("the check uses the policy's own robot model, so --set robot.model has no effect; use --model")
    protocol, changed_keys = apply_protocol(resolve_export_profile(metadata, profile_name, overrides), overrides)
    for key in changed_keys:
        if not key.startswith(USED_PROFILE_KEY_PREFIXES):
            raise InputError(f"the check runs the model's own physics, so {key} has no effect; try it in cref eval")
    standard, _ = apply_protocol(resolve_export_profile(metadata))
    return protocol, [key for key in diff_profiles(standard, protocol) if key.startswith(USED_PROFILE_KEY_PREFIXES)]


def build_scene_courses(scene: Scene, episode_count: int, seed: int, has_random_dynamics: bool = False) -> list[Course]:
    """Return `episode_count` episodes on `scene`, whose conditions depend only on `seed` and their index."""
    return [Course(scene.name, scene, f"scene {seed} {index}", has_random_dynamics) for index in range(episode_count)]


def build_staircase_courses(size: tuple[float, float], episode_count: int, seed: int) -> list[Course]:
    """Return episodes on the terrains of `cref eval --stairs`. `size` is the riser height and the tread depth (m)."""
    name = "stairs-" + "x".join(f"{length * 100:g}" for length in size)
    terrains = build_staircase_scenario(*size).sample_terrains(episode_count, seed)
    return [Course(name, terrain, f"{name} {seed} {index}") for index, terrain in enumerate(terrains)]


def fit_protocol_to_terrain(protocol: Profile, terrain: Terrain) -> Profile:
    """Return `protocol`, with the time limit and the start offset that `terrain` needs if it is a scene."""
    if not isinstance(terrain, Scene):
        return protocol
    start_offset = min(protocol.randomization.reset_position_offset, terrain.start_offset)
    time_limit_s = terrain.compute_time_limit_s(protocol.termination.episode_length_s)
    randomization = protocol.randomization.model_copy(update={"reset_position_offset": start_offset})
    termination = protocol.termination.model_copy(update={"episode_length_s": time_limit_s})
    return protocol.model_copy(update={"randomization": randomization, "termination": termination})


def run_sim2sim_episodes(
    onnx_bytes: bytes, courses: Sequence[Course | str], config: SimulationConfig
) -> Iterator[Sim2SimResult]:
    """Yield the result of the ONNX file's policy on each course, in order. The episodes run concurrently."""
    return run_closed_loop_jobs(run_sim2sim_episode, courses, onnx_bytes, config)


def start_episode(course: Course, controller: Controller, config: SimulationConfig) -> tuple[ClosedLoop, float]:
    """Sample the conditions from `config.protocol`, and return the loop at its start and the forward command (m/s)."""
    terrain, rng = course.terrain, create_course_rng(course.seed_text)
    randomization = fit_protocol_to_terrain(config.protocol, terrain).randomization
    speed = rng.uniform(*config.protocol.commands.path_speed_range)
    action_delay_s = round(rng.uniform(*randomization.action_delay_range_s), 3)
    max_offset = randomization.reset_position_offset
    offsets = rng.uniform(-1, 1, 3) * [max_offset, max_offset, randomization.reset_yaw_offset]
    x, y, yaw, floor_z = np.add(terrain.start_pose, [*offsets, 0.0]).tolist()
    loop = ClosedLoop(controller, config, terrain, rng, (x, y, yaw, floor_z), action_delay_s)
    if course.has_random_dynamics:
        default_command, joint_indices = controller.default_pose_command, controller.policy_joint_indices
        joint_pos = default_command.position.copy()
        joint_pos[joint_indices] += randomization.reset_joint_pos_offset * rng.uniform(-1, 1, len(joint_indices))
        loop.robot.perturb_dynamics(
            added_torso_mass=rng.uniform(*randomization.added_torso_mass_range),
            torso_com_offset=randomization.max_torso_com_offset * rng.uniform(-1, 1, 3),
            friction=rng.uniform(*randomization.friction_range),
            gain_scales=rng.uniform(*randomization.pd_gain_scale_range, (2, len(joint_pos))),
        )
        loop.robot.reset_pose(joint_pos, x, y, yaw, floor_z)
        loop.robot.send_command(default_command)
    return loop, speed


def run_sim2sim_episode(course: Course | str, controller: Controller, config: SimulationConfig) -> Sim2SimResult:
    """Walk `course`, which may be one of `COURSE_NAMES`, from a reset policy state. The result is deterministic."""
    if isinstance(course, str):
        course = Course(course, build_course_terrain(course), seed_text=course)
    terrain, failure_reason = course.terrain, None
    loop, speed = start_episode(course, controller, config)
    try:
        loop.walk_to(
            terrain.goal_x, speed, fit_protocol_to_terrain(config.protocol, terrain).termination.episode_length_s
        )
    except TrialFailure as error:
        failure_reason = str(error)
    progress = loop.path_position.progress
    if isinstance(terrain, Scene):
        failure_reason = failure_reason or terrain.find_goal_failure(loop.robot.get_min_sole_height())
        location = terrain.classify_location(progress)
    else:
        location = terrain.find_nearest_obstacle(progress).kind
    return Sim2SimResult(
        course_name=course.name,
        failure_reason=failure_reason,
        failure_obstacle=failure_reason and location,
        speed=speed,
        duration_s=loop.robot.get_time_s(),
        final_x=progress,
        goal_x=terrain.goal_x,
        peak_torque=dict(zip(controller.layout.names, loop.robot.peak_torque.round(2).tolist(), strict=True)),
        final_pos_w=loop.robot.root_pose[:3].tolist(),
    )


def get_required_pass_count(course_count: int) -> int:
    """Return how many of `course_count` courses must pass: 18 of 20."""
    return math.ceil(round(REQUIRED_PASS_FRACTION * course_count, 6))
