"""The excitation trajectory, and its modes in the control loop."""

from types import SimpleNamespace

import numpy as np
import pytest
from deployment_support import CAMERA_HEIGHT, ControlLoopHarness, make_floor_image

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.excitation import EXCITATION_DURATION_S, compute_excitation_offset
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.robot import JOINT_NAMES


@pytest.fixture(scope="module")
def offsets():
    return np.array([compute_excitation_offset(time_s) for time_s in np.arange(-1, 31, CONTROL_DT)])


def test_trajectory_is_bounded_and_moves_only_legs(offsets):
    assert np.abs(offsets).max() < 0.16 and np.abs(np.diff(offsets, axis=0)).max() / CONTROL_DT < 1.0
    assert offsets[:, :12].std(0).min() > 0.03 and not offsets[:, 12:].any()


@pytest.mark.parametrize("time_s", [-1.0, 0.0, EXCITATION_DURATION_S, EXCITATION_DURATION_S + 1])
def test_trajectory_is_zero_outside_its_duration(time_s):
    assert not compute_excitation_offset(time_s).any()


def test_trajectory_never_adducts_hips(offsets):
    assert offsets[:, JOINT_NAMES.index("left_hip_roll_joint")].min() >= 0
    assert offsets[:, JOINT_NAMES.index("right_hip_roll_joint")].max() <= 0


def test_joint_accelerations_are_uncorrelated(offsets):
    correlations = np.corrcoef(np.diff(offsets[:, :12], 2, axis=0).T)
    assert np.abs(correlations - np.eye(12)).max() < 0.2


@pytest.fixture
def harness():
    harness = ControlLoopHarness(excite=True)
    harness.image = make_floor_image(CAMERA_HEIGHT + 0.1)
    return harness


def complete_ramp(harness):
    yield 0.3
    harness.set_input(confirm=True, dead_man=True)
    yield 2.4
    assert harness.mode == Mode.EXCITE_PAUSED


def press_dead_man(harness):
    harness.set_input(dead_man=False)
    yield 0.04
    harness.set_input(dead_man=True)
    yield 0.04


def start_excitation(harness):
    yield from complete_ramp(harness)
    yield from press_dead_man(harness)
    yield 1.0
    assert harness.mode == Mode.EXCITE


def assert_target_is_held(harness):
    start_index = len(harness.sent_commands) - 1
    yield 0.3
    assert harness.mode == Mode.EXCITE_PAUSED
    assert not np.ptp([command.position for _, command in harness.sent_commands[start_index:]], axis=0).any()


@pytest.mark.slow
def test_excitation_pauses_on_dead_man_release_and_resumes_to_completion(harness):
    def script():
        yield from start_excitation(harness)
        harness.set_input(dead_man=False, confirm=True)
        yield from assert_target_is_held(harness)
        harness.set_input(dead_man=True)
        yield EXCITATION_DURATION_S

    harness.run_script(script())
    targets = [record.sent_command.position for record in harness.records if record.mode == Mode.EXCITE]
    expected_offsets = [compute_excitation_offset(index * CONTROL_DT) for index in range(1, 1500)]
    np.testing.assert_allclose(targets - harness.controller.default_pose_command.position, expected_offsets, atol=1e-12)
    assert harness.state_machine.exit_reason == "the excitation is complete"
    assert not any(record.output for record in harness.records)


@pytest.mark.parametrize(
    ("attribute", "value", "expected_reason"),
    [
        ("publisher_count", 3, "another program"),
        ("state_overrides", {"gravity": np.array([0.5, 0.0, -0.866])}, "tilted by 30 degrees"),
    ],
)
def test_stop_pauses_excitation_until_dead_man_is_pressed_again(harness, attribute, value, expected_reason):
    def script():
        yield from start_excitation(harness)
        original_value = getattr(harness, attribute)
        setattr(harness, attribute, value)
        yield from assert_target_is_held(harness)
        assert expected_reason in harness.state_machine.stop_reason
        setattr(harness, attribute, original_value)
        yield from assert_target_is_held(harness)
        yield from press_dead_man(harness)
        assert harness.mode == Mode.EXCITE

    harness.run_script(script())


@pytest.mark.parametrize(
    ("input_changes", "state_overrides", "expected_reason"),
    [
        ({"damp": True}, {}, "the damping button"),
        ({"damp": True, "dead_man": False}, {}, "the damping button"),
        ({"hand_back": True, "dead_man": False}, {}, "handed back"),
        ({}, {"joint_vel": np.full(31, 30.0)}, "deploy.max_joint_speed"),
        ({}, {"joint_pos": np.zeros(31)}, "knee_joint does not follow its target"),
    ],
)
def test_excitation_is_damped_in_next_step(harness, input_changes, state_overrides, expected_reason):
    def script():
        yield from start_excitation(harness)
        harness.set_input(**input_changes)
        harness.state_overrides = state_overrides
        yield CONTROL_DT
        assert not harness.sent_commands[-1][1].kp.any()

    harness.run_script(script())
    assert expected_reason in harness.state_machine.exit_reason


def test_excitation_is_refused_until_feet_are_clear(harness):
    def script():
        harness.image = make_floor_image(CAMERA_HEIGHT + 0.02)
        yield from complete_ramp(harness)
        yield from press_dead_man(harness)
        assert "2 cm above the floor, under 5 cm" in harness.state_machine.rejection_reason
        rng = np.random.default_rng(0)  # Without noise, an image that has changed once counts as frozen.
        harness.image = SimpleNamespace(copy=lambda: rng.normal(make_floor_image(CAMERA_HEIGHT + 0.1), 0.001))
        yield from assert_target_is_held(harness)
        yield from press_dead_man(harness)
        assert harness.mode == Mode.EXCITE and not harness.state_machine.rejection_reason

    harness.run_script(script())
