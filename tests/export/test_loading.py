"""Commands that load an invalid, mismatched or edited policy file."""

import onnx
import pytest
import safetensors.torch
import torch

from cref_cli.config.loading import load_profile
from cref_cli.deployment.robot import JOINT_NAMES
from cref_cli.errors import InputError
from cref_cli.export.loading import load_policy

pytestmark = pytest.mark.slow
COMMANDS = [["eval"], ["export", "--out", "out.onnx"], ["play", "--video", "v.gif"]]


def replace_metadata_text(onnx_file, text):
    model = onnx.load(onnx_file)
    onnx.helper.set_model_props(model, {"cref": text} if text else {})
    return model.SerializeToString()


INVALID_FILES = {
    "empty.onnx": (lambda checkpoint, export: b"", "not an ONNX file"),
    "short.onnx": (lambda checkpoint, export: export.read_bytes()[:5000], "truncated"),
    "foreign.onnx": (lambda checkpoint, export: replace_metadata_text(export, ""), "not written by cref"),
    "newer.onnx": (lambda checkpoint, export: replace_metadata_text(export, '{"format_version": 9}'), "upgrade cref"),
    "corrupt.onnx": (lambda checkpoint, export: replace_metadata_text(export, '{"format_version": 1}'), "corrupt"),
    "partial.safetensors": (lambda checkpoint, export: checkpoint.read_bytes()[:-9], "truncated"),
    "foreign.safetensors": (lambda checkpoint, export: safetensors.torch.save({"w": torch.ones(2)}), "not a cref"),
    "newer.safetensors": (
        lambda checkpoint, export: safetensors.torch.save({}, {"cref": '{"format_version": 9}'}),
        "upgrade cref",
    ),
    "missing.onnx": (None, "there is no policy"),
}


@pytest.mark.parametrize("command", COMMANDS, ids=str)
@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_policy_file_exits_2_with_message(cli, tmp_path, checkpoint_file, onnx_file, command, name):
    make_content, expected_message = INVALID_FILES[name]
    if make_content:
        (tmp_path / name).write_bytes(make_content(checkpoint_file, onnx_file))
    result = cli(*command, name)
    assert result.code == 2
    assert expected_message in result.err.splitlines()[-1] and name in result.err.splitlines()[-1]


@pytest.mark.parametrize("command", COMMANDS, ids=str)
def test_mismatched_profile_is_refused(cli, checkpoint_file, command):
    result = cli(*command, checkpoint_file, "--profile", "x2-paper")
    assert (result.code, "does not fit" in result.err) == (2, True)


def test_edited_graph_is_refused(cli, onnx_file, tmp_path):
    model = onnx.load(onnx_file)
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
    onnx.save(model, tmp_path / "edited.onnx")
    assert "was changed" in cli("eval", "edited.onnx").err


def test_load_policy_accepts_shipped_name():
    policy = load_policy("x2-stock-camera")
    assert policy.profile.camera.link == load_profile("x2-stock-camera").camera.link != load_profile().camera.link
    assert policy.robot.joint_names == JOINT_NAMES and policy.env_steps > 0


@pytest.mark.parametrize("path_or_name", ["", {"name": "x2"}])
def test_load_policy_without_path_or_name_raises(path_or_name):
    with pytest.raises(InputError, match="path_or_name must be"):
        load_policy(path_or_name)
