"""The definition of a stop, which `cref eval --gait` and `cref mujoco-check` share."""

from typing import NamedTuple

import numpy as np

from cref_cli.control_rate import CONTROL_DT

MAX_REST_SPEED, REST_WINDOW_S = 0.1, 0.2
"""At rest, neither the base nor a foot exceeds this speed (m/s), averaged over this window."""
MAX_CREEP = 0.1
"""At rest, neither the base nor a foot is farther than this from its final position (m)."""
MIN_REST_DURATION_S = 5.0
MAX_STOP_DISTANCE, MAX_STOP_TIME_S = 0.6, 2.0
"""The limits on a stop on stairs (m and s)."""


class StopMeasurement(NamedTuple):
    """A stop, measured from the first sample.

    Attributes:
        distance: The largest horizontal displacement of the base (m).
        time_s: When the robot came to rest for the last time.
        rest_s: How long it has been at rest since.
    """

    distance: float
    time_s: float
    rest_s: float

    def find_violation(self, max_distance: float, max_time_s: float) -> str | None:
        """Return the failure reason, or None if the stop is within the limits and lasted `MIN_REST_DURATION_S`."""
        if self.distance > max_distance:
            return "stopped_too_far"
        if self.rest_s < MIN_REST_DURATION_S:
            return "not_at_rest"
        return "stopped_too_late" if self.time_s > max_time_s else None


def measure_stop(positions: np.ndarray) -> StopMeasurement:
    """Measure a stop from the world positions of the base and both feet, shape (num_control_steps, 3, 3)."""
    window_steps = round(REST_WINDOW_S / CONTROL_DT)
    is_moving = np.linalg.norm(positions - positions[-1], axis=-1).max(1) > MAX_CREEP
    offsets = positions[window_steps:] - positions[:-window_steps]
    displacement = np.linalg.norm(offsets, axis=-1).max(1)
    is_moving[: len(displacement)] |= displacement > MAX_REST_SPEED * REST_WINDOW_S
    rest_index = int(np.flatnonzero(is_moving).max(initial=-1)) + 1
    distance = np.linalg.norm(positions[:, 0, :2] - positions[0, 0, :2], axis=1).max()
    rest_steps = len(positions) - 1 - rest_index
    return StopMeasurement(float(distance), round(rest_index * CONTROL_DT, 6), round(rest_steps * CONTROL_DT, 6))
