"""Simulates the robot in real time in its own process, which continues if the controller stalls, as hardware does."""

import math
import shutil
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cref_cli.deployment.host import LIBRARY_PRIORITY, request_real_time_priority
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.processes import READY_MESSAGE, receive_nonblocking
from cref_cli.deployment.robot import JointCommand
from cref_cli.robots.model import RobotModel
from cref_cli.sim2sim.camera import RayCamera
from cref_cli.sim2sim.gantry import Gantry
from cref_cli.sim2sim.model import PHYSICS_DT, build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.sim2sim.transport import COMMAND_SOCKET_FILENAME, MODES, create_sensor_buffers, pack_state
from cref_cli.terrains.builder import Terrain

_LOOP_PERIOD_S = 0.002
_MAX_LAG_S = 0.02
"""Wall time beyond this is not simulated, so on an overloaded host the simulation runs slower than real time."""
_FRAME_RATE_RATIO = 2.5
"""The rate of rendered frames over the policy's camera rate."""
_SHUTDOWN_GRACE_S = 0.5
"""The process accepts commands for this long after the controller disconnects."""


@dataclass(frozen=True)
class SimulationProcess:
    """The job for `spawn_worker`. It deletes `directory`, which holds its socket and buffers, when it exits."""

    directory: Path
    robot: RobotModel
    terrain: Terrain
    camera_info: CameraInfo
    default_joint_pos: np.ndarray

    def __call__(self, connection: socket.socket) -> None:
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as command_socket:
                command_socket.bind(str(self.directory / COMMAND_SOCKET_FILENAME))
                self._run_simulation(connection, command_socket)
        finally:
            shutil.rmtree(self.directory)

    def _run_simulation(self, connection: socket.socket, command_socket: socket.socket) -> None:
        robot = SimulatedRobot(build_model(self.robot, self.terrain), self.robot)
        # A course whose path has a heading is rehearsed facing along x, towards its obstacles.
        start_pose = (0.0,) * 4 if self.terrain.waypoints is None else self.terrain.start_pose
        gantry, camera = Gantry(robot, self.default_joint_pos, start_pose), RayCamera(robot, self.camera_info)
        state_buffer, depth_buffer = create_sensor_buffers(self.directory, self.camera_info, len(self.robot.joints))
        request_real_time_priority(LIBRARY_PRIORITY)
        connection.sendall(READY_MESSAGE)
        mode, exit_time_s, simulated_until_s, next_frame_time_s = Mode.PASSIVE, math.inf, time.monotonic(), 0.0
        while (now_s := time.monotonic()) < exit_time_s:
            simulated_until_s = max(simulated_until_s, now_s - _MAX_LAG_S)
            duration_s = (now_s - simulated_until_s) // PHYSICS_DT * PHYSICS_DT
            gantry.update_winch(mode, duration_s)
            robot.step_simulation(duration_s)
            simulated_until_s += duration_s
            while datagram := receive_nonblocking(command_socket):
                robot.send_command(JointCommand(*np.frombuffer(datagram).reshape(3, -1)))
            if (mode_indices := receive_nonblocking(connection)) is None:
                exit_time_s = min(exit_time_s, now_s + _SHUTDOWN_GRACE_S)
            elif mode_indices:
                mode = MODES[mode_indices[-1]]
            state_buffer.write_sample(now_s, pack_state(robot.read_state(), robot.root_pose))
            if now_s >= next_frame_time_s:
                next_frame_time_s = now_s + 1 / (_FRAME_RATE_RATIO * self.camera_info.hz)
                depth_buffer.write_sample(now_s, camera.render_depth(robot.data.qpos).ravel())
            time.sleep(_LOOP_PERIOD_S)
