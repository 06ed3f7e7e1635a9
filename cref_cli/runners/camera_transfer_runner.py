"""Transfers a policy to another camera: distillation from a frozen copy that keeps the old camera, and then PPO."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from cref_cli.algorithms.algorithm import Algorithm
from cref_cli.algorithms.distillation import Distillation
from cref_cli.algorithms.distributed import SINGLE_PROCESS, DistributedContext
from cref_cli.algorithms.rollout import RolloutStorage
from cref_cli.checkpoints import stored_names
from cref_cli.checkpoints.checkpoint import Checkpoint
from cref_cli.config.schema import CameraConfig, Profile
from cref_cli.envs.delayed_camera import DelayedCamera
from cref_cli.envs.env import LocomotionEnv
from cref_cli.models.actor import Actor, ActorOutput
from cref_cli.models.stateful_policy import StatefulPolicy
from cref_cli.robots.model import RobotModel
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sensors.depth import DepthCamera
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sim.backends import Backend

_INITIAL_LEARNING_RATE_SCALE = 4.0
"""The scale falls linearly to 0 over `train.distillation_steps`."""


def find_teacher_camera(profile: Profile, checkpoint: Checkpoint) -> CameraConfig | None:
    """Return the teacher's camera if continuing `checkpoint` under `profile` starts with distillation, else None."""
    if not profile.train.distillation_steps:
        return None
    if checkpoint.teacher_camera:
        return checkpoint.teacher_camera
    return checkpoint.profile.camera if _has_camera_changed(profile, checkpoint) else None


def _has_camera_changed(profile: Profile, checkpoint: Checkpoint) -> bool:
    """A change of `camera.latency_s` alone does not count."""
    return profile.camera != checkpoint.profile.camera.model_copy(update={"latency_s": profile.camera.latency_s})


class TeacherPolicy(StatefulPolicy):
    """A policy that observes the student's robots through its own `camera`, with no mount error or latency jitter."""

    def __init__(self, actor: Actor, camera: CameraConfig, env: LocomotionEnv, dtype: torch.dtype) -> None:
        super().__init__(actor, self._render_image, env.num_envs, dtype)
        renderer = DepthCamera(camera, env.robot, env.terrains, KernelLauncher(env.device, torch.get_num_threads()))
        self._camera = DelayedCamera(env.profile.model_copy(update={"camera": camera}), renderer, env.kinematics)
        self._env = env
        self._latency_s = min(camera.latency_s, env.profile.randomization.depth_latency_range_s[1])

    def compute_action(self, proprio: Tensor, is_new_frame: bool) -> ActorOutput:
        return super().compute_action(proprio, is_new_frame or self._camera.is_frame_due(self._env.step_count))

    def _render_image(self) -> Tensor:
        episode = self._env.episode
        nominal_episode = replace(
            episode,
            depth_latency_s=torch.full_like(episode.depth_latency_s, self._latency_s),
            camera_pose_error=torch.zeros_like(episode.camera_pose_error),
        )
        nominal_episode.frame_pose = self._camera.compute_delayed_pose(nominal_episode)
        return self._env.normalize_depth(self._camera.render_depth(nominal_episode))


class CameraTransferRunner(OnPolicyRunner):
    """Runs distillation for `train.distillation_steps`, and then PPO. Checkpoints hold the teacher until then.

    Args:
        teacher_camera: The camera that the policy was trained with. The other arguments are `OnPolicyRunner`'s.
    """

    def __init__(
        self,
        profile: Profile,
        backend: Backend,
        teacher_camera: CameraConfig,
        distributed: DistributedContext = SINGLE_PROCESS,
        robot: RobotModel | None = None,
    ) -> None:
        super().__init__(profile, backend, distributed, robot)
        self._teacher_camera = teacher_camera
        self.teacher_policy = TeacherPolicy(copy.deepcopy(self.ema_actor), teacher_camera, self.env, self.policy.dtype)
        self.distillation = Distillation(self.actor_critic, "actor", profile, self.policy.dtype, distributed)
        self.policies[stored_names.TRANSFER_TEACHER_HIDDEN_STATE_KEY] = self.teacher_policy

    def create_checkpoint(self) -> Checkpoint:
        checkpoint = super().create_checkpoint()
        if self.progress.remaining_distillation_steps:
            checkpoint.add_group(stored_names.TRANSFER_TEACHER_GROUP, self.teacher_policy.actor.state_dict())
            checkpoint.add_group(stored_names.TRANSFER_OPTIMIZER_GROUP, self.distillation.get_state())
            checkpoint.teacher_camera = self._teacher_camera
        return checkpoint

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().load_checkpoint(checkpoint)
        group = stored_names.TRANSFER_TEACHER_GROUP if checkpoint.teacher_camera else stored_names.EMA_ACTOR_GROUP
        checkpoint.load_weights(self.teacher_policy.actor, group)
        self.distillation.load_state(checkpoint.get_group(stored_names.TRANSFER_OPTIMIZER_GROUP))
        if _has_camera_changed(self.profile, checkpoint):
            self.progress.remaining_distillation_steps = self.profile.train.distillation_steps

    def _collect_training_data(self, num_steps: int) -> tuple[RolloutStorage, Algorithm]:
        remaining_steps = self.progress.remaining_distillation_steps
        if not remaining_steps:
            return super()._collect_training_data(num_steps)
        remaining_fraction = min(remaining_steps / self.profile.train.distillation_steps, 1)
        self.distillation.learning_rate_scale = _INITIAL_LEARNING_RATE_SCALE * remaining_fraction
        rollout = self.collector.collect_rollout(self.policy, num_steps, self.teacher_policy, record_features=True)
        self.progress.remaining_distillation_steps = max(remaining_steps - self._count_schedule_steps(rollout), 0)
        if not self.progress.remaining_distillation_steps:
            del self.policies[stored_names.TRANSFER_TEACHER_HIDDEN_STATE_KEY]
        return rollout, self.distillation
