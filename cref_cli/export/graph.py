"""The exported computation: one control step, from raw sensor readings to joint targets."""

import torch
from torch import Tensor, nn

from cref_cli.checkpoints.checkpoint import Checkpoint
from cref_cli.checkpoints.stored_names import EMA_ACTOR_GROUP
from cref_cli.config.schema import Profile
from cref_cli.envs.constants import PROCESSOR_STATE_SIZE
from cref_cli.envs.processor import PolicyProcessor
from cref_cli.errors import InputError
from cref_cli.models.actor_critic import build_actor
from cref_cli.models.depth_inpainting import DepthInpainter
from cref_cli.robots.model import RobotModel

MIN_STEPS_AFTER_CHANGE = 1_000_000
"""An export states the robot, camera and command ranges, so the policy must have trained this long with them."""


class ExportablePolicy(nn.Module):
    """A trained actor on the CPU, with the processing of its inputs and outputs.

    Attributes:
        actor: The network. Its parameters are the ONNX initializers named "actor.*".
        profile: The training profile.
        robot: The full robot model that the policy was trained with.
        env_steps: How long the policy was trained.
        state_sizes: The parts of the `state` input: the actor's hidden state, the last action, the processor's state,
            and a checksum of the last depth image.
    """

    def __init__(self, profile: Profile, robot: RobotModel, env_steps: int) -> None:
        super().__init__()
        self.profile, self.robot, self.env_steps = profile, robot, env_steps
        camera = profile.camera
        self.processor = PolicyProcessor(profile, robot, torch.device("cpu"))
        self.actor = build_actor(profile, self.processor)
        self.depth_inpainter = DepthInpainter(camera.height, camera.width, camera.max_range)
        self.state_sizes = [sum(self.actor.hidden_state_sizes), len(robot.leg_joints), PROCESSOR_STATE_SIZE, 1]
        # Zero-mean weights keep the checksum small, so that float32 resolves a small change of the image.
        self.checksum_weights = (torch.arange(camera.height * camera.width) * 2.4).cos()[:, None]
        self.eval().requires_grad_(False)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "ExportablePolicy":
        """Build the checkpoint's moving-average actor, with the checkpoint's own robot model.

        Raises:
            InputError: The depth policy is untrained or has hardly trained with its current camera and command ranges,
                or its encoder is not registered.
        """
        profile, progress = checkpoint.profile, checkpoint.progress
        teacher_steps = profile.policy.teacher_steps
        if teacher_steps and progress.get_stage_steps(profile) <= teacher_steps:
            raise InputError(
                f"this run has trained only its teacher; its depth policy learns after {teacher_steps:,} steps "
                "(policy.teacher_steps)"
            )
        steps_since_change = progress.env_steps - progress.settings_changed_at_step
        if progress.settings_changed_at_step and steps_since_change < MIN_STEPS_AFTER_CHANGE:
            raise InputError(
                f"this policy has had {steps_since_change:,} steps since its robot, camera or command ranges changed, "
                f"and needs {MIN_STEPS_AFTER_CHANGE:,}; continue with cref train --resume"
            )
        policy = cls(profile, checkpoint.robot, progress.env_steps)
        checkpoint.load_weights(policy.actor, EMA_ACTOR_GROUP)
        return policy

    def create_state(self) -> Tensor:
        """Return the `state` input at the start of an episode, shape (1, state_size)."""
        return torch.zeros(1, sum(self.state_sizes))

    def get_weights(self) -> dict[str, Tensor]:
        """Return the actor's parameters and persistent float buffers by ONNX initializer name, without copying."""
        tensors = self.actor.state_dict(prefix="actor.")
        return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}

    def forward(
        self,
        gyro: Tensor,
        gravity: Tensor,
        command: Tensor,
        joint_pos: Tensor,
        joint_vel: Tensor,
        depth: Tensor,
        state: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run one control step for one robot.

        Args:
            gyro: Angular velocity in the base frame (rad/s), shape (1, 3).
            gravity: Unit gravity in the base frame, shape (1, 3).
            command: Forward m/s, left m/s and yaw rad/s, shape (1, 3).
            joint_pos: Leg joint angles (rad), shape (1, num_leg_joints).
            joint_vel: Leg joint velocities (rad/s), shape (1, num_leg_joints).
            depth: Distance along the optical axis (m), 0 for no reading, shape (1, height, width).
            state: `create_state()` at first, then the state returned by the previous step.

        Returns:
            The joint targets (rad), the next state, the estimated linear velocity in the base frame (m/s), and the
            mean of the highway gate. Each has a batch dimension of 1.
        """
        processor, actor = self.processor, self.actor
        hidden_state, last_action, processor_state, last_checksum = state.split(self.state_sizes, -1)
        image = processor.normalize_depth(self.depth_inpainter(depth))
        checksum = image.reshape(1, -1) @ self.checksum_weights
        command, status, processor_state = processor.advance_state(processor_state, command, checksum != last_checksum)
        image_encoding = actor.encode_image(actor.tokenizer.extract_patches(image))
        proprio = processor.build_proprio_obs(status, gyro, gravity, command, joint_pos, joint_vel, last_action)
        output = actor(proprio, image_encoding, hidden_state)
        action = processor.clip_actions(output.action_mean)
        joint_targets = processor.compute_joint_targets(action, joint_pos, joint_vel)
        next_state = torch.cat([output.hidden_state, action, processor_state, checksum], -1)
        return joint_targets, next_state, output.estimated_lin_vel, output.gate.mean(-1, keepdim=True)
