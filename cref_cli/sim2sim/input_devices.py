"""Input devices for the simulated robot only. A terminal reports no key release, so it has no dead-man switch."""

import math
import os
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cref_cli.deployment.operator_input import DEAD_MAN_MODES, ControlLabels, Mode, OperatorInput

_KEY_BINDINGS = {"w": (0, 1), "s": (0, -1), "a": (1, 1), "d": (1, -1), "q": (2, 1), "e": (2, -1)}
"""The stick axis that each key changes, and the sign of the change."""
_INCREMENTS_PER_AXIS = 5
_HAND_BACK_DELAY_S = 3.0
_SCRIPT_PAUSE_S = 1.5
_SCRIPT_CONFIRM_DELAY_S = 1.0
_SCRIPT_MODE_TIMEOUT_S = 15.0
_SCRIPT_LABEL = "wait for the script"


class KeyboardInput:
    """Reads one key per control step. At end of file it stops the robot, and requests a hand-back after a delay."""

    control_labels = ControlLabels(
        confirm="press Enter",
        walk="press W S, A D or Q E; Space stops",
        hand_back="press H",
        damp="X",
        dead_man="press W (Space stops)",
    )

    def __init__(self, file_descriptor: int) -> None:
        self._file_descriptor, self._axis_increments, self._eof_time_s = file_descriptor, [0, 0, 0], math.inf

    def poll_input(self, now_s: float, mode: Mode) -> OperatorInput:
        """See `InputDevice`."""
        key = self._read_key(now_s) if mode != Mode.DAMP else ""
        if self._eof_time_s < math.inf:
            hand_back = now_s - self._eof_time_s > _HAND_BACK_DELAY_S
            return OperatorInput(connection_error="the keyboard's input has ended", hand_back=hand_back)
        if key in (" ", "h") or mode not in DEAD_MAN_MODES:
            self._axis_increments = [0, 0, 0]
        elif key in _KEY_BINDINGS:
            axis, sign = _KEY_BINDINGS[key]
            increments = self._axis_increments[axis] + sign
            self._axis_increments[axis] = min(max(increments, -_INCREMENTS_PER_AXIS), _INCREMENTS_PER_AXIS)
        forward, left, yaw = (increments / _INCREMENTS_PER_AXIS for increments in self._axis_increments)
        return OperatorInput(
            confirm=key == "\n",
            hand_back=key == "h",
            damp=key == "x",
            dead_man=any(self._axis_increments),
            stick_axes=(forward, left, yaw),
        )

    def _read_key(self, now_s: float) -> str:
        key = b""
        with suppress(OSError):
            if not self._is_readable():
                return ""
            key = os.read(self._file_descriptor, 1)
            if key == b"\x1b" and self._is_readable():
                os.read(self._file_descriptor, 16)  # Discard the escape sequence: an arrow key's ends in A or D.
        if not key:
            self._eof_time_s = min(self._eof_time_s, now_s)
        return key.decode("latin-1").lower()

    def _is_readable(self) -> bool:
        return bool(select.select([self._file_descriptor], [], [], 0)[0])


@contextmanager
def open_keyboard(file_descriptor: int = 0) -> Iterator[KeyboardInput]:
    """Read keys from `file_descriptor`. A terminal is in cbreak mode, without echo, until the context exits."""
    terminal_attributes = termios.tcgetattr(file_descriptor) if os.isatty(file_descriptor) else None
    try:
        if terminal_attributes:
            tty.setcbreak(file_descriptor)
        yield KeyboardInput(file_descriptor)
    finally:
        if terminal_attributes:
            with suppress(termios.error):  # The terminal may have been closed.
                termios.tcsetattr(file_descriptor, termios.TCSAFLUSH, terminal_attributes)


class ScriptedInput:
    """Starts the robot, holds the dead-man switch and half forward stick for `walk_duration_s`, then hands back."""

    control_labels = ControlLabels(
        confirm=_SCRIPT_LABEL, walk=_SCRIPT_LABEL, hand_back=_SCRIPT_LABEL, damp="Ctrl-C twice", dead_man=_SCRIPT_LABEL
    )

    def __init__(self, walk_duration_s: float) -> None:
        self._walk_duration_s, self._mode = walk_duration_s, Mode.PASSIVE
        self._mode_start_time_s = self._balance_start_time_s = math.inf

    def poll_input(self, now_s: float, mode: Mode) -> OperatorInput:
        """See `InputDevice`."""
        if mode != self._mode or self._mode_start_time_s == math.inf:
            self._mode, self._mode_start_time_s = mode, now_s
        if mode in DEAD_MAN_MODES:
            self._balance_start_time_s = min(self._balance_start_time_s, now_s)
            walk_time_s = now_s - self._balance_start_time_s - _SCRIPT_PAUSE_S
            return OperatorInput(
                hand_back=walk_time_s > self._walk_duration_s + _SCRIPT_PAUSE_S,
                dead_man=0 < walk_time_s < self._walk_duration_s,
                stick_axes=(0.5, 0.0, 0.0),
            )
        mode_time_s = now_s - self._mode_start_time_s
        return OperatorInput(
            confirm=mode == Mode.PASSIVE or mode_time_s > _SCRIPT_CONFIRM_DELAY_S,
            damp=mode != Mode.DAMP and mode_time_s > _SCRIPT_MODE_TIMEOUT_S,
        )
