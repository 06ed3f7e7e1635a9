"""Transfers each step's record from the control loop to the process that logs and displays it."""

import pickle
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cref_cli.deployment.control_loop import ControlStepRecord
from cref_cli.deployment.host import release_real_time_priority
from cref_cli.deployment.operator_input import ControlLabels, Mode
from cref_cli.deployment.processes import READY_MESSAGE, receive_nonblocking, send_nonblocking, spawn_worker
from cref_cli.deployment.recording.display import FallbackDisplay, StatusDisplay
from cref_cli.deployment.recording.log import LogWriter

MAX_BACKLOG_BYTES = 20_000_000
"""About a minute of records. Further records are dropped."""
ACK_TIMEOUT_S = 2.0
"""The robot is stopped if the recorder has steps to process, and completes none for this long."""
_CLOSE_TIMEOUT_S = 5.0
_ACK = b"\x06"
"""Sent by the recorder for each step, and once for the completed log. Any other bytes are an error message."""


@dataclass(frozen=True)
class RecorderJob:
    """The recorder process's main function and arguments. It completes the log even if the controller is killed."""

    path: Path
    onnx_bytes: bytes
    metadata: dict[str, str]
    control_labels: ControlLabels
    max_range: float
    joint_names: list[str]

    def __call__(self, connection: socket.socket) -> None:
        release_real_time_priority()
        display = StatusDisplay(self.metadata["policy"], self.control_labels, self.max_range)
        with closing(display), self.path.open("xb") as file:
            log_writer: LogWriter | None = LogWriter(file, self.onnx_bytes, self.metadata, self.joint_names)
            connection.sendall(READY_MESSAGE)
            mode = Mode.PASSIVE
            for record in _receive_records(connection):
                mode = record.mode
                display.show_step(record)
                if log_writer and not _try_writing(partial(log_writer.write_step, record), connection):
                    log_writer = None
                _send_reply(connection, _ACK)
            if mode not in (Mode.PASSIVE, Mode.DAMP):
                display.print_line("The controller has died. The watchdog damps the robot.")
            if log_writer:
                _try_writing(log_writer.finish_log, connection)
        _send_reply(connection, _ACK)


def _send_reply(connection: socket.socket, reply: bytes) -> None:
    with suppress(ConnectionError):  # The log must be completed even if the controller has died.
        connection.sendall(reply)


def _try_writing(write: Callable[[], None], connection: socket.socket) -> bool:
    """Call `write`. If it fails, send the cause to the controller and return False."""
    try:
        write()
    except OSError as error:
        _send_reply(connection, str(error.strerror).encode() + READY_MESSAGE)
        return False
    return True


class LogQueue:
    """The control loop's end of the connection to the recorder. Only `close` blocks.

    Attributes:
        first_error: The first error that occurred, or "".
    """

    def __init__(
        self,
        connection: socket.socket,
        show_fallback: Callable[[ControlStepRecord], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._connection, self._show_fallback, self._clock = connection, show_fallback, clock
        self._backlog = bytearray()
        self._pending_count, self._last_progress_time_s = 0, clock()
        self._permanent_error = self.first_error = ""
        self._recorder_exited = False

    def put_record(self, record: ControlStepRecord) -> None:
        """Queue `record` for sending. While the recorder cannot display it, pass it to `show_fallback` too."""
        if len(self._backlog) < MAX_BACKLOG_BYTES:
            self._backlog += pickle.dumps(record)
            self._increment_pending_count()
        else:
            self._permanent_error = self._permanent_error or "the recorder process is too slow, and steps were dropped"
        self._exchange_data()
        if self.get_error() and (self._recorder_exited or self._is_overdue()):
            self._show_fallback(record)

    def get_error(self) -> str:
        """Return why steps are not being logged, or ""."""
        error = self._permanent_error
        if not error and self._is_overdue():
            error = f"the recorder process has not responded for {ACK_TIMEOUT_S:g} s"
        return self._record_error(error)

    def close(self) -> None:
        """Wait a limited time for the recorder to complete the log."""
        self._increment_pending_count()
        deadline_s = time.monotonic() + _CLOSE_TIMEOUT_S
        while self._pending_count and not self._recorder_exited and time.monotonic() < deadline_s:
            if not self._backlog:
                with suppress(OSError):
                    self._connection.shutdown(socket.SHUT_WR)
            time.sleep(0.002)
            self._exchange_data()
        timeout_error = f"the recorder process did not finish within {_CLOSE_TIMEOUT_S:g} s"
        self._record_error(self._permanent_error or (timeout_error if self._pending_count else ""))

    def _exchange_data(self) -> None:
        del self._backlog[: send_nonblocking(self._connection, self._backlog)]
        replies = receive_nonblocking(self._connection)
        self._recorder_exited = replies is None
        message = b"the recorder process has exited" if replies is None else replies.replace(_ACK, b"")
        self._permanent_error = self._permanent_error or message.decode(errors="replace").partition("\n")[0]
        if ack_count := (replies or b"").count(_ACK):
            self._pending_count, self._last_progress_time_s = self._pending_count - ack_count, self._clock()

    def _increment_pending_count(self) -> None:
        if not self._pending_count:
            self._last_progress_time_s = self._clock()
        self._pending_count += 1

    def _is_overdue(self) -> bool:
        return self._pending_count > 0 and self._clock() - self._last_progress_time_s > ACK_TIMEOUT_S

    def _record_error(self, cause: str) -> str:
        error = cause and f"the log has stopped: {cause}"
        self.first_error = self.first_error or error
        return error


@contextmanager
def start_recorder(job: RecorderJob) -> Iterator[LogQueue]:
    """Start the recorder process, and yield its queue."""
    with (
        spawn_worker("recorder", job) as connection,
        closing(FallbackDisplay(job.metadata["policy"], job.control_labels)) as fallback_display,
        closing(LogQueue(connection, fallback_display.show_step)) as log_queue,
    ):
        yield log_queue


def _receive_records(connection: socket.socket) -> Iterator[ControlStepRecord]:
    with connection.makefile("rb") as stream, suppress(EOFError, pickle.UnpicklingError, ConnectionError):
        while True:
            yield pickle.load(stream)
