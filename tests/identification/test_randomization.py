"""The conversion of estimates to randomization ranges."""

import numpy as np
import pytest

from cref_cli.config.loading import load_profile
from cref_cli.envs.randomization import sample_dynamics
from cref_cli.identification.estimates import Estimate
from cref_cli.identification.randomization import center_ranges
from cref_cli.robots.model import load_robot_model

BASE, ROBOT = load_profile("x2").randomization, load_robot_model()
KNEE, ANKLE = "left_knee_joint", "left_ankle_roll_joint"


def make_estimate(parameter, joint, value):
    return Estimate(parameter, joint, value, (0.95 * value, 1.05 * value))


def test_training_samples_both_sides_of_each_identified_value():
    values = {
        ("joint_friction", KNEE): 3.0,
        ("joint_friction", ANKLE): 1.5,
        ("armature", KNEE): 0.06,
        ("armature", ANKLE): 0.02,
    }
    ranges = center_ranges([make_estimate(*key, value) for key, value in values.items()], BASE, ROBOT)
    robot = ROBOT.build_training_model()
    dynamics = sample_dynamics(BASE.model_copy(update=ranges), robot, 2000, seed=0)
    for (parameter, joint), value in values.items():
        samples = getattr(dynamics, parameter)[:, robot.get_joint_index(joint)]
        assert np.quantile(samples, 0.01) < value < np.quantile(samples, 0.99), (parameter, joint)


@pytest.mark.parametrize(
    ("delay_s", "expected_range"), [(0.01, (0.004, 0.016)), (0.002, (0, 0.004)), (0.03, (0.02, 0.02))]
)
def test_delay_range_stays_within_the_limits_of_training(delay_s, expected_range):
    ranges = center_ranges([make_estimate("action_delay", None, delay_s)], BASE, ROBOT)
    assert ranges == {"action_delay_range_s": expected_range}


def test_undetermined_values_and_weak_motors_alone_change_no_range():
    estimates = [Estimate("motor_strength", None, None, (0.5, 1.5)), make_estimate("armature", ANKLE, 0.01)]
    assert center_ranges(estimates, BASE, ROBOT) == {}
