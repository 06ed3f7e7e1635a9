import math
from math import exp

import pytest
import torch
from support import CPU

from cref_cli.config import registry
from cref_cli.config.registry import RewardParameter, load_reward_terms, register_reward
from cref_cli.config.rewards import RewardTermConfig
from cref_cli.config.schedules import SchedulePosition
from cref_cli.envs.reward_function import RewardFunction
from cref_cli.errors import InputError
from cref_cli.terminations import TerminationReason


@pytest.fixture(autouse=True)
def restore_registry():
    original_terms = dict(load_reward_terms())
    yield
    for name in registry.REWARD_TERMS.keys() - original_terms.keys():
        del registry.REWARD_TERMS[name]


def test_reward_function_with_scheduled_parameter_passes_current_value(state):
    @register_reward("scaled_time", gain=1.0, offset=RewardParameter(0.5))
    def compute_scaled_time(state, *, gain, offset):
        return gain * torch.ones_like(state.episode.time_s) + offset

    reward_function = RewardFunction({"scaled_time": RewardTermConfig(weight=2.0, gain=[(1, 1.0), (2, 3.0)])}, CPU)
    for env_steps, expected in ((0, 3.0), (1_500_000, 5.0)):
        reward_function.update_schedules(SchedulePosition(env_steps))
        reward, terms = reward_function.compute_reward(state)
        assert (float(terms), float(reward)) == pytest.approx((expected, expected * 0.02))


def test_reward_function_with_same_parameter_name_keeps_values_per_term(state):
    configs = {
        "track_ang_vel_z_exp": RewardTermConfig(weight=1.0, sigma=0.04),
        "not_registered": RewardTermConfig(weight=0.0),
        "track_lin_vel_xy_exp": RewardTermConfig(weight=1.0, sigma=0.065),
    }
    reward_function = RewardFunction(configs, CPU)
    assert reward_function.names == ["track_ang_vel_z_exp", "track_lin_vel_xy_exp"]
    assert reward_function.compute_reward(state)[1][:, 0].tolist() == pytest.approx([exp(-1), exp(-0.5)], rel=1e-5)


def test_reward_function_with_unregistered_term_suggests_profile_option():
    with pytest.raises(InputError, match=r"'not_registered'.*--profile"):
        RewardFunction({"not_registered": RewardTermConfig(weight=1.0)}, CPU)


def test_reward_function_with_undeclared_parameter_raises_input_error():
    with pytest.raises(InputError, match=r"rewards.feet_slip has no parameter 'sigma'"):
        RewardFunction({"feet_slip": RewardTermConfig(weight=1.0, sigma=1.0)}, CPU)


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda state: state.episode.air_time, r"returned shape \(1, 2\).*expected a tensor of shape \(1,\)"),
        (lambda state: 1.0, "returned float"),
        (lambda state: state.missing_field, r"failed at line \d+: AttributeError.*missing_field"),
    ],
)
def test_reward_function_with_invalid_custom_term_raises_input_error(state, function, expected_message):
    register_reward("invalid")(function)
    with pytest.raises(InputError, match=f"'invalid' {expected_message}"):
        RewardFunction({"invalid": RewardTermConfig(weight=1.0)}, CPU).compute_reward(state)


def test_reward_function_with_nan_term_marks_env_as_diverged(state):
    register_reward("nan")(lambda state: state.episode.time_s * math.nan)
    reward, terms = RewardFunction({"nan": RewardTermConfig(weight=1.0)}, CPU).compute_reward(state)
    assert state.episode.termination_reason == TerminationReason.DIVERGED and reward == terms == 0
