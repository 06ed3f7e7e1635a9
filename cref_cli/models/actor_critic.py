"""The actor with its asymmetric critic."""

import torch
from torch import Tensor, nn

from cref_cli.config.schema import Profile
from cref_cli.envs.processor import PolicyProcessor
from cref_cli.models.actor import Actor, build_mlp
from cref_cli.models.cref import CrefActor
from cref_cli.models.encoder import build_depth_tokenizer
from cref_cli.models.hpl import HeightTokenizer, HplActor
from cref_cli.models.symmetry import SymmetryConstraint, SymmetryProjector, make_mlp_constraints
from cref_cli.robots.symmetry import SignedPermutation, make_identity, make_reversal

_AUXILIARY_HIDDEN_DIM = 64


def build_actor(profile: Profile, processor: PolicyProcessor) -> Actor:
    """Build the depth actor, with random weights: the network that is evaluated, exported and deployed.

    Raises:
        InputError: `policy.encoder` is not registered, or does not follow the `DepthEncoder` interface.
    """
    actor_class = HplActor if profile.policy.teacher_steps else CrefActor
    tokenizer = build_depth_tokenizer(profile.policy, profile.camera)
    return actor_class(profile, len(processor.proprio_mirror), len(processor.action_mirror), tokenizer)


class ActorCritic(nn.Module):
    """All trained networks, on the processor's device.

    Attributes:
        actor: The depth actor.
        teacher: The height-scan actor of the HPL baseline; otherwise None.
        critic: Maps the critic observation to the value.
        advantage_scale_head: Predicts the log magnitude of the advantage from the critic's last features.
        auxiliary_head: Predicts the return and each of `policy.auxiliary_reward_terms` from the actor's features.
        action_range: The lower and upper bound within which each action changes its joint target.
        symmetry: Keeps the parameters left-right symmetric. It does nothing unless `policy.symmetric` is set.
    """

    def __init__(self, profile: Profile, processor: PolicyProcessor, critic_obs_mirror: SignedPermutation) -> None:
        super().__init__()
        config, proprio_mirror, action_mirror = profile.policy, processor.proprio_mirror, processor.action_mirror
        self.actor = build_actor(profile, processor)
        self.action_range = processor.compute_action_range()
        self.teacher = None
        if config.teacher_steps:
            self.teacher = HplActor(profile, len(proprio_mirror), len(action_mirror), HeightTokenizer())
        hidden_dims = config.critic_hidden_dims
        self.critic = build_mlp([len(critic_obs_mirror), *hidden_dims, 1])
        critic_features_mirror = make_reversal(hidden_dims[-1]) if hidden_dims else critic_obs_mirror
        self.advantage_scale_head = None
        if config.use_advantage_scale_head:
            self.advantage_scale_head = nn.Linear(len(critic_features_mirror), 1)
        actor_features_mirror, auxiliary_dim = self.actor.features_mirror, 1 + len(config.auxiliary_reward_terms)
        self.auxiliary_head = None
        if config.use_auxiliary_head:
            self.auxiliary_head = build_mlp([len(actor_features_mirror), _AUXILIARY_HIDDEN_DIM, auxiliary_dim])
        self.to(processor.device)

        constraints: list[SymmetryConstraint] = []
        if config.symmetric:
            for actor in filter(None, (self.actor, self.teacher)):
                constraints += actor.get_symmetry_constraints(proprio_mirror, action_mirror)
            for head, input_mirror, output_dim in (
                (self.critic, critic_obs_mirror, 1),
                (self.advantage_scale_head, critic_features_mirror, 1),
                (self.auxiliary_head, actor_features_mirror, auxiliary_dim),
            ):
                if head is not None:
                    constraints += make_mlp_constraints(head, input_mirror, make_identity(output_dim))
        self.symmetry = SymmetryProjector(constraints)
        self.symmetry.initialize_parameters()

    def compute_value(self, critic_obs: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate the critic. Its last layer runs in float32, because bfloat16 rounding would exceed the advantages.

        Args:
            critic_obs: Shape (..., critic_obs_dim).

        Returns:
            V(s_t), and the log of the expected magnitude of the normalized advantage, each of shape (...). The
            second is 0 without `advantage_scale_head`.
        """
        features = self.critic[:-1](critic_obs).float()
        with torch.autocast(features.device.type, enabled=False):
            value = self.critic[-1](features)[..., 0]
            if self.advantage_scale_head is None:
                return value, torch.zeros_like(value)
            return value, self.advantage_scale_head(features)[..., 0].clamp(-3, 3)
