"""Builds the training environment of a profile."""

from numbers import Integral

import torch

from cref_cli.config.schema import MAX_NUM_ENVS, Profile
from cref_cli.envs.curriculum import TerrainCurriculum
from cref_cli.envs.env import LocomotionEnv
from cref_cli.errors import InputError
from cref_cli.robots.model import RobotModel, load_robot_model
from cref_cli.robots.recipe import scale_profile
from cref_cli.sim.backends import Backend, choose_backend
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.sampling import generate_training_terrains

_DEFAULT_CPU_NUM_ENVS, _DEFAULT_GPU_NUM_ENVS = 768, 4096
_MAX_SEED = 2**63 - 1


def get_default_num_envs(device: torch.device) -> int:
    """Return the value of `train.num_envs = "auto"` for one GPU, or for all CPU processes together."""
    return _DEFAULT_GPU_NUM_ENVS if device.type == "cuda" else _DEFAULT_CPU_NUM_ENVS


def make_env(
    profile: Profile,
    *,
    num_envs: int | None = None,
    simulator: str | Backend = "auto",
    seed: int | None = None,
    robot: RobotModel | None = None,
    env_seed: int | None = None,
    curriculum_offset: float = 0.5,
) -> LocomotionEnv:
    """Build the training environment, with the profile's terrains and their curriculum.

    The environment is already reset. Its schedules stay at their start until `update_schedules` is called.

    Args:
        profile: From `load_profile`.
        num_envs: The number of parallel environments. The default is `train.num_envs`.
        simulator: "auto", "mujoco", "mujoco-warp", "isaacgym", or a `Backend`.
        seed: Seeds the terrains, and by default the episodes. The default is `train.seed`.
        robot: The full robot model. The default is loaded from `robot.model`.
        env_seed: Seeds the dynamics and the episodes, so that ranks can differ while sharing their terrains.
        curriculum_offset: (rank + 0.5) / world_size in a distributed run.

    Raises:
        InputError: An argument is out of range, or a reward term or terrain type of the profile is not registered.
    """
    if not isinstance(profile, Profile):
        raise InputError(f"profile must be the result of load_profile; got {profile!r}")
    _check_integer("num_envs", num_envs, 1, MAX_NUM_ENVS)
    _check_integer("seed", seed, 0, _MAX_SEED)
    _check_integer("env_seed", env_seed, 0, _MAX_SEED)
    if not 0 < curriculum_offset < 1:
        raise InputError(f"curriculum_offset must be between 0 and 1, exclusive; got {curriculum_offset!r}")
    backend = simulator if isinstance(simulator, Backend) else choose_backend(simulator)
    if num_envs is None:
        num_envs = get_default_num_envs(backend.device) if profile.train.num_envs == "auto" else profile.train.num_envs
    seed = profile.train.seed if seed is None else int(seed)
    robot = robot or load_robot_model(profile.robot.model)
    profile = scale_profile(profile, robot)
    return LocomotionEnv(
        profile,
        robot,
        TerrainBatch(generate_training_terrains(profile.terrain, seed), backend.device),
        TerrainCurriculum(profile.terrain, int(num_envs), backend.device, curriculum_offset),
        backend.build_simulator,
        int(num_envs),
        seed if env_seed is None else int(env_seed),
    )


def _check_integer(name: str, value: int | None, min_value: int, max_value: int) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or not min_value <= value <= max_value:
        raise InputError(f"{name} must be an integer from {min_value} to {max_value}; got {value!r}")
