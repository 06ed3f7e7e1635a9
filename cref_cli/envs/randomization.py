"""The environment's random number source, and domain randomization of the dynamics."""

from copy import copy

import numpy as np
import torch
from torch import Tensor

from cref_cli.config.randomization import RandomizationConfig
from cref_cli.robots.model import RobotModel
from cref_cli.sim.protocol import Dynamics


class RandomSampler:
    """Samples seeded random tensors whose first dimension is `num_envs`."""

    def __init__(self, num_envs: int, seed: int, device: torch.device) -> None:
        self.num_envs, self.device = num_envs, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def with_num_envs(self, num_envs: int) -> "RandomSampler":
        """Return a sampler for `num_envs` environments that shares this one's generator."""
        sampler = copy(self)
        sampler.num_envs = num_envs
        return sampler

    def sample_uniform(self, value_range: tuple[float, float], *shape: int) -> Tensor:
        """Sample uniformly from `value_range`. Shape (num_envs, *shape)."""
        return torch.empty(self.num_envs, *shape, device=self.device).uniform_(*value_range, generator=self.generator)

    def sample_symmetric(self, limit: float, *shape: int) -> Tensor:
        """Sample uniformly from -`limit` to `limit`. Shape (num_envs, *shape)."""
        return self.sample_uniform((-limit, limit), *shape)

    def sample_bernoulli(self, probability: float | Tensor) -> Tensor:
        """Sample bools that are True with `probability`, a scalar or one for each environment. Shape (num_envs,)."""
        return self.sample_uniform((0, 1)) < probability

    def sample_integers(self, upper_bound: int) -> Tensor:
        """Sample integers from 0 to `upper_bound` - 1. Shape (num_envs,)."""
        return torch.randint(upper_bound, (self.num_envs,), generator=self.generator, device=self.device)


def sample_dynamics(config: RandomizationConfig, robot: RobotModel, num_envs: int, seed: int) -> Dynamics:
    """Sample each environment's physical parameters, which stay constant for the whole run.

    Args:
        config: The ranges of the parameters.
        robot: The training model, which gives the nominal values.
        num_envs: The first dimension of every array in the result.
        seed: Seeds a numpy generator that is independent of the environment's `RandomSampler`.
    """
    rng = np.random.default_rng(seed)
    links, joints = robot.links, robot.joints
    link_shape, joint_shape = (num_envs, len(links)), (num_envs, len(joints))
    torso_index, max_com_offset = robot.get_link_index(robot.torso_link), config.max_torso_com_offset

    mass_scale = rng.uniform(*config.link_mass_scale_range, link_shape)
    mass = mass_scale * [link.mass for link in links]
    mass[:, torso_index] += rng.uniform(*config.added_torso_mass_range, num_envs)
    com = np.tile([link.com for link in links], (num_envs, 1, 1))
    com[:, torso_index] += rng.uniform(-max_com_offset, max_com_offset, (num_envs, 3))
    published_moments = np.array([link.compute_principal_inertia()[0] for link in links])
    corrected_moments = np.array([link.compute_corrected_moments() for link in links])
    correction = rng.uniform(*config.inertia_correction_range, (num_envs, 1, 1))

    torque_limit = np.array([joint.torque_limit for joint in joints])
    joint_friction = rng.uniform(*config.joint_friction_range, joint_shape)
    excess_friction = np.maximum(joint_friction - robot.joint_friction, 0.0)
    max_armature = config.armature_range[1]
    min_armature = np.minimum(config.armature_range[0] * torque_limit / torque_limit.min(), max_armature)
    return Dynamics(
        mass=mass,
        com=com,
        inertia=mass_scale[..., None] * (published_moments + correction * (corrected_moments - published_moments)),
        friction=rng.uniform(*config.friction_range, num_envs),
        joint_friction=joint_friction - excess_friction * (1 - torque_limit / torque_limit.max()),
        kp=rng.uniform(*config.pd_gain_scale_range, joint_shape) * [joint.kp for joint in joints],
        kd=rng.uniform(*config.pd_gain_scale_range, joint_shape) * [joint.kd for joint in joints],
        torque_limit=rng.uniform(*config.motor_strength_scale_range, joint_shape) * torque_limit,
        armature=rng.uniform(min_armature, max_armature, joint_shape),
    )
