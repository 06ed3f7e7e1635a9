"""`cref export` and `export_policy` record the trial, and neither lose a file nor ignore a setting."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from deployment_support import (
    DEPLOYMENT_DATA_DIRECTORY,
    make_controller,
)
from support import DATA_DIRECTORY

from cref_cli.api import export_policy
from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.deployment.engine import pack_engine
from cref_cli.deployment.metadata import ExportTrial
from cref_cli.errors import InputError
from cref_cli.export.loading import load_policy
from cref_cli.runs import get_pretrained_path

WALKING_POLICY_PATH = get_pretrained_path(".onnx", "x2-stock-camera")


@pytest.mark.slow
def test_trained_checkpoint_records_passed_trial(cli, tmp_path):
    result = cli("export", WALKING_POLICY_PATH.with_suffix(".safetensors"), "--out", "p.onnx", "--json")
    assert json.loads(result.out)["trial"] == {"stands": True, "walks": True}
    assert make_controller(tmp_path / "p.onnx").metadata.trial == ExportTrial(stands=True, walks=True)


@pytest.mark.slow
def test_untrained_checkpoint_records_failed_trial(cli, checkpoint_file, tmp_path):
    for _ in range(2):  # A failed export may replace another.
        result = cli("export", checkpoint_file, "--out", "p.onnx")
        assert result.code == 0 and "cannot stand" in result.err
    assert make_controller(tmp_path / "p.onnx").metadata.trial == ExportTrial(stands=False, walks=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [WALKING_POLICY_PATH.read_bytes(), pack_engine(WALKING_POLICY_PATH.read_bytes(), b"", "10")],
    ids=["onnx", "engine"],
)
def test_only_working_policy_replaces_working_export(cli, checkpoint_file, tmp_path, content):
    (tmp_path / "policy").write_bytes(content)
    result = cli("export", checkpoint_file, "--out", "policy")
    assert result.code == 1 and "cannot stand" in result.err and (tmp_path / "policy").read_bytes() == content
    assert cli("export", WALKING_POLICY_PATH, "--out", "policy").code == 0


@pytest.mark.slow
def test_export_keeps_checkpoint(cli, checkpoint_file):
    assert cli("export", checkpoint_file, "--out", checkpoint_file).code == 2
    assert load_checkpoint(checkpoint_file).progress.iteration == 1


@pytest.mark.parametrize(
    "path",
    [
        DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap",
        DATA_DIRECTORY / "profile-v1.toml",
        DEPLOYMENT_DATA_DIRECTORY / "calibration-v1.json",
    ],
    ids=lambda path: path.name,
)
def test_export_keeps_file_that_is_not_an_export(cli, tmp_path, path):
    output_path = Path(shutil.copy(path, tmp_path))
    result = cli("export", WALKING_POLICY_PATH, "--out", output_path)
    assert result.code == 2 and "not a readable export" in result.err
    assert output_path.read_bytes() == path.read_bytes()


def test_export_keeps_named_pipe(cli, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert cli("export", WALKING_POLICY_PATH, "--out", "pipe").code == 2 and (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("override", ["ppo.gamma=0.5", "noise.gyro=0.01", "train.threads=3"])
def test_override_without_effect_is_refused(cli, tmp_path, override):
    result = cli("export", WALKING_POLICY_PATH, "--out", "p.onnx", "--set", override)
    assert result.code == 2 and override.partition("=")[0] in result.err and not any(tmp_path.iterdir())


def test_override_equal_to_trained_value_is_accepted(cli):
    pitch_deg = make_controller(WALKING_POLICY_PATH).metadata.camera.pitch_deg
    assert cli("export", WALKING_POLICY_PATH, "--out", "p.onnx", "--set", f"camera.pitch_deg={pitch_deg}").code == 0


def test_export_policy_returns_description_of_written_file(tmp_path):
    result = export_policy("x2-stock-camera", str(tmp_path / "p.onnx"))
    assert (result.source, result.output_path, result.format) == (WALKING_POLICY_PATH, tmp_path / "p.onnx", "onnx")
    assert result.output_path.read_bytes() == WALKING_POLICY_PATH.read_bytes()
    assert (result.byte_count, result.trial_failure) == (WALKING_POLICY_PATH.stat().st_size, "")


@pytest.mark.slow
def test_export_policy_accepts_loaded_policy(checkpoint_file, tmp_path):
    policy = load_policy(checkpoint_file)
    policy.actor.head[-1].bias.add_(0.25)
    result = export_policy(policy, tmp_path / "p.onnx")
    assert result.source is None and "cannot stand" in result.trial_failure
    assert torch.equal(load_policy(result.output_path).actor.head[-1].bias, policy.actor.head[-1].bias)


def test_export_policy_refuses_unknown_format(tmp_path):
    with pytest.raises(InputError, match="format is 'torchscript'"):
        export_policy(WALKING_POLICY_PATH, tmp_path / "p.onnx", format="torchscript")
    assert not any(tmp_path.iterdir())
