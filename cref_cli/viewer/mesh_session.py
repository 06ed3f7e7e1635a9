"""Playback on a scene with a mesh, which only the single-robot loop can simulate."""

from collections import deque

import numpy as np

from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.controller import Controller
from cref_cli.evaluation.closed_loop import SimulationConfig, TrialFailure
from cref_cli.evaluation.sim2sim import build_scene_courses, start_episode
from cref_cli.robots.rotations import make_axis_rotation
from cref_cli.terrains.scenes.scene import Scene
from cref_cli.viewer.snapshot import Snapshot

_MAX_TRACE_LENGTH = 16
"""The load trace keeps this many `step_simulation` calls, of which a control step makes two."""


class MeshSession:
    """A `Session` of the exported policy on the full robot. A new episode starts when one ends.

    Args:
        controller: Runs the policy, and supplies the robot model.
        profile: The conditions, usually from `apply_protocol`.
        scene: The terrain to play on.
        forward_speed: The initial forward command (m/s).
        seed: Seeds the conditions of every episode.
    """

    def __init__(self, controller: Controller, profile: Profile, scene: Scene, forward_speed: float, seed: int) -> None:
        self.terrain, self.command, self.completed_count = scene, (forward_speed, 0.0, 0.0), 0
        self.max_depth = profile.camera.max_range
        self._controller, self._config, self._step_count = controller, SimulationConfig(profile), 0
        (self._course,) = build_scene_courses(scene, 1, seed, has_random_dynamics=True)
        self._load_trace: deque[np.ndarray] = deque(maxlen=_MAX_TRACE_LENGTH)
        self._start_episode()

    def step(self) -> bool:
        """See `Session`."""
        loop, command = self._loop, np.array(self.command)
        load_trace: list[np.ndarray] = []
        loop.robot.load_trace = load_trace
        try:
            loop.step(command if command[1:].any() else loop.compute_path_command(self.command[0]))
            has_ended = loop.path_position.progress >= self.terrain.goal_x
        except TrialFailure:
            has_ended = True
        self._load_trace.extend(load_trace)
        self._step_count += 1
        if has_ended or loop.robot.get_time_s() >= self._time_limit_s:
            self.completed_count += 1
            self._start_episode()
        return self._step_count % 2 == 0

    def get_velocity(self) -> tuple[float, float]:
        """See `Session`."""
        robot = self._loop.robot
        forward_speed, left_speed, _ = robot.root_velocity[:3] @ make_axis_rotation("z", robot.get_yaw())
        return forward_speed, left_speed

    def push_robot(self, forward_speed: float, left_speed: float) -> None:
        """See `Session`."""
        robot = self._loop.robot
        robot.root_velocity[:3] += make_axis_rotation("z", robot.get_yaw()) @ [forward_speed, left_speed, 0.0]

    def capture_snapshot(self) -> Snapshot:
        """See `Session`. It has no foothold markers."""
        loop, robot_model = self._loop, self._controller.robot
        joint_pos = [loop.robot.data.joint(name).qpos[0] for name in robot_model.joint_names]
        leg_indices = self._controller.policy_joint_indices
        loads = np.concatenate([np.zeros((1, 2, len(joint_pos))), *self._load_trace]).max(0)[:, leg_indices]
        self._load_trace.clear()
        depth_m = loop.depth_selector.image if loop.robot.get_time_s() else self._render_depth()
        return Snapshot(
            self._step_count * CONTROL_DT, np.concatenate([loop.robot.root_pose, joint_pos]), depth_m, loads
        )

    def close(self) -> None:
        """See `Session`. The loop holds no resources."""

    def _render_depth(self) -> np.ndarray:
        return self._loop.ray_camera.render_depth(self._loop.robot.data.qpos)

    def _start_episode(self) -> None:
        self._loop, _ = start_episode(self._course, self._controller, self._config)
        self._time_limit_s = self.terrain.compute_time_limit_s(self._config.protocol.termination.episode_length_s)
