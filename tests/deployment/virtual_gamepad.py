"""An SDL virtual joystick, and an entry point that runs `cref` with one attached."""

import ctypes
import os
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from cref_cli.deployment.sdl_gamepad import SdlGamepad, controller, pygame

# SDL's standard numbering.
BUTTONS = {"circle": 1, "create": 4, "options": 6, "l1": 9}
AXES = {"left_x": 0, "left_y": 1, "right_x": 2}


class VirtualGamepad:
    def __init__(self):
        pygame.display.init()
        controller.init()
        self._sdl = ctypes.CDLL(re.search(r"/\S+/libSDL2-2\S+", Path("/proc/self/maps").read_text())[0])
        self._sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
        self.attach()

    def attach(self):
        self._device_index = self._sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0)
        self._joystick = ctypes.c_void_p(self._sdl.SDL_JoystickOpen(self._device_index))

    def detach(self):
        self._sdl.SDL_JoystickDetachVirtual(self._device_index)

    def set_control(self, name, value):
        if name in BUTTONS:
            self._sdl.SDL_JoystickSetVirtualButton(self._joystick, BUTTONS[name], int(value))
        else:
            self._sdl.SDL_JoystickSetVirtualAxis(self._joystick, AXES[name], int(float(value) * 32767))


def create_virtual_input_reader():
    """Replace `gamepad.create_input_reader`. Each line of the named pipe "gamepad" is a `VirtualGamepad` call."""
    virtual_gamepad, gamepad_reader = VirtualGamepad(), SdlGamepad()
    pipe_descriptor = os.open("gamepad", os.O_RDWR | os.O_NONBLOCK)

    def read_input(now_s):
        with suppress(BlockingIOError):
            for action, *arguments in map(str.split, os.read(pipe_descriptor, 4096).decode().splitlines()):
                getattr(virtual_gamepad, action)(*arguments)
        return gamepad_reader.read_input(now_s)

    return read_input


def inject_controller_fault():
    """Make `Controller.step` raise on the input line "raise", or take 25 ms on "delay"."""
    from cref_cli.deployment.controller import Controller

    original_step = Controller.step
    faulty_steps = {"raise": lambda *_: 1 / 0, "delay": lambda *values: time.sleep(0.025) or original_step(*values)}
    Controller.step = faulty_steps.get(os.read(0, 99).decode().strip(), original_step)


def run_cref():
    sys.modules["onnx"] = None  # The robot lacks it; it is installed here only for the fake TensorRT parser.
    from cref_cli.deployment import gamepad
    from cref_cli.deployment.host import LIBRARY_PRIORITY, request_real_time_priority
    from cref_cli.main import main

    gamepad.create_input_reader = create_virtual_input_reader
    request_real_time_priority(LIBRARY_PRIORITY)
    threading.Thread(target=inject_controller_fault, daemon=True).start()
    main()
