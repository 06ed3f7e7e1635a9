"""Maps the camera's counter onto the host's monotonic clock while the robot runs."""

import math
from collections import deque

import numpy as np

from cref_cli.deployment.timing.regression import compute_elapsed_us, fit_quantile_regression

_WINDOW_S = 120
_MIN_DRIFT_FIT_S = 8
_RESTART_THRESHOLD_S = 1.0
_MAX_DRIFT = 5e-4


class CameraClock:
    """Fits a line to the minimum-delay frame of each of the last `_WINDOW_S` seconds.

    Args:
        drift: The host clock's rate relative to the camera's, minus 1. It is used until enough samples exist to fit it.
    """

    def __init__(self, drift: float = 0.0) -> None:
        self._drift = min(max(drift, -_MAX_DRIFT), _MAX_DRIFT)
        self._last_sample: tuple[float, float] | None = None
        self._min_delay_samples: deque[tuple[float, float]] = deque(maxlen=_WINDOW_S)
        self._camera_time_s = self._offset_s = 0.0
        self._last_mapped_s = -math.inf

    def map_timestamp(self, camera_us: float, arrival_time_s: float) -> float:
        """Return the host time at which a frame would have arrived with minimum delay. Results never decrease.

        Args:
            camera_us: The frame's hardware counter.
            arrival_time_s: Its arrival on the host's monotonic clock.
        """
        last_camera_us, last_arrival_time_s = self._last_sample or (camera_us, arrival_time_s)
        self._last_sample = (camera_us, arrival_time_s)
        elapsed_s = float(compute_elapsed_us(camera_us - last_camera_us)) / 1e6
        if elapsed_s < 0 or abs(elapsed_s - (arrival_time_s - last_arrival_time_s)) > _RESTART_THRESHOLD_S:
            self._min_delay_samples.clear()  # The camera was reset.
        self._camera_time_s = camera_time_s = self._camera_time_s + elapsed_s
        delay_s, samples = arrival_time_s - camera_time_s, self._min_delay_samples
        if not samples or int(camera_time_s) != int(samples[-1][0]):
            if len(samples) >= _MIN_DRIFT_FIT_S:
                self._refit_drift()
            samples.append((camera_time_s, delay_s))
        elif delay_s < samples[-1][1]:
            samples[-1] = (camera_time_s, delay_s)
        if len(samples) <= _MIN_DRIFT_FIT_S:
            self._offset_s = min(min_delay_s - self._drift * sample_time_s for sample_time_s, min_delay_s in samples)
        self._last_mapped_s = max(
            self._last_mapped_s, min(camera_time_s + self._offset_s + self._drift * camera_time_s, arrival_time_s)
        )
        return self._last_mapped_s

    def _refit_drift(self) -> None:
        camera_times_s, delays_s = np.array(self._min_delay_samples).T
        slope, _ = fit_quantile_regression(
            camera_times_s, delays_s, np.zeros(len(camera_times_s), int), iteration_count=12
        )
        self._drift = min(max(slope, -_MAX_DRIFT), _MAX_DRIFT)
        self._offset_s = float(np.sort(delays_s - self._drift * camera_times_s)[len(camera_times_s) // 10])
