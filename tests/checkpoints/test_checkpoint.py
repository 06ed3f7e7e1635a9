import json

import pytest
import safetensors.torch
import torch
from support import DATA_DIRECTORY

from cref_cli.checkpoints.checkpoint import load_checkpoint, save_checkpoint
from cref_cli.checkpoints.stored_names import ACTOR_CRITIC_GROUP, OPTIMIZER_GROUP
from cref_cli.config.loading import apply_overrides
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.envs.observations import CRITIC_LATERAL_MIRROR
from cref_cli.errors import InputError
from cref_cli.export.convert import TOLERANCE, compute_max_abs_error
from cref_cli.export.graph import ExportablePolicy
from cref_cli.robots.model import load_legacy_robot_model
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sim.backends import choose_backend

V2_PATH, V3_PATH = (DATA_DIRECTORY / f"checkpoint-v{version}.safetensors" for version in (2, 3))


def read_header(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["cref"])


def write_with_header_fields(source_path, output_path, **fields):
    header = json.dumps(read_header(source_path) | fields)
    safetensors.torch.save_file(safetensors.torch.load_file(source_path), output_path, {"cref": header})
    return output_path


def make_runner_from_checkpoint(checkpoint):
    runner = OnPolicyRunner(checkpoint.profile, choose_backend("mujoco"), robot=checkpoint.robot)
    runner.load_checkpoint(checkpoint)
    return runner


def test_format_3_file_gives_its_own_robot():
    checkpoint = load_checkpoint(V3_PATH)
    assert (checkpoint.format_version, checkpoint.progress.iteration, checkpoint.robot.name) == (3, 3, "Test robot")
    assert checkpoint.robot.mass == pytest.approx(load_legacy_robot_model().mass + 3)
    assert ExportablePolicy.from_checkpoint(checkpoint).robot.source == checkpoint.robot.source


def test_format_3_file_restores_every_tensor_under_its_stored_name(tmp_path):
    runner = make_runner_from_checkpoint(load_checkpoint(V3_PATH))
    save_checkpoint(runner.create_checkpoint(), tmp_path / "saved.safetensors")
    tensors, expected_tensors = map(safetensors.torch.load_file, (tmp_path / "saved.safetensors", V3_PATH))
    assert {"agent.spread.weight", "optimiser.forecast.0.weight/step", "rank0.task.dice"} <= expected_tensors.keys()
    torch.testing.assert_close(tensors, expected_tensors, atol=0, rtol=0)
    assert runner.run_iteration()["iteration"] == 4


@pytest.mark.parametrize("version", [1, 2])
def test_file_without_robot_gives_legacy_robot(version):
    checkpoint = load_checkpoint(DATA_DIRECTORY / f"checkpoint-v{version}.safetensors")
    assert checkpoint.robot.source == load_legacy_robot_model().source


def test_saved_header_keeps_stored_names(tmp_path):
    progress = {"seconds": 1.5, "asked_steps": 2, "imitation_left": 3, "settings_changed_at": 4, "ramp": 0.5}
    checkpoint = load_checkpoint(write_with_header_fields(V2_PATH, tmp_path / "old.safetensors", progress=progress))
    assert (checkpoint.progress.max_env_steps, checkpoint.progress.remaining_distillation_steps) == (2, 3)
    save_checkpoint(checkpoint, tmp_path / "new.safetensors")
    header = read_header(tmp_path / "new.safetensors")
    assert (header["format_version"], header["kinds"]) == (3, checkpoint.terrain_names)
    assert progress.items() <= header["progress"].items()


@pytest.mark.parametrize(("source_path", "expected_name"), [(V2_PATH, "low_obstacles"), (V3_PATH, "slight")])
def test_terrain_names_are_migrated_only_before_format_3(tmp_path, source_path, expected_name):
    path = write_with_header_fields(source_path, tmp_path / "edited.safetensors", kinds=["gap", "slight"])
    assert load_checkpoint(path).terrain_names == ["gap", expected_name]


@pytest.mark.parametrize("robot_model", ["", "name = "])
def test_format_3_file_with_corrupt_robot_raises(tmp_path, robot_model):
    path = write_with_header_fields(V3_PATH, tmp_path / "corrupt.safetensors", robot_model=robot_model)
    with pytest.raises(InputError, match=r"the robot model in .*corrupt\.safetensors"):
        load_checkpoint(path)


def test_add_group_stores_modules_under_stored_names():
    checkpoint, tensor = load_checkpoint(V3_PATH), torch.zeros(1)
    checkpoint.tensors = {}
    checkpoint.add_group(ACTOR_CRITIC_GROUP, {"teacher.log_std": tensor, "actor.teacher.bias": tensor})
    checkpoint.add_group(OPTIMIZER_GROUP, {"auxiliary_head.0.bias/step": tensor})
    assert list(checkpoint.tensors) == [
        "agent.oracle.log_std",
        "agent.actor.teacher.bias",
        "optimiser.forecast.0.bias/step",
    ]
    assert list(checkpoint.get_group(ACTOR_CRITIC_GROUP)) == ["teacher.log_std", "actor.teacher.bias"]


@pytest.mark.parametrize(
    ("weights", "expected_message"),
    [
        ({"weight": torch.zeros(1, 3)}, r"weight is \(1, 3\) in the checkpoint, and \(1, 2\)"),
        ({}, "weight is absent in the checkpoint"),
        ({"weight": torch.zeros(1, 2), "bias": torch.zeros(1)}, "bias is .* and absent"),
        ({"weight": torch.full((1, 2), torch.nan)}, "weight is not finite"),
    ],
)
def test_load_weights_with_invalid_tensor_names_it(weights, expected_message):
    checkpoint = load_checkpoint(V3_PATH)
    checkpoint.add_group("layer", weights)
    with pytest.raises(InputError, match=expected_message):
        checkpoint.load_weights(torch.nn.Linear(2, 1, bias=False), "layer")


def test_add_status_inputs_keeps_joint_targets():
    checkpoint = load_checkpoint(V2_PATH)
    checkpoint.add_status_inputs()
    onnx_policy = OnnxPolicy((DATA_DIRECTORY / "export-of-v2.onnx").read_bytes(), "export")
    assert compute_max_abs_error(ExportablePolicy.from_checkpoint(checkpoint), onnx_policy) <= TOLERANCE


@pytest.mark.slow
def test_loading_with_critic_lateral_inputs_keeps_values():
    values = []
    for is_enabled in (False, True):
        checkpoint = load_checkpoint(V3_PATH)
        profile = apply_overrides(checkpoint.profile, {"policy.use_critic_lateral_inputs": is_enabled})
        runner = OnPolicyRunner(profile, choose_backend("mujoco"))
        runner.load_checkpoint(checkpoint)
        runner.env.sampler.generator.manual_seed(0)
        values.append(runner.actor_critic.compute_value(runner.env.reset().critic_obs)[0])
    torch.testing.assert_close(*values)
    assert runner.run_iteration()["skipped_updates"] == 0
    assert runner.actor_critic.critic[0].weight[:, -len(CRITIC_LATERAL_MIRROR) :].any()


def test_evaluation_with_status_inputs_that_policy_lacks_is_refused(cli):
    result = cli("eval", V2_PATH, "--set", "policy.use_status_inputs=true")
    assert result.code == 2 and "policy.use_status_inputs" in result.err
