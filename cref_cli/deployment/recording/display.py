"""The live status. A separate thread renders it, so that a blocked terminal does not delay the log."""

import math
import os
import queue
import threading
from collections import deque
from contextlib import suppress

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from cref_cli.deployment.control_loop import ControlStepRecord
from cref_cli.deployment.excitation import EXCITATION_DURATION_S
from cref_cli.deployment.operator_input import ControlLabels, Mode
from cref_cli.text import escape_control_characters

_SHADES = "█▓▒░·"


def format_status_line(record: ControlStepRecord, policy_name: str, control_labels: ControlLabels) -> str:
    """Format the mode of `record`, its reason, and the operator's available actions."""
    exit_prompt = f"To finish, take the weight on the gantry, then {control_labels.hand_back}."
    prompt = {
        Mode.PASSIVE: f"Policy {policy_name}. "
        f"With the robot hanging clear, {control_labels.confirm} to move it to its pose.",
        Mode.RAMP: "Moving to the standing pose.",
        Mode.STAND: f"Lower the robot until its feet bear on the floor, "
        f"then {control_labels.confirm} to start {policy_name}.",
        Mode.BALANCE: exit_prompt if record.stop_reason else f"To walk, {control_labels.walk}. {exit_prompt}",
        Mode.WALK: "Walking.",
        Mode.EXCITE_PAUSED: f"Keep the robot hanging clear. To move its legs, {control_labels.dead_man}. "
        f"To finish early, {control_labels.hand_back}.",
        Mode.EXCITE: f"Moving the legs, for {EXCITATION_DURATION_S:g} s in all. The robot is then damped.",
        Mode.HAND_BACK: "Moving to the standing pose, to be damped there.",
        Mode.DAMP: f"Ended: {record.exit_reason}.",
    }[record.mode]
    if record.mode != Mode.DAMP and (record.stop_reason or record.rejection_reason):
        prompt = (
            f"STOPPED: {record.stop_reason}. {prompt}"
            if record.stop_reason
            else f"REFUSED: {record.rejection_reason}. {prompt}"
        )
    return escape_control_characters(f"[{record.mode.value}] {prompt}")


class FallbackDisplay:
    """Prints status lines from the controller's own process, for when the recorder's cannot."""

    def __init__(self, policy_name: str, control_labels: ControlLabels) -> None:
        self._policy_name, self._control_labels, self._status = policy_name, control_labels, ""
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def show_step(self, record: ControlStepRecord) -> None:
        """Queue a line if the status has changed. This never blocks."""
        if (status := format_status_line(record, self._policy_name, self._control_labels)) != self._status:
            self._status = status
            self._lines.put(status)

    def close(self) -> None:
        """Print the queued lines, unless the terminal is blocked."""
        self._lines.put("")
        self._thread.join(2)

    def _write_lines(self) -> None:
        with suppress(OSError):
            while line := self._lines.get():
                os.write(2, f"{line}\n".encode())  # Unlike sys.stderr, this holds no lock while it blocks.


class StatusDisplay:
    """Prints a line at each change of status. On a terminal, live metrics and the depth image follow the lines."""

    def __init__(self, policy_name: str, control_labels: ControlLabels, max_range: float) -> None:
        self._policy_name, self._control_labels, self._max_range = policy_name, control_labels, max_range
        self._lines: deque[str] = deque(maxlen=100)
        self._status = ""
        self._latest_record: ControlStepRecord | None = None
        self._depth = np.zeros((1, 1))
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_render_loop, daemon=True)
        self._thread.start()

    def show_step(self, record: ControlStepRecord) -> None:
        """Display `record`, without blocking."""
        self._latest_record = record
        if record.depth is not None:
            self._depth = record.depth
        if (status := format_status_line(record, self._policy_name, self._control_labels)) != self._status:
            self._status = status
            self.print_line(status)

    def print_line(self, line: str) -> None:
        """Queue one line for printing."""
        self._lines.append(line)

    def close(self) -> None:
        """Print the queued lines, unless the terminal is blocked."""
        self._stop_event.set()
        self._thread.join(2)

    def _run_render_loop(self) -> None:
        console, is_stopping = Console(stderr=True, soft_wrap=True), False
        with suppress(OSError), Live(console=console, auto_refresh=False, transient=True) as live:
            while not is_stopping:
                is_stopping = self._stop_event.wait(0.1)
                while self._lines:
                    console.print(Text(self._lines.popleft()))
                if self._latest_record and console.is_terminal:
                    live.update(self._build_panel(self._latest_record), refresh=True)

    def _build_panel(self, record: ControlStepRecord) -> Group:
        def format_velocity(values: np.ndarray) -> str:
            return " ".join(f"{value:+.2f}" for value in values)

        color = "red" if record.mode == Mode.DAMP else "yellow" if record.stop_reason else "green"
        metrics_text = (
            f"command {format_velocity(record.command)}"
            f"   estimate {format_velocity(record.output.velocity[:2]) if record.output else '-'}"
            f"   tilt {math.degrees(record.state.tilt):.0f} deg\n"
            f"depth age {(record.timestamp_s - record.depth_timestamp_s) * 1000:3.0f} ms"
            f"   step {record.latency_s * 1000:.1f} ms"
            f"   missed deadlines {record.deadline_miss_count}"
        )
        depth = self._depth[:: max(len(self._depth) // 12, 1), :: max(self._depth.shape[1] // 32, 1)]
        shades = np.array(list(_SHADES))[(depth / self._max_range * (len(_SHADES) - 1)).clip(0, 4).astype(int)]
        image = "\n".join(map("".join, np.where(depth > 0, shades, " ")))
        title = Text.assemble(
            (f" {record.mode.value.upper()} ", f"bold reverse {color}"), f"  {self._control_labels.damp} damps"
        )
        return Group(title, Text(metrics_text), Text(image, style="dim"))
