"""The gamepad, read in a separate process, because SDL can block on a hot-plug for longer than the watchdog timeout."""

import json
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from cref_cli.deployment.operator_input import ControlLabels, Mode, OperatorInput
from cref_cli.deployment.processes import READY_MESSAGE, LineChannel, spawn_worker

INPUT_TIMEOUT_S = 0.2
_POLL_PERIOD_S = 0.01
InputReader = Callable[[float], OperatorInput]


class Gamepad:
    """The `InputDevice` that receives the reader process's samples."""

    control_labels = ControlLabels(
        confirm="hold L1 (LB) and press Options (Start)",
        walk="hold L1 (LB) and move the sticks",
        hand_back="hold Create (Back) for 2 s",
        damp="Circle (B)",
        dead_man="hold L1 (LB)",
    )

    def __init__(self, connection: socket.socket, allow_wireless: bool = False) -> None:
        self._channel, self._allow_wireless = LineChannel(connection), allow_wireless
        self._latest_input, self._sample_time_s = OperatorInput(), -math.inf

    def poll_input(self, now_s: float, mode: Mode) -> OperatorInput:
        """See `InputDevice`. Each press is reported once, even if it has ended. Only `damp` never expires."""
        confirm = damp = False
        for line in self._channel.receive_lines():
            self._sample_time_s, *fields = json.loads(line)
            self._latest_input = OperatorInput(*fields)
            confirm |= self._latest_input.confirm and now_s - self._sample_time_s < INPUT_TIMEOUT_S
            damp |= self._latest_input.damp
        if now_s - self._sample_time_s >= INPUT_TIMEOUT_S:
            return OperatorInput(damp=damp, connection_error="the gamepad is not responding")
        if self._latest_input.is_wireless and not self._allow_wireless:
            # After its signal is lost, a wireless gamepad can continue to report a held dead-man switch.
            return OperatorInput(
                damp=damp, connection_error="the gamepad is connected by Bluetooth; connect it by cable"
            )
        return self._latest_input._replace(confirm=confirm, damp=damp)


def create_input_reader() -> InputReader:
    """Return a function from the time to the gamepad's input. Only the reader process calls this, and loads SDL."""
    from cref_cli.deployment.sdl_gamepad import SdlGamepad

    return SdlGamepad().read_input


@contextmanager
def open_gamepad(allow_wireless: bool = False) -> Iterator[Gamepad]:
    """Start the reader process, whether or not a gamepad is connected. Bluetooth requires `allow_wireless`."""
    with spawn_worker("gamepad reader", partial(_run_reader_process, create_input_reader)) as connection:
        yield Gamepad(connection, allow_wireless)


def _run_reader_process(create_reader: Callable[[], InputReader], connection: socket.socket) -> None:
    read_input = create_reader()
    connection.sendall(READY_MESSAGE)
    with suppress(ConnectionError):
        while True:
            now_s = time.monotonic()
            connection.sendall(json.dumps([now_s, *read_input(now_s)]).encode() + b"\n")
            time.sleep(_POLL_PERIOD_S)
