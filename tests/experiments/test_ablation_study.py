"""`cref compare`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from support import ROOT, TEST_OVERRIDES, build_set_options

from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.config.loading import diff_profiles, load_profile
from cref_cli.evaluation.protocol import CONDITIONS
from cref_cli.experiments import ablation_study
from cref_cli.experiments.continuation import load_variant_checkpoint, resolve_study_profiles
from cref_cli.experiments.variants import FULL_MODEL_NAMES, PAPER_VARIANTS
from cref_cli.runners import resources
from cref_cli.runs import CHECKPOINT_FILENAME
from cref_cli.sim.backends import choose_backend

ENV_STEPS = 4 * 6 * 12
LEGACY_STUDY_DIRECTORY = ROOT / "tests" / "experiments" / "data" / "interrupted-0.8.0"
"""Written by 0.8.0's `cref compare x2-fcqr --steps 96 --episodes 1`, with a small network, and stopped by Ctrl-C.

`full` is scored, `full-second-seed` has 48 steps, and `x2-fcqr` has not started.
"""
LEGACY_OVERRIDES = [
    *TEST_OVERRIDES,
    "train.num_envs=2",
    *("policy.token_dim=8", "policy.num_attention_heads=2", "policy.patch_channels=4", "policy.rnn_hidden_dim=8"),
    *("policy.estimator_hidden_dim=8", "policy.proprio_hidden_dim=8"),
    *("policy.actor_hidden_dims=[8]", "policy.critic_hidden_dims=[8]"),
]
LEGACY_OPTIONS = ["x2-fcqr", "--steps", 96, "--episodes", 1, *build_set_options(LEGACY_OVERRIDES), "--json"]


@pytest.fixture
def short_evaluation(monkeypatch):
    monkeypatch.setattr(ablation_study, "select_courses", lambda names: ["gap-40"])
    monkeypatch.setitem(CONDITIONS["termination"], "episode_length_s", 0.5)


@pytest.fixture
def legacy_directory(tmp_path):
    return shutil.copytree(LEGACY_STUDY_DIRECTORY, tmp_path / "runs" / "compare")


@pytest.mark.slow
def test_compare_finishes_every_variant_across_invocations(cli, tmp_path, short_evaluation):
    options = [*build_set_options(TEST_OVERRIDES), "--steps", ENV_STEPS, "--episodes", 1, "--json"]
    assert json.loads(cli("compare", *options, "--minutes", 0).out)["variants"] == []
    assert len(json.loads(cli("compare", "x2-hpl", *options).out)["variants"]) == 3
    output_directory = tmp_path / "runs" / "compare"
    modification_times = {path: path.stat().st_mtime_ns for path in output_directory.glob("*/*")}
    summary = json.loads(cli("compare", *options).out)
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert [score["policy"] for score in summary["variants"]] == [*FULL_MODEL_NAMES, *PAPER_VARIANTS]
    checkpoint_paths = output_directory.glob(f"*/{CHECKPOINT_FILENAME}")
    assert {load_checkpoint(path).progress.env_steps for path in checkpoint_paths} == {ENV_STEPS}
    assert summary == json.loads((output_directory / "comparison.json").read_text()) and not summary["waiting"]
    assert len(summary["claims"]) == 6 + 4 + 3
    page = (output_directory / "comparison.html").read_text()
    assert all(text in page for text in ("Table II:", "Table III:", "496/824", "Highway gate of full", "verdict"))
    result = cli("compare", *options, "--set", "camera.pitch_deg=50")
    assert result.code == 2 and "camera.pitch_deg" in result.err
    result = cli("compare", "--steps", ENV_STEPS, "--minutes", 0)
    assert result.code == 2 and "train.num_envs" in result.err


@pytest.mark.slow
def test_compare_continues_legacy_directory_with_its_settings(cli, legacy_directory, short_evaluation):
    stored_score = json.loads((legacy_directory / "full" / "score.json").read_bytes())
    original_profile = load_variant_checkpoint(legacy_directory, "full").profile
    result = cli("compare", *LEGACY_OPTIONS)
    summary = json.loads(result.out)
    assert "An earlier release started" in result.err
    assert summary["variants"][0] == stored_score and not summary["waiting"]
    assert summary["variants"][1].keys() == stored_score.keys()
    metrics_lines = (legacy_directory / "full-second-seed" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["env_steps"] for line in metrics_lines] == [24, 48, 72, 96]
    changed_keys = diff_profiles(load_variant_checkpoint(legacy_directory, "x2-fcqr").profile, original_profile)
    assert all(key.startswith(("rewards.", "policy.auxiliary_reward_terms", "description")) for key in changed_keys)
    assert json.loads(cli("compare", *LEGACY_OPTIONS).out) == summary


@pytest.mark.slow
def test_compare_keeps_legacy_settings_after_rewriting_every_checkpoint(cli, legacy_directory, short_evaluation):
    shutil.rmtree(legacy_directory / "full")
    summary = json.loads(cli("compare", *LEGACY_OPTIONS).out)
    assert not any(load_variant_checkpoint(legacy_directory, name).has_legacy_names for name in FULL_MODEL_NAMES)
    assert json.loads(cli("compare", *LEGACY_OPTIONS).out) == summary and not summary["waiting"]


@pytest.mark.parametrize(
    ("options", "expected_key"),
    [
        (["--steps", 192], "train.steps"),
        (["--set", "camera.pitch_deg=50"], "camera.pitch_deg"),
        (["--set", "commands.low_speed_probability={ start = 0.0, end = 0.25 }"], "commands.low_speed_probability"),
        (["--profile", "x2-no-grf"], "policy.gated_fusion"),
    ],
)
def test_compare_rejects_option_that_conflicts_with_legacy_directory(cli, legacy_directory, options, expected_key):
    result = cli("compare", *LEGACY_OPTIONS, *options, "--minutes", 0)
    assert result.code == 2 and f"started with another {expected_key};" in result.err


def test_corrupt_score_counts_as_unfinished(legacy_directory):
    profiles = resolve_study_profiles(legacy_directory, load_profile(), None, [], 96, print)
    study = ablation_study.AblationStudy(legacy_directory, profiles, 96, 1, "mujoco", print)
    assert study.write_summary()["waiting"] == ["full-second-seed"]
    (legacy_directory / "full" / "score.json").write_text('{"policy": ')
    assert study.write_summary()["waiting"] == list(FULL_MODEL_NAMES)


@pytest.mark.parametrize("options", [["--minutes", "nan"], ["--out", __file__]], ids=["minutes", "out"])
def test_compare_names_invalid_option(cli, options):
    result = cli("compare", *options)
    assert (result.code, options[0] in result.err) == (2, True)


@pytest.mark.parametrize(
    ("run_count", "core_count", "available_gb", "expected_counts"),
    [(8, 2, 16, (2, 1)), (7, 2, 16, (1, 2)), (8, 6, 16, (2, 3)), (8, 16, 64, (8, 2)), (8, 8, 4, (1, 8))],
)
def test_worker_count_minimizes_duration_within_memory(
    monkeypatch, run_count, core_count, available_gb, expected_counts
):
    monkeypatch.setattr(resources, "_DEFAULT_THREAD_COUNT", core_count)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(available=available_gb * 10**9))
    backend = choose_backend("mujoco")
    assert resources.choose_worker_count([load_profile("x2")] * run_count, backend) == expected_counts
    assert resources.choose_worker_count([load_profile("x2", ["train.threads=2"])] * run_count, backend)[0] == 1


@pytest.mark.slow
@pytest.mark.skipif(psutil.cpu_count(logical=False) < 2, reason="needs two cores")
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM], ids=lambda stop_signal: stop_signal.name)
def test_stop_signal_saves_concurrent_runs_and_starts_no_more(tmp_path, stop_signal):
    """The base profile uses the example plugin, which each worker process must import."""
    profile_path = ROOT / "examples" / "my_profile.toml"
    options = ["--profile", profile_path, *build_set_options([*TEST_OVERRIDES, "train.threads=0"]), "--minutes", "2"]
    command = [sys.executable, "-m", "cref_cli", "compare", "x2-no-grf", "x2-hpl", *options, "--out", tmp_path]
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    metrics_paths = [tmp_path / name / "metrics.jsonl" for name in FULL_MODEL_NAMES]

    def count_lines(path):
        return path.read_text().count("\n") if path.exists() else 0

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        while process.poll() is None and min(map(count_lines, metrics_paths)) < 2:
            time.sleep(0.05)
        process.send_signal(stop_signal)
        stderr = process.stderr.read()
    assert process.returncode == 0 and "0 of 4 are done" in stderr and "full-second-seed: 0.00M of" in stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == list(FULL_MODEL_NAMES)
    for path in metrics_paths:
        assert load_checkpoint(path.with_name(CHECKPOINT_FILENAME)).progress.iteration == count_lines(path)
        assert "reward/base_speed_excess" in path.read_text()
