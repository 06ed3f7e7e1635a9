"""The browser's live plot of the loads on the leg joints."""

from collections import deque

import numpy as np
import viser
from matplotlib import colormaps
from matplotlib.colors import to_hex
from viser import uplot

from cref_cli.robots.links import LEFT_PREFIX, RIGHT_PREFIX
from cref_cli.robots.model import RobotModel

_QUANTITIES = ("torque", "speed")
"""In the order of `Snapshot.leg_loads`."""
_WINDOW_S, _MAX_PERCENT = 5.0, 170


class LoadPlot:
    """Plots the last 5 s as a percentage of the limit. Each line is the larger of a left and a right joint."""

    def __init__(self, gui: viser.GuiApi, robot: RobotModel) -> None:
        labels = [
            name.removeprefix(LEFT_PREFIX).removeprefix(RIGHT_PREFIX).removesuffix("_joint").replace("_", " ")
            for name in robot.joint_groups["legs"]
        ]
        self._joint_masks = {label: np.array(labels) == label for label in labels}
        self._samples: deque[tuple[float, np.ndarray]] = deque()
        self.quantity_dropdown = gui.add_dropdown("Load, % of limit", _QUANTITIES)
        series = [
            uplot.Series(label="time (s)"),
            *(
                uplot.Series(label=label, stroke=to_hex(colormaps["tab10"](index)), width=1.5)
                for index, label in enumerate(self._joint_masks)
            ),
            uplot.Series(label="limit", stroke="black", dash=(4, 4)),
        ]
        self.plot = gui.add_uplot(
            tuple(np.zeros(1) for _ in series),
            tuple(series),
            scales={"x": uplot.Scale(time=False), "y": uplot.Scale(range=(0, _MAX_PERCENT))},
            legend=uplot.Legend(live=False),
            height=170,
        )

    def clear_samples(self) -> None:
        """Discard the history, so that the time may restart."""
        self._samples.clear()

    def add_sample(self, time_s: float, leg_loads: np.ndarray) -> None:
        """Append `Snapshot.leg_loads` and redraw. A sample with the same `time_s` as the last one replaces it."""
        if self._samples and self._samples[-1][0] == time_s:
            self._samples.pop()
        self._samples.append((time_s, leg_loads))
        while self._samples[0][0] < time_s - _WINDOW_S:
            self._samples.popleft()
        times_s, loads = map(np.array, zip(*self._samples, strict=True))
        percent = 100 * loads[:, _QUANTITIES.index(self.quantity_dropdown.value)]
        lines = [percent[:, mask].max(1) for mask in self._joint_masks.values()]
        self.plot.data = (times_s, *lines, np.full_like(times_s, 100))
