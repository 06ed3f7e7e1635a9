"""The public API and the example plugin, from outside the checkout's working directory."""

import json
import subprocess
import sys

import pytest
from support import ROOT

import cref_cli

EXAMPLES = ROOT / "examples"


def run_python(directory, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=directory, capture_output=True, text=True)


@pytest.fixture(scope="module")
def plugin_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    result = run_python(directory, EXAMPLES / "train_evaluate_export.py", "run")
    assert result.returncode == 0, result.stderr
    return directory / "run"


def test_every_public_name_resolves_and_is_documented():
    manual = (ROOT / "docs" / "python-api.md").read_text(encoding="utf-8")
    assert set(cref_cli.__all__) == set(cref_cli._MODULE_BY_NAME) <= set(dir(cref_cli))
    for name in cref_cli.__all__:
        assert getattr(cref_cli, name).__doc__ and name in manual, name


def test_unknown_name_raises_attribute_error():
    assert not hasattr(cref_cli, "Trainer")


@pytest.mark.slow
def test_example_trains_with_its_reward_and_terrain(plugin_run):
    metrics = json.loads((plugin_run / "metrics.jsonl").read_text().splitlines()[-1])
    assert metrics["reward/base_speed_excess"] < 0 and metrics["progress/kerb"] >= 0


@pytest.mark.slow
def test_plugin_export_runs_without_the_plugin(plugin_run):
    result = run_python(plugin_run, "-m", "cref_cli", "mujoco-check", "policy.onnx", "--course", "gap-40", "--json")
    assert json.loads(result.stdout)["results"][0]["seconds"] > 0.2


@pytest.mark.slow
def test_plugin_checkpoint_imports_nothing_and_asks_for_the_profile(plugin_run):
    result = run_python(plugin_run, "-m", "cref_cli", "export", ".", "--out", "second.onnx")
    assert result.returncode == 2 and "'conv'" in result.stderr and "--profile" in result.stderr
