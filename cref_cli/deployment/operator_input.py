"""The modes of a deployment, and the operator's input."""

from enum import Enum
from typing import NamedTuple, Protocol


class Mode(str, Enum):
    """A state of `SafetyStateMachine`. The values are stored in logs.

    `STAND` holds the default pose while the robot is lowered. Only `BALANCE` and `WALK` run the policy.
    `cref run --excite` replaces those three with `EXCITE` and `EXCITE_PAUSED`, in which the robot stays suspended.
    """

    PASSIVE = "passive"
    RAMP = "ramp"
    STAND = "stand"
    BALANCE = "balance"
    WALK = "walk"
    HAND_BACK = "hand back"
    DAMP = "damp"
    EXCITE = "excite"
    EXCITE_PAUSED = "excite paused"


EXCITATION_MODES = (Mode.EXCITE, Mode.EXCITE_PAUSED)
DEAD_MAN_MODES = (Mode.BALANCE, Mode.WALK, *EXCITATION_MODES)
"""The modes in which the dead-man switch enables motion."""


class OperatorInput(NamedTuple):
    """One sample of an input device.

    Attributes:
        confirm: Request for the next mode: from `PASSIVE` to `RAMP`, or from `STAND` to `BALANCE`.
        hand_back: Request to move to the default pose and end the run.
        damp: Request to damp the robot immediately.
        dead_man: Whether the dead-man switch is held.
        stick_axes: Forward, left and counterclockwise, each from -1 to 1.
        connection_error: Why the device cannot be read, or "".
        is_wireless: Whether the device is connected by Bluetooth.
        velocity_command: Forward and left velocity (m/s) and yaw rate (rad/s) that replace `stick_axes`, or None.
        velocity_command_error: Why the source of `velocity_command` must stop the robot, or "".
    """

    confirm: bool = False
    hand_back: bool = False
    damp: bool = False
    dead_man: bool = False
    stick_axes: tuple[float, float, float] = (0.0, 0.0, 0.0)
    connection_error: str = ""
    is_wireless: bool = False
    velocity_command: tuple[float, float, float] | None = None
    velocity_command_error: str = ""


class ControlLabels(NamedTuple):
    """The text that prompts use for each of a device's controls."""

    confirm: str
    walk: str
    hand_back: str
    damp: str
    dead_man: str = "hold the dead-man switch"


class InputDevice(Protocol):
    """A gamepad, a keyboard or a script."""

    control_labels: ControlLabels

    def poll_input(self, now_s: float, mode: Mode) -> OperatorInput:
        """Return the input at time `now_s`, in the current `mode`, without blocking."""
