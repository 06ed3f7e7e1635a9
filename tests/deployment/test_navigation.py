"""Velocity commands from a navigation stack, in the control loop and without ROS 2."""

import json
import math
import socket
import sys

import numpy as np
import pytest
from deployment_support import DEPLOY_CONFIG, TINY_ONNX_PATH

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.navigation import (
    NavigationInput,
    VelocitySample,
    check_velocity_sample,
    create_velocity_sample,
    open_navigation,
)
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.processes import LineChannel
from cref_cli.errors import InputError


@pytest.fixture
def navigation_end(harness):
    """The navigation process's end of the socket."""
    controller_end, navigation_end = socket.socketpair()
    with controller_end, navigation_end:
        harness.input_device = NavigationInput(harness, LineChannel(controller_end), "/cmd_vel")
        yield navigation_end


def send_velocity(harness, navigation_end, velocity, duration_s=0.6):
    for _ in range(round(duration_s / CONTROL_DT)):
        LineChannel(navigation_end).send_json(VelocitySample(harness.now_s, velocity))
        yield CONTROL_DT


def test_cmd_vel_needs_dead_man_and_obeys_range_and_rate_limits(harness, navigation_end):
    def script():
        yield from harness.enter_balance_mode()
        yield from send_velocity(harness, navigation_end, (9.0, -9.0, 0.25))
        assert not np.any([record.command for record in harness.records])
        harness.set_input(dead_man=True, stick_axes=(-1.0, 1.0, -1.0))
        yield from send_velocity(harness, navigation_end, (9.0, -9.0, 0.25), CONTROL_DT)
        assert harness.records[-1].command == pytest.approx([0.04, -0.02, 0.08])
        yield from send_velocity(harness, navigation_end, (9.0, -9.0, 0.25))
        lower, upper = harness.controller.command_range
        assert harness.records[-1].command == pytest.approx([upper[0], lower[1], 0.25])
        harness.set_input(dead_man=False)
        yield from send_velocity(harness, navigation_end, (9.0, -9.0, 0.25), CONTROL_DT)
        assert harness.mode == Mode.BALANCE and not harness.records[-1].command.any()

    harness.run_script(script())


def test_expired_command_stops_until_dead_man_is_pressed_again(harness, navigation_end):
    def script():
        yield from harness.enter_walk_mode()
        yield from send_velocity(harness, navigation_end, (0.4, 0.0, 0.0))
        yield 0.46
        assert harness.records[-1].command[0] == pytest.approx(0.4)
        yield 0.06
        assert "older than 0.5 s" in harness.state_machine.stop_reason and not harness.records[-1].command.any()
        yield from send_velocity(harness, navigation_end, (0.4, 0.0, 0.0))
        assert harness.mode == Mode.BALANCE
        for dead_man in (False, True):
            harness.set_input(dead_man=dead_man)
            yield from send_velocity(harness, navigation_end, (0.4, 0.0, 0.0), CONTROL_DT)
        assert harness.records[-1].command[0] > 0

    harness.run_script(script())


def test_silence_after_zero_command_stands_without_stop(harness, navigation_end):
    def script():
        yield from harness.enter_walk_mode()
        yield from send_velocity(harness, navigation_end, (0.0, 0.0, 0.0), CONTROL_DT)
        yield 1.0
        assert not np.any([record.command for record in harness.records])
        yield from send_velocity(harness, navigation_end, (0.4, 0.0, 0.0), CONTROL_DT)
        assert harness.records[-1].command[0] > 0

    harness.run_script(script())


@pytest.mark.parametrize(
    ("data", "expected_reason"),
    [
        (json.dumps(VelocitySample(1e9, (math.nan, 0.0, 0.0))), "not finite"),
        (json.dumps(VelocitySample(1e9, (0.0, 0.0, math.inf))), "not finite"),
        (json.dumps(VelocitySample(error="wrong type")), "/cmd_vel: wrong type"),
        ("No space left on device", "invalid data"),
        (None, "the navigation process has exited"),
    ],
)
@pytest.mark.parametrize("damp", [False, True])
def test_navigation_failure_stops_and_keeps_damping_button(harness, navigation_end, data, expected_reason, damp):
    def script():
        yield from harness.enter_walk_mode()
        yield from send_velocity(harness, navigation_end, (0.4, 0.0, 0.0), 0.1)
        if data is None:
            navigation_end.close()
        else:
            navigation_end.sendall(f"{data}\n".encode())
        harness.set_input(damp=damp)
        yield CONTROL_DT
        assert harness.mode == (Mode.DAMP if damp else Mode.BALANCE) and not harness.records[-1].command.any()
        yield 0.1
        assert damp or expected_reason in harness.state_machine.stop_reason

    harness.run_script(script())


def test_lost_gamepad_stops_despite_new_commands(harness, navigation_end):
    def script():
        yield from harness.enter_walk_mode()
        harness.set_input(connection_error="no gamepad")
        yield from send_velocity(harness, navigation_end, (0.4, 0.0, 0.0))
        assert harness.mode == Mode.BALANCE and not np.any([record.command for record in harness.records])

    harness.run_script(script())


def test_topic_error_does_not_prevent_start_or_hand_back(harness, navigation_end):
    def script():
        navigation_end.close()
        yield from harness.enter_balance_mode()
        harness.set_input(hand_back=True)
        yield 2.5

    harness.run_script(script())
    assert harness.state_machine.exit_reason == "handed back"


@pytest.mark.parametrize(
    ("age_s", "elapsed_s", "is_valid"),
    [(0.3, 0.19, True), (0.3, 0.21, False), (-0.3, 0.49, True), (-0.3, 0.51, False), (-0.6, 0, False), (0.6, 0, False)],
)
def test_command_age_includes_delay_before_arrival(age_s, elapsed_s, is_valid):
    sample = create_velocity_sample((0.4, 0.0, 0.0), age_s, 100.0)
    assert (not check_velocity_sample(sample, 100.0 + elapsed_s)) == is_valid


def test_line_channel_drops_whole_lines_when_peer_does_not_read():
    first_end, second_end = socket.socketpair()
    with first_end, second_end:
        sender, receiver = LineChannel(first_end), LineChannel(second_end)
        for index in range(30):
            sender.send_json([index, "x" * 100_000])
        lines = receiver.receive_lines()
        sender.send_json([30, ""])
        indices = [json.loads(line)[0] for line in lines + receiver.receive_lines()]
    assert indices == [*range(len(indices) - 1), 30] and len(indices) < 31


@pytest.mark.parametrize(
    ("changes", "expected_message"), [({}, "needs ROS 2"), ({"odometry_topic": "/cmd_vel"}, "must be different topics")]
)
def test_open_navigation_reports_input_errors(monkeypatch, changes, expected_message):
    monkeypatch.setitem(sys.modules, "cref_cli.deployment.ros.navigation", None)
    with (
        pytest.raises(InputError, match=expected_message),
        open_navigation(None, DEPLOY_CONFIG.model_copy(update=changes)),
    ):
        pass


@pytest.mark.parametrize("options", [["--input", "cmd-vel", "--excite"], ["--input", "gamepad", "--walk", "1"]])
def test_run_refuses_conflicting_options(cli, options):
    result = cli("run", "--robot", "sim", "--policy", TINY_ONNX_PATH, *options)
    assert result.code == 2 and "cannot be combined" in result.err
