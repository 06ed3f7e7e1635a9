"""The gamepad through SDL's own virtual joystick."""

import json
import socket
from types import SimpleNamespace

import pytest

from cref_cli.deployment.gamepad import Gamepad
from cref_cli.deployment.operator_input import Mode, OperatorInput

VirtualGamepad = pytest.importorskip("deployment.virtual_gamepad").VirtualGamepad
from cref_cli.deployment.sdl_gamepad import NO_GAMEPAD_ERROR, SdlGamepad  # noqa: E402


@pytest.fixture
def virtual_gamepad():
    device, gamepad = VirtualGamepad(), SdlGamepad()

    def poll_controls(now_s=0.0, **control_values):
        for name, value in control_values.items():
            device.set_control(name, value)
        return gamepad.read_input(now_s)

    device.poll_controls = poll_controls
    poll_controls()
    yield device
    device.detach()


def test_sticks_map_to_command_axes(virtual_gamepad):
    assert virtual_gamepad.poll_controls(left_y=0.1, left_x=-0.1) == OperatorInput()
    assert virtual_gamepad.poll_controls(left_y=-1, left_x=-0.575, right_x=1).stick_axes == pytest.approx(
        (1, 0.5, -1), abs=1e-3
    )


def test_confirm_requires_dead_man_with_new_press(virtual_gamepad):
    assert not virtual_gamepad.poll_controls(options=1).confirm
    assert virtual_gamepad.poll_controls(l1=1) == OperatorInput(dead_man=True)
    virtual_gamepad.poll_controls(options=0)
    assert virtual_gamepad.poll_controls(options=1).confirm and not virtual_gamepad.poll_controls().confirm


def test_damp_is_immediate_while_hand_back_requires_hold(virtual_gamepad):
    assert virtual_gamepad.poll_controls(circle=1).damp and not virtual_gamepad.poll_controls(circle=0).damp
    assert not virtual_gamepad.poll_controls(0, create=1).hand_back and not virtual_gamepad.poll_controls(1.9).hand_back
    assert (
        not virtual_gamepad.poll_controls(2.5, l1=1).hand_back and not virtual_gamepad.poll_controls(3, l1=0).hand_back
    )
    assert virtual_gamepad.poll_controls(5).hand_back


def test_detached_gamepad_reports_error_until_reattached(virtual_gamepad):
    assert virtual_gamepad.poll_controls(l1=1, left_y=-1).dead_man
    virtual_gamepad.detach()
    assert virtual_gamepad.poll_controls() == OperatorInput(connection_error=NO_GAMEPAD_ERROR)
    virtual_gamepad.attach()
    virtual_gamepad.poll_controls()
    assert virtual_gamepad.poll_controls(circle=1) == OperatorInput(damp=True)


def test_gamepad_keeps_short_presses_but_expires_stale_input():
    controller_end, reader_end = socket.socketpair()
    with controller_end, reader_end:
        gamepad = Gamepad(controller_end)

        def poll_controls(now_s, *samples):
            reader_end.sendall(
                b"".join(
                    json.dumps([sample_time_s, *operator_input]).encode() + b"\n"
                    for sample_time_s, operator_input in samples
                )
            )
            return gamepad.poll_input(now_s, Mode.WALK)

        held_input = OperatorInput(dead_man=True)
        assert poll_controls(0).connection_error
        assert poll_controls(1, (0.98, held_input._replace(confirm=True, damp=True)), (0.99, held_input))[:4] == (
            True,
            False,
            True,
            True,
        )
        assert poll_controls(1.02)[:4] == held_input[:4]
        assert poll_controls(1.2) == OperatorInput(connection_error="the gamepad is not responding")
        assert not poll_controls(3, (2, held_input._replace(confirm=True)), (3, held_input)).confirm


def test_bluetooth_bus_is_read_from_guid(virtual_gamepad):
    reader = SdlGamepad()
    reader.read_input(0)
    assert not reader.read_input(0).is_wireless
    methods = {name: getattr(reader._gamepad, name) for name in ("attached", "get_button", "get_axis")}
    joystick = SimpleNamespace(get_guid=lambda: "050000004c050000e60c000000010000")
    reader._gamepad = SimpleNamespace(**methods, as_joystick=lambda: joystick)
    assert reader.read_input(0).is_wireless


@pytest.mark.parametrize("allow_wireless", [False, True])
def test_bluetooth_gamepad_can_only_damp_unless_allowed(allow_wireless):
    controller_end, reader = socket.socketpair()
    with controller_end, reader:
        reader.sendall(json.dumps([0, *OperatorInput(damp=True, dead_man=True, is_wireless=True)]).encode() + b"\n")
        operator_input = Gamepad(controller_end, allow_wireless).poll_input(0, Mode.WALK)
    assert (
        operator_input.damp
        and operator_input.dead_man == allow_wireless
        and ("Bluetooth" in operator_input.connection_error) != allow_wireless
    )
