"""Transport to the simulation process: sensor data in memory-mapped files, and commands in Unix datagrams."""

import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cref_cli.deployment.camera.frame_selector import DepthFrame
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.processes import send_nonblocking
from cref_cli.deployment.robot import JointCommand, RobotState, compute_yaw

COMMAND_SOCKET_FILENAME = "commands"
MODES = list(Mode)
"""A mode is sent as one byte, which is its index in this list."""
_SLOT_COUNT = 64
_STATE_FILENAME, _DEPTH_FILENAME = "state", "depth"


class SharedRingBuffer:
    """Timestamped vectors from one writer. It has no lock, so a suspended reader cannot block the writer."""

    def __init__(self, path: Path, sample_size: int | None = None) -> None:
        """Create the file for samples of `sample_size` values. With None, open an existing one for reading."""
        shape = sample_size and 1 + _SLOT_COUNT * (1 + sample_size)
        memory = np.asarray(np.memmap(path, float, "w+" if sample_size else "r", shape=shape))
        self._latest_index, self._slots = memory[:1], memory[1:].reshape(_SLOT_COUNT, -1)
        if sample_size:
            self._slots[0, 0] = -math.inf

    def write_sample(self, timestamp_s: float, values: np.ndarray) -> None:
        """Fill the next slot, then publish its index, so that a reader gets only complete samples."""
        index = (int(self._latest_index[0]) + 1) % _SLOT_COUNT
        self._slots[index, 0], self._slots[index, 1:] = timestamp_s, values
        self._latest_index[0] = index

    def read_latest(self) -> tuple[float, np.ndarray]:
        """Return the latest timestamp (s) and values. The timestamp is -inf before the first write."""
        slot = self._slots[int(self._latest_index[0])].copy()
        return float(slot[0]), slot[1:]


def create_sensor_buffers(
    directory: Path, camera_info: CameraInfo, joint_count: int
) -> tuple[SharedRingBuffer, SharedRingBuffer]:
    """Create the buffers in `directory` for the results of `pack_state` and for flattened depth images."""
    state_buffer = SharedRingBuffer(directory / _STATE_FILENAME, 13 + 3 * joint_count)
    return state_buffer, SharedRingBuffer(directory / _DEPTH_FILENAME, camera_info.height * camera_info.width)


def pack_state(state: RobotState, base_pose_w: np.ndarray) -> np.ndarray:
    """Return the sample of the state buffer that `SimulatedStateReader` unpacks."""
    assert state.joint_torque is not None
    return np.concatenate(
        [state.gyro, state.gravity, state.joint_pos, state.joint_vel, state.joint_torque, base_pose_w]
    )


class SimulatedStateReader:
    """The `StateReader` and `DepthSource` of the simulation process that writes to `directory`."""

    def __init__(self, directory: Path, camera_info: CameraInfo) -> None:
        self.directory = directory
        self._state_buffer = SharedRingBuffer(directory / _STATE_FILENAME)
        self._depth_buffer = SharedRingBuffer(directory / _DEPTH_FILENAME)
        self._image_shape, self._last_frame_timestamp_s = (camera_info.height, camera_info.width), -math.inf

    def read_state(self) -> RobotState:
        """See `StateReader`."""
        timestamp_s, values = self._state_buffer.read_latest()
        joint_pos, joint_vel, joint_torque = values[6:-7].reshape(3, -1)
        yaw = compute_yaw(*values[-4:])
        return RobotState(
            timestamp_s, values[:3], values[3:6], joint_pos, joint_vel, joint_torque=joint_torque, yaw=yaw
        )

    def get_base_pose(self) -> np.ndarray:
        """Return the base's world position (m), then its quaternion with w first. No real sensor measures it."""
        return self._state_buffer.read_latest()[1][-7:]

    def get_base_position(self) -> np.ndarray:
        """Return the position in `get_base_pose`."""
        return self.get_base_pose()[:3]

    def count_command_publishers(self) -> int:
        """Return 0, because the command socket is in a private directory."""
        return 0

    def has_command_subscribers(self) -> bool:
        """Return True, because the simulation process binds its socket before it reports that it is ready."""
        return True

    def poll_frames(self) -> list[DepthFrame]:
        """See `DepthSource`."""
        timestamp_s, pixels = self._depth_buffer.read_latest()
        is_new_frame, self._last_frame_timestamp_s = timestamp_s > self._last_frame_timestamp_s, timestamp_s
        if not is_new_frame:
            return []
        return [DepthFrame(timestamp_s, lambda: pixels.astype(np.float32).reshape(self._image_shape))]


class SimulatedCommandWriter:
    """The `CommandWriter` of a simulation process."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send_command(self, command: JointCommand) -> None:
        """See `CommandWriter`."""
        send_nonblocking(self._connection, np.array(command, float).tobytes())


@contextmanager
def open_command_writer(directory: Path) -> Iterator[SimulatedCommandWriter]:
    """Connect to the command socket in `directory`."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        connection.connect(str(directory / COMMAND_SOCKET_FILENAME))
        yield SimulatedCommandWriter(connection)
