"""One training iteration, and the state that is saved to continue from it."""

import copy
import math
import time

import numpy as np
import torch
from torch import Tensor

from cref_cli.algorithms.algorithm import Algorithm
from cref_cli.algorithms.distributed import SINGLE_PROCESS, DistributedContext
from cref_cli.algorithms.episode_metrics import EpisodeMetrics
from cref_cli.algorithms.ppo import PPO
from cref_cli.algorithms.rollout import RolloutCollector, RolloutStorage
from cref_cli.checkpoints import stored_names
from cref_cli.checkpoints.checkpoint import Checkpoint
from cref_cli.checkpoints.progress import TrainingProgress
from cref_cli.config.loading import diff_profiles, get_schedule_end_step
from cref_cli.config.schedules import SchedulePosition, interpolate_schedule
from cref_cli.config.schema import Profile
from cref_cli.deployment.metadata import COMMAND_KEYS
from cref_cli.envs.factory import make_env
from cref_cli.errors import InputError
from cref_cli.models.actor_critic import ActorCritic
from cref_cli.models.stateful_policy import StatefulPolicy
from cref_cli.robots.model import RobotModel, load_robot_model
from cref_cli.runners.graphed_iteration import GraphedIteration
from cref_cli.runners.resources import resolve_dtype, resolve_num_envs
from cref_cli.sim.backends import Backend
from cref_cli.terrains.sampling import follows_level

_PRECONDITIONER_INTERVAL_ITERATIONS = 8
_EXPORTED_KEY_PREFIXES = ("camera.", *COMMAND_KEYS)
_EPISODE_PRESERVING_KEY_PREFIXES = (
    "description",
    "plugins",
    "terrain.level_resample_probability",
    "terrain.nominal_probability",
    "terrain.proportions.",
    "commands.",
    "randomization.push_interval_s",
    "randomization.max_push_velocity",
    "randomization.flat_push_scale",
    "rewards.",
    "reward_parameters.",
    "ppo.",
    "train.steps",
    "train.ramp_",
    "train.anneal_",
    "train.fine_tune",
    "train.distillation",
    "train.checkpoint",
)
"""Saved episodes can continue after a change to these keys. Any other key may change the simulation."""


class OnPolicyRunner:
    """Owns the environment, the networks and PPO.

    Args:
        profile: The training settings.
        backend: The simulator and its device.
        distributed: This process's rank. The ranks divide `train.num_envs` equally.
        robot: The full robot model. None loads `robot.model`.

    Attributes:
        ema_actor: The exponential moving average of the actor, which is evaluated and exported.
        policies: Each policy whose hidden state is saved, by its stored name.
        algorithms: Each algorithm whose optimizer state is saved in the main optimizer group.
    """

    def __init__(
        self,
        profile: Profile,
        backend: Backend,
        distributed: DistributedContext = SINGLE_PROCESS,
        robot: RobotModel | None = None,
    ) -> None:
        self.profile, self.backend, self.distributed = profile, backend, distributed
        self.robot = robot or load_robot_model(profile.robot.model)
        self.progress = TrainingProgress()
        num_envs = resolve_num_envs(profile, backend.device, distributed.world_size)
        dtype = resolve_dtype(profile, backend.device)
        reference_num_envs = profile.train.schedule_reference_num_envs or math.inf
        self._schedule_scale = max(num_envs * distributed.world_size / reference_num_envs, 1.0)
        env_seed, torch_seed = self._derive_rank_seeds()
        self.env = make_env(
            profile,
            num_envs=num_envs,
            simulator=backend,
            robot=self.robot,
            env_seed=env_seed,
            curriculum_offset=(distributed.rank + 0.5) / distributed.world_size,
        )
        self.curriculum = self.env.curriculum
        torch.manual_seed(profile.train.seed)
        self.actor_critic = ActorCritic(profile, self.env.processor, self.env.critic_obs_builder.mirror)
        distributed.broadcast_tensors(list(self.actor_critic.parameters()))
        torch.manual_seed(torch_seed)
        self.ema_actor = copy.deepcopy(self.actor_critic.actor).requires_grad_(False)
        self.episode_metrics = EpisodeMetrics(self.env.reward_names, self.curriculum, distributed)
        self.collector = RolloutCollector(self.env, self.episode_metrics)
        self.policy = StatefulPolicy(self.actor_critic.actor, lambda: self.env.observation.depth, num_envs, dtype)
        self.ppo = PPO(
            self.actor_critic, "teacher" if self.actor_critic.teacher else "actor", profile, dtype, distributed
        )
        self.policies = {stored_names.ACTOR_HIDDEN_STATE_KEY: self.policy}
        self.algorithms: list[Algorithm] = [self.ppo]
        self._graphed_iteration: GraphedIteration | None = None
        if self._can_use_cuda_graphs():
            self._graphed_iteration = GraphedIteration(self.env, self.collector, self.policy, self.ppo)

    def get_max_env_steps(self) -> int:
        """Return the total number of env steps at which the profile stops training."""
        if self.profile.train.steps != "auto":
            return self.profile.train.steps
        remaining_schedule_steps = get_schedule_end_step(self.profile) - self.progress.schedule_steps
        return self.progress.env_steps + round(remaining_schedule_steps * self._schedule_scale)

    def rewind_schedules(self) -> None:
        """Move finished schedules back by `train.fine_tune_steps`, as their final updates are too small to adapt."""
        end_step, fine_tune_steps = get_schedule_end_step(self.profile), self.profile.train.fine_tune_steps
        if fine_tune_steps and self.progress.schedule_steps >= end_step:
            self.progress.schedule_steps = max(end_step - fine_tune_steps, 0)

    def run_iteration(self) -> dict[str, float]:
        """Collect one rollout and update the networks. Returns a record of `metrics.jsonl`."""
        progress, timer, start_s = self.progress, self.env.timer, time.perf_counter()
        timer.pop_durations()
        position = self._update_schedules()
        num_steps = round(interpolate_schedule(self.profile.ppo.num_steps_per_env, position))
        rollout, algorithm = self._collect_training_data(num_steps)
        graphed_iteration = self._graphed_iteration if algorithm is self.ppo else None
        with timer.measure_section("update"):
            if algorithm is not self.ppo:
                algorithm.update_schedules(position)
            if progress.iteration % _PRECONDITIONER_INTERVAL_ITERATIONS == 0:
                algorithm.update_preconditioners(rollout)
            update_metrics = algorithm.finish_update((graphed_iteration or algorithm).optimize_parameters(rollout))
            self._update_ema()
        episode_metrics = self.episode_metrics.pop_metrics()
        schedule_steps = self._count_schedule_steps(rollout)
        self._advance_ramp(episode_metrics, schedule_steps)

        env_steps, elapsed_s = rollout.rewards.numel() * self.distributed.world_size, time.perf_counter() - start_s
        progress.iteration += 1
        progress.env_steps += env_steps
        progress.schedule_steps += schedule_steps
        progress.elapsed_time_s += elapsed_s
        timings = {f"microseconds/{name}": value / env_steps * 1e6 for name, value in timer.pop_durations().items()}
        overflow_count = sum(self.distributed.all_gather_objects(self.env.sim.get_overflow_count()))
        simulation_metrics = {"steps_per_s": env_steps / elapsed_s, "overflows": overflow_count}
        return progress.get_metrics() | simulation_metrics | update_metrics | episode_metrics | timings

    def create_checkpoint(self) -> Checkpoint:
        """Return the state of all ranks. Every rank must call this together."""
        rank_states = self.distributed.all_gather_objects(
            {key: tensor.cpu() for key, tensor in self._get_rank_state().items()}
        )
        checkpoint = Checkpoint(
            profile=self.profile,
            robot=self.robot,
            progress=self.progress.model_copy(),
            simulator=self.backend.name,
            learning_rate=self.ppo.learning_rate,
            terrain_names=self.curriculum.terrain_types,
        )
        checkpoint.add_group(stored_names.ACTOR_CRITIC_GROUP, self.actor_critic.state_dict())
        checkpoint.add_group(stored_names.EMA_ACTOR_GROUP, self.ema_actor.state_dict())
        for algorithm in self.algorithms:
            checkpoint.add_group(stored_names.OPTIMIZER_GROUP, algorithm.get_state())
        curriculum_state = {
            key: torch.cat([state[key] for state in rank_states]) for key in self._get_curriculum_state()
        }
        checkpoint.add_group(stored_names.CURRICULUM_GROUP, curriculum_state)
        for rank, state in enumerate(rank_states):
            checkpoint.add_group(stored_names.RANK_GROUP_TEMPLATE.format(rank=rank), state)
        return checkpoint

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Continue from `checkpoint`: exactly if the simulation is unchanged, else with new episodes at its levels.

        Raises:
            InputError: The checkpoint is corrupt, or its networks do not fit this profile.
        """
        if self.profile.policy.use_status_inputs and not checkpoint.profile.policy.use_status_inputs:
            checkpoint.add_status_inputs()
            checkpoint.progress.schedule_steps = 0  # Learning to use new inputs takes the whole schedule.
        if self.profile.policy.use_critic_lateral_inputs and not checkpoint.profile.policy.use_critic_lateral_inputs:
            checkpoint.add_critic_lateral_inputs()
        checkpoint.load_weights(self.actor_critic, stored_names.ACTOR_CRITIC_GROUP)
        checkpoint.load_weights(self.ema_actor, stored_names.EMA_ACTOR_GROUP)
        for algorithm in self.algorithms:
            algorithm.load_state(checkpoint.get_group(stored_names.OPTIMIZER_GROUP))
        if self.profile.ppo.learning_rate == checkpoint.profile.ppo.learning_rate:
            self.ppo.learning_rate = checkpoint.learning_rate
        self.progress = checkpoint.progress.model_copy()
        changed_keys = diff_profiles(self.profile, checkpoint.profile)
        has_new_robot = "robot.model" in changed_keys and self.robot.source != checkpoint.robot.source
        if has_new_robot or any(key.startswith(_EXPORTED_KEY_PREFIXES) for key in changed_keys):
            self.progress.settings_changed_at_step = self.progress.env_steps
        self._update_schedules()
        self._load_episodes(checkpoint)

    def _collect_training_data(self, num_steps: int) -> tuple[RolloutStorage, Algorithm]:
        """Return a new rollout, and the algorithm that trains on it."""
        if not self._graphed_iteration:
            return self.collector.collect_rollout(self.policy, num_steps), self.ppo
        with self.env.timer.measure_section("rollout"):
            rollout = self._graphed_iteration.collect_rollout(num_steps)
            rollout.rewards[-1, -1].item()  # Synchronize, so that the rollout's time is not counted as the update's.
        return rollout, self.ppo

    def _can_use_cuda_graphs(self) -> bool:
        config = self.profile.train
        is_supported = (
            self.env.device.type == "cuda"
            and self.backend.name == "mujoco-warp"
            and self.distributed.world_size == 1
            and not self.actor_critic.teacher
        )
        return config.cuda_graphs and not config.compile and is_supported

    def _update_schedules(self) -> SchedulePosition:
        position = self.progress.get_schedule_position(self.profile)
        self.env.update_schedules(position)
        self.ppo.update_schedules(position)
        return position

    def _advance_ramp(self, metrics: dict[str, float], schedule_steps: int) -> None:
        """Raise the ramp by at most `schedule_steps / train.ramp_steps`, up to a limit set by the mean level."""
        config, progress, terrain_types = self.profile.train, self.progress, self.curriculum.terrain_types
        graded_types = [name for name in terrain_types if follows_level(name)] or terrain_types
        mean_level = np.mean([metrics[f"level/{name}"] for name in graded_types])
        level_fraction = mean_level / (self.profile.terrain.num_levels - 1)
        max_ramp = min(float(level_fraction / config.ramp_level) ** 2, 1.0)
        progress.ramp = max(progress.ramp, min(progress.ramp + schedule_steps / config.ramp_steps, max_ramp))

    def _count_schedule_steps(self, rollout: RolloutStorage) -> int:
        """Return how far `rollout`, with the other ranks' rollouts, advances the schedules."""
        return round(rollout.rewards.numel() * self.distributed.world_size / self._schedule_scale)

    @torch.no_grad()
    def _update_ema(self) -> None:
        """Average out the noise of the updates. The window starts short, so that the average does not lag."""
        window_iterations = min(self.profile.ppo.ema_window_iterations, 1 + self.progress.iteration / 20)
        parameters = self.actor_critic.actor.parameters()
        for ema_parameter, parameter in zip(self.ema_actor.parameters(), parameters, strict=True):
            ema_parameter.lerp_(parameter, 1 / window_iterations)

    def _derive_rank_seeds(self) -> list[int]:
        """Return this rank's seed for the environment, and its seed for exploration noise and mini-batches."""
        entropy = [self.profile.train.seed, self.distributed.rank, self.progress.env_steps]
        return [int(seed) for seed in np.random.SeedSequence(entropy).generate_state(2)]

    def _get_curriculum_state(self) -> dict[str, Tensor]:
        return {
            stored_names.TERRAIN_TYPE_IDS_KEY: self.curriculum.type_ids,
            stored_names.TERRAIN_LEVELS_KEY: self.curriculum.levels,
        }

    def _get_rank_state(self) -> dict[str, Tensor]:
        """Return the curriculum's state and, if the simulator can save its own, the episodes in progress."""
        state = self._get_curriculum_state()
        if env_state := self.env.get_state():
            state |= {key: policy.hidden_state for key, policy in self.policies.items()}
            state[stored_names.RNG_STATE_KEY] = torch.get_rng_state()
            state |= {f"{stored_names.ENV_GROUP}.{key}": tensor for key, tensor in env_state.items()}
        return state

    def _load_episodes(self, checkpoint: Checkpoint) -> None:
        curriculum_state = checkpoint.get_group(stored_names.CURRICULUM_GROUP)
        if missing_keys := self._get_curriculum_state().keys() - curriculum_state.keys():
            raise InputError(
                f"the checkpoint is corrupt: it has no {stored_names.CURRICULUM_GROUP}.{min(missing_keys)}"
            )
        levels = curriculum_state[stored_names.TERRAIN_LEVELS_KEY]
        type_ids = curriculum_state[stored_names.TERRAIN_TYPE_IDS_KEY]
        self.curriculum.load_terrain_levels(checkpoint.terrain_names, type_ids, levels)
        rank_group = stored_names.RANK_GROUP_TEMPLATE.format(rank=self.distributed.rank)
        rank_state = checkpoint.get_group(rank_group)
        has_same_num_envs = len(levels) == self.env.num_envs * self.distributed.world_size
        if has_same_num_envs and self._can_continue_episodes(checkpoint, rank_state):
            torch.set_rng_state(rank_state[stored_names.RNG_STATE_KEY])
            self.curriculum.levels.copy_(rank_state[stored_names.TERRAIN_LEVELS_KEY])
            for key, policy in self.policies.items():
                policy.hidden_state = rank_state[key].to(self.env.device)
            self.env.load_state(checkpoint.get_group(f"{rank_group}.{stored_names.ENV_GROUP}"))
        else:
            env_seed, torch_seed = self._derive_rank_seeds()
            self.env.sampler.generator.manual_seed(env_seed)
            torch.manual_seed(torch_seed)
            self.env.reset()

    def _can_continue_episodes(self, checkpoint: Checkpoint, rank_state: dict[str, Tensor]) -> bool:
        expected_shapes = {key: tensor.shape for key, tensor in self._get_rank_state().items()}
        changed_keys = diff_profiles(self.profile, checkpoint.profile)
        return (
            stored_names.ACTOR_HIDDEN_STATE_KEY in rank_state
            and checkpoint.terrain_names == self.curriculum.terrain_types
            and checkpoint.simulator == self.backend.name
            and checkpoint.robot.source == self.robot.source
            and {key: tensor.shape for key, tensor in rank_state.items()} == expected_shapes
            and all(key.startswith(_EPISODE_PRESERVING_KEY_PREFIXES) for key in changed_keys)
        )
