"""The networks of Humanoid Parkour Learning (arXiv:2406.10759), with the layer sizes of the profile's CReF actor."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cref_cli.config.schema import Profile
from cref_cli.models.activations import compute_elu
from cref_cli.models.actor import VELOCITY_SCALE, Actor, ActorOutput, build_mlp
from cref_cli.models.recurrent import MaskedGRU, ResetMasks
from cref_cli.models.symmetry import (
    SymmetryConstraint,
    make_block_constraints,
    make_log_std_constraint,
    make_mlp_constraints,
)
from cref_cli.models.tokenizer import Tokenizer, make_grid_mirror
from cref_cli.robots.symmetry import VECTOR_MIRROR, SignedPermutation, make_identity, make_reversal

HEIGHT_SCAN_SHAPE = (19, 11)
"""The number of longitudinal and lateral points in the teacher's height scan."""
_EMBEDDING_DIM = 32


class HeightTokenizer(Tokenizer):
    """Treats the teacher's whole height scan as one patch, and maps it to one token with an MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = build_mlp([HEIGHT_SCAN_SHAPE[0] * HEIGHT_SCAN_SHAPE[1], 128, 64])
        self.token_mirror, self.pooled_mirror = make_reversal(64), make_identity(1)

    def extract_patches(self, image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return image.to(dtype).reshape(len(image), 1, 1, -1)

    def forward(self, patches: Tensor) -> Tensor:
        return self.layers(patches[..., 0, :])

    def get_symmetry_constraints(self) -> Iterator[SymmetryConstraint]:

        return make_mlp_constraints(self.layers, make_grid_mirror(*HEIGHT_SCAN_SHAPE), self.token_mirror)


class ProprioceptiveEstimator(nn.Module):
    """v = W GRU(o_p). It does not use the image."""

    def __init__(self, proprio_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.gru, self.output = MaskedGRU(proprio_dim, hidden_dim), nn.Linear(hidden_dim, 3)

    def forward(
        self, proprio: Tensor, pooled_patches: Tensor, hidden_state: Tensor, reset_masks: ResetMasks
    ) -> tuple[Tensor, Tensor]:
        """Return the base-frame velocity (m/s), shape (T, N, 3), and the GRU's last state."""
        outputs, hidden_state = self.gru(proprio, hidden_state, reset_masks)
        return self.output(outputs).float(), hidden_state


class HplActor(Actor):
    """a = MLP(GRU([o_p; v; e])), where e embeds the terrain: heights for the teacher, and depth for the student."""

    estimator: ProprioceptiveEstimator

    def __init__(self, profile: Profile, proprio_dim: int, num_actions: int, tokenizer: Tokenizer) -> None:
        super().__init__()
        config = profile.policy
        self.hidden_state_sizes = [config.estimator_hidden_dim, config.rnn_hidden_dim]
        self.tokenizer, self.embedding = tokenizer, nn.Linear(len(tokenizer.token_mirror), _EMBEDDING_DIM)
        self.estimator = ProprioceptiveEstimator(proprio_dim, config.estimator_hidden_dim)
        self.gru = MaskedGRU(proprio_dim + 3 + _EMBEDDING_DIM, config.rnn_hidden_dim)
        features_mirror = make_reversal(config.rnn_hidden_dim)
        self.add_head(features_mirror, [*config.actor_hidden_dims, num_actions], profile.ppo.initial_std)

    def encode_patches(self, patches: Tensor) -> Tensor:
        return self.embedding(compute_elu(self.tokenizer(patches)).flatten(-2))[..., None, :]

    def forward_sequence(
        self,
        proprio: Tensor,
        estimated_lin_vel: Tensor,
        tokens: Tensor,
        gru_hidden_state: Tensor,
        reset_masks: ResetMasks,
    ) -> ActorOutput:
        inputs = torch.cat([proprio, estimated_lin_vel * VELOCITY_SCALE, tokens[..., 0, :]], -1)
        features, gru_hidden_state = self.gru(inputs, gru_hidden_state, reset_masks)
        action_mean = self.head(features).float()
        return ActorOutput(action_mean, gru_hidden_state, estimated_lin_vel, torch.ones_like(features), None, features)

    def copy_teacher_weights(self, teacher: "HplActor") -> None:
        """Copy all of `teacher`'s parameters except those of its terrain encoder."""
        encoder_prefixes = ("tokenizer.", "embedding.")
        weights = {name: value for name, value in teacher.state_dict().items() if not name.startswith(encoder_prefixes)}
        self.load_state_dict(weights, strict=False)

    def get_symmetry_constraints(
        self, proprio_mirror: SignedPermutation, action_mirror: SignedPermutation
    ) -> Iterator[SymmetryConstraint]:
        estimator_mirror, gru_mirror, embedding_mirror = map(make_reversal, (*self.hidden_state_sizes, _EMBEDDING_DIM))
        yield make_log_std_constraint(self.log_std, action_mirror)
        yield from self.tokenizer.get_symmetry_constraints()
        yield from make_mlp_constraints(self.embedding, self.tokenizer.token_mirror, embedding_mirror)
        yield from make_block_constraints(self.estimator.gru.input, proprio_mirror, estimator_mirror)
        yield from make_block_constraints(self.estimator.gru.hidden, estimator_mirror, estimator_mirror)
        yield from make_mlp_constraints(self.estimator.output, estimator_mirror, VECTOR_MIRROR)
        yield from make_block_constraints(self.gru.input, proprio_mirror + VECTOR_MIRROR + embedding_mirror, gru_mirror)
        yield from make_block_constraints(self.gru.hidden, gru_mirror, gru_mirror)
        yield from make_mlp_constraints(self.head, gru_mirror, action_mirror)
