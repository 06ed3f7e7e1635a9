"""Runs one episode on each of a list of terrains, with a policy's mean actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.curriculum import EpisodeOutcome
from cref_cli.envs.env import LocomotionEnv
from cref_cli.envs.randomization import RandomSampler
from cref_cli.envs.state import EnvState
from cref_cli.envs.tensor_ops import assign_masked_
from cref_cli.evaluation.corruption import DEPTH_CORRUPTIONS
from cref_cli.evaluation.protocol import DepthCorruption
from cref_cli.models.actor import Actor, ActorOutput
from cref_cli.models.depth_inpainting import DepthInpainter
from cref_cli.models.stateful_policy import StatefulPolicy
from cref_cli.robots.model import RobotModel
from cref_cli.sim.backends import Backend
from cref_cli.terminations import TerminationReason
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.builder import Terrain

_MAX_GPU_NUM_ENVS = 8192
_MIN_CPU_NUM_ENVS, _MAX_CPU_NUM_ENVS = 96, 768
_EPISODES_PER_CPU_ENV = 4


class EpisodeScheduler:
    """A `TerrainSampler` that assigns each terrain once, in order. Idle environments repeat the last terrain.

    Attributes:
        episode_ids: Each environment's episode, shape (num_envs,). `episode_count` or more means idle.
    """

    def __init__(self, episode_count: int, num_envs: int, device: torch.device) -> None:
        self.episode_count = episode_count
        self.episode_ids = torch.arange(num_envs, device=device)

    def sample_terrain_ids(self, outcome: EpisodeOutcome | None, sampler: RandomSampler) -> Tensor:
        """Assign the next episodes to the environments that are done, and return every environment's terrain."""
        if outcome is not None:
            assign_masked_(self.episode_ids, outcome.done, self.episode_ids.max() + outcome.done.cumsum(0))
        return self.episode_ids.clamp(max=self.episode_count - 1).int()


@dataclass
class EvaluationStep:
    """One control step, as passed to recorders before any reset.

    Attributes:
        episode_ids: Shape (num_envs,). It equals the episode count for an environment that is idle or has already
            failed, so a recorder's buffers have one extra row, which it discards.
        state: The state after the step.
        actor_output: The output that gave the step's action.
        base_lin_vel_b: The true base velocity when the action was computed, shape (num_envs, 3), in m/s.
        depth: The normalized image from which the action was computed, shape (num_envs, height, width).
    """

    episode_ids: Tensor
    state: EnvState
    actor_output: ActorOutput
    base_lin_vel_b: Tensor
    depth: Tensor


@dataclass
class EpisodeResults:
    """How each episode ended. Each field is on the CPU, and has shape (episode_count,) unless stated.

    Attributes:
        success: Whether the episode succeeded within the time limit.
        termination_reason: `TerminationReason` values. NONE without success is a timeout.
        duration_s: The time until the failure or the end.
        final_x: The base's progress along the path at that time (m).
        final_pos_w: The base's world position at that time (m), shape (episode_count, 3).
    """

    success: Tensor
    termination_reason: Tensor
    duration_s: Tensor
    final_x: Tensor
    final_pos_w: Tensor


class EpisodeRunner:
    """Runs episode i on `terrains[i]`, with no rewards.

    Args:
        actor: It is moved to the backend's device.
        profile: The conditions, usually from `apply_protocol`.
        robot: The full robot model.
        terrains: One for each episode.
        backend: The simulator.
        seed: Seeds the environment.
        depth_corruptions: One for each episode. Empty means no corruption.
        num_envs: None chooses a number for the device.

    Attributes:
        recorders: Each is called on every control step.
        completed_count: The number of episodes that have ended.
        overflow_count: The simulator's count, set by `run_episodes`.
    """

    def __init__(
        self,
        actor: Actor,
        profile: Profile,
        robot: RobotModel,
        terrains: Sequence[Terrain],
        backend: Backend,
        seed: int,
        depth_corruptions: Sequence[DepthCorruption] = (),
        num_envs: int | None = None,
    ) -> None:
        device, episode_count = backend.device, len(terrains)
        num_envs = num_envs or _choose_num_envs(episode_count, device)
        self.scheduler = EpisodeScheduler(episode_count, num_envs, device)
        env_profile = profile.model_copy(update={"rewards": {}})
        terrain_batch = TerrainBatch(terrains, device)
        self.env = LocomotionEnv(
            env_profile, robot, terrain_batch, self.scheduler, backend.build_simulator, num_envs, seed, has_critic=False
        )
        self._policy = StatefulPolicy(actor.to(device), self._update_depth, num_envs)
        self._depth = self.env.observation.depth
        self._corruption_masks = {
            name: torch.tensor([corruption == name for corruption in depth_corruptions], device=device)
            for name in DEPTH_CORRUPTIONS
            if name in depth_corruptions
        }
        camera = profile.camera
        self._inpainter = DepthInpainter(camera.height, camera.width, camera.max_range).to(device)
        # The columns are the fields of EpisodeResults. The last row collects the steps that do not count.
        self._results = torch.zeros(episode_count + 1, 7, device=device)
        self.recorders: list[Callable[[EvaluationStep], None]] = []
        self.completed_count = self.overflow_count = 0

    @torch.no_grad()
    def step(self) -> None:
        """Advance every environment by one control step."""
        env, obs, episode_count = self.env, self.env.observation, self.scheduler.episode_count
        episode_ids = self.scheduler.episode_ids.clamp(max=episode_count)
        output = self._policy.compute_action(obs.proprio, obs.is_new_frame)
        recorded_ids = episode_ids.where(env.episode.termination_reason == TerminationReason.NONE, episode_count)

        def record_step(state: EnvState) -> None:
            time_and_progress = torch.stack([state.episode.time_s, state.robot_data.path_progress], 1)
            self._results[recorded_ids, 2:] = torch.cat([time_and_progress, state.robot_data.sim_state.base_pos_w], 1)
            for recorder in self.recorders:
                recorder(EvaluationStep(recorded_ids, state, output, obs.base_lin_vel_b, self._depth))

        env.on_step = record_step
        if outcome := env.step(output.action_mean).outcome:
            self._policy.reset_hidden_state(outcome.done)
            completed_mask = outcome.done & (episode_ids < episode_count)
            outcomes = torch.stack([outcome.success, outcome.termination_reason], 1)
            self._results[episode_ids[completed_mask], :2] = outcomes[completed_mask].float()
            self.completed_count += int(completed_mask.sum())

    def run_episodes(self, on_progress: Callable[[int, int], None] | None = None) -> EpisodeResults:
        """Run every episode to its end, and close the environment.

        Args:
            on_progress: Called after each step with the number of completed episodes and their total.
        """
        # Physics and sensors keep their threads. torch's threads gain little here, and stall when any core is busy.
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            while self.completed_count < self.scheduler.episode_count:
                self.env.sim.set_active_envs(self.scheduler.episode_ids < self.scheduler.episode_count)
                self.step()
                if on_progress:
                    on_progress(self.completed_count, self.scheduler.episode_count)
            self.overflow_count = self.env.sim.get_overflow_count()
        finally:
            torch.set_num_threads(thread_count)
            self.env.close()
        scalars, final_pos_w = self._results[:-1].cpu().split([4, 3], 1)
        success, termination_reason, duration_s, final_x = scalars.unbind(1)
        # Episodes end only on camera frames, so one can reach its goal a step or two after the time limit.
        max_duration_s = self.env.profile.termination.episode_length_s + CONTROL_DT / 2
        is_late = ~self.env.terrains.is_open.cpu() & (duration_s > max_duration_s)
        return EpisodeResults(success.bool() & ~is_late, termination_reason.long(), duration_s, final_x, final_pos_w)

    def _update_depth(self) -> Tensor:
        """Store and return the current normalized image, with each episode's corruption applied."""
        env, depth = self.env, self.env.observation.depth
        for name, episode_mask in self._corruption_masks.items():
            env_ids = episode_mask[env.episode.terrain_ids].nonzero()[:, 0]
            if len(env_ids):
                depth_m = DEPTH_CORRUPTIONS[name](env.depth_m[env_ids], env.sampler.with_num_envs(len(env_ids)))
                depth = depth.index_copy(0, env_ids, env.processor.normalize_depth(self._inpainter(depth_m)))
        self._depth = depth
        return depth


def _choose_num_envs(episode_count: int, device: torch.device) -> int:
    if device.type == "cuda":
        return min(episode_count, _MAX_GPU_NUM_ENVS)
    # On a CPU, an idle environment still costs inference and sensors, and a small batch costs more for each episode.
    return min(episode_count, max(episode_count // _EPISODES_PER_CPU_ENV, _MIN_CPU_NUM_ENVS), _MAX_CPU_NUM_ENVS)
