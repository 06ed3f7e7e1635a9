"""Terrains, overrides and stepping helpers for the environment tests."""

import numpy as np
import torch
from support import CPU, NOMINAL_OVERRIDES, TRAINING_ROBOT, make_test_profile

from cref_cli.config.loading import load_profile
from cref_cli.config.registry import get_reward_term
from cref_cli.envs.processor import PolicyProcessor
from cref_cli.evaluation import protocol

STAIRS = protocol.build_stairs_terrain(np.random.default_rng(0), 0.15)
STEEP_STAIRS = protocol.build_stairs_terrain(np.random.default_rng(0), 0.2)
UNLIMITED_ACCELERATION = "commands.max_acceleration=unlimited"
WALKING_OVERRIDES = (*NOMINAL_OVERRIDES, "commands.path_speed_range=[0.5, 0.5]", UNLIMITED_ACCELERATION)
PROCESSOR = PolicyProcessor(make_test_profile(), TRAINING_ROBOT, CPU)

_PAPER_REWARDS = load_profile("x2-paper").rewards
_EXTRA_TERM_PARAMETERS = {
    "foothold": {"scale": 0.08, "min_air_time_s": 0.0},
    "impact_acceleration": {"threshold": 50.0},
    "impact_velocity": {"threshold": 1.5},
    "feet_proximity": {"min_distance": 0.25},
    "max_air_time_exceeded": {"max_air_time_s": 0.8},
    "base_orientation_l2": {"target_base_pitch": 0.1},
    "base_height_l2": {"target_height": 0.623},
    "single_support_time": {"target_s": 0.5},
    "feet_clearance": {"margin": 0.04},
    "shin_clearance": {"margin": 0.04},
    "joint_torque_limits": {"soft_limit": 0.8},
    "peak_torque": {"soft_limit": 0.8},
    "peak_joint_speed": {"soft_limit": 1.0},
    "riser_collision": {"force_ratio": 5.0},
}


def compute_term(state, name, **parameters):
    """Evaluate a reward term for one robot, with the parameters of x2-paper or those above unless given."""
    term = get_reward_term(name)
    values = {key: parameter.default for key, parameter in term.parameters.items()}
    values |= _PAPER_REWARDS[name].parameters if name in _PAPER_REWARDS else {}
    values |= _EXTRA_TERM_PARAMETERS.get(name, {}) | parameters
    return float(term.function(state, **{key: torch.tensor(value) for key, value in values.items()}))


def step_with_zero_action(env, step_count=1):
    for _ in range(step_count):
        result = env.step(torch.zeros(env.num_envs, env.num_actions))
    return result


def step_until_new_frame(env):
    """Step until episodes can end, and return the outcome."""
    while not (outcome := step_with_zero_action(env).outcome):
        pass
    return outcome


def capture_state(env):
    """Step once, and return the EnvState that the reward terms received."""
    states = []
    env.on_step = states.append
    step_with_zero_action(env)
    return states[0]
