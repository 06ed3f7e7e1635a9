"""Humanoid Parkour Learning (HPL): PPO trains a teacher on a height map, and DAgger distills it to a depth student."""

import torch
from torch import Tensor

from cref_cli.algorithms.algorithm import Algorithm
from cref_cli.algorithms.distillation import Distillation
from cref_cli.algorithms.distributed import SINGLE_PROCESS, DistributedContext
from cref_cli.algorithms.rollout import RolloutStorage
from cref_cli.checkpoints.stored_names import HPL_TEACHER_HIDDEN_STATE_KEY
from cref_cli.config.schema import Profile
from cref_cli.envs.env import LocomotionEnv
from cref_cli.models.hpl import HEIGHT_SCAN_SHAPE, HplActor
from cref_cli.models.stateful_policy import StatefulPolicy
from cref_cli.robots.model import RobotModel
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sensors.heights import HeightScanner
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sim.backends import Backend

_SCAN_X_RANGE_M, _SCAN_Y_RANGE_M = (-0.3, 1.5), (-0.5, 0.5)
_MAX_HEIGHT_M, _HEIGHT_SCALE = 0.6, 4


class HeightMapSensor:
    """The teacher's input in place of depth: a grid of terrain heights in the base's yaw frame."""

    def __init__(self, env: LocomotionEnv) -> None:
        row_count, column_count = HEIGHT_SCAN_SHAPE
        pattern = torch.cartesian_prod(
            torch.linspace(*_SCAN_X_RANGE_M, row_count), torch.linspace(*_SCAN_Y_RANGE_M, column_count)
        )
        self._scanner = HeightScanner(pattern, env.terrains, KernelLauncher(env.device, torch.get_num_threads()))
        self._env, self._standing_height_m = env, env.robot.compute_standing_height()

    def render_image(self) -> Tensor:
        """Return clipped and scaled heights, which are 0 on level ground with the base at its standing height."""
        robot_data, terrain_ids = self._env.robot_data, self._env.episode.terrain_ids
        base_pos_w = robot_data.sim_state.base_pos_w
        heights = self._scanner.scan_heights(terrain_ids, base_pos_w[:, None], robot_data.yaw[:, None])
        return (heights + self._standing_height_m).clamp_(-_MAX_HEIGHT_M, _MAX_HEIGHT_M) * _HEIGHT_SCALE


class HplRunner(OnPolicyRunner):
    """Trains the teacher with PPO for `policy.teacher_steps`, and then the student with distillation.

    During the first stage the student is a copy of the teacher, apart from its untrained depth encoder.
    """

    def __init__(
        self,
        profile: Profile,
        backend: Backend,
        distributed: DistributedContext = SINGLE_PROCESS,
        robot: RobotModel | None = None,
    ) -> None:
        super().__init__(profile, backend, distributed, robot)
        student, teacher, dtype = self.actor_critic.actor, self.actor_critic.teacher, self.policy.dtype
        assert isinstance(student, HplActor) and teacher, "HplRunner requires policy.teacher_steps > 0"
        self._student, self._teacher = student, teacher
        self.teacher_policy = StatefulPolicy(teacher, HeightMapSensor(self.env).render_image, self.env.num_envs, dtype)
        self.distillation = Distillation(self.actor_critic, "actor", profile, dtype, distributed)
        self.algorithms.append(self.distillation)
        self.policies[HPL_TEACHER_HIDDEN_STATE_KEY] = self.teacher_policy

    def _is_teacher_stage(self) -> bool:
        return self.progress.get_stage_steps(self.profile) < self.profile.policy.teacher_steps

    def _collect_training_data(self, num_steps: int) -> tuple[RolloutStorage, Algorithm]:
        if self._is_teacher_stage():
            return self.collector.collect_rollout(self.teacher_policy, num_steps), self.ppo
        return self.collector.collect_rollout(self.policy, num_steps, self.teacher_policy), self.distillation

    def _update_ema(self) -> None:
        if self._is_teacher_stage():
            self._student.copy_teacher_weights(self._teacher)
            self.policy.hidden_state = self.teacher_policy.hidden_state
        super()._update_ema()
