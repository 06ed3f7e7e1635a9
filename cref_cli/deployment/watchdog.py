"""A separate process, with its own command writer, that damps the robot when the controller cannot.

The first heartbeat, which precedes the first command, arms it. From then on it damps the robot as soon as the
heartbeats time out or the socket closes, and continues for as long as the controller's process exists.
"""

import math
import select
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from cref_cli.deployment.host import WATCHDOG_PRIORITY, request_real_time_priority
from cref_cli.deployment.processes import READY_MESSAGE, receive_nonblocking, send_nonblocking
from cref_cli.deployment.robot import CommandWriter, JointCommand

_HEARTBEAT_MESSAGE, _TIMEOUT_MESSAGE = b".", b"!"
_DAMPING_PERIOD_S, _SHUTDOWN_GRACE_S = 0.005, 0.3
_MAX_UNACKNOWLEDGED_COUNT = 25


def run_watchdog(
    open_command_writer: Callable[[], AbstractContextManager[CommandWriter]],
    damping_command: JointCommand,
    timeout_s: float,
    connection: socket.socket,
) -> None:
    """Run the watchdog process.

    Args:
        open_command_writer: Opens this process's own command writer.
        damping_command: What it sends after a timeout.
        timeout_s: Maximum interval between heartbeats.
        connection: Socket to the controller.
    """
    request_real_time_priority(WATCHDOG_PRIORITY)
    with open_command_writer() as command_writer:
        connection.sendall(READY_MESSAGE)
        select.select([connection], [], [])
        if not receive_nonblocking(connection):
            return
        while select.select([connection], [], [], timeout_s)[0] and receive_nonblocking(connection):
            send_nonblocking(connection, _HEARTBEAT_MESSAGE)
        send_nonblocking(connection, _TIMEOUT_MESSAGE)
        exit_time_s = math.inf
        while time.monotonic() < exit_time_s:
            with suppress(Exception):  # After any failure, the next attempt may still succeed.
                command_writer.send_command(damping_command)
            if exit_time_s == math.inf and receive_nonblocking(connection) is None:
                exit_time_s = time.monotonic() + _SHUTDOWN_GRACE_S
            time.sleep(_DAMPING_PERIOD_S)


class Heartbeat:
    """The controller's end of the connection to the watchdog."""

    def __init__(self, connection: socket.socket, timeout_s: float, clock: Callable[[], float]) -> None:
        self._connection, self._timeout_s, self._clock = connection, timeout_s, clock
        self._last_sent_time_s, self._unacknowledged_count = math.inf, 0
        self._has_timed_out = self._is_disconnected = False

    @property
    def is_armed(self) -> bool:
        """Whether a heartbeat has been sent. One must precede the first command."""
        return self._last_sent_time_s < math.inf

    def send_heartbeat(self) -> None:
        """Send a heartbeat, unless timed out. Call it in every step that sends a command with stiffness."""
        if not self.has_timed_out():
            self._last_sent_time_s, self._unacknowledged_count = self._clock(), self._unacknowledged_count + 1
            send_nonblocking(self._connection, _HEARTBEAT_MESSAGE)

    def has_timed_out(self) -> bool:
        """Return whether either process has seen `timeout_s` expire. If so, only damping may be sent."""
        replies = receive_nonblocking(self._connection)
        self._is_disconnected |= replies is None
        self._has_timed_out |= (
            _TIMEOUT_MESSAGE in (replies or b"") or self._clock() - self._last_sent_time_s > self._timeout_s
        )
        if replies:
            self._unacknowledged_count = 0
        return self._has_timed_out

    def get_error(self) -> str:
        """Return why the watchdog is unavailable, or ""."""
        self.has_timed_out()
        has_stopped = self._is_disconnected or self._unacknowledged_count > _MAX_UNACKNOWLEDGED_COUNT
        return "the watchdog has stopped" if has_stopped else ""
