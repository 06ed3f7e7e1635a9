"""Factories for small profiles, envs and runners."""

import os
import sys
from pathlib import Path

import pytest
import torch

from cref_cli.config.loading import load_profile
from cref_cli.envs.env import LocomotionEnv
from cref_cli.evaluation.protocol import CONDITIONS
from cref_cli.robots.model import load_robot_model
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sim.backends import choose_backend
from cref_cli.terrains.batch import TerrainBatch

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = ROOT / "tests" / "data"
VENDOR_DIRECTORY = ROOT.parent / "shared" / "x2_ultra"
requires_vendor_model = pytest.mark.skipif(
    not VENDOR_DIRECTORY.is_dir(), reason="the vendor's model is not beside this checkout"
)
CPU = torch.device("cpu")
ROBOT = load_robot_model()
TRAINING_ROBOT = ROBOT.build_training_model()

TEST_OVERRIDES = [
    "train.num_envs=6",
    "train.threads=1",
    "train.precision=float32",
    "terrain.num_variants=1",
    "terrain.num_levels=3",
    "ppo.num_steps_per_env=12",
    "ppo.num_mini_batches=2",
]
_ZEROED_KEYS = ("max_torso_com_offset", "reset_position_offset", "reset_yaw_offset", "reset_joint_pos_offset")
NOMINAL_OVERRIDES = [
    *(f"randomization.{key}={value}" for key, value in CONDITIONS["randomization"].items()),
    *(f"randomization.{key}=0" for key in _ZEROED_KEYS),
    *(f"noise.{key}=0" for key in CONDITIONS["noise"]),
    "terrain.stair_start_probability=0",
    "commands.path_stop_probability=0",
    "commands.stair_stop_rate=0",
    "randomization.added_torso_mass_range=[0, 0]",
    "randomization.pd_gain_scale_range=[1, 1]",
    "randomization.friction_range=[1, 1]",
    "randomization.action_delay_range_s=[0, 0]",
]


def make_test_profile(*overrides):
    return load_profile("x2", [*TEST_OVERRIDES, *overrides])


def make_runner(*overrides):
    return OnPolicyRunner(make_test_profile(*overrides), choose_backend("mujoco"))


class RoundRobinSampler:
    """Env i always gets terrain i modulo `terrain_count`."""

    def __init__(self, terrain_count):
        self.terrain_count = terrain_count

    def sample_terrain_ids(self, outcome, sampler):
        return (torch.arange(sampler.num_envs) % self.terrain_count).int()


def make_test_env(terrains, *overrides, num_envs=None, seed=0):
    profile, batch, sampler = (
        make_test_profile(*overrides),
        TerrainBatch(terrains, CPU),
        RoundRobinSampler(len(terrains)),
    )
    build_simulator = choose_backend("mujoco").build_simulator
    return LocomotionEnv(profile, ROBOT, batch, sampler, build_simulator, num_envs or len(terrains), seed)


def use_isaacgym_double(patch):
    """Run the worker against the double: under CREF_TEST_PYTHON38 if that is set, else under this Python."""
    patch.setenv("CREF_ISAACGYM_PYTHON", os.environ.get("CREF_TEST_PYTHON38", sys.executable))
    patch.setenv("PYTHONPATH", str(ROOT / "tests" / "fakes" / "isaacgym_double"))


def build_set_options(overrides):
    return [argument for override in overrides for argument in ("--set", override)]


def apply_mirror(values, mirror):
    return values[..., list(mirror.indices)] * torch.tensor(mirror.signs)


@torch.no_grad()
def assert_symmetric(actor, processor):
    hidden_state = actor.create_hidden_state(2)
    for _ in range(5):
        proprio, depth = torch.randn(len(processor.proprio_mirror)), torch.rand(48, 64) - 0.5
        encoding = actor.encode_image(actor.tokenizer.extract_patches(torch.stack([depth, depth.flip(1)])))
        proprio_pair = torch.stack([proprio, apply_mirror(proprio, processor.proprio_mirror)])
        actions, hidden_state, velocity, *_ = actor(proprio_pair, encoding, hidden_state)
        torch.testing.assert_close(actions[1], apply_mirror(actions[0], processor.action_mirror))
        torch.testing.assert_close(velocity[1], velocity[0] * torch.tensor([1, -1, 1]))
        assert (actions[0] - actions[1]).abs().max() > 1e-4
