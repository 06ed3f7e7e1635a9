import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.torque_limiter import limit_pd_demand


def sample_arguments(seed):
    rng = np.random.default_rng(seed)
    target, joint_pos = rng.uniform(-1, 1, (2, 50, 6))
    kp, kd, max_torque = rng.uniform(20, 200, 6), rng.uniform(1, 5, 6), rng.uniform(20, 120, 6)
    return target, joint_pos, rng.normal(0, 5, (50, 6)), kp, kd, max_torque


@given(st.integers(0, 10**6))
def test_demand_stays_within_limit_while_joint_keeps_its_velocity(seed):
    arguments = target, joint_pos, joint_vel, kp, kd, max_torque = sample_arguments(seed)
    limited_target = limit_pd_demand(*arguments)
    positions = joint_pos + joint_vel * np.linspace(0, CONTROL_DT, 21)[:, None, None]
    ratios, limited_ratios = (
        np.abs(kp * (values - positions) - kd * joint_vel) / max_torque for values in (target, limited_target)
    )
    is_predicted = kp * np.abs(joint_vel) * CONTROL_DT <= max_torque / 2
    assert limited_ratios[0].max() <= 1 + 1e-9 and limited_ratios[:, is_predicted].max() <= 1 + 1e-9
    is_within_limit = ratios.max(0) <= 1
    np.testing.assert_array_equal(limited_target[is_within_limit], target[is_within_limit])
    np.testing.assert_allclose(limited_ratios.max(0)[~is_within_limit & is_predicted], 1)


def test_prediction_at_high_velocity_leaves_half_of_the_torque():
    kp, kd, max_torque, joint_vel = np.array([[200.0], [5.0], [30.0], [20.0]])
    target = limit_pd_demand(np.zeros(1), np.zeros(1), joint_vel, kp, kd, max_torque)
    assert kp * target - kd * joint_vel == pytest.approx(-15.0)
