"""`cref run --robot x2-ultra` over real rclpy and Fast DDS, on the robot's Python. Run by .ci/deploy."""

import importlib.util
import signal
import sys
import time

import numpy as np
import pytest
from deployment.ros.ros_session import FAULTS, IS_ISOLATED, RosSession, inject_fault
from deployment_support import PRETRAINED_ONNX_PATH, RELAXED_TIMEOUT_OPTIONS, retry_on_overload

from cref_cli.deployment.recording.replay import McapLogReader

pytestmark = [
    pytest.mark.ros,
    pytest.mark.slow,
    pytest.mark.skipif(not IS_ISOLATED, reason="needs ROS 2 in a loopback-only namespace: run .ci/deploy"),
]


def test_environment_matches_robot():
    assert sys.version_info[:2] == (3, 10) and np.__version__.startswith("1.26.")
    assert not any(importlib.util.find_spec(name) for name in ("torch", "scipy", "mujoco", "warp"))


def test_run_with_stop_conditions_balances_until_hand_back(tmp_path, cli):
    with RosSession(tmp_path, PRETRAINED_ONNX_PATH) as session:
        session.start_cref(*RELAXED_TIMEOUT_OPTIONS)
        session.start_balancing()
        session.set_gantry_mode("balance")
        session.start_walking()
        time.sleep(4)
        for expected_message, inject, clear in [
            (
                "depth is stale",
                lambda: session.set_robot_faults(silent_topics=["depth"]),
                lambda: session.set_robot_faults(silent_topics=[]),
            ),
            (
                "most depth pixels",
                lambda: session.set_robot_faults(has_holes=True),
                lambda: session.set_robot_faults(has_holes=False),
            ),
            (
                "depth is frozen",
                lambda: session.set_robot_faults(is_frozen=True),
                lambda: session.set_robot_faults(is_frozen=False),
            ),
            (
                "depth is wrongly",
                lambda: session.set_robot_faults(depth_scale=0.001),
                lambda: session.set_robot_faults(depth_scale=1),
            ),
            (
                "no gamepad",
                lambda: session.send_gamepad_command("detach"),
                lambda: session.send_gamepad_command("attach"),
            ),
        ]:
            start_index = len(session.output_lines)
            inject()
            session.wait_for_output(f"[balance] STOPPED: {expected_message}", start_index)
            time.sleep(1)
            clear()
            session.start_walking()
        session.cref_process.send_signal(signal.SIGHUP)
        session.wait_for_output("[balance] STOPPED: the terminal was lost")
        session.cref_process.send_signal(signal.SIGINT)
        session.wait_for_output("[balance] STOPPED: Ctrl-C")
        session.send_gamepad_command("set_control l1 0")
        time.sleep(1)
        assert session.get_distance_traveled() > 1.0
        session.set_gantry_mode("hand back")
        session.send_gamepad_command("set_control create 1")
        report = session.wait_for_report()
        assert report["log_error"] is None
        assert (
            report["ending"] == "handed back" and session.cref_process.returncode == 0 and session.has_stayed_damped()
        )
    assert cli("replay", tmp_path / report["log"]).code == 0


@pytest.mark.parametrize("fault", ["kill -9", "stale IMU", "robot error state", "joint error code"])
def test_fault_damps_every_group_permanently(tmp_path, fault):
    with RosSession(tmp_path, sdk="1.0" if fault == "joint error code" else "0.9") as session:
        session.start_cref(*RELAXED_TIMEOUT_OPTIONS)
        _, report = inject_fault(session, fault)
        if fault == "kill -9":
            session.wait_for_output("The controller has died")
        else:
            assert FAULTS[fault][0] in report["ending"] and session.cref_process.returncode == 1
        assert session.has_stayed_damped()
    log = McapLogReader(next(tmp_path.glob("flights/*.mcap")))
    assert "balance" in {step["mode"] for step in log.read_steps()}


def test_shipped_watchdog_timeout_damps_suspended_controller(tmp_path):
    def run_attempt(directory):
        with RosSession(directory) as session:
            session.start_cref()
            delay_s, report = inject_fault(session, "suspended controller")
            assert 0.04 < delay_s < 0.15 and session.has_stayed_damped()
            assert "stalled for over 0.07 s" in report["ending"]

    retry_on_overload(run_attempt, tmp_path)


def test_shipped_state_timeouts_stop_first_and_damp_only_for_body_topics(tmp_path):
    def run_attempt(directory):
        with RosSession(directory) as session:
            session.start_cref("--set", "deploy.watchdog_timeout_s=1", "--set", "deploy.max_deadline_misses_per_s=50")
            session.start_balancing()
            session.set_robot_faults(silent_topics=["head"])
            session.wait_for_output("[balance] STOPPED: /aima/hal/joint/head/state is stale")
            time.sleep(1)
            session.set_robot_faults(silent_topics=["head", "leg"])
            report = session.wait_for_report()
        assert report["ending"].startswith("/aima/hal/joint/leg/state is stale")
        steps = [step for step in McapLogReader(directory / report["log"]).read_steps() if step["mode"] != "passive"]
        stop_step = next(step for step in steps if "leg/state" in step["hold"])
        damp_step = next(step for step in steps if step["mode"] == "damp")
        assert stop_step["mode"] == "balance" and 0.095 < stop_step["state_age"] < 0.15
        assert 0.495 < damp_step["state_age"] < 0.55

    retry_on_overload(run_attempt, tmp_path)


def test_startup_checks_publish_nothing_whether_passing_or_failing(tmp_path):
    with RosSession(tmp_path) as session:
        session.start_cref("--check", *RELAXED_TIMEOUT_OPTIONS)
        assert session.wait_for_report()["ok"], "".join(session.output_lines)
        session.set_robot_faults(
            has_other_publisher=True, name_replacement=["waist_roll", "wrist_roll"], system_mode="Business"
        )
        session.start_cref(*RELAXED_TIMEOUT_OPTIONS)
        failed = {check["name"]: check["detail"] for check in session.wait_for_report()["checks"] if not check["ok"]}
        assert "Develop_MC" in failed["commands"] and session.cref_process.returncode == 1
        assert "do not include waist_roll_joint" in failed["robot"]
        assert failed["system mode"].startswith("Business, not Develop_MC")
        assert not session.command_events and not (tmp_path / "flights").exists()
