"""The ONNX graph against its documented interface, the training env and TensorRT's parser rules."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from deployment.fake_tensorrt_parser import find_parser_errors
from support import NOMINAL_OVERRIDES, make_runner, make_test_env

from cref_cli.checkpoints.checkpoint import save_checkpoint
from cref_cli.deployment.policy import INPUT_NAMES, OnnxPolicy
from cref_cli.evaluation.protocol import build_stairs_terrain
from cref_cli.export.graph import ExportablePolicy
from cref_cli.export.loading import load_policy

pytestmark = pytest.mark.slow


def assert_static_graph(path):
    """Every shape and axis argument is an initializer, every shape is known, and TensorRT 8.6 can parse the graph."""
    model = onnx.load(path)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
    initializers = {item.name for item in model.graph.initializer}
    shape_operators = {"Expand", "Pad", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"}
    arguments = {
        name for node in model.graph.node if node.op_type in shape_operators for name in node.input[1:] if name
    }
    assert arguments and arguments <= initializers
    assert not {node.op_type for node in model.graph.node} & {"Constant", "ConstantOfShape", "Range", "Shape"}
    del model.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {item.name: item.type.tensor_type for item in (*graph.value_info, *graph.output)}
    for name in (name for node in graph.node for name in node.output):
        assert types[name].HasField("shape") and all(size.dim_value > 0 for size in types[name].shape.dim), name
    assert find_parser_errors(path.read_bytes(), 8) == []


def test_export_has_static_graph(onnx_file):
    assert_static_graph(onnx_file)
    assert [item.name for item in onnx.load(onnx_file).graph.input] == list(INPUT_NAMES)


def test_export_uses_the_standard_elu_operator(onnx_file):
    assert "Elu" in {node.op_type for node in onnx.load(onnx_file).graph.node}


def test_export_keeps_weights_exactly(checkpoint_file, onnx_file):
    loaded, expected = (load_policy(path).actor.state_dict() for path in (onnx_file, checkpoint_file))
    del loaded["log_std"], expected["log_std"]  # The export computes only the mean action.
    torch.testing.assert_close(loaded, expected, atol=0, rtol=0)


def test_export_has_documented_interface(cli, checkpoint_file, tmp_path):
    checkpoint_bytes = checkpoint_file.read_bytes()
    assert cli("export", checkpoint_file.parent, "--out", "new directory/é.onnx").code == 0
    assert checkpoint_file.read_bytes() == checkpoint_bytes
    (path,) = (tmp_path / "new directory").iterdir()
    session = onnxruntime.InferenceSession(path)
    inputs, outputs = (
        {node.name: node.shape for node in nodes} for nodes in (session.get_inputs(), session.get_outputs())
    )
    vector_shape, joint_shape, state_shape = [1, 3], [1, 12], inputs["state"]
    assert inputs == {
        **dict.fromkeys(("gyro", "gravity", "command"), vector_shape),
        **dict.fromkeys(("joint_pos", "joint_vel"), joint_shape),
        "depth": [1, 48, 64],
        "state": state_shape,
    }
    assert outputs == {"joint_target": joint_shape, "next_state": state_shape, "velocity": vector_shape, "gate": [1, 1]}
    assert [entry.version for entry in onnx.load(path).opset_import] == [17]
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["cref"])
    assert (metadata["format_version"], metadata["control_hz"], len(metadata["joints"])) == (1, 50, 31)
    assert metadata["policy_joints"][0] == "left_hip_pitch_joint"
    assert metadata["joints"]["waist_pitch_joint"]["torque_limit"] == 36
    camera = metadata["camera"]
    assert (camera["link"], camera["pitch_deg"], camera["hz"], camera["latency_s"]) == ("pelvis", 25, 20, 0.02)
    assert (camera["fx"], camera["fy"]) == pytest.approx((38.8, 38.4), abs=0.05)


def test_export_matches_training_targets_across_resets(checkpoint_file, onnx_file):
    actor, onnx_policy = load_policy(checkpoint_file).actor, OnnxPolicy(onnx_file.read_bytes(), "policy")
    terrain = build_stairs_terrain(np.random.default_rng(0), 0.2)
    env = make_test_env([terrain], *NOMINAL_OVERRIDES, "randomization.reset_joint_pos_offset=0.2")
    hidden_state, reset_count, joint_targets = actor.create_hidden_state(1), 0, []
    env.on_step = lambda state: joint_targets.append(state.episode.joint_pos_target[0].clone())
    for step_index in range(200):
        data, obs = env.robot_data, env.observation
        inputs = (data.sim_state.base_ang_vel_b, data.projected_gravity_b, env.episode.command)
        inputs += (data.joint_pos, data.joint_vel, env.depth_m)
        onnx_output = onnx_policy.step(*(value[0].numpy() for value in inputs))
        output = actor(obs.proprio, actor.encode_image(actor.tokenizer.extract_patches(obs.depth)), hidden_state)
        outcome, hidden_state = env.step(output.action_mean).outcome, output.hidden_state
        np.testing.assert_allclose(onnx_output.joint_target, joint_targets[step_index], atol=1e-4)
        np.testing.assert_allclose(onnx_output.velocity, output.estimated_lin_vel[0], atol=1e-4)
        assert onnx_output.gate == pytest.approx(float(output.gate.mean()), abs=1e-4)
        if outcome and outcome.done:
            onnx_policy.reset()
            hidden_state, reset_count = actor.create_hidden_state(1), reset_count + 1
    assert reset_count


@pytest.mark.parametrize(
    "overrides",
    [
        ("policy.patch_size=[4, 4]", "policy.patches_per_token=[3, 2]"),
        ("camera.width=128", "camera.height=36"),
        ("policy.cross_attention=false", "policy.gated_fusion=false", "policy.highway=false"),
    ],
)
def test_export_of_other_architecture_round_trips(cli, tmp_path, overrides):
    runner = make_runner(*overrides, "policy.actor_hidden_dims=[]")
    save_checkpoint(runner.create_checkpoint(), tmp_path / "p.safetensors")
    assert cli("export", "p.safetensors", "--out", "p.onnx").code == 0
    loaded, original = load_policy(tmp_path / "p.onnx").actor.state_dict(), runner.ema_actor.state_dict()
    torch.testing.assert_close(loaded, dict(original))
    assert_static_graph(tmp_path / "p.onnx")


def test_export_that_differs_from_torch_is_not_written(cli, checkpoint_file, tmp_path, monkeypatch):
    forward = ExportablePolicy.forward

    def add_error_when_traced(self, *inputs):
        target, *rest = forward(self, *inputs)
        return target + 2e-4 * torch.jit.is_tracing(), *rest

    monkeypatch.setattr(ExportablePolicy, "forward", add_error_when_traced)
    result = cli("export", checkpoint_file, "--out", "p.onnx")
    assert (result.code, "differs" in result.err, list(tmp_path.iterdir())) == (1, True, [])
