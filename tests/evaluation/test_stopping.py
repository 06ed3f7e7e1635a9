"""The stop measurement, on tracks with known results."""

import numpy as np
import pytest

from cref_cli.evaluation.stopping import measure_stop

TIMES_S = np.arange(401) * 0.02


def make_track(base_x, foot_z=0.0):
    positions = np.zeros((len(TIMES_S), 3, 3))
    positions[:, :, 0], positions[:, 1, 2] = base_x[:, None], foot_z
    return positions


def test_stop_distance_and_time_match_constant_speed_track():
    stop = measure_stop(make_track(0.5 * TIMES_S.clip(max=1.0)))
    assert stop == pytest.approx((0.5, 1.0, 7.0), abs=0.05)
    assert stop.find_violation(0.6, 2.0) is None


@pytest.mark.parametrize(
    ("track", "expected_reason"),
    [
        (make_track(0.5 * TIMES_S.clip(max=1.4)), "stopped_too_far"),
        (make_track(0.7 * np.sin(np.pi * TIMES_S.clip(max=1.0))), "stopped_too_far"),
        (make_track(0.2 * TIMES_S.clip(max=2.5)), "stopped_too_late"),
        (make_track(0 * TIMES_S, foot_z=0.05 * np.sin(6 * TIMES_S).clip(0)), "not_at_rest"),
        (make_track(0.05 * TIMES_S), "not_at_rest"),
        (make_track(0.3 * (TIMES_S - 4).clip(0, 0.3)), "not_at_rest"),
        (make_track(0 * TIMES_S)[:100], "not_at_rest"),
    ],
    ids=["far", "overshoot", "late", "marching", "creeping", "extra_step", "truncated"],
)
def test_invalid_stop_reports_reason(track, expected_reason):
    assert measure_stop(track).find_violation(0.6, 2.0) == expected_reason
