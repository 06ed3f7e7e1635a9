"""The state machine and the control loop, in simulated time."""

import math
import signal
import time
from itertools import groupby

import numpy as np
import pytest
from deployment_support import ControlLoopHarness, make_controller, make_floor_image
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.deployment.operator_input import Mode, OperatorInput
from cref_cli.deployment.robot import JOINT_NAMES
from cref_cli.deployment.session import _install_signal_handlers


def is_damping(command):
    return not command.kp.any() and (command.kd > 0).all()


def make_one_hot(value, joint_index=3):
    return np.where(np.arange(31) == joint_index, value, 0.0)


def test_loop_without_confirmation_sends_nothing(harness):
    def run_scenario():
        harness.set_input(confirm=True, dead_man=True, stick_axes=(1, 1, 1))  # Before the prompt.
        yield 1
        harness.state_overrides = {"error": "a fault"}
        yield 1
        harness.control_loop.signal_flags.interrupt_count = 1
        yield 1

    harness.run_script(run_scenario())
    assert harness.sent_commands == harness.heartbeat_times_s == []
    assert harness.state_machine.exit_reason == "ended before the robot was started"


def test_ramp_from_measured_pose_respects_speed_limit(harness):
    start_pos = harness.joint_pos = harness.joint_pos + make_one_hot(1.8)

    def run_scenario():
        yield 0.3
        harness.set_input(confirm=True)
        yield 5
        assert harness.mode == Mode.STAND

    harness.run_script(run_scenario())
    targets = np.array([start_pos] + [command.position for _, command in harness.sent_commands if command.kp.any()])
    assert 0.4 < np.abs(np.diff(targets, axis=0)).max() / 0.02 <= 0.5
    assert np.allclose(targets[-1], harness.controller.default_pose_command.position)
    assert harness.heartbeat_times_s[0] <= harness.sent_commands[0][0]


def test_ramp_on_stop_condition_pauses(harness):
    def run_scenario():
        yield 0.3
        harness.set_input(confirm=True)
        yield 1
        harness.control_loop.signal_flags.interrupt_count, paused_target = 1, harness.sent_commands[-1][1].position
        yield 3
        assert harness.mode == Mode.RAMP and np.array_equal(harness.sent_commands[-1][1].position, paused_target)

    harness.run_script(run_scenario())


def test_ramp_with_blocked_joint_damps(harness):
    harness.joint_pos[3], harness.blocked_joint_indices = 1.5, [3]

    def run_scenario():
        yield 0.3
        harness.set_input(confirm=True)
        yield 5

    harness.run_script(run_scenario())
    assert harness.state_machine.exit_reason == "left_knee_joint does not follow its target"


def test_confirmation_while_hanging_is_rejected(harness):
    def run_scenario():
        yield from harness.enter_stand_mode()
        harness.image = make_floor_image(height=0.82)
        yield 0.3
        harness.set_input(confirm=True)
        yield 0.2
        assert harness.mode == Mode.STAND and "+8 cm" in harness.state_machine.rejection_reason

    harness.run_script(run_scenario())


def test_loop_full_run_visits_every_mode_in_order(harness):
    def run_scenario():
        yield from harness.enter_walk_mode()
        harness.set_input(hand_back=True)
        yield 0.2
        assert harness.mode == Mode.WALK
        harness.set_input(dead_man=False)
        yield 0.2
        harness.set_input(hand_back=True)
        yield 5

    harness.run_script(run_scenario())
    modes = [mode.value for mode, _ in groupby(record.mode for record in harness.records)]
    assert modes == ["passive", "ramp", "stand", "balance", "walk", "balance", "hand back", "damp"]
    assert harness.state_machine.exit_reason == "handed back" and is_damping(harness.sent_commands[-1][1])
    joints = harness.controller.metadata.joints
    last_stiff_command = [command for _, command in harness.sent_commands if command.kp.any()][-1]
    assert np.allclose(last_stiff_command.position, [joints[name].nominal for name in JOINT_NAMES], atol=1e-4)
    for record in harness.records:
        if record.output:
            assert record.sent_command.position[12:].tolist() == [joints[name].nominal for name in JOINT_NAMES[12:]]
            assert record.sent_command.kp.tolist() == [joints[name].kp for name in JOINT_NAMES]


def test_hand_back_during_ramp_damps_immediately(harness):
    def run_scenario():
        yield 0.3
        harness.set_input(confirm=True)
        yield 0.5
        harness.set_input(hand_back=True)
        yield 5

    harness.run_script(run_scenario())
    assert [mode.value for mode, _ in groupby(record.mode for record in harness.records)] == ["passive", "ramp", "damp"]
    assert harness.state_machine.exit_reason == "handed back" and is_damping(harness.sent_commands[-1][1])


def test_first_policy_step_uses_zero_recurrent_state(harness):
    harness.controller.policy.state += 0.7
    harness.run_script(harness.enter_balance_mode())
    first_record = next(record for record in harness.records if record.output)
    assert np.array_equal(
        make_controller().step(first_record.state, np.zeros(3), harness.image)[0].position,
        first_record.sent_command.position,
    )


def test_controller_clips_commands_to_trained_ranges(harness):
    def run_scenario():
        yield from harness.enter_walk_mode()
        for stick_axes, expected in [((9, 9, -9), (1.0, 0.3, -1.0)), ((-1, -0.5, 0), (-0.5, -0.15, 0))]:
            harness.set_input(stick_axes=stick_axes)
            yield 1
            assert harness.records[-1].output.velocity == pytest.approx(expected)

    harness.run_script(run_scenario())
    for _ in range(50):
        _, output = harness.controller.step(harness.read_state(), np.array([5.0, -5.0, 5.0]), harness.image)
    assert output.velocity == pytest.approx([1.0, -0.3, 1.0])


def test_controller_limits_command_rate_except_for_stops(harness):
    def get_policy_command(*command):
        return harness.controller.step(harness.read_state(), np.array(command), harness.image)[1].velocity

    assert get_policy_command(-0.5, 0.3, 1.0) == pytest.approx([-0.04, 0.02, 0.08])
    assert get_policy_command(-0.5, 0.3, 0.0) == pytest.approx([-0.08, 0.04, 0.0])
    harness.controller.reset()
    assert not harness.controller.policy.state.any()
    assert get_policy_command(-0.5, 0.0, 0.0) == pytest.approx([-0.04, 0.0, 0.0])


def test_step_records_rate_limited_command(harness):
    harness.run_script(harness.enter_walk_mode())
    walking_records = [record for record in harness.records if record.mode == Mode.WALK]
    assert [record.command[0] for record in walking_records[:3]] == pytest.approx([0.04, 0.08, 0.12])
    assert all(np.array_equal(record.command.astype(np.float32), record.output.velocity) for record in walking_records)


def make_sparse_image():
    return make_floor_image() * (np.arange(64) < 25)


STOPS = {
    "depth is stale": (0.18, lambda harness: setattr(harness, "image", None)),
    "most depth pixels": (0.08, lambda harness: setattr(harness, "image", make_sparse_image())),
    "depth is saturated": (0.08, lambda harness: setattr(harness, "image", np.full((48, 64), 65.535, np.float32))),
    "depth is wrongly scaled": (0.08, lambda harness: setattr(harness, "image", make_floor_image() / 1000)),
    "head/state is stale": (0.14, lambda harness: harness.state_overrides.update(head_timestamp_s=harness.now_s)),
    "head_yaw_joint reports error": (
        0.02,
        lambda harness: harness.state_overrides.update(head_error="head_yaw_joint reports error"),
    ),
    "head_pitch_joint is moving": (
        0.02,
        lambda harness: harness.state_overrides.update(joint_vel=make_one_hot(26, joint_index=30)),
    ),
    "reading is not finite": (
        0.02,
        lambda harness: harness.state_overrides.update(joint_vel=make_one_hot(np.nan, joint_index=30)),
    ),
    "the camera failed": (0.02, lambda harness: setattr(harness, "image", RuntimeError("unplugged"))),
    "in the future": (0.12, lambda harness: setattr(harness, "frame_age_s", -5.0)),
    "no gamepad": (0.02, lambda harness: harness.set_input(connection_error="no gamepad")),
    "the controls failed": (0.02, lambda harness: setattr(harness, "operator_input", None)),
    "terminal was lost": (0.02, lambda harness: setattr(harness.control_loop.signal_flags, "is_terminal_lost", True)),
    "Ctrl-C": (0.02, lambda harness: setattr(harness.control_loop.signal_flags, "interrupt_count", 1)),
    "another program": (0.02, lambda harness: setattr(harness, "publisher_count", 3)),
    "the log has stopped": (
        0.02,
        lambda harness: setattr(harness.control_loop, "get_log_error", lambda: "the log has stopped"),
    ),
    "the watchdog has stopped": (0.54, lambda harness: setattr(harness, "is_watchdog_responding", False)),
}


@pytest.mark.parametrize("reason", STOPS)
def test_stop_condition_keeps_policy_balancing(harness, reason):
    max_delay_s, inject = STOPS[reason]

    def run_scenario():
        yield from harness.enter_walk_mode()
        inject(harness)
        yield max_delay_s
        first_index = len(harness.records) - 1
        yield 3
        for record in harness.records[first_index:]:
            assert record.mode == Mode.BALANCE and reason in record.stop_reason
            assert record.sent_command.kp.all() and not record.output.velocity.any()
            assert record.output.gate == pytest.approx(make_floor_image().mean(), abs=1e-3)

    harness.run_script(run_scenario())


def test_walking_after_stop_requires_dead_man_release(harness):
    def run_scenario():
        yield from harness.enter_walk_mode()
        harness.image = None
        yield 1
        harness.image = make_floor_image()
        yield 1
        assert harness.mode == Mode.BALANCE and not harness.state_machine.stop_reason
        harness.set_input(dead_man=False)
        yield 0.02
        harness.set_input(dead_man=True)
        yield 0.02
        assert harness.mode == Mode.WALK

    harness.run_script(run_scenario())


def test_short_state_gap_stops_walking_without_damping(harness):
    def run_scenario():
        yield from harness.enter_walk_mode()
        harness.state_overrides = {"timestamp_s": harness.now_s, "oldest_source": "/imu"}
        yield 0.1
        assert harness.mode == Mode.WALK
        yield 0.04
        assert harness.mode == Mode.BALANCE and "/imu is stale" in harness.state_machine.stop_reason
        yield 0.36
        harness.state_overrides = {}
        yield 1
        assert (
            harness.mode == Mode.BALANCE
            and not harness.state_machine.stop_reason
            and not harness.records[-1].command.any()
        )

    harness.run_script(run_scenario())


def test_camera_frozen_since_startup_stops_robot_once_legs_move(harness):
    def run_scenario():
        yield from harness.enter_walk_mode()
        harness.state_overrides = {"joint_pos": harness.joint_pos + make_one_hot(0.2)}
        yield 0.16
        assert harness.mode == Mode.BALANCE and "depth is frozen" in harness.state_machine.stop_reason

    harness.run_script(run_scenario())


def make_state_injector(**values):
    return lambda harness: harness.state_overrides.update(values)


def make_delay_injector(duration_s):
    return lambda harness: setattr(
        harness, "before_read", lambda: setattr(harness, "now_s", harness.now_s + duration_s)
    )


FAULTS = {
    "deploy.state_timeout_s": (0.521, lambda harness: harness.state_overrides.update(timestamp_s=harness.now_s)),
    "powered down": (0, make_state_injector(error="powered down")),
    "tilted by 60": (0, make_state_injector(gravity=np.array([0.0, math.sin(1.047), -math.cos(1.047)]))),
    "tilted by 180": (0, make_state_injector(gravity=np.array([0.0, 0.0, 1.0]))),
    "left_knee_joint is moving": (0, make_state_injector(joint_vel=make_one_hot(-26))),
    "reading is not finite": (0, make_state_injector(gyro=np.array([0, np.nan, 0]))),
    "is not finite": (0, make_state_injector(joint_pos=make_one_hot(np.inf, joint_index=28))),
    "output is not finite": (0, lambda harness: harness.controller.policy.state.fill(np.nan)),
    "missed 5 deadlines": (0.151, make_delay_injector(0.025)),
    "watchdog took over": (0.061, make_delay_injector(0.06)),
    "ZeroDivisionError": (0, lambda harness: setattr(harness, "before_read", lambda: 1 / 0)),
    "damping button": (0, lambda harness: harness.set_input(damp=True)),
    "Ctrl-C was pressed twice": (0, lambda harness: setattr(harness.control_loop.signal_flags, "interrupt_count", 2)),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_fault_damps_permanently(harness, reason):
    """`max_delay_s` is measured from the start of the first step that could detect the fault."""
    (max_delay_s, inject), injection_times_s = FAULTS[reason], []

    def run_scenario():
        yield from harness.enter_walk_mode()
        inject(harness)
        injection_times_s.append(harness.now_s)
        yield 0.6
        harness.state_overrides, harness.before_read, harness.control_loop.signal_flags.interrupt_count = (
            {},
            lambda: None,
            0,
        )
        while True:
            harness.set_input(confirm=True, dead_man=not harness.operator_input.dead_man)
            yield 0.02

    harness.run_script(run_scenario())
    assert reason in harness.state_machine.exit_reason
    assert all(np.isfinite(command).all() for _, command in harness.sent_commands)
    damping_flags = [is_damping(command) for _, command in harness.sent_commands]
    assert harness.sent_commands[damping_flags.index(True)][0] - injection_times_s[0] <= max_delay_s
    assert all(damping_flags[damping_flags.index(True) :]) and sum(damping_flags) >= 40


def test_single_deadline_miss_does_not_damp(harness):
    def run_scenario():
        yield from harness.enter_walk_mode()
        make_delay_injector(0.04)(harness)
        yield 0.001
        harness.before_read = lambda: None
        yield 2
        assert harness.mode == Mode.WALK and harness.control_loop.deadline_miss_count == 1

    harness.run_script(run_scenario())
    assert np.diff([record.timestamp_s for record in harness.records]).min() > 0.0199


def test_stall_during_send_damps_in_same_step(harness):
    def inject_stall():
        harness.now_s, harness.before_send = harness.now_s + 1, lambda: None

    def run_scenario():
        yield from harness.enter_walk_mode()
        harness.before_send = inject_stall
        yield 5

    harness.run_script(run_scenario())
    (stiff_time_s, _), (damping_time_s, _) = harness.sent_commands[
        [is_damping(command) for _, command in harness.sent_commands].index(True) - 1 :
    ][:2]
    assert stiff_time_s == damping_time_s and "watchdog" in harness.state_machine.exit_reason


@pytest.mark.parametrize("while_reading", [False, True])
def test_stall_is_reported_instead_of_resulting_fall(harness, while_reading):
    def inject_stall():
        harness.state_overrides = {"gravity": np.array([1.0, 0.0, 0.0]), "timestamp_s": harness.now_s}
        harness.now_s, harness.before_read = harness.now_s + 2, lambda: None

    def run_scenario():
        yield from harness.enter_walk_mode()
        if while_reading:
            harness.before_read = inject_stall
        else:
            inject_stall()
            harness.control_loop.signal_flags.is_terminated = True
        yield 5

    harness.run_script(run_scenario())
    assert (
        harness.state_machine.exit_reason
        == "the controller stalled for over 0.07 s (deploy.watchdog_timeout_s), and the watchdog took over"
    )


operator_inputs = st.builds(
    OperatorInput, st.booleans(), st.booleans(), st.just(False), st.booleans(), st.just((1.0, 1.0, 1.0))
)


@given(
    st.lists(
        st.tuples(operator_inputs, st.sampled_from(["", "", "lost"]), st.sampled_from([0.02, 0.1, 2.1])), max_size=8
    )
)
@pytest.mark.slow
def test_command_without_dead_man_is_zero_for_any_input(input_sequence):
    harness = ControlLoopHarness()

    def run_scenario():
        yield from harness.enter_stand_mode()
        for operator_input, connection_error, duration_s in input_sequence:
            harness.operator_input, first_index = (
                operator_input._replace(connection_error=connection_error),
                len(harness.records),
            )
            yield duration_s
            if connection_error or not operator_input.dead_man:
                assert not any(record.command.any() for record in harness.records[first_index:])

    harness.run_script(run_scenario())
    assert is_damping(harness.sent_commands[-1][1])


def test_signal_handler_counts_duplicated_sigint_once(monkeypatch):
    with _install_signal_handlers() as signal_flags:
        for now_s, signal_number, expected_count in [
            (0, signal.SIGINT, 1),
            (0.001, signal.SIGINT, 1),
            (0.3, signal.SIGTSTP, 2),
        ]:
            monkeypatch.setattr(time, "monotonic", lambda now_s=now_s: now_s)
            signal.raise_signal(signal_number)
            assert signal_flags.interrupt_count == expected_count
