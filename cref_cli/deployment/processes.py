"""Worker processes that outlive the controller, and that ignore Ctrl-C and the loss of the terminal."""

import json
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cref_cli.errors import CrefError

READY_MESSAGE = b"\n"
_START_TIMEOUT_S, _EXIT_TIMEOUT_S = 60.0, 10.0


@contextmanager
def spawn_worker(name: str, job: Callable[[socket.socket], None]) -> Iterator[socket.socket]:
    """Run `job` in a new process, and yield a non-blocking socket that is connected to it.

    Args:
        name: Identifies the process in errors and in its command line.
        job: A picklable function of the socket's other end. It must send `READY_MESSAGE` once it has started, and
            return when the socket closes, which also happens if this process is killed.
    """
    parent_end, worker_end = socket.socketpair()
    with parent_end:
        with worker_end:
            command = [sys.executable, "-m", __name__, str(worker_end.fileno()), name]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=2, pass_fds=[worker_end.fileno()], start_new_session=True
            )
        try:
            assert process.stdin
            with process.stdin:
                pickle.dump(job, process.stdin)
            parent_end.settimeout(_START_TIMEOUT_S)
            try:
                with parent_end.makefile("rb", buffering=0) as replies:
                    reply = replies.readline()
            except TimeoutError:
                process.kill()
                reply = f"it timed out after {_START_TIMEOUT_S:g} s".encode()
            if reply != READY_MESSAGE:
                raise CrefError(f"the {name} did not start: {reply.decode().strip() or 'it crashed'}")
            parent_end.setblocking(False)
            yield parent_end
        finally:
            parent_end.close()
            process.send_signal(signal.SIGCONT)  # A suspended process could neither finish its job nor exit.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_S)


def receive_nonblocking(connection: socket.socket) -> bytes | None:
    """Return the available bytes, possibly none, or None once the peer has disconnected."""
    try:
        return connection.recv(4096, socket.MSG_DONTWAIT) or None
    except BlockingIOError:
        return b""
    except OSError:
        return None


def send_nonblocking(connection: socket.socket, data: bytes | bytearray) -> int:
    """Send as much of `data` as fits without blocking, and return the number of bytes sent."""
    try:
        return connection.send(data, socket.MSG_DONTWAIT)
    except OSError:
        return 0


class LineChannel:
    """Newline-delimited messages over a stream socket. No method blocks.

    Attributes:
        is_closed: Whether `receive_lines` has found that the peer has disconnected.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._receive_buffer, self._send_buffer = connection, b"", b""
        self.is_closed = False

    def receive_lines(self) -> list[bytes]:
        """Return the complete lines that have arrived since the last call."""
        while data := receive_nonblocking(self._connection):
            self._receive_buffer += data
        self.is_closed |= data is None
        *lines, self._receive_buffer = self._receive_buffer.split(b"\n")
        return lines

    def send_json(self, value: object) -> None:
        """Send `value` as one line of JSON. It is dropped while an earlier line does not fit in the socket's buffer."""
        self._flush_send_buffer()
        if not self._send_buffer:
            self._send_buffer = json.dumps(value).encode() + b"\n"
            self._flush_send_buffer()

    def _flush_send_buffer(self) -> None:
        if self._send_buffer:
            self._send_buffer = self._send_buffer[send_nonblocking(self._connection, self._send_buffer) :]


def _main() -> None:
    # A signal that is sent by process name reaches the workers too, but is meant for the controller.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        try:
            pickle.load(sys.stdin.buffer)(connection)
        except (CrefError, OSError, ImportError) as error:
            send_nonblocking(connection, " ".join(str(error).split()).encode() + READY_MESSAGE)


if __name__ == "__main__":
    _main()
