import numpy as np
import pytest
from deployment_support import generate_timestamps
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.deployment.timing.clock import CameraClock
from cref_cli.deployment.timing.regression import fit_clocks


def map_timestamps(clock, counter_us, arrivals_s):
    return np.array([clock.map_timestamp(*pair) for pair in zip(counter_us.tolist(), arrivals_s.tolist(), strict=True)])


@pytest.mark.slow
def test_clock_over_three_hours_stays_within_1_ms():
    counter_us, arrivals_s, ideal_arrivals_s = generate_timestamps(3 * 3600, drift_ppm=75, hz=15)
    assert (np.diff(counter_us) < 0).sum() == 2
    mapped_times_s = map_timestamps(CameraClock(), counter_us, arrivals_s)
    assert (np.diff(mapped_times_s) >= 0).all()
    assert np.abs(mapped_times_s - ideal_arrivals_s)[15:].max() < 0.001


def test_clock_after_camera_restart_recovers():
    counter_us, arrivals_s, ideal_arrivals_s = generate_timestamps(100)
    counter_us[1500:] -= counter_us[1500]
    mapped_times_s = map_timestamps(CameraClock(75e-6), counter_us, arrivals_s)
    assert (np.diff(mapped_times_s) >= 0).all() and np.abs(mapped_times_s - ideal_arrivals_s)[1530:].max() < 0.001


def test_clock_during_backlog_keeps_offset():
    counter_us, arrivals_s, ideal_arrivals_s = generate_timestamps(130)
    arrivals_s[-300:] += 0.2
    assert np.abs(map_timestamps(CameraClock(), counter_us, arrivals_s) - ideal_arrivals_s)[-300:].max() < 0.001


@given(
    drift_ppm=st.floats(-200, 200),
    start_us=st.sampled_from([0, 2**32 - 30_000_000]),
    clock_step_s=st.sampled_from([0, 0.01, -0.25, 1, -3600, 3600]),
    step_fraction=st.floats(0.1, 0.9),
    seed=st.integers(0, 1000),
)
@pytest.mark.slow
def test_fit_with_wraps_or_steps_recovers_drift(drift_ppm, start_us, clock_step_s, step_fraction, seed):
    counter_us, arrivals_s, _ = generate_timestamps(120, drift_ppm, start_us=start_us, late_probability=0.2, seed=seed)
    arrivals_s[int(step_fraction * len(arrivals_s)) :] += clock_step_s
    fit = fit_clocks(counter_us, arrivals_s + 1.8e9)
    assert fit.drift * 1e6 == pytest.approx(drift_ppm, abs=1.5)
    assert (fit.wrap_count, fit.clock_step_count) == (start_us > 0, clock_step_s != 0)
    assert fit.dropped_frame_count == pytest.approx(3600 - len(counter_us), abs=2)
    assert fit.offset_s + start_us / 1e6 == pytest.approx(1.8e9 + 5000, abs=0.001)


def test_fit_during_congestion_finds_no_clock_step():
    counter_us, arrivals_s, _ = generate_timestamps(120)
    arrivals_s[2000:3000] += 0.02
    fit = fit_clocks(counter_us, arrivals_s)
    assert fit.clock_step_count == 0 and fit.drift * 1e6 == pytest.approx(75, abs=1.5)
    assert np.percentile(fit.residuals_s, 85) > 0.02


def test_fit_with_gaussian_noise_matches_least_squares():
    counter_us, _, ideal_arrivals_s = generate_timestamps(300, -40)
    arrivals_s = ideal_arrivals_s + np.random.default_rng(1).normal(0, 0.0005, len(ideal_arrivals_s))
    fit = fit_clocks(counter_us, arrivals_s)
    assert fit.drift == pytest.approx(np.polyfit(counter_us / 1e6, arrivals_s, 1)[0] - 1, abs=3e-7)
    assert 1e-8 < fit.drift_error < 3e-7
