"""The read-only viewer of `cref run --robot sim --view`. It has its own process, so it cannot block the controller."""

import os
import socket
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cref_cli.deployment.controller import Controller
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.processes import READY_MESSAGE, receive_nonblocking, spawn_worker
from cref_cli.deployment.robot import get_joint_layout
from cref_cli.deployment.session import RobotInterface
from cref_cli.robots.model import RobotModel
from cref_cli.sim2sim.transport import SimulatedStateReader
from cref_cli.terrains.builder import Terrain
from cref_cli.viewer.appearance import RobotAppearance
from cref_cli.viewer.scene import DEFAULT_PORT, SceneView, format_connection_message, start_server
from cref_cli.viewer.snapshot import Snapshot

_FRAME_PERIOD_S = 0.05
_NICENESS = 10


class RehearsalReader:
    """Converts the sensor buffers that a simulation process writes in `directory` to snapshots."""

    def __init__(self, directory: Path, robot: RobotModel, camera: CameraInfo) -> None:
        self._reader, self._start_time_s = SimulatedStateReader(directory, camera), time.monotonic()
        self._joint_indices = [get_joint_layout(robot).names.index(name) for name in robot.joint_names]
        self._leg_indices = self._joint_indices[: len(robot.leg_joints)]
        self._leg_limits = np.array([(joint.torque_limit, joint.speed_limit) for joint in robot.leg_joints]).T
        self._depth_m = np.zeros((camera.height, camera.width))

    def read_snapshot(self) -> Snapshot | None:
        """Return the latest state, or None before the simulation's first step."""
        state = self._reader.read_state()
        if not np.isfinite(state.timestamp_s):
            return None
        for frame in self._reader.poll_frames():
            self._depth_m = frame.get_image()
        pose = np.concatenate([self._reader.get_base_pose(), state.joint_pos[self._joint_indices]])
        loads = np.abs(np.array([state.joint_torque, state.joint_vel]))[:, self._leg_indices] / self._leg_limits
        return Snapshot(state.timestamp_s - self._start_time_s, pose, self._depth_m, loads)


@dataclass(frozen=True)
class RehearsalViewerProcess:
    """The job for `spawn_worker`. `directory` is that of the `SimulationProcess`."""

    directory: Path
    robot: RobotModel
    terrain: Terrain
    camera_info: CameraInfo

    def __call__(self, connection: socket.socket) -> None:
        os.nice(_NICENESS)
        reader = RehearsalReader(self.directory, self.robot, self.camera_info)
        appearance, server = RobotAppearance(self.robot), start_server(DEFAULT_PORT)
        try:
            view = SceneView(server, appearance, self.camera_info)
            view.set_terrain(self.terrain)
            print(format_connection_message(server), file=sys.stderr, flush=True)
            connection.sendall(READY_MESSAGE)
            while receive_nonblocking(connection) is not None:
                if server.get_clients() and (snapshot := reader.read_snapshot()):
                    view.show_snapshot(snapshot)
                time.sleep(_FRAME_PERIOD_S)
        finally:
            server.stop()


def open_rehearsal_viewer(
    robot_interface: RobotInterface, controller: Controller, terrain: Terrain
) -> AbstractContextManager[socket.socket]:
    """Show the result of `open_simulated_robot` until the context exits. The URL is printed on standard error.

    Call it before the startup checks, so that the process does not inherit their real-time priority.
    """
    state_reader = robot_interface.state_reader
    assert isinstance(state_reader, SimulatedStateReader)
    job = RehearsalViewerProcess(state_reader.directory, controller.robot, terrain, controller.metadata.camera)
    return spawn_worker("viewer", job)
