"""The locomotion environment. A step applies actions, simulates, computes rewards, resets episodes and observes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cref_cli.config.schedules import SchedulePosition, interpolate_schedule
from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs import serialization
from cref_cli.envs.camera_faults import CameraFaults
from cref_cli.envs.commands import CommandGenerator
from cref_cli.envs.constants import GRAVITY
from cref_cli.envs.curriculum import EpisodeOutcome, TerrainCurriculum, TerrainSampler
from cref_cli.envs.delayed_camera import DelayedCamera
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.events import EventSampler
from cref_cli.envs.loads import SubstepLoads
from cref_cli.envs.observations import CriticObservationBuilder, Observation, sample_sensor_readings
from cref_cli.envs.processor import PolicyProcessor
from cref_cli.envs.randomization import RandomSampler, sample_dynamics
from cref_cli.envs.reward_function import RewardFunction
from cref_cli.envs.rewards.tracking import update_velocity_error
from cref_cli.envs.robot_data import RobotStateTracker, sanitize_state
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.envs.state import EnvState, RobotData
from cref_cli.envs.tensor_ops import assign_masked_, is_diverged
from cref_cli.envs.terminations import compute_outcome, update_terminations
from cref_cli.errors import InputError
from cref_cli.robots.model import RobotModel
from cref_cli.sensors.depth import DepthCamera
from cref_cli.sensors.footholds import REJECTED_COORDINATE, FootholdDetector
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sensors.kinematics import Kinematics
from cref_cli.sim.protocol import SceneSpec, Simulator
from cref_cli.terminations import TerminationReason
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.timer import SectionTimer

_GOLDEN_RATIO_CONJUGATE = 0.618034
_SCHEDULED_KEYS = {
    "terrain": ("stair_start_probability",),
    "commands": (
        *("low_speed_probability", "turn_probability"),
        *("flat_stop_probability", "path_stop_probability", "stair_stop_rate"),
    ),
    "randomization": (
        *("episode_scale", "push_interval_s", "max_push_velocity", "flat_push_scale"),
        *("frame_drop_rate", "camera_freeze_rate", "depth_artifact_probability"),
    ),
}
"""The profile keys, by section, whose current values the commands, events and camera faults read on the device."""


@dataclass
class StepResult:
    """The result of `LocomotionEnv.step`."""

    reward: Tensor
    """Shape (num_envs,)."""
    reward_terms: Tensor
    """The weighted terms, per second, in the order of `reward_names`. Shape (term_count, num_envs)."""
    outcome: EpisodeOutcome | None
    """None on steps without a camera frame, where no episode ends."""


class LocomotionEnv:
    """A vectorized environment in which each robot follows velocity commands over its own terrain.

    Finished episodes reset automatically, and only on steps with a camera frame, so a failure may be reported one or
    two steps late. Every new episode thus starts with its own frame, and rendering has a constant batch size.
    `make_env` builds the training configuration.

    Args:
        profile: The configuration.
        robot: The full robot model. The attribute `robot` is its training model.
        terrains: All terrains. Their device is the environment's.
        terrain_sampler: Chooses the terrain of each new episode.
        build_simulator: Usually `Backend.build_simulator`.
        num_envs: The number of parallel environments.
        seed: Seeds the dynamics and `sampler`.
        has_critic: False makes `observation.critic_obs` empty, which saves its height scans.

    Attributes:
        observation: The input for the next action.
        robot_data: The noise-free state that `observation` was computed from.
        depth_m: The latest depth image before normalization, shape (num_envs, height, width).
        reward_names: The active reward terms.
        step_count: The number of steps since `reset`.
        on_step: If set, it is called in each step after the rewards and before any reset.
        command_override: If set, it writes `episode.command` before each observation, instead of the generator.
    """

    observation: Observation
    robot_data: RobotData
    depth_m: Tensor

    def __init__(
        self,
        profile: Profile,
        robot: RobotModel,
        terrains: TerrainBatch,
        terrain_sampler: TerrainSampler,
        build_simulator: Callable[[SceneSpec], Simulator],
        num_envs: int,
        seed: int,
        has_critic: bool = True,
    ) -> None:
        self.profile, self.terrains, self.terrain_sampler, self.num_envs = profile, terrains, terrain_sampler, num_envs
        self.device = device = terrains.boxes.device
        self.robot = robot = robot.build_training_model()
        self.num_actions = len(robot.leg_joints)
        self.timer, self._has_critic = SectionTimer(), has_critic
        self.sampler = RandomSampler(num_envs, seed, device)
        self.on_step: Callable[[EnvState], None] | None = None
        self.command_override: Callable[[EpisodeBuffers, RobotData], None] | None = None

        self.processor = PolicyProcessor(profile, robot, device)
        self._reward_function = RewardFunction(profile.rewards, device)
        self.reward_names = self._reward_function.names
        self._reward_parameters = ScheduleTable(dict(profile.reward_parameters), device)
        schedules = {
            key: getattr(getattr(profile, section), key) for section, keys in _SCHEDULED_KEYS.items() for key in keys
        }
        self._scheduled_values = ScheduleTable(schedules, device)
        self._events = EventSampler(profile, robot, terrains, self._scheduled_values, self.sampler)
        self._commands = CommandGenerator(profile, terrains, self._scheduled_values, self.sampler)
        self._camera_faults = CameraFaults(profile, self._scheduled_values, self.sampler)

        num_threads = torch.get_num_threads()
        launcher = KernelLauncher(device, num_threads)
        dynamics = sample_dynamics(profile.randomization, robot, num_envs, seed)
        self.kinematics = Kinematics(robot, launcher)
        foothold_detector = FootholdDetector(profile.foothold, terrains, launcher)
        self.camera = DelayedCamera(profile, DepthCamera(profile.camera, robot, terrains, launcher), self.kinematics)
        self.critic_obs_builder = CriticObservationBuilder(
            self.processor, robot, dynamics, terrains, launcher, profile.policy.use_critic_lateral_inputs
        )
        self._tracker = RobotStateTracker(robot, terrains, self.kinematics, foothold_detector, launcher)
        self.episode = EpisodeBuffers.create_zeros(
            num_envs, robot, self.camera.history_length, foothold_detector.window_count, device
        )

        self._has_heel_toe_contact = profile.randomization.heel_toe_contact_fraction != 0
        self._heel_toe_contact_fraction: float | None = None
        scene = SceneSpec(robot, dynamics, terrains, profile.sim, num_threads, self._has_heel_toe_contact)
        self.sim = build_simulator(scene)
        self._loads = SubstepLoads(robot, dynamics, self.sim, device)
        self.update_schedules(SchedulePosition())
        self.reset()

    @property
    def curriculum(self) -> TerrainCurriculum:
        """The terrain sampler of an environment from `make_env`."""
        if not isinstance(self.terrain_sampler, TerrainCurriculum):
            raise AttributeError(f"terrain_sampler is a {type(self.terrain_sampler).__name__}, not a TerrainCurriculum")
        return self.terrain_sampler

    def reset(self) -> Observation:
        """Start a new episode in every environment, and return `observation`."""
        self.step_count = 0
        self._reset_envs(torch.ones(self.num_envs, dtype=torch.bool, device=self.device), None)
        self._update_observation(is_frame_due=True)
        return self.observation

    def step(self, actions: Tensor) -> StepResult:
        """Apply `actions` for one control step, reset the finished episodes, and update `observation`.

        Args:
            actions: Shape (num_envs, num_actions), on `device`. NaN counts as 0.

        Raises:
            InputError: `actions` has another shape or device.
        """
        if actions.shape != (self.num_envs, self.num_actions) or actions.device != self.device:
            raise InputError(
                f"actions has shape {tuple(actions.shape)} on {actions.device}; expected "
                f"{(self.num_envs, self.num_actions)} on {self.device}"
            )
        previous_data = self.robot_data
        joint_pos_targets = self._process_actions(actions)
        with self.timer.measure_section("physics"):
            self.sim.step(joint_pos_targets)
        self._loads.record_step(previous_data.sim_state, joint_pos_targets)
        self.step_count += 1
        state = self._advance_episodes(previous_data)
        update_terminations(state, self.profile.termination, self.terrains, self.robot.mass * GRAVITY)
        reward, reward_terms = self._reward_function.compute_reward(state)
        if self.on_step:
            self.on_step(state)
        outcome = None
        if self.camera.is_frame_due(self.step_count):
            outcome = compute_outcome(state, self.profile.termination, self.terrains)
            reward -= self._reward_parameters["termination_penalty"] * (outcome.termination_reason > 0)
            self._apply_pushes()
            self._reset_envs(outcome.done, outcome)
        self._update_observation(is_frame_due=outcome is not None)
        return StepResult(reward, reward_terms, outcome)

    def update_schedules(self, position: SchedulePosition) -> None:
        """Evaluate every schedule of the environment and of its curriculum at `position`."""
        self._reward_function.update_schedules(position)
        self._reward_parameters.update_values(position)
        self._scheduled_values.update_values(position)
        if isinstance(self.terrain_sampler, TerrainCurriculum):
            self.terrain_sampler.update_schedules(position)
        fraction = interpolate_schedule(self.profile.randomization.heel_toe_contact_fraction, position)
        if self._has_heel_toe_contact and fraction != self._heel_toe_contact_fraction:
            # A low-discrepancy sequence gives every terrain type the same fraction.
            quantiles = (torch.arange(self.num_envs) * _GOLDEN_RATIO_CONJUGATE).frac()
            self.sim.set_heel_toe_contact(quantiles < fraction)
            self._heel_toe_contact_fraction = fraction

    def normalize_depth(self, depth_m: Tensor) -> Tensor:
        """Normalize rendered images for an actor. The result is finite even for an environment that has diverged."""
        return self.processor.normalize_depth(depth_m).nan_to_num_(0.0).clamp_(-0.5, 0.5)

    def get_state(self) -> dict[str, Tensor]:
        """Return what `load_state` needs to continue exactly, or nothing if the simulator cannot save its state."""
        simulator_state = self.sim.get_state()
        if not simulator_state:
            return {}
        return {
            **{serialization.SIMULATOR_PREFIX + key: value for key, value in simulator_state.items()},
            **{serialization.EPISODE_KEYS[name]: value for name, value in vars(self.episode).items()},
            **{key: getattr(self.observation, name) for name, key in serialization.OBSERVATION_KEYS.items()},
            serialization.GENERATOR_KEY: self.sampler.generator.get_state(),
            serialization.STEP_COUNT_KEY: torch.tensor(self.step_count),
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Continue from `get_state` of an environment with the same profile, simulator and `num_envs`."""
        prefix = serialization.SIMULATOR_PREFIX
        self.sim.load_state({key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)})
        for name, value in vars(self.episode).items():
            value.copy_(state[serialization.EPISODE_KEYS[name]])
        self.sampler.generator.set_state(state[serialization.GENERATOR_KEY])
        self.step_count = int(state[serialization.STEP_COUNT_KEY])
        self._update_robot_data()
        self._render_depth()
        stored_fields = {name: state[key].to(self.device) for name, key in serialization.OBSERVATION_KEYS.items()}
        self.observation = Observation(depth=self.normalize_depth(self.depth_m), is_new_frame=True, **stored_fields)

    def close(self) -> None:
        """Release the simulator and any worker process that it has."""
        self.sim.close()

    def _process_actions(self, actions: Tensor) -> Tensor:
        """Return the joint targets of each substep: the previous ones until the action delay has passed."""
        episode, decimation = self.episode, self.profile.sim.decimation
        actions = self.processor.clip_actions(actions.detach().float().nan_to_num(0.0))
        episode.action_history = torch.cat([actions[:, None], episode.action_history[:, :2]], 1)
        previous_target = episode.joint_pos_target
        episode.joint_pos_target = self.processor.compute_joint_targets(
            actions, *episode.observed_joint_state.unbind(1)
        )
        substep_ends = torch.arange(1, decimation + 1, device=self.device)
        new_target_fraction = (substep_ends - episode.action_delay_s[:, None] * (decimation / CONTROL_DT)).clamp(0, 1)
        targets = torch.lerp(
            previous_target[:, None], episode.joint_pos_target[:, None], new_target_fraction[..., None]
        )
        return targets - episode.encoder_bias[:, None]

    def _advance_episodes(self, previous_data: RobotData) -> EnvState:
        """Read the simulator, and advance the episode buffers by one control step."""
        episode, parameters = self.episode, self._reward_parameters
        episode.time_s += CONTROL_DT
        self._update_robot_data()
        episode.pose_history = torch.cat([self.robot_data.pose[:, None], episode.pose_history[:, :-1]], 1)
        state = EnvState(
            joints=self.processor.joints,
            robot_data=self.robot_data,
            episode=episode,
            foot_contacts=self._tracker.update_foot_contacts(
                previous_data, self.robot_data, episode, parameters["min_swing_time_s"]
            ),
            loads=self._loads,
            reward_parameters=parameters,
            is_open_terrain=self.terrains.is_open[episode.terrain_ids],
            is_standing=episode.command.norm(dim=1) < parameters["standing_command_threshold"],
            hazard_distance=self.terrains.hazard_x[episode.terrain_ids] - self.robot_data.path_progress,
            scan_sole_heights=self._tracker.scan_sole_heights,
        )
        episode.standing_time_s = (episode.standing_time_s + CONTROL_DT) * state.is_standing
        episode.total_standing_time_s += CONTROL_DT * state.is_standing
        update_velocity_error(state)
        return state

    def _update_robot_data(self) -> None:
        sim_state = sanitize_state(self.sim.get_simulation_state())
        self.robot_data = self._tracker.compute_robot_data(sim_state, self.episode)

    def _apply_pushes(self) -> None:
        self.sim.add_root_velocity(self._events.sample_pushes(self.episode))

    def _reset_envs(self, reset_mask: Tensor, outcome: EpisodeOutcome | None) -> None:
        episode = self.episode
        for value in vars(episode).values():
            assign_masked_(value, reset_mask, 0)
        assign_masked_(episode.terrain_ids, reset_mask, self.terrain_sampler.sample_terrain_ids(outcome, self.sampler))
        self.sim.reset(reset_mask, episode.terrain_ids, *self._events.sample_initial_pose(episode, reset_mask))
        self._events.sample_sensor_errors(episode, reset_mask)
        self._update_robot_data()
        assign_masked_(episode.pose_history, reset_mask, self.robot_data.pose[:, None])
        assign_masked_(episode.joint_pos_target, reset_mask, self.processor.joints.default_joint_pos)
        assign_masked_(episode.liftoff_pose, reset_mask, self.robot_data.foot_pose_w)
        assign_masked_(episode.foothold_candidates, reset_mask, REJECTED_COORDINATE)
        assign_masked_(episode.time_since_single_support_s, reset_mask, 1.0)

    def _update_observation(self, is_frame_due: bool) -> None:
        robot_data, episode, processor = self.robot_data, self.episode, self.processor
        if is_frame_due:
            new_frame_mask = self._camera_faults.update_faults(episode)
        else:
            new_frame_mask = torch.zeros_like(episode.foot_contact[:, 0])
        if self.command_override:
            self.command_override(episode, robot_data)
        else:
            self._commands.write_commands(episode, robot_data, resample=is_frame_due)
        actor_command, status, episode.processor_state = processor.advance_state(
            episode.processor_state, episode.command, new_frame_mask[:, None]
        )
        episode.command = self._commands.cancel_at_hazard(actor_command, episode, robot_data)
        if is_frame_due:
            with self.timer.measure_section("depth"):
                assign_masked_(episode.frame_pose, new_frame_mask, self.camera.compute_delayed_pose(episode))
                self._render_depth()
        gyro, gravity, joint_pos, joint_vel = sample_sensor_readings(
            self.profile.noise, robot_data, episode, self.sampler
        )
        episode.observed_joint_state = torch.stack([joint_pos, joint_vel], 1)
        last_action = episode.action_history[:, 0]
        build_critic_obs = self.critic_obs_builder.build_observation
        self.observation = Observation(
            proprio=processor.build_proprio_obs(
                status, gyro, gravity, actor_command, joint_pos, joint_vel, last_action
            ),
            depth=self.normalize_depth(self.depth_m) if is_frame_due else self.observation.depth,
            is_new_frame=is_frame_due,
            critic_obs=build_critic_obs(status, robot_data, episode) if self._has_critic else gyro[:, :0],
            base_lin_vel_b=robot_data.base_lin_vel_b,
        )

    def _render_depth(self) -> None:
        episode = self.episode
        self.depth_m = self._camera_faults.add_artifacts(self.camera.render_depth(episode), episode)
        assign_masked_(episode.termination_reason, is_diverged(self.depth_m.sum((1, 2))), TerminationReason.DIVERGED)
