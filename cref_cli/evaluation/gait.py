"""The tests of `cref eval --gait`: fixed commands on flat ground, a stop on stairs, and endurance on stairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cref_cli.config.loading import apply_overrides
from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.commands import update_heading_command
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.state import RobotData
from cref_cli.envs.tensor_ops import assign_masked_
from cref_cli.evaluation.episodes import EpisodeRunner, EvaluationStep
from cref_cli.evaluation.protocol import DepthCorruption, build_stairs_terrain
from cref_cli.evaluation.recorders import JointLimitRecorder
from cref_cli.evaluation.stopping import MAX_STOP_DISTANCE, MAX_STOP_TIME_S, MIN_REST_DURATION_S, measure_stop
from cref_cli.models.actor import Actor
from cref_cli.robots.model import RobotModel
from cref_cli.sim.backends import Backend
from cref_cli.terrains.builder import Terrain, build_flat_terrain

EPISODE_COUNT = 16
"""The number of episodes behind each metric."""
FLAT_COMMANDS = {
    "stand": (0.0, 0.0, 0.0),
    "slow": (0.3, 0.0, 0.0),
    "walk": (0.6, 0.0, 0.0),
    "fast": (0.9, 0.0, 0.0),
    "backward": (-0.4, 0.0, 0.0),
    "side-step": (0.0, 0.25, 0.0),
    "turn": (0.0, 0.0, 0.7),
    "curve": (0.5, 0.0, -0.5),
}
"""(forward m/s, left m/s, yaw rad/s)."""
FLAT_DURATION_S = 30.0
STOP_DURATION_S = MAX_STOP_TIME_S + MIN_REST_DURATION_S
TRAVERSAL_COUNT = 20
_SETTLING_TIME_S = 2.0
_RISER_HEIGHT = 0.15
_STOP_TEST_SPEED, _STOP_TEST_TIMEOUT_S = 0.5, 30.0
_ENDURANCE_SPEED, _TRAVERSAL_TIMEOUT_S = 0.7, 20.0
_STOP_SEED_STREAM, _ENDURANCE_SEED_STREAM = 2, 3


@dataclass(frozen=True)
class GaitTestSetup:
    """The arguments of `evaluate_gait`, which its three tests share."""

    actor: Actor
    profile: Profile
    robot: RobotModel
    backend: Backend
    seed: int
    blind: bool = False

    def create_runner(self, terrains: Sequence[Terrain], episode_length_s: float) -> EpisodeRunner:
        """Create a runner with one environment for each terrain, so that env ids equal episode ids."""
        profile = apply_overrides(self.profile, {"termination.episode_length_s": episode_length_s})
        corruptions: list[DepthCorruption] = ["blank" if self.blind else "none"] * len(terrains)
        return EpisodeRunner(
            self.actor, profile, self.robot, terrains, self.backend, self.seed, corruptions, len(terrains)
        )


def evaluate_gait(
    actor: Actor, profile: Profile, robot: RobotModel, backend: Backend, seed: int, blind: bool = False
) -> dict[str, Any]:
    """Run every gait test, and return the value of "gait" in `cref eval --json`.

    Args:
        actor: It is moved to the backend's device.
        profile: The conditions, usually from `apply_protocol`.
        robot: The full robot model.
        backend: The simulator.
        seed: Seeds the terrains and the environments.
        blind: Replaces every depth image with one that has no readings.
    """
    setup = GaitTestSetup(actor, profile, robot, backend, seed, blind)
    return run_flat_tests(setup) | run_stair_stop_test(setup) | {"twenty_traversals": run_endurance_test(setup)}


def run_flat_tests(setup: GaitTestSetup) -> dict[str, Any]:
    """Hold each of `FLAT_COMMANDS` for `FLAT_DURATION_S` after settling. Return "flat" and "limits"."""
    episode_count = EPISODE_COUNT * len(FLAT_COMMANDS)
    runner = setup.create_runner([build_flat_terrain(100.0)] * episode_count, _SETTLING_TIME_S + FLAT_DURATION_S)
    env = runner.env
    commands = torch.tensor(list(FLAT_COMMANDS.values()), device=env.device).repeat_interleave(EPISODE_COUNT, 0)
    history = []

    def write_commands(episode: EpisodeBuffers, robot_data: RobotData) -> None:
        episode.command[:] = commands

    def record_sample(step: EvaluationStep) -> None:
        robot_data, episode = step.state.robot_data, step.state.episode
        is_recorded = (step.episode_ids < episode_count) & (episode.time_s > _SETTLING_TIME_S)
        columns = [
            robot_data.base_lin_vel_yaw_frame,
            robot_data.sim_state.base_ang_vel_b[:, 2:],
            robot_data.sim_state.base_pos_w[:, :2],
            episode.foot_contact,
            step.state.foot_contacts.touchdown,
            episode.joint_pos_target,
        ]
        history.append(torch.cat(columns, 1).where(is_recorded[:, None], torch.nan).cpu().numpy())

    limit_recorder = JointLimitRecorder(episode_count, env.robot.joints, env.device)
    env.command_override = write_commands
    runner.recorders += [record_sample, limit_recorder]
    success_masks = runner.run_episodes().success.numpy().reshape(-1, EPISODE_COUNT)
    samples = np.reshape(history, (len(history), len(FLAT_COMMANDS), EPISODE_COUNT, -1))
    flat_metrics = {
        name: {"command": command, "success_rate": float(success_masks[index].mean())}
        | _compute_flat_metrics(samples[:, index, success_masks[index]], command)
        for index, (name, command) in enumerate(FLAT_COMMANDS.items())
    }
    return {"flat": flat_metrics} | limit_recorder.compute_metrics()


def _compute_flat_metrics(samples: np.ndarray, command: tuple[float, ...]) -> dict[str, Any]:
    """Summarize `samples`, shape (step count, successful episode count, column count). NaN marks unrecorded steps."""
    if not samples.shape[1]:
        return {}
    samples = samples[~np.isnan(samples).any((1, 2))].astype(float)
    velocity, position, foot_contact, touchdown, joint_pos_target = np.split(samples, [3, 5, 7, 9], -1)
    stance_fraction = foot_contact.mean(0)
    stance_asymmetry = np.abs(stance_fraction[:, 0] - stance_fraction[:, 1]) / stance_fraction.mean(1)
    metrics = {
        "speed_error": np.linalg.norm(velocity.mean(0)[:, :2] - command[:2], axis=1).mean(),
        "stance_asymmetry": stance_asymmetry.mean(),
        "flight_share": (foot_contact.sum(-1) == 0).mean(),
        "steps_per_s": touchdown.sum(-1).mean() / CONTROL_DT,
        "target_jitter": np.sqrt(np.square(np.diff(joint_pos_target, 2, axis=0)).mean()),
    }
    if not any(command):
        metrics["largest_drift"] = np.linalg.norm(position - position[0], axis=-1).max()
    return {"velocity": velocity.mean((0, 1)).tolist()} | {name: float(value) for name, value in metrics.items()}


def run_stair_stop_test(setup: GaitTestSetup) -> dict[str, Any]:
    """Zero the command for `STOP_DURATION_S` halfway up or down 15 cm stairs, then continue.

    An episode succeeds if it stops within the behaviour protocol's limits, stays at rest, and then reaches the goal.

    Returns:
        "stop_on_stairs" (success rates) and "max_stop_distance" (m), each by "ascent" and "descent".
    """
    rng = np.random.default_rng([_STOP_SEED_STREAM, setup.seed])
    terrains = [build_stairs_terrain(rng, _RISER_HEIGHT, traversal_count=1) for _ in range(2 * EPISODE_COUNT)]
    runner = setup.create_runner(terrains, _STOP_TEST_TIMEOUT_S)
    env = runner.env
    flights = [terrain.obstacles[index // EPISODE_COUNT] for index, terrain in enumerate(terrains)]
    trigger_x = torch.tensor([rng.uniform(flight.edges[2], flight.edges[3]) for flight in flights], device=env.device)
    trigger_time_s = torch.full_like(trigger_x, torch.inf)
    history = []

    def write_commands(episode: EpisodeBuffers, robot_data: RobotData) -> None:
        is_past_trigger = robot_data.sim_state.base_pos_w[:, 0] > trigger_x
        assign_masked_(trigger_time_s, trigger_time_s.isinf() & is_past_trigger, episode.time_s)
        is_stopping = (episode.time_s >= trigger_time_s) & (episode.time_s < trigger_time_s + STOP_DURATION_S)
        episode.command[:, 0] = _STOP_TEST_SPEED * ~is_stopping
        update_heading_command(env.profile.commands, episode, robot_data, env.terrains.is_open)

    def record_positions(step: EvaluationStep) -> None:
        robot_data, time_s = step.state.robot_data, step.state.episode.time_s
        base_pos_w = robot_data.sim_state.base_pos_w
        has_triggered = trigger_time_s.isfinite() | (base_pos_w[:, 0] > trigger_x)
        is_before_restart = time_s < trigger_time_s + STOP_DURATION_S + CONTROL_DT / 2
        is_recorded = (step.episode_ids < len(terrains)) & has_triggered & is_before_restart
        positions_w = torch.cat([base_pos_w[:, None], robot_data.foot_pos_w], 1)
        history.append(positions_w.where(is_recorded[:, None, None], torch.nan).cpu().numpy())

    env.command_override = write_commands
    runner.recorders.append(record_positions)
    has_reached_goal = runner.run_episodes().success.tolist()
    trajectories = [positions[~np.isnan(positions).any((1, 2))] for positions in np.stack(history, 1)]
    success_rates, max_distances = {}, {}
    for direction, first_id in (("ascent", 0), ("descent", EPISODE_COUNT)):
        episode_ids = [index for index in range(first_id, first_id + EPISODE_COUNT) if len(trajectories[index])]
        stops = {episode_id: measure_stop(trajectories[episode_id]) for episode_id in episode_ids}
        success_count = sum(
            has_reached_goal[episode_id] and not stop.find_violation(MAX_STOP_DISTANCE, MAX_STOP_TIME_S)
            for episode_id, stop in stops.items()
        )
        success_rates[direction] = success_count / EPISODE_COUNT
        max_distances[direction] = max((stop.distance for stop in stops.values()), default=None)
    return {"stop_on_stairs": success_rates, "max_stop_distance": max_distances}


def run_endurance_test(setup: GaitTestSetup) -> float:
    """Return the fraction of episodes that ascend and descend 15 cm stairs `TRAVERSAL_COUNT` times in a row."""
    rng = np.random.default_rng([_ENDURANCE_SEED_STREAM, setup.seed])
    terrains = [build_stairs_terrain(rng, _RISER_HEIGHT, traversal_count=TRAVERSAL_COUNT) for _ in range(EPISODE_COUNT)]
    runner = setup.create_runner(terrains, _TRAVERSAL_TIMEOUT_S * TRAVERSAL_COUNT)
    env = runner.env

    def write_commands(episode: EpisodeBuffers, robot_data: RobotData) -> None:
        episode.command[:, 0] = _ENDURANCE_SPEED
        update_heading_command(env.profile.commands, episode, robot_data, env.terrains.is_open)

    env.command_override = write_commands
    return float(runner.run_episodes().success.float().mean())
