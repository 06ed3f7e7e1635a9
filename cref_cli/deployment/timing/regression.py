"""Regresses the host's arrival times on the camera's hardware timestamps.

A frame can arrive late but never early, so the line is fitted to a low quantile of the delay, not to its mean.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cref_cli.errors import InputError

COUNTER_PERIOD_US = 2**32
"""The camera's counter wraps every 71.58 minutes."""
MIN_FRAME_COUNT, MIN_DURATION_S = 100, 2.0
MAX_DRIFT = 2e-3
_QUANTILE = 0.1
_MIN_CLOCK_STEP_S = 0.002


@dataclass(frozen=True)
class ClockFit:
    """host = camera + `offset_s` + `drift` * (camera time since the first frame), until either clock first steps.

    Attributes:
        drift_error: Standard error of `drift`.
        camera_times_s: Each fitted frame's camera time since the first frame.
        residuals_s: Each fitted frame's arrival time minus the fitted line.
    """

    drift: float
    drift_error: float
    offset_s: float
    camera_times_s: np.ndarray
    residuals_s: np.ndarray
    frame_period_s: float
    dropped_frame_count: int
    wrap_count: int
    clock_step_count: int


def compute_elapsed_us(difference_us: np.ndarray | float) -> np.ndarray | float:
    """Convert the difference of two counter readings to elapsed time, allowing for a wrap of the counter."""
    return (difference_us + COUNTER_PERIOD_US / 2) % COUNTER_PERIOD_US - COUNTER_PERIOD_US / 2


def fit_quantile_regression(
    x: np.ndarray, y: np.ndarray, segment_ids: np.ndarray, iteration_count: int = 60
) -> tuple[float, np.ndarray]:
    """Fit the `_QUANTILE` of `y` given `x`, by iteratively reweighted least squares.

    Args:
        x: Shape (num_samples,).
        y: Shape (num_samples,).
        segment_ids: Each sample's segment, numbered from 0.
        iteration_count: Number of reweightings.

    Returns:
        The common slope, and one intercept per segment.
    """
    weights = np.ones(len(x))
    for _ in range(iteration_count):
        weight_sums = np.bincount(segment_ids, weights)
        mean_x = np.bincount(segment_ids, weights * x) / weight_sums
        mean_y = np.bincount(segment_ids, weights * y) / weight_sums
        dx, dy = x - mean_x[segment_ids], y - mean_y[segment_ids]
        slope = (weights * dx * dy).sum() / (weights * dx * dx).sum()
        residuals = dy - slope * dx
        weights = np.where(residuals > 0, _QUANTILE, 1 - _QUANTILE) / np.maximum(np.abs(residuals), 1e-6)
    return float(slope), mean_y - slope * mean_x


def fit_clocks(camera_us: np.ndarray, host_s: np.ndarray) -> ClockFit:
    """Fit the host's clock to the camera's. Both arguments have one entry per frame, in the order of arrival."""
    _require_condition(
        len(camera_us) >= MIN_FRAME_COUNT,
        f"there are {len(camera_us)} frames, and a fit needs at least {MIN_FRAME_COUNT}",
    )
    is_new_frame = np.diff(camera_us, prepend=np.inf) != 0
    _require_condition(
        is_new_frame.mean() > 0.4,
        "most camera_us values repeat; they were rounded when saved, or the camera has stalled",
    )
    camera_us, host_s = camera_us[is_new_frame], host_s[is_new_frame]
    intervals_s = np.asarray(compute_elapsed_us(np.diff(camera_us))) / 1e6
    _require_condition(
        np.mean(intervals_s > 0) > 0.9, "camera_us does not increase; the rows must be in the order of arrival"
    )
    _require_condition(
        np.mean(np.diff(host_s) == 0) < 0.5, "most host_s values repeat; save them with at least three decimals"
    )
    camera_times_s, frame_period_s = np.concatenate([[0.0], intervals_s.cumsum()]), float(np.median(intervals_s))
    delays_s, window_size = host_s - host_s[0] - camera_times_s, min(30, len(camera_times_s) // 8)
    durations_s = camera_times_s[window_size:] - camera_times_s[:-window_size]
    drift_rates = (delays_s[window_size:] - delays_s[:-window_size]) / durations_s.clip(min=1e-12)
    rate_ratio = 1 + np.median(drift_rates)
    _require_condition(
        abs(rate_ratio - 1) < 0.05,
        f"host time runs {rate_ratio:.3g} times as fast as the camera's; "
        "camera_us must be microseconds and host_s seconds",
    )
    duration_s = len(camera_times_s) * frame_period_s
    _require_condition(
        duration_s >= MIN_DURATION_S,
        f"the frames cover {duration_s:.2g} s, and a fit needs at least {MIN_DURATION_S:g} s",
    )

    segment_ids = _find_segments(delays_s, window_size)
    _require_condition(
        np.mean(segment_ids >= 0) > 0.5,
        "the delay has too many steps to fit a line; record again with less load on the host",
    )
    is_assigned = segment_ids >= 0
    camera_times_s, delays_s, segment_ids = camera_times_s[is_assigned], delays_s[is_assigned], segment_ids[is_assigned]
    drift, intercepts = fit_quantile_regression(camera_times_s, delays_s, segment_ids)
    _require_condition(
        abs(drift) < MAX_DRIFT, f"the clocks drift by {drift * 1e6:.0f} ppm; the limit is {MAX_DRIFT * 1e6:.0f}"
    )
    subsample_drifts = [
        fit_quantile_regression(camera_times_s[start::4], delays_s[start::4], segment_ids[start::4], 30)[0]
        for start in range(4)
    ]
    dropped_counts = np.rint(intervals_s[(intervals_s > 0) & (intervals_s < 60)] / frame_period_s) - 1
    return ClockFit(
        drift=drift,
        drift_error=float(np.std(subsample_drifts, ddof=1) / 2),
        offset_s=float(host_s[0] - camera_us[0] / 1e6 + intercepts[0]),
        camera_times_s=camera_times_s,
        residuals_s=delays_s - drift * camera_times_s - intercepts[segment_ids],
        frame_period_s=frame_period_s,
        dropped_frame_count=int(dropped_counts.clip(0).sum()),
        wrap_count=int(((np.diff(camera_us) < 0) & (intervals_s > 0)).sum()),
        clock_step_count=int(segment_ids.max()),
    )


def _find_segments(delays_s: np.ndarray, window_size: int) -> np.ndarray:
    """Number the segments between clock steps. Frames too close to a step to be assigned get -1.

    At a step, the minimum delay of the following frames differs from that of the preceding frames. An increase that
    the next step reverses is a period of congestion, and not a clock step.
    """
    window_minima = sliding_window_view(np.pad(delays_s, window_size, constant_values=np.inf), window_size).min(1)
    next_minima, previous_minima = window_minima[window_size:-1], window_minima[: len(delays_s)]
    jumps_s = np.abs(np.where(np.isfinite(previous_minima), next_minima - previous_minima, 0.0))
    threshold_s = max(_MIN_CLOCK_STEP_S, 20 * float(np.median(jumps_s)))
    bounds = np.flatnonzero(np.diff(jumps_s <= threshold_s, prepend=False, append=False)).reshape(-1, 2)
    stable_ranges = bounds[np.diff(bounds)[:, 0] >= window_size]
    segment_ids, clock_steps_s = np.full(len(delays_s), -1), list[float]()
    for index, (start, end) in enumerate(stable_ranges):
        clock_step_s = next_minima[start] - previous_minima[stable_ranges[index - 1, 1] - 1] if index else 0.0
        if clock_steps_s and clock_steps_s[-1] > 0 and abs(clock_steps_s[-1] + clock_step_s) <= threshold_s:
            segment_ids[segment_ids == len(clock_steps_s)] -= 1
            clock_steps_s.pop()
        elif abs(clock_step_s) > threshold_s:
            clock_steps_s.append(clock_step_s)
        segment_ids[start:end] = len(clock_steps_s)
    return segment_ids


def _require_condition(condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise InputError(message)
