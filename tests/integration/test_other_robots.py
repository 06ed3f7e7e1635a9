"""Every command works for a robot that has none of the X2's names, sizes or joint counts."""

import json
from pathlib import Path

import pytest
from deployment_support import RELAXED_TIMEOUT_OPTIONS, retry_on_overload
from robot_support import import_biped
from support import TEST_OVERRIDES

from cref_cli.api import export_policy
from cref_cli.checkpoints.checkpoint import save_checkpoint
from cref_cli.config.loading import load_profile
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sim.backends import choose_backend

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The runner after one iteration, and the directory of mini.xml and policy.onnx."""
    directory = tmp_path_factory.mktemp("mini")
    (directory / "mini.toml").write_text(import_biped(directory).robot.source)
    profile = load_profile(overrides=[*TEST_OVERRIDES, f"robot.model={directory / 'mini.toml'}"])
    runner = OnPolicyRunner(profile, choose_backend("mujoco"))
    runner.run_iteration()
    save_checkpoint(runner.create_checkpoint(), directory / "checkpoint.safetensors")
    export_policy(directory / "checkpoint.safetensors", directory / "policy.onnx")
    return runner, directory


def test_training_uses_scaled_recipe_and_stores_original(trained):
    runner = trained[0]
    assert runner.env.num_actions == 8
    assert runner.env.profile.terrain.riser_height_range[1] < 0.12
    assert runner.create_checkpoint().profile.terrain.riser_height_range[1] == 0.2


def test_foot_scan_spans_sole(trained):
    offsets = trained[0].env.processor.joints.foot_scan_offsets
    assert offsets.tolist() == pytest.approx([-0.06, -0.03, 0, 0.03, 0.06, 0.11, 0.16, 0.26])


def test_mujoco_check_runs_on_vendor_model(trained, cli):
    policy_path, model_path = trained[1] / "policy.onnx", trained[1] / "mini.xml"
    options = ["--model", model_path, "--course", "stairs-12x35", "--set", "termination.episode_length_s=1", "--json"]
    (result,) = json.loads(cli("mujoco-check", policy_path, *options).out)["results"]
    assert list(result["peak_torque"]) == trained[0].robot.joint_names


def test_rehearsal_writes_log_that_replays(trained, cli, tmp_path):
    def run_attempt(directory):
        options = ["--policy", trained[1] / "policy.onnx", "--walk", 0, "--logs", directory, *RELAXED_TIMEOUT_OPTIONS]
        result = json.loads(cli("run", "--robot", "sim", *options, "--json").out)
        assert {"name": "robot", "ok": True, "detail": "9 joints and the IMU, at rest"} in result["checks"]
        assert result.get("sensor_to_command_ms"), "the policy never ran"
        return result["log"]

    log_path = retry_on_overload(run_attempt, tmp_path)
    assert json.loads(cli("replay", log_path, "--report", "report.html", "--json").out)["difference"] == 0
    assert "left_hx" in Path("report.html").read_text()


@pytest.mark.parametrize("options", [("--robot", "x2-ultra"), ("--robot", "sim", "--excite")])
def test_run_with_x2_feature_exits_with_2(trained, cli, monkeypatch, options):
    monkeypatch.setattr("cref_cli.commands.run._open_hardware", lambda *_: pytest.fail("the link was opened"))
    result = cli("run", "--policy", trained[1] / "policy.onnx", *options)
    assert result.code == 2 and "supports only the X2 Ultra" in result.err
