import numpy as np
import pytest
from deployment_support import DEPLOY_CONFIG, TINY_ONNX_PATH, make_floor_image

from cref_cli.config.documents import load_document
from cref_cli.deployment import session, startup_checks
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.host import check_host_address, get_local_addresses
from cref_cli.deployment.metadata import ExportTrial
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.errors import InputError


def test_robot_checks_on_hanging_robot_pass_without_commands(harness):
    pitch = np.radians(9)
    harness.image = make_floor_image(height=0.85, pitch_deg=25 + 9)
    harness.state_overrides = {"gravity": np.array([np.sin(pitch), 0, -np.cos(pitch)])}
    harness.joint_pos[13] = 0.35  # The unpowered waist rests beyond its range.
    assert harness.run_robot_checks() == {}
    assert harness.sent_commands == []


MAX_TRAINED_AGE_S = load_document(None)["randomization"]["depth_latency_range_s"][1]
"""`TINY_ONNX_PATH` stores no profile, so the default one applies to it."""
FAILURE_CASES = [
    ("commands", "Develop_MC", {"publisher_count": 1}),
    ("commands", "does not subscribe", {"has_subscribers": False}),
    ("robot", "stale", {"state_overrides": {"timestamp_s": 0.0}}),
    ("robot", "head/state is stale", {"state_overrides": {"head_timestamp_s": 0.0}}),
    ("robot", "outside its range", {"state_overrides": {"joint_pos": np.full(31, 0.6)}}),
    ("robot", "is moving", {"state_overrides": {"joint_vel": np.full(31, 2.0)}}),
    ("robot", "hang the robot upright", {"state_overrides": {"gravity": np.array([0.5, 0, -0.866])}}),
    ("depth", "no depth frame", {"image": None}),
    ("depth", "no reading", {"image": np.zeros((48, 64), np.float32)}),
    ("frame rate", "15 Hz", {"frame_period_s": 1 / 15}),
    ("frame age", f"up to {MAX_TRAINED_AGE_S * 1000:.0f}", {"frame_age_s": MAX_TRAINED_AGE_S + 0.03}),
    ("camera mount", "pitch is +5.0", {"image": make_floor_image(0.8, pitch_deg=30)}),
    ("camera mount", "pitch is -5.0", {"image": make_floor_image(0.8, pitch_deg=20)}),
    ("camera mount", "height is -", {"image": make_floor_image(height=0.65)}),
    ("camera mount", "height is +", {"image": make_floor_image(height=1.12)}),
    ("camera mount", "upside_down", {"image": make_floor_image()[::-1, ::-1]}),
]


@pytest.mark.parametrize(("check", "expected_message", "changes"), FAILURE_CASES)
def test_robot_checks_on_mismatch_fail_matching_check(harness, check, expected_message, changes):
    vars(harness).update(changes)
    assert expected_message in harness.run_robot_checks()[check]


@pytest.fixture
def get_failed_checks(harness, monkeypatch):
    """Run the startup checks that do not monitor the robot, on a host that allows priorities up to `max_priority`."""
    monkeypatch.setattr(session, "check_robot", lambda *arguments: [])
    monkeypatch.setattr(startup_checks, "MAX_INFERENCE_TIME_S", 1.0)

    def run_checks(trial=None, max_priority=98, config=DEPLOY_CONFIG, **interface_fields):
        monkeypatch.setattr(startup_checks, "request_real_time_priority", lambda priority: priority <= max_priority)
        harness.controller.metadata = harness.controller.metadata.model_copy(update={"trial": trial})
        checks = session.run_startup_checks(
            session.RobotInterface(harness, harness.depth_selector, harness, None, **interface_fields),
            harness.controller,
            config,
        )
        return {check.name: check.detail for check in checks if not check.ok}

    return run_checks


def test_failed_export_trial_is_refused_only_on_hardware(get_failed_checks):
    assert get_failed_checks(None) == get_failed_checks(ExportTrial(stands=True, walks=True)) == {}
    assert "could not walk" in get_failed_checks(ExportTrial(stands=True, walks=False))["export trial"]
    assert "could not stand" in get_failed_checks(ExportTrial(stands=False, walks=False))["export trial"]
    assert get_failed_checks(ExportTrial(stands=False, walks=False), is_hardware=False) == {}


@pytest.mark.parametrize("max_priority", [0, 40])
def test_missing_real_time_priority_is_refused_only_on_hardware(get_failed_checks, max_priority):
    assert "--ulimit rtprio" in get_failed_checks(max_priority=max_priority)["priority"]
    assert get_failed_checks(max_priority=max_priority, is_hardware=False) == {}
    assert (
        get_failed_checks(
            max_priority=max_priority, config=DEPLOY_CONFIG.model_copy(update={"require_real_time": False})
        )
        == {}
    )


def test_system_mode_must_be_develop_mc_if_published(get_failed_checks):
    def get_mode_error(name, in_transition):
        return get_failed_checks(read_system_mode=lambda: startup_checks.SystemMode(name, in_transition)).get(
            "system mode"
        )

    assert get_mode_error("Develop_MC", False) is None
    assert "still changing" in get_mode_error("Develop_MC", True)
    assert "Business, not Develop_MC" in get_mode_error("Business", False)


def test_host_check_on_robot_network_accepts_only_host_address():
    assert not check_host_address(["127.0.0.1", "192.0.2.41"], "192.0.2.41")
    assert not check_host_address(["127.0.0.1"], "192.0.2.41")
    assert "this is 192.0.2.2" in check_host_address(["127.0.0.1", "192.0.2.2"], "192.0.2.41")
    assert "127.0.0.1" in get_local_addresses()


@pytest.mark.parametrize(
    ("old_bytes", "new_bytes", "expected_message"),
    [
        (b"head_yaw_joint", b"tail_yaw_joint", "another robot"),
        (b'"control_hz":50', b'"control_hz":25', "25 Hz"),
        (b'"forward":[-0.5', b'"forward":[ 0.5', "include zero"),
    ],
)
def test_controller_with_incompatible_export_raises_input_error(old_bytes, new_bytes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Controller(OnnxPolicy(TINY_ONNX_PATH.read_bytes().replace(old_bytes, new_bytes), "policy"))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--robot", "sim", "--policy", TINY_ONNX_PATH, "--profile", "x2-stock-camera"], "does not fit this profile"),
        (["--robot", "sim", "--policy", TINY_ONNX_PATH, "--set", "commands.max_ang_vel_z=0.2"], "would have no effect"),
        (
            ["--robot", "sim", "--policy", TINY_ONNX_PATH, "--set", "deploy.watchdog_timeout_s=5"],
            "deploy.watchdog_timeout_s",
        ),
        (["--robot", "sim", "--policy", TINY_ONNX_PATH, "--set", "termination.max_tilt=0.4"], "would have no effect"),
        (["--robot", "sim", "--policy", TINY_ONNX_PATH, "--calibration", "camera.json"], "--calibration has no effect"),
        (["--robot", "sim", "--policy", __file__], "not an ONNX file"),
        (["--robot", "x2-ultra", "--policy", TINY_ONNX_PATH, "--walk", 3], "an operator with a gamepad"),
        (["--robot", "x2-ultra", "--policy", TINY_ONNX_PATH, "--calibration", __file__], "not a calibration"),
    ],
)
def test_run_with_bad_input_exits_2(cli, arguments, expected_message):
    result = cli("run", *arguments)
    assert result.code == 2 and expected_message in result.err.splitlines()[-1]


def test_run_on_hardware_with_ambiguous_policy_exits_2(cli, tmp_path):
    (tmp_path / "runs" / "mine").mkdir(parents=True)
    (tmp_path / "runs" / "mine" / "checkpoint.safetensors").touch()
    result = cli("run", "--robot", "x2-ultra")
    assert result.code == 2 and "name the policy with --policy" in result.err
