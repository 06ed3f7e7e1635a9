import math

import pytest

from cref_cli.runners.trends import TrendHistory


def compute_trends(records):
    history = TrendHistory()
    for record in records:
        history.add_record(record)
    return history.compute_trends()


def test_change_compares_last_two_quarters():
    trend = compute_trends({"reward": value} for value in [100] * 24 + [5] * 12 + [2, 4] * 6)["reward"]
    assert trend == (4, -2, [100] * 12 + [5] * 6 + [3] * 6)


@pytest.mark.parametrize(("iteration_count", "expected_change"), [(1, None), (7, None), (8, 2)])
def test_change_needs_eight_iterations(iteration_count, expected_change):
    assert compute_trends({"reward": index} for index in range(iteration_count))["reward"].change == expected_change


def test_level_and_progress_are_means_over_terrain_types():
    record = {"reward": 1, "reward/slip": 9, "level/gap": 1, "level/stairs": 4, "progress/gap": 0.5, "success/gap": 1}
    latest_values = {name: trend.latest_value for name, trend in compute_trends([record]).items()}
    assert latest_values == {"reward": 1, "progress": 0.5, "level": 2.5}


def test_progress_before_first_finished_episode_is_skipped():
    trends = compute_trends({"progress/gap": value, "level/gap": 0} for value in (0, 0.25))
    assert (trends["progress"].bin_means, trends["level"].bin_means) == ([0.25], [0, 0])


def test_invalid_values_are_skipped():
    records = [{"reward": 1.5}, {}, *({"reward": value} for value in (math.nan, math.inf, None, "2", [3]))]
    assert compute_trends(records) == {"reward": (1.5, None, [1.5])}
