"""Means and intervals over training seeds, and their use in `cref eval`."""

import json
from types import SimpleNamespace

import pytest
from scipy import stats
from support import make_test_profile

from cref_cli.checkpoints.checkpoint import load_checkpoint, save_checkpoint
from cref_cli.config.loading import apply_overrides
from cref_cli.evaluation.seeds import (
    build_seed_tables,
    compute_t_half_width,
    group_policies_by_settings,
    summarize_seeds,
    summarize_success_rates,
)


def make_policy(seed, *overrides, robot_source="x2"):
    profile = make_test_profile(f"train.seed={seed}", *overrides)
    return SimpleNamespace(profile=profile, robot=SimpleNamespace(source=robot_source))


def test_interval_is_student_t_interval():
    summary = summarize_success_rates([0.5, 0.6, 0.7], 1000)
    assert (summary["mean"], summary["std"]) == pytest.approx((0.6, 0.1))
    half_width = 4.3027 * 0.1 / 3**0.5  # The tabulated t for 2 degrees of freedom.
    assert summary["interval"] == pytest.approx([0.6 - half_width, 0.6 + half_width], abs=1e-4)


def test_interval_stays_within_unit_range():
    assert summarize_success_rates([0.3, 0.7], 100)["interval"] == [0, 1]


def test_equal_seeds_have_wilson_interval_of_all_episodes():
    assert summarize_success_rates([1.0, 1.0], 10)["interval"] == pytest.approx([20 / (20 + 1.96**2), 1], abs=1e-4)


def test_one_seed_has_no_interval():
    assert summarize_success_rates([0.5], 10) == {"values": [0.5], "mean": 0.5, "std": None, "interval": None}


def test_half_width_of_two_samples_matches_welch_test():
    first, second = [61.0, 48.0, 55.0, 70.0], [30.0, 33.0]
    lower, upper = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert compute_t_half_width(first, second) == pytest.approx((upper - lower) / 2)


def test_groups_hold_policies_that_differ_only_in_seed():
    policies = [
        make_policy(1),
        make_policy(1, "camera.pitch_deg=50"),
        make_policy(2, "train.threads=2"),
        make_policy(2, "camera.pitch_deg=50"),
        make_policy(3, robot_source="g1"),
        make_policy(4, "actions.clip=2"),
    ]
    assert group_policies_by_settings(policies, pytest.fail) == [[0, 2], [1, 3]]


@pytest.mark.parametrize(("seeds", "expected_message_count"), [((1, 1), 0), ((1, 2, 1), 1)])
def test_checkpoints_of_one_run_do_not_count_as_seeds(seeds, expected_message_count):
    messages = []
    assert group_policies_by_settings([make_policy(seed) for seed in seeds], messages.append) == []
    assert len(messages) == expected_message_count


def test_table_without_grid_has_scenes_and_range_of_steps():
    scene = {"terrain": "stairs", "level": "17x28 cm", "episodes": 100}
    common_metrics = {"policy": "run", "cells": [], "overall": None}
    policy_metrics = [
        common_metrics | {"env_steps": env_steps, "scenes": [scene | {"success_rate": rate}]}
        for env_steps, rate in ((2000, 0.5), (1000, 0.52))
    ]
    (table,) = build_seed_tables([summarize_seeds("mine", policy_metrics, [4, 9])])
    assert table.title == "Success % over seeds 4, 9 of mine, after 1,000 to 2,000 steps"
    assert table.rows == [("stairs 17x28 cm", "51.00", "38.3-63.7", "1.41", "50.0 52.0")]


@pytest.mark.slow
def test_eval_summarizes_seeds_in_json_and_report(cli, checkpoint_file, tmp_path):
    checkpoint = load_checkpoint(checkpoint_file)
    checkpoint.profile = apply_overrides(checkpoint.profile, {"train.seed": 9})
    save_checkpoint(checkpoint, tmp_path / "other.safetensors")
    options = ["--terrain", "gap", "--level", "easy", "--episodes", 2, "--set", "termination.episode_length_s=0.2"]
    result = cli("eval", checkpoint_file, "other.safetensors", *options, "--json", "--report", "report.html")
    (summary,) = json.loads(result.out)["seed_summaries"]
    assert (summary["policies"], summary["train_seeds"]) == ([str(checkpoint_file), "other.safetensors"], [2, 9])
    assert summary["overall"]["interval"] == pytest.approx([0, 1.96**2 / (4 + 1.96**2)], abs=1e-4)
    assert "over seeds 2, 9 of" in (tmp_path / "report.html").read_text()
