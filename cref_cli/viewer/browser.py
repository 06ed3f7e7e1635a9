"""The interactive viewer of `cref play`. It listens only on localhost; other machines use an SSH tunnel."""

import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.protocol import LEVELS, OBSTACLE_SIZES
from cref_cli.viewer.appearance import RobotAppearance
from cref_cli.viewer.scene import SceneView, start_server
from cref_cli.viewer.session import Session

_PUSH_DIRECTIONS = {"Fwd": (1, 0), "Back": (-1, 0), "Left": (0, 1), "Right": (0, -1)}
"""Forward and left components, relative to the robot's heading."""


class BrowserViewer:
    """Serves the scene and the playback controls.

    Args:
        create_session: Creates a session from a terrain type and a level.
        appearance: The robot's display meshes.
        metadata: Supplies the camera and the sliders' ranges.
        terrain_type: The initial terrain type, as for `build_demo_terrain`, or `CUSTOM_TERRAIN_TYPE`.
        level: The initial level.
        port: On localhost. If it is in use, the server takes the next free one.
    """

    def __init__(
        self,
        create_session: Callable[[str, str], Session],
        appearance: RobotAppearance,
        metadata: Metadata,
        terrain_type: str,
        level: str,
        port: int,
    ) -> None:
        self._create_session, self.session = create_session, create_session(terrain_type, level)
        # Callbacks run on the server's threads, so they only enqueue their actions for `update`.
        self._pending_actions: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.server = start_server(port)
        gui, ranges = self.server.gui, metadata.command_ranges
        self._status_text = gui.add_markdown("")
        self.pause_checkbox: Any = gui.add_checkbox("Pause", False)
        playback_actions = {"Step": self._step_once, "Restart": self._restart_session, "Stop": self._zero_command}
        self._add_buttons("Playback", playback_actions)
        slider_ranges = {"Forward m/s": ranges.forward, "Left m/s": ranges.lateral, "Turn rad/s": ranges.yaw}
        self.command_sliders: list[Any] = [
            gui.add_slider(label, lower, upper, 0.05, float(np.clip(value, lower, upper)))
            for (label, (lower, upper)), value in zip(slider_ranges.items(), self.session.command, strict=True)
        ]
        self._push_slider = gui.add_slider("Push m/s", 0.1, 2.0, 0.1, 0.5, hint="The velocity that a push adds.")
        self._add_buttons("Push", {name: partial(self._push_robot, name) for name in _PUSH_DIRECTIONS})
        self.terrain_dropdown = gui.add_dropdown(
            "Terrain", list(dict.fromkeys(["all", *OBSTACLE_SIZES, "flat", terrain_type])), initial_value=terrain_type
        )
        self.level_dropdown = gui.add_dropdown("Level", list[str](LEVELS), initial_value=level)
        for dropdown in (self.terrain_dropdown, self.level_dropdown):
            dropdown.on_update(lambda _: self._pending_actions.put(self._restart_session))
        self.view = SceneView(self.server, appearance, metadata.camera)
        self.view.add_foothold_checkbox()
        self.view.load_plot.quantity_dropdown.on_update(lambda _: self._pending_actions.put(self._show_session))
        self.view.set_terrain(self.session.terrain)
        self._show_session()

    def run_loop(self) -> None:
        """Update in real time while a client is connected, until Ctrl-C."""
        try:
            while True:
                deadline_s = time.monotonic() + CONTROL_DT
                if self.server.get_clients():
                    self.update()
                time.sleep(max(deadline_s - time.monotonic(), 0))
        except KeyboardInterrupt:
            self.server.stop()

    def update(self) -> None:
        """Apply the controls, then advance one control step unless paused. The scene follows the camera's frames."""
        while not self._pending_actions.empty():
            self._pending_actions.get()()
        if not self.pause_checkbox.value and self._step_session():
            self._show_session()

    def _add_buttons(self, label: str, actions: dict[str, Callable[[], None]]) -> None:
        async def enqueue_action(event: Any) -> None:  # A coroutine reads `value` before the next click changes it.
            self._pending_actions.put(actions[event.target.value])

        self.server.gui.add_button_group(label, list(actions)).on_click(enqueue_action)

    def _step_session(self) -> bool:
        lin_vel_x, lin_vel_y, ang_vel_z = (slider.value for slider in self.command_sliders)
        self.session.command = (lin_vel_x, lin_vel_y, ang_vel_z)
        return self.session.step()

    def _show_session(self) -> None:
        snapshot = self.session.capture_snapshot()
        self.view.show_snapshot(snapshot)
        forward_speed, left_speed = self.session.get_velocity()
        self._status_text.content = f"{snapshot.time_s:.2f} s: {forward_speed:+.2f} m/s forward, {left_speed:+.2f} left"

    def _step_once(self) -> None:
        self.pause_checkbox.value = True
        self._step_session()
        self._show_session()

    def _restart_session(self) -> None:
        self.session.close()
        self.session = self._create_session(self.terrain_dropdown.value, self.level_dropdown.value)
        self.view.set_terrain(self.session.terrain)
        self._show_session()

    def _push_robot(self, direction_name: str) -> None:
        self.session.push_robot(*(self._push_slider.value * value for value in _PUSH_DIRECTIONS[direction_name]))

    def _zero_command(self) -> None:
        for slider in self.command_sliders:
            slider.value = 0.0
