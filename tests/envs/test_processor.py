import numpy as np
import pytest
import torch
from envs.helpers import PROCESSOR
from hypothesis import given
from hypothesis import strategies as st
from support import CPU, TRAINING_ROBOT, make_test_profile

from cref_cli.command_filter import limit_command_rate
from cref_cli.envs.processor import PolicyProcessor
from cref_cli.errors import InputError


@given(st.integers(0, 10**6))
def test_joint_targets_for_random_actions_respect_torque_and_position_limits(seed):
    torch.manual_seed(seed)
    joints = PROCESSOR.joints
    position = torch.lerp(joints.joint_pos_lower, joints.joint_pos_upper, torch.rand(64, 12))
    speed = 8 * torch.randn(64, 12)
    action = PROCESSOR.clip_actions(6 * torch.randn(64, 12))
    torque = joints.kp * (PROCESSOR.compute_joint_targets(action, position, speed) - position) - joints.kd * speed
    assert (torque.abs() <= joints.leg_effort_limits + 1e-3).all()
    at_rest = PROCESSOR.compute_joint_targets(action, position, 0 * speed)
    assert ((at_rest >= joints.joint_pos_lower) & (at_rest <= joints.joint_pos_upper)).all()


@given(st.integers(0, 10**6))
def test_command_rate_limit_for_random_commands_bounds_changes_without_delaying_zero(seed):
    rng, max_change = np.random.default_rng(seed), np.array([0.04, 0.02, 0.08])
    previous, command = rng.uniform(-1, 1, (2, 20, 3)) * (rng.random((2, 20, 3)) < 0.7)
    limited = limit_command_rate(command, previous, max_change)
    assert not limited[command == 0].any()
    assert (np.abs(limited - previous) <= max_change + 1e-12)[command != 0].all()
    np.testing.assert_array_equal(limit_command_rate(limited, previous, max_change), limited)
    np.testing.assert_array_equal(limit_command_rate(*map(torch.tensor, (command, previous, max_change))), limited)


def test_status_inputs_over_time_report_standing_start_and_overdue_depth():
    processor, state, rows = PolicyProcessor(make_test_profile(), TRAINING_ROBOT, CPU), torch.zeros(1, 5), []
    for step in range(100):
        command = torch.tensor([[0.5 * (step >= 10), 0, 0]])
        is_new_frame = torch.tensor([[step < 60 and step % 3 == 0]])
        _, status, state = processor.advance_state(state, command, is_new_frame)
        rows.append(status[0] / 2)
    standing, pulse, overdue = torch.stack(rows).unbind(1)
    assert standing.tolist() == [1] * 11 + [0] * 89
    assert not pulse[:11].any() and pulse[11] > 0.95 and pulse[55:].abs().max() < 1e-6
    assert not overdue[:60].any() and overdue[70] == pytest.approx((13 * 0.02 - 0.05) / 0.5) and overdue[-1] == 1


def test_processor_with_wrong_action_scale_length_raises_input_error():
    with pytest.raises(InputError, match=r"actions.scale has 5 entries.* 6 joints"):
        PolicyProcessor(make_test_profile("actions.scale=[1, 1, 1, 1, 1]"), TRAINING_ROBOT, CPU)
