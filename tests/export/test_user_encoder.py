"""A checkpoint with a user's encoder needs the plugin that `--profile` names. Its export needs no plugin."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, make_runner

from cref_cli.api import export_policy
from cref_cli.checkpoints.checkpoint import save_checkpoint
from cref_cli.config import registry
from cref_cli.config.loading import load_profile
from cref_cli.errors import InputError
from cref_cli.export.loading import load_policy

pytestmark = pytest.mark.slow
ENCODER_NAME = "export-test"
PLUGIN_SOURCE = f"""
import torch

from cref_cli.config.registry import register_encoder
from cref_cli.models.encoder import DepthEncoder


@register_encoder("{ENCODER_NAME}")
class ConvEncoder(DepthEncoder):
    def __init__(self, image_shape, token_dim):
        super().__init__(image_shape, token_dim)
        self.conv = torch.nn.Conv2d(1, token_dim, 16, stride=16)
        self.register_buffer("channel_scale", 0.5 + torch.rand(token_dim))

    def forward(self, image):
        return self.conv(image[:, None]).flatten(2).transpose(1, 2) * self.channel_scale
"""
ONE_COURSE_OPTIONS = ("--course", "gap-40", "--json")


def unload_plugin(path):
    """Restore the registry to its state in a new process."""
    registry.DEPTH_ENCODERS.pop(ENCODER_NAME, None)
    if str(path) in registry.get_imported_plugins():
        registry._imported_plugin_paths.remove(str(path))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds plugin.py, mine.toml, and the checkpoint.safetensors and policy.onnx that were made with them."""
    directory = tmp_path_factory.mktemp("user-encoder").resolve()
    (directory / "plugin.py").write_text(PLUGIN_SOURCE)
    (directory / "mine.toml").write_text(f'plugins = ["plugin.py"]\n[policy]\nencoder = "{ENCODER_NAME}"\n')
    runner = make_runner(f'plugins=["{directory / "plugin.py"}"]', f"policy.encoder={ENCODER_NAME}")
    save_checkpoint(runner.create_checkpoint(), directory / "checkpoint.safetensors")
    export_policy(directory, directory / "policy.onnx")
    return directory


@pytest.fixture(autouse=True)
def unloaded_plugin(directory):
    unload_plugin(directory / "plugin.py")
    yield
    unload_plugin(directory / "plugin.py")


@pytest.mark.parametrize("command", [("export", "--out", "p.onnx"), ("mujoco-check", *ONE_COURSE_OPTIONS)], ids=str)
def test_checkpoint_without_profile_is_refused(cli, directory, command):
    result = cli(*command, directory)
    assert result.code == 2 and "--profile" in result.err and ENCODER_NAME in result.err
    assert ENCODER_NAME not in registry.DEPTH_ENCODERS


@pytest.mark.parametrize("option", [("--profile", "{}/mine.toml"), ("--set", 'plugins=["{}/plugin.py"]')], ids=str)
def test_export_imports_named_plugin(cli, directory, option):
    result = cli("export", directory, "--out", "p.onnx", option[0], option[1].format(directory))
    assert result.code == 0, result.err
    assert Path("p.onnx").read_bytes() == (directory / "policy.onnx").read_bytes()


def test_mujoco_check_imports_plugins_of_profile(cli, directory):
    result = cli("mujoco-check", directory, "--profile", directory / "mine.toml", *ONE_COURSE_OPTIONS)
    assert json.loads(result.out)["courses"] == 1


def test_export_keeps_parameters_and_buffers_of_encoder(directory):
    load_profile(directory / "mine.toml")
    loaded, expected = (
        load_policy(path).actor.tokenizer.state_dict() for path in (directory / "policy.onnx", directory)
    )
    assert "encoder.channel_scale" in expected
    torch.testing.assert_close(loaded, expected, atol=0, rtol=0)


def test_encoder_with_unsupported_operation_is_refused(directory, tmp_path, monkeypatch):
    load_profile(directory / "mine.toml")
    encoder_class = registry.DEPTH_ENCODERS[ENCODER_NAME]
    forward = encoder_class.forward
    monkeypatch.setattr(encoder_class, "forward", lambda self, image: forward(self, image).cummax(1).values)
    with pytest.raises(InputError, match=rf"'{ENCODER_NAME}' cannot be exported to ONNX.*cummax"):
        export_policy(directory, tmp_path / "p.onnx")


@pytest.mark.parametrize(
    ("arguments", "expected_key"),
    [
        (("mujoco-check", "{}", *ONE_COURSE_OPTIONS), "results"),
        (("export", "{}", "--out", "p.onnx", "--json"), "bytes"),
        (("run", "--robot", "sim", "--policy", "{}", "--check", "--json"), "checks"),
    ],
    ids=["mujoco-check", "export", "run"],
)
def test_onnx_file_runs_without_torch_or_plugin(directory, tmp_path, monkeypatch, arguments, expected_key):
    for name in ("torch", "onnx"):  # These shadow the installed packages, in child processes too.
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    command = [sys.executable, "-m", "cref_cli", *(text.format(directory / "policy.onnx") for text in arguments)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout and json.loads(result.stdout)[expected_key], result.stderr
