"""Playback of a policy in one environment, under a command that the user sets."""

from collections import deque
from typing import Protocol

import numpy as np

from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.commands import update_heading_command
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.state import RobotData
from cref_cli.evaluation.episodes import EpisodeRunner, EvaluationStep
from cref_cli.evaluation.protocol import LEVELS, OBSTACLE_SIZES, RISERS_PER_FLIGHT, TREAD_DEPTH, build_grid_scenarios
from cref_cli.models.actor import Actor
from cref_cli.robots.model import RobotModel
from cref_cli.robots.rotations import make_axis_rotation
from cref_cli.sensors.footholds import REJECTED_COORDINATE
from cref_cli.sim.backends import choose_backend
from cref_cli.terrains.builder import Terrain, TerrainBuilder, build_flat_terrain
from cref_cli.viewer.snapshot import Snapshot

CUSTOM_TERRAIN_TYPE = "custom"
"""The terrain of `--scene` or `--stairs`, which has no levels."""
_LANDING_LENGTH = 1.25
_TOUCHDOWN_COUNT = 24
_MIN_AIR_TIME_S = 0.1
"""A contact after a shorter time in the air is a bounce, and gets no marker."""


def build_demo_terrain(terrain_type: str, level: str, seed: int) -> Terrain:
    """Build the terrain to play on.

    Args:
        terrain_type: A key of `OBSTACLE_SIZES`, "flat" for open ground, or "all" for one obstacle of each type.
        level: One of `LEVELS`.
        seed: Seeds the landing lengths of a terrain from the grid.
    """
    if terrain_type == "flat":
        return build_flat_terrain()
    if terrain_type != "all":
        return build_grid_scenarios(terrain_type, level)[0].sample_terrains(1, seed)[0]
    sizes = {name: level_sizes[LEVELS.index(level)] for name, level_sizes in OBSTACLE_SIZES.items()}
    builder = TerrainBuilder()
    for sign in (1, -1):
        builder.add_flat(_LANDING_LENGTH)
        builder.add_stairs([sign * sizes["stairs"]] * RISERS_PER_FLIGHT, TREAD_DEPTH)
    builder.add_flat(_LANDING_LENGTH)
    builder.add_gap(sizes["gap"])
    for sign in (1, -1):
        builder.add_flat(_LANDING_LENGTH)
        builder.add_stairs([sign * sizes["platform"]], TREAD_DEPTH)
    return builder.build_terrain(_LANDING_LENGTH)


class Session(Protocol):
    """What the browser viewer and videos need of a simulation.

    Attributes:
        command: (forward m/s, left m/s, yaw rad/s). While the last two are zero, the robot is steered along the
            terrain's path, if it has one.
        max_depth: The range of the policy's camera (m).
    """

    command: tuple[float, float, float]
    max_depth: float

    @property
    def terrain(self) -> Terrain: ...

    @property
    def completed_count(self) -> int:
        """The number of episodes that have ended."""

    def step(self) -> bool:
        """Advance one control step, and return whether the display should be updated."""

    def get_velocity(self) -> tuple[float, float]:
        """Return the base's forward and left speed (m/s), relative to its heading."""

    def push_robot(self, forward_speed: float, left_speed: float) -> None:
        """Add a horizontal velocity (m/s), given relative to the robot's heading, to its base."""

    def capture_snapshot(self) -> Snapshot:
        """Return the current state. Its loads are the peaks since the previous snapshot, before saturation."""

    def close(self) -> None:
        """Release the simulator."""


class PlaybackSession:
    """A `Session` of one environment on the CPU.

    Args:
        actor: The policy's actor.
        profile: The conditions, usually from `apply_protocol`.
        robot: The full robot model.
        terrain: The terrain to play on.
        forward_speed: The initial forward command (m/s).
        seed: Seeds the environment.
    """

    def __init__(
        self, actor: Actor, profile: Profile, robot: RobotModel, terrain: Terrain, forward_speed: float, seed: int
    ) -> None:
        self.terrain, self.command, self.max_depth = terrain, (forward_speed, 0.0, 0.0), profile.camera.max_range
        self.runner = EpisodeRunner(actor, profile, robot, [terrain], choose_backend("mujoco"), seed)
        self.env = self.runner.env
        self.env.command_override = self._write_command
        self.env.reset()
        # The environment simulates only the legs and the waist. The other joints are drawn at their nominal angles.
        self._nominal_pose = np.array([0.0] * 7 + [joint.nominal for joint in robot.joints])
        self._pose_indices = [*range(7), *(7 + robot.get_joint_index(name) for name in self.env.robot.joint_names)]
        self._peak_loads, self._is_peak_consumed = np.zeros((2, self.env.num_actions)), True
        self._touchdowns_w: deque[list[float]] = deque(maxlen=_TOUCHDOWN_COUNT)
        self.runner.recorders.append(self._record_step)

    @property
    def completed_count(self) -> int:
        return self.runner.completed_count

    def step(self) -> bool:
        """See `Session`. The display follows the camera's frames."""
        self.runner.step()
        return bool(self.env.observation.is_new_frame)

    def get_velocity(self) -> tuple[float, float]:
        """See `Session`."""
        forward_speed, left_speed = self.env.robot_data.base_lin_vel_yaw_frame[0].tolist()
        return forward_speed, left_speed

    def close(self) -> None:
        """See `Session`."""
        self.env.close()

    def push_robot(self, forward_speed: float, left_speed: float) -> None:
        """See `Session`."""
        rotation_matrix = make_axis_rotation("z", float(self.env.robot_data.yaw[0]))
        velocity_w = rotation_matrix @ [forward_speed, left_speed, 0.0]
        self.env.sim.add_root_velocity(self.env.robot_data.pose.new_tensor(velocity_w)[None])

    def capture_snapshot(self) -> Snapshot:
        """See `Session`."""
        env, pose = self.env, self._nominal_pose.copy()
        pose[self._pose_indices] = env.robot_data.pose[0].numpy()
        self._is_peak_consumed = True
        return Snapshot(
            time_s=env.step_count * CONTROL_DT,
            pose=pose,
            depth_m=env.depth_m[0].numpy().copy(),
            leg_loads=self._peak_loads,
            touchdowns_w=np.reshape(self._touchdowns_w, (-1, 3)),
            foothold_candidates_w=self._compute_foothold_candidates(),
        )

    def _compute_foothold_candidates(self) -> np.ndarray:
        """Transform the accepted candidates of each foot in the air from its liftoff frame to the world frame."""
        episode = self.env.episode
        forward, up = episode.foothold_candidates[0].numpy().transpose(2, 0, 1)
        x, y, z, yaw = episode.liftoff_pose[0].numpy().T[..., None]
        points_w = np.stack([x + forward * np.cos(yaw), y + forward * np.sin(yaw), z + up], -1)
        return points_w[(forward != REJECTED_COORDINATE) & ~episode.foot_contact[0, :, None].numpy()]

    def _record_step(self, step: EvaluationStep) -> None:
        state, contacts = step.state, step.state.foot_contacts
        ratios = state.loads.compute_torque_ratio(), state.loads.compute_speed_ratio()
        loads = np.stack([ratio[0, : self.env.num_actions].numpy() for ratio in ratios])
        self._peak_loads = loads if self._is_peak_consumed else np.maximum(self._peak_loads, loads)
        self._is_peak_consumed = False
        if state.episode.time_s[0] < 1.5 * CONTROL_DT:
            self._touchdowns_w.clear()
        is_touchdown = contacts.touchdown[0] & (contacts.air_time[0] > _MIN_AIR_TIME_S)
        self._touchdowns_w.extend(state.robot_data.foot_pos_w[0, is_touchdown].tolist())

    def _write_command(self, episode: EpisodeBuffers, robot_data: RobotData) -> None:
        episode.command[0] = episode.command.new_tensor(self.command)
        if not any(self.command[1:]):
            update_heading_command(self.env.profile.commands, episode, robot_data, self.env.terrains.is_open)
