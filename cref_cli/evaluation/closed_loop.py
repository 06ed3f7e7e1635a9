"""An exported policy in closed loop with the simulated robot. The courses and the behaviour checks share it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.deployment.robot import RobotState
from cref_cli.deployment.safety import detect_fault
from cref_cli.evaluation.faulty_camera import FaultyCamera
from cref_cli.process_pool import map_jobs
from cref_cli.robots.model import RobotModel
from cref_cli.sim2sim.camera import RayCamera
from cref_cli.sim2sim.model import build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.terminations import STOPPED_SHORT, TerminationReason, check_failure_conditions, find_termination_reason
from cref_cli.terrains.builder import Terrain
from cref_cli.terrains.paths import compute_heading_yaw_rate, compute_path_velocity

ZERO_COMMAND = np.zeros(3)
CommandSource = np.ndarray | Callable[[], np.ndarray]
_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class TrialFailure(Exception):
    """Ends a trial. The argument is the failure reason, such as `fell`."""


@dataclass(frozen=True)
class SimulationConfig:
    """The settings that all trials of one run share. It is picklable.

    Attributes:
        protocol: The source of the sensor noise, the action delay and the failure limits.
        mjcf_path: The vendor's model, or None for the robot model stored in the export.
        engine: The physics engine.
    """

    protocol: Profile
    mjcf_path: Path | None = None
    engine: Literal["mujoco", "physx"] = "mujoco"

    def create_robot(self, robot: RobotModel, terrain: Terrain) -> SimulatedRobot:
        """Build `robot` and `terrain` in `engine`."""
        model = build_model(robot, terrain, self.mjcf_path)
        if self.engine == "mujoco":
            return SimulatedRobot(model, robot)
        from cref_cli.sim2sim.physx import PhysxRobot

        return PhysxRobot(model, robot)


class ClosedLoop:
    """One robot on one terrain, from a reset policy state.

    Attributes:
        imu_rotation: The IMU's mounting error, shape (3, 3).
        depth_error: The first non-empty result of `DepthFrameSelector.get_error`.
        path_position: The base relative to the path, after the last step.
        step_callbacks: Called after each control step. Each may raise `TrialFailure`.
    """

    def __init__(
        self,
        controller: Controller,
        config: SimulationConfig,
        terrain: Terrain,
        rng: np.random.Generator,
        start_pose: tuple[float, float, float, float],
        action_delay_s: float,
        has_noise: bool = True,
    ) -> None:
        """Build the simulation, and reset `controller`.

        Args:
            controller: Runs the policy, and supplies the robot model.
            config: The protocol, the model and the engine.
            terrain: The terrain and its path.
            rng: The source of the sensor noise.
            start_pose: World x and y (m), yaw (rad), and the ground height there (m).
            action_delay_s: The time from reading the sensors to applying the joint targets.
            has_noise: Whether the protocol's sensor noise is added.
        """
        self.controller, self.terrain = controller, terrain
        self._protocol, self._rng = config.protocol, rng
        self._action_delay_s, self._has_noise = action_delay_s, has_noise
        self.robot = config.create_robot(controller.robot, terrain)
        self.robot.reset_pose(controller.default_pose_command.position, *start_pose)
        self.robot.send_command(controller.default_pose_command)
        start_progress = start_pose[0] if terrain.waypoints is None else 0.0
        self.path_position = terrain.project_onto_path(self.robot.root_pose, start_progress)
        self.ray_camera = RayCamera(self.robot, controller.metadata.camera)
        self.camera = FaultyCamera(self.ray_camera)
        self.depth_selector = DepthFrameSelector(self.camera, controller.metadata.camera)
        self.imu_rotation = np.eye(3)
        self.depth_error = ""
        self.step_callbacks: list[Callable[[], None]] = []
        self._is_command_enabled = True
        controller.reset()

    def step(self, command: np.ndarray) -> None:
        """Run one control step with `command` (forward m/s, left m/s, yaw rad/s), and raise `TrialFailure` on failure.

        As in `cref run`, a depth error zeroes the command until the error has cleared and `command` has been zero.
        """
        robot, state = self.robot, self._read_sensors()
        self.depth_selector.update_frame(robot.get_time_s(), state.joint_pos[robot.layout.leg_slice])
        depth_error = self.depth_selector.get_error(robot.get_time_s())
        self.depth_error = self.depth_error or depth_error
        self._is_command_enabled = not depth_error and (self._is_command_enabled or not command.any())
        joint_command, _ = self.controller.step(state, command * self._is_command_enabled, self.depth_selector.image)
        if not np.isfinite(joint_command.position).all():
            raise TrialFailure("non_finite_target")
        robot.step_simulation(self._action_delay_s)
        robot.send_command(joint_command)
        robot.step_simulation(CONTROL_DT - self._action_delay_s)
        self.path_position = self.terrain.project_onto_path(robot.root_pose, self.path_position.progress)
        for callback in self.step_callbacks:
            callback()
        if failure_reason := self._find_failure_reason():
            raise TrialFailure(failure_reason)

    def run_until(
        self, command: CommandSource, is_done: Callable[[], bool], timeout_s: float, timeout_reason: str
    ) -> None:
        """Step until `is_done()`, or raise `TrialFailure(timeout_reason)` after `timeout_s`."""
        for _ in range(round(timeout_s / CONTROL_DT)):
            self.run_for(command, CONTROL_DT)
            if is_done():
                return
        raise TrialFailure(timeout_reason)

    def run_for(self, command: CommandSource, duration_s: float) -> None:
        """Step for `duration_s`. A callable `command` is evaluated at each step."""
        for _ in range(round(duration_s / CONTROL_DT)):
            self.step(command() if callable(command) else command)

    def walk_to(self, goal_x: float, speed: float, timeout_s: float, timeout_reason: str = STOPPED_SHORT) -> None:
        """Follow the path at `speed` (m/s) until the progress has reached `goal_x` (m). See `run_until`."""
        command = partial(self.compute_path_command, speed)
        self.run_until(command, lambda: self.path_position.progress >= goal_x, timeout_s, timeout_reason)

    def compute_path_command(self, speed: float) -> np.ndarray:
        """Return the command that walks forward at `speed` (m/s) and steers along the path, as in `cref eval`."""
        _, lateral_error, heading, curvature = self.path_position
        speed, yaw_rate = compute_path_velocity(speed, lateral_error, self.robot.get_yaw() - heading, curvature)
        return np.array([speed, 0.0, yaw_rate])

    def compute_heading_command(self, speed: float, target_heading: float) -> np.ndarray:
        """Return the command that walks forward at `speed` (m/s) and turns towards `target_heading` (rad)."""
        return np.array([speed, 0.0, compute_heading_yaw_rate(target_heading, self.robot.get_yaw())])

    def record_samples(self, read_sample: Callable[[], np.ndarray]) -> list[np.ndarray]:
        """Return a list that holds `read_sample()` now, and grows by one sample with each control step."""
        samples = [read_sample()]
        self.step_callbacks.append(lambda: samples.append(read_sample()))
        return samples

    def _read_sensors(self) -> RobotState:
        state = self.robot.read_state()
        state = state._replace(gyro=self.imu_rotation @ state.gyro, gravity=self.imu_rotation @ state.gravity)
        if not self._has_noise:
            return state
        noise = self._protocol.noise
        return state._replace(
            gyro=self._add_noise(state.gyro, noise.gyro),
            gravity=self._add_noise(state.gravity, noise.gravity),
            joint_pos=self._add_noise(state.joint_pos, noise.joint_pos),
            joint_vel=self._add_noise(state.joint_vel, noise.joint_vel),
        )

    def _add_noise(self, values: np.ndarray, amplitude: float) -> np.ndarray:
        return values + self._rng.uniform(-amplitude, amplitude, len(values))

    def _find_failure_reason(self) -> str | None:
        robot, state = self.robot, self.robot.read_state()
        conditions = check_failure_conditions(
            self._protocol.termination,
            lateral_path_error=self.path_position.lateral_error,
            half_width=self.terrain.half_width,
            body_contact_force=robot.compute_body_contact_fraction(),
            robot_weight=1.0,
            projected_gravity_z=state.gravity[2],
            min_foot_height=robot.get_min_sole_height(),
            ground_height=self.terrain.ground_height,
            diverged=robot.has_diverged(),
        )
        if (reason := find_termination_reason(conditions)) != TerminationReason.NONE:
            return reason.serialized_name
        fault = detect_fault(state, robot.get_time_s(), self._protocol.deploy, robot.layout)
        return f"damped: {fault}" if fault else None


def run_closed_loop_jobs(
    run_job: Callable[..., _Result], jobs: Sequence[_Job], onnx_bytes: bytes, config: SimulationConfig
) -> Iterator[_Result]:
    """Yield `run_job(job, controller, config=config)` for each job, in order, from `train.threads` processes.

    Each process loads one controller from the ONNX file `onnx_bytes`, and so needs neither torch nor any plugin.
    """
    create_controller = partial(_create_controller, onnx_bytes)
    return map_jobs(partial(run_job, config=config), jobs, create_controller, config.protocol.train.threads)


def _create_controller(onnx_bytes: bytes) -> Controller:
    return Controller(OnnxPolicy(onnx_bytes, "the policy"))
