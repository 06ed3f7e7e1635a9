"""What deployment reads from an export's metadata and from a named profile."""

import subprocess
import sys

import numpy as np
import pytest
from deployment_support import (
    CAMERA,
    DEPLOYMENT_DATA_DIRECTORY,
    PRETRAINED_ONNX_PATH,
    TINY_ONNX_PATH,
    make_controller,
    make_floor_image,
)

from cref_cli.commands import run
from cref_cli.deployment.camera.floor import estimate_mount_error
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.export_profile import get_max_depth_latency_s, require_matching_camera
from cref_cli.errors import InputError
from cref_cli.robots.model import load_legacy_robot_model

STOCK_CAMERA_ONNX_PATH = PRETRAINED_ONNX_PATH.with_name("x2-stock-camera.onnx")


@pytest.fixture
def get_run_config(cli, monkeypatch):
    """Return the `DeployConfig` that `cref run` would connect with. Nothing is connected."""
    configs = []

    def record_config(stack, controller, config, *arguments):
        configs.append(config)
        raise InputError("stopped by the test")

    def run_cli(*arguments):
        assert "stopped by the test" in cli("run", "--robot", "x2-ultra", *arguments).err
        return configs.pop()

    monkeypatch.setattr(run, "_open_hardware", record_config)
    return run_cli


def test_run_without_profile_uses_stored_deploy_section(get_run_config):
    config = get_run_config("--policy", STOCK_CAMERA_ONNX_PATH, "--set", "deploy.max_tilt=0.5")
    assert (config.depth_source, config.upside_down, config.max_tilt) == ("ros", True, 0.5)


def test_run_with_profile_reads_only_deploy_section(get_run_config, tmp_path):
    (tmp_path / "plugin.py").write_text("open('imported', 'w').close()")
    (tmp_path / "robot.toml").write_text(
        'plugins = ["plugin.py"]\n[policy]\nrnn_hidden_dim = 8\n[rewards]\nplugin_term = 1\n[deploy]\nmax_tilt = 0.6'
    )
    assert get_run_config("--policy", PRETRAINED_ONNX_PATH, "--profile", "robot.toml").max_tilt == 0.6
    assert not (tmp_path / "imported").exists()


def test_run_with_format_1_profile_migrates_deploy_keys(get_run_config, tmp_path):
    (tmp_path / "robot.toml").write_text("format_version = 1\n[deploy]\nstale_s = 0.2\nwatchdog_s = 0.09\noverruns = 7")
    config = get_run_config("--policy", PRETRAINED_ONNX_PATH, "--profile", "robot.toml")
    assert (config.stop_timeout_s, config.state_timeout_s) == (0.2, 0.5)
    assert (config.watchdog_timeout_s, config.max_deadline_misses_per_s) == (0.09, 7)


def test_run_with_old_override_key_names_new_key(cli):
    result = cli("run", "--robot", "sim", "--policy", TINY_ONNX_PATH, "--set", "deploy.stale_s=0.2")
    assert result.code == 2 and "deploy.stop_timeout_s" in result.err


@pytest.mark.parametrize("setting", ["pitch_deg = 30", "fov_deg = [80, 64]", "hz = 10", "position = [0.1, 0, 0.2]"])
def test_run_with_contradicting_camera_names_key(cli, tmp_path, setting):
    (tmp_path / "robot.toml").write_text(f"[camera]\n{setting}")
    result = cli("run", "--robot", "sim", "--policy", PRETRAINED_ONNX_PATH, "--profile", "robot.toml")
    assert result.code == 2 and f"another camera.{setting.split()[0]} (the export has" in result.err


def test_camera_mismatch_error_names_both_values():
    metadata = make_controller(STOCK_CAMERA_ONNX_PATH).metadata
    with pytest.raises(InputError, match="the export has 'head_pitch_link', the profile 'pelvis'"):
        require_matching_camera(metadata, "x2")


def test_replay_with_contradicting_camera_exits_2(cli):
    result = cli("replay", DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap", "--profile", "x2-stock-camera")
    assert result.code == 2 and "does not fit this profile" in result.err


def test_max_depth_latency_is_read_from_stored_profile():
    assert get_max_depth_latency_s(make_controller(STOCK_CAMERA_ONNX_PATH).metadata) == 0.2


@pytest.mark.parametrize("value", ["0.1", "[0.1]", '[0, "late"]', "[0, nan]"])
def test_max_depth_latency_with_corrupt_profile_raises_input_error(value):
    profile_text = f'format_version = 2\nextends = "base"\n[randomization]\ndepth_latency_range_s = {value}'
    with pytest.raises(InputError, match="depth_latency_range_s"):
        get_max_depth_latency_s(make_controller().metadata.model_copy(update={"profile": profile_text}))


def make_controller_with_robot(robot_text):
    policy = make_controller().policy
    policy.metadata = policy.metadata.model_copy(update={"robot_model": robot_text})
    return Controller(policy)


def test_export_without_robot_model_uses_legacy_robot():
    assert make_controller().robot.source == load_legacy_robot_model().source


def test_mount_estimate_uses_stored_robot_model(harness):
    legacy_robot = load_legacy_robot_model()
    half_size = [float(value) for value in legacy_robot.feet[0][1].half_size]
    thick_sole_text = legacy_robot.source.replace(str(half_size), str([*half_size[:2], half_size[2] + 0.05]))
    harness.joint_pos = harness.controller.default_pose_command.position
    legacy_height_m, thick_sole_height_m = (
        estimate_mount_error(make_floor_image(), harness.read_state(), CAMERA, robot).height_m
        for robot in (legacy_robot, make_controller_with_robot(thick_sole_text).robot)
    )
    np.testing.assert_allclose(legacy_height_m - thick_sole_height_m, 0.05, atol=1e-3)


def test_controller_with_invalid_robot_model_raises_input_error():
    with pytest.raises(InputError, match="the export's robot_model"):
        make_controller_with_robot("not TOML")
    with pytest.raises(InputError, match="another robot"):
        make_controller_with_robot(load_legacy_robot_model().source.replace("head_yaw_joint", "neck_yaw_joint"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["replay", DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap"], "Replayed 20 policy steps"),
        (["run", "--robot", "x2-ultra", "--policy", PRETRAINED_ONNX_PATH], "the robot link needs ROS 2"),
        (["calibrate-latency", "--from", "missing.csv"], "there is no file missing.csv"),
    ],
)
def test_robot_commands_import_no_training_module(tmp_path, arguments, expected_message):
    # Blocking the ROS packages also guarantees that this test opens no DDS connection.
    blocked_modules = ["torch", "warp", "mujoco", "scipy", "rclpy", "aimdk_msgs"]
    blocked_modules += [f"cref_cli.config.{name}" for name in ("schema", "loading", "registry")]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); from cref_cli.main import main; main()"
    command = [sys.executable, "-c", script, *arguments, "--profile", "x2"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert expected_message in result.stdout + result.stderr
