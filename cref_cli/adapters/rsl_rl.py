"""The environment as an rsl_rl `VecEnv`. It needs the `rsl-rl` extra."""

from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from cref_cli.config.schedules import SchedulePosition
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.env import LocomotionEnv


class RslRlVecEnv(VecEnv):
    """Wraps the result of `make_env`. Envs reset themselves, and the terrain curriculum runs as in `cref train`.

    The observation groups are `policy`, shape (num_envs, proprio_dim); `depth`, the held frame from -0.5 to 0.5, shape
    (num_envs, 1, height, width); and `critic`, shape (num_envs, critic_dim).

    Args:
        env: The environment to wrap.
    """

    def __init__(self, env: LocomotionEnv) -> None:
        self.env, self.num_envs, self.device = env, env.num_envs, env.device
        self.num_actions = len(env.robot.leg_joints)
        self.max_episode_length = round(env.profile.termination.episode_length_s / CONTROL_DT)
        self.cfg = env.profile.model_dump(mode="json")

    @property
    def episode_length_buf(self) -> Tensor:
        """Control steps since each env's reset, shape (num_envs,). rsl_rl assigns it to stagger the first timeouts."""
        return (self.env.episode.time_s / CONTROL_DT).round().long()

    @episode_length_buf.setter
    def episode_length_buf(self, step_counts: Tensor) -> None:
        self.env.episode.time_s.copy_(step_counts * CONTROL_DT)

    def update_schedules(self, env_steps: float = 0.0, ramp: float = 0.0, anneal: float = 0.0) -> None:
        """Move the profile's schedules, which otherwise keep their start values. `ramp` and `anneal` go from 0 to 1."""
        self.env.update_schedules(SchedulePosition(env_steps, ramp, anneal))

    def get_observations(self) -> TensorDict:
        """Return the current observation groups. Later steps do not modify them."""
        observation = self.env.observation
        groups = {"policy": observation.proprio, "depth": observation.depth[:, None], "critic": observation.critic_obs}
        return TensorDict(groups, batch_size=[self.num_envs])

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        """Apply `actions`, shape (num_envs, num_actions), for one control step.

        Returns:
            The observations, the rewards, the done flags and the extras. `extras["time_outs"]` is true where an
            episode ended without a failure, so that its return is bootstrapped. `extras["log"]` has the mean of each
            weighted reward term.
        """
        result = self.env.step(actions)
        if outcome := result.outcome:
            dones, time_outs = outcome.done, outcome.done & (outcome.termination_reason == 0)
        else:
            dones = time_outs = torch.zeros_like(result.reward, dtype=torch.bool)
        term_means = zip(self.env.reward_names, result.reward_terms.mean(1), strict=True)
        extras = {"time_outs": time_outs, "log": {f"/reward/{name}": mean for name, mean in term_means}}
        return self.get_observations(), result.reward, dones, extras
