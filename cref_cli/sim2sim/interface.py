"""The `RobotInterface` of `cref run --robot sim`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.operator_input import InputDevice, Mode
from cref_cli.deployment.processes import send_nonblocking, spawn_worker
from cref_cli.deployment.session import RobotInterface
from cref_cli.sim2sim.server import SimulationProcess
from cref_cli.sim2sim.transport import MODES, SimulatedStateReader, open_command_writer
from cref_cli.terrains.builder import Terrain


@contextmanager
def open_simulated_robot(
    controller: Controller, terrain: Terrain, input_device: InputDevice
) -> Iterator[RobotInterface]:
    """Start a process that simulates the export's robot, damped and suspended above the start of `terrain`."""
    robot, camera_info = controller.robot, controller.metadata.camera
    directory = Path(tempfile.mkdtemp(prefix="cref-"))
    process = SimulationProcess(directory, robot, terrain, camera_info, controller.default_pose_command.position)
    with spawn_worker("simulated robot", process) as connection:

        def send_mode(mode: Mode) -> None:
            send_nonblocking(connection, bytes([MODES.index(mode)]))

        state_reader = SimulatedStateReader(directory, camera_info)
        yield RobotInterface(
            state_reader,
            DepthFrameSelector(state_reader, camera_info),
            input_device,
            partial(open_command_writer, directory),
            send_mode,
            is_hardware=False,
        )
