"""`cref compare --seeds`."""

import json
import shutil

import pytest
from support import DATA_DIRECTORY, ROOT, TEST_OVERRIDES, build_set_options, make_test_profile

from cref_cli.config.loading import diff_profiles, load_profile
from cref_cli.errors import InputError
from cref_cli.evaluation.protocol import CONDITIONS
from cref_cli.evaluation.seeds import summarize_seeds
from cref_cli.experiments import ablation_study
from cref_cli.experiments.continuation import load_variant_checkpoint, resolve_study_profiles
from cref_cli.experiments.hypotheses import evaluate_seed_hypotheses
from cref_cli.experiments.seeds import expand_seeds
from cref_cli.experiments.tables import build_seed_study_tables
from cref_cli.experiments.variants import build_variant_profiles

LEGACY_STUDY_DIRECTORY = ROOT / "tests" / "experiments" / "data" / "interrupted-0.8.0"


def test_each_variant_gets_consecutive_seeds_in_order_of_seed(tmp_path):
    profiles = build_variant_profiles(make_test_profile("train.seed=5"), ["x2-no-grf"], 1000)
    run_profiles, run_names = expand_seeds(tmp_path, profiles, 3)
    assert list(run_profiles) == [f"{name}-seed{seed}" for seed in (5, 6, 7) for name in ("full", "x2-no-grf")]
    assert list(run_names) == ["full", "x2-no-grf"]
    for variant, names in run_names.items():
        assert [run_profiles[name].train.seed for name in names] == [5, 6, 7]
        assert diff_profiles(run_profiles[names[2]], profiles[variant]) == ["train.seed"]


def test_runs_started_without_seeds_are_reused(tmp_path):
    directory = shutil.copytree(LEGACY_STUDY_DIRECTORY, tmp_path / "compare")
    profiles = resolve_study_profiles(directory, load_profile(), None, ["x2-fcqr"], 96, print)
    run_profiles, run_names = expand_seeds(directory, profiles, 3)
    assert run_names == {
        "full": ["full", "full-second-seed", "full-seed4"],
        "x2-fcqr": ["x2-fcqr-seed2", "x2-fcqr-seed3", "x2-fcqr-seed4"],
    }
    original_profile = load_variant_checkpoint(directory, "full").profile
    assert diff_profiles(run_profiles["full-seed4"], original_profile) == ["train.seed"]


@pytest.mark.parametrize(
    "options", [["--seeds", 1], ["--seeds", 3, "--set", f"train.seed={2**31 - 2}"]], ids=["count", "overflow"]
)
def test_compare_rejects_invalid_seeds(cli, tmp_path, options):
    result = cli("compare", *options, "--minutes", 0)
    assert (result.code, "seed" in result.err, (tmp_path / "runs").exists()) == (2, True, False)


def test_variant_named_like_another_run_is_rejected(tmp_path):
    profiles = build_variant_profiles(make_test_profile(), [], 1000)
    (tmp_path / "full-seed2").mkdir()
    (tmp_path / "full-seed2" / "checkpoint.safetensors").touch()
    profiles = {"full-seed2": profiles["full"]} | profiles
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="two runs would be called"):
        patch.setattr("cref_cli.experiments.seeds.load_variant_checkpoint", lambda *_: None)
        expand_seeds(tmp_path, profiles, 2)


@pytest.mark.slow
def test_compare_trains_each_seed_and_continues(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(ablation_study, "select_courses", lambda names: [])
    monkeypatch.setitem(CONDITIONS["termination"], "episode_length_s", 0.1)
    options = ["x2-no-grf", *build_set_options(TEST_OVERRIDES), "--steps", 72, "--episodes", 1]
    directory = tmp_path / "runs" / "compare"
    summary = json.loads(cli("compare", *options, "--seeds", 2, "--json").out)
    assert summary == json.loads((directory / "comparison.json").read_bytes())
    assert [variant["name"] for variant in summary["seed_summaries"]] == ["full", "x2-no-grf"]
    for variant in summary["seed_summaries"]:
        stored_seeds = [load_variant_checkpoint(directory, name).profile.train.seed for name in variant["policies"]]
        assert stored_seeds == variant["train_seeds"] == [2, 3]
    assert (summary["format_version"], summary["claims"][0]["verdict"]) == (2, "within noise")
    assert "Overall success % of each variant" in (directory / "comparison.html").read_text()

    monkeypatch.setattr("cref_cli.evaluation.report.write_report", lambda *_: None)
    extended_summary = json.loads(cli("compare", *options, "--seeds", 3, "--minutes", 0, "--json").out)
    assert extended_summary == summary | {"waiting": ["full-seed4", "x2-no-grf-seed4"]}
    for arguments, expected_message in (([], "with --seeds"), (["--seeds", 2, "--steps", 144], "another train.steps")):
        result = cli("compare", *options, *arguments, "--minutes", 0)
        assert (result.code, expected_message in result.err) == (2, True), result.err


def test_version_2_comparison_gives_same_summaries_claims_and_tables():
    stored = json.loads((DATA_DIRECTORY / "comparison-v2.json").read_bytes())
    scores = {score["policy"]: score for score in stored["variants"]}
    variant_scores = {entry["name"]: [scores[name] for name in entry["policies"]] for entry in stored["seed_summaries"]}
    for entry in stored["seed_summaries"]:
        summary = summarize_seeds(entry["name"], variant_scores[entry["name"]], entry["train_seeds"])
        assert summary.keys() >= entry.keys()
        assert summary["overall"]["interval"] == pytest.approx(entry["overall"]["interval"])
    assert evaluate_seed_hypotheses(variant_scores) == [pytest.approx(claim) for claim in stored["claims"]]
    success, *_, variants, _ = build_seed_study_tables(stored)
    expected_labels = ["full-seed2", "full-seed3", "paper", "x2-no-grf-seed2", "x2-no-grf-seed3", "paper"]
    assert [row[0].strip() for row in success.rows] == expected_labels
    assert variants.rows[0] == ("full", "2", "0.00", "0.0-13.8", "90.45")
