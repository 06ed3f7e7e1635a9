"""Reads a gamepad through SDL, which maps PlayStation and Xbox gamepads to the same layout."""

import math
import os
from typing import Any

from cref_cli.deployment.operator_input import OperatorInput

os.environ.update(
    SDL_VIDEODRIVER="dummy",
    SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS="1",
    SDL_NO_SIGNAL_HANDLERS="1",
    PYGAME_HIDE_SUPPORT_PROMPT="1",
)
import pygame
from pygame._sdl2 import controller

DEAD_ZONE = 0.15
HAND_BACK_HOLD_S = 2.0
NO_GAMEPAD_ERROR = (
    "no gamepad is connected; it must appear under /dev/input, and an Xbox-type pad needs the xpad module"
)
_BLUETOOTH_GUID_PREFIX = "0500"
"""An SDL joystick GUID begins with the bus type, as a little-endian 16-bit number."""
_AXES = (pygame.CONTROLLER_AXIS_LEFTY, pygame.CONTROLLER_AXIS_LEFTX, pygame.CONTROLLER_AXIS_RIGHTX)


class SdlGamepad:
    """The first gamepad that SDL lists. It can be disconnected and reconnected."""

    def __init__(self) -> None:
        pygame.display.init()
        controller.init()
        self._gamepad: Any = None
        self._hand_back_start_s = math.inf

    def read_input(self, now_s: float) -> OperatorInput:
        """Return the state of the controls at time `now_s`, including the presses since the last call."""
        try:
            return self._poll_gamepad(now_s)
        except pygame.error as error:
            self._gamepad = None
            return OperatorInput(connection_error=f"the gamepad failed: {error}")

    def _poll_gamepad(self, now_s: float) -> OperatorInput:
        events = pygame.event.get()
        if self._gamepad is None or not self._gamepad.attached():
            index = next((index for index in range(controller.get_count()) if controller.is_controller(index)), None)
            self._gamepad, self._hand_back_start_s = None if index is None else controller.Controller(index), math.inf
            return OperatorInput(connection_error=NO_GAMEPAD_ERROR)
        # Events record a press that is released between two polls.
        pressed_buttons = {event.button for event in events if event.type == pygame.CONTROLLERBUTTONDOWN}
        is_held = self._gamepad.get_button
        dead_man = bool(is_held(pygame.CONTROLLER_BUTTON_LEFTSHOULDER))
        is_hand_back_held = is_held(pygame.CONTROLLER_BUTTON_BACK) and not dead_man
        self._hand_back_start_s = min(self._hand_back_start_s, now_s) if is_hand_back_held else math.inf
        forward, left, yaw = (_apply_dead_zone(-self._gamepad.get_axis(axis) / 32768) for axis in _AXES)
        return OperatorInput(
            confirm=dead_man and pygame.CONTROLLER_BUTTON_START in pressed_buttons,
            hand_back=now_s - self._hand_back_start_s >= HAND_BACK_HOLD_S,
            damp=pygame.CONTROLLER_BUTTON_B in pressed_buttons or bool(is_held(pygame.CONTROLLER_BUTTON_B)),
            dead_man=dead_man,
            stick_axes=(forward, left, yaw),
            is_wireless=self._gamepad.as_joystick().get_guid().startswith(_BLUETOOTH_GUID_PREFIX),
        )


def _apply_dead_zone(value: float) -> float:
    return math.copysign(max(abs(value) - DEAD_ZONE, 0.0) / (1 - DEAD_ZONE), value)
