"""The CReF actor, in the paper's order."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cref_cli.config.schema import Profile
from cref_cli.models.actor import VELOCITY_SCALE, Actor, ActorOutput, build_mlp
from cref_cli.models.fusion import (
    CrossModalAttention,
    GatedResidualFusion,
    HighwayGate,
    NoHighway,
    PooledTokens,
    ResidualFusion,
)
from cref_cli.models.recurrent import MaskedGRU, MaskedLSTM, ResetMasks
from cref_cli.models.symmetry import (
    SymmetryConstraint,
    make_block_constraints,
    make_log_std_constraint,
    make_mlp_constraints,
)
from cref_cli.models.tokenizer import Tokenizer
from cref_cli.robots.symmetry import VECTOR_MIRROR, SignedPermutation, make_reversal


class VelocityEstimator(nn.Module):
    """v = LSTM([o_p; C(D)]), trained only by an L2 loss against the true velocity."""

    def __init__(self, proprio_dim: int, patch_count: int, depth_latent_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.compression = nn.Linear(patch_count, depth_latent_dim)
        self.lstm = MaskedLSTM(proprio_dim + depth_latent_dim, hidden_dim)
        self.output = nn.Linear(hidden_dim, 3)

    def forward(
        self, proprio: Tensor, pooled_patches: Tensor, hidden_state: Tensor, reset_masks: ResetMasks
    ) -> tuple[Tensor, Tensor]:
        """Return the base-frame velocity (m/s), shape (T, N, 3), and the LSTM's last state."""
        inputs = torch.cat([proprio, self.compression(pooled_patches)], -1)
        outputs, hidden_state = self.lstm(inputs, hidden_state, reset_masks)
        return self.output(outputs).float(), hidden_state


class CrefActor(Actor):
    """Its hidden state is [LSTM h, LSTM c, GRU h]. The profile can ablate each of the paper's three blocks."""

    estimator: VelocityEstimator

    def __init__(self, profile: Profile, proprio_dim: int, num_actions: int, tokenizer: Tokenizer) -> None:
        super().__init__()
        self._config = config = profile.policy
        token_dim, rnn_hidden_dim = config.token_dim, config.rnn_hidden_dim
        self.hidden_state_sizes = [2 * config.estimator_hidden_dim, rnn_hidden_dim]
        self.tokenizer = tokenizer
        self.estimator = VelocityEstimator(
            proprio_dim, len(tokenizer.pooled_mirror), config.depth_latent_dim, config.estimator_hidden_dim
        )
        self.proprio_tokenizer = build_mlp([proprio_dim + 3, config.proprio_hidden_dim, token_dim])
        self.attention = (
            CrossModalAttention(token_dim, config.num_attention_heads)
            if config.cross_attention
            else PooledTokens(token_dim)
        )
        self.fusion = (GatedResidualFusion if config.gated_fusion else ResidualFusion)(2 * token_dim)
        self.gru = MaskedGRU(2 * token_dim, rnn_hidden_dim)
        self.highway = (HighwayGate if config.highway else NoHighway)(2 * token_dim, rnn_hidden_dim)
        features_mirror = make_reversal(token_dim) + make_reversal(token_dim)
        self.add_head(features_mirror, [*config.actor_hidden_dims, num_actions], profile.ppo.initial_std)

    def encode_patches(self, patches: Tensor) -> Tensor:
        """E = LN(T(D)). It is cast to the compute dtype here, once for all the steps that use the image."""
        return self.attention.token_norm(self.tokenizer(patches)).to(patches.dtype)

    def forward_sequence(
        self,
        proprio: Tensor,
        estimated_lin_vel: Tensor,
        tokens: Tensor,
        gru_hidden_state: Tensor,
        reset_masks: ResetMasks,
    ) -> ActorOutput:
        proprio_token = self.proprio_tokenizer(torch.cat([proprio, estimated_lin_vel * VELOCITY_SCALE], -1))
        depth_token, attention = self.attention(proprio_token, tokens)
        fused = self.fusion(torch.cat([proprio_token, depth_token], -1))
        gru_outputs, gru_hidden_state = self.gru(fused, gru_hidden_state, reset_masks)
        features, gate = self.highway(gru_outputs, fused)
        return ActorOutput(self.head(features).float(), gru_hidden_state, estimated_lin_vel, gate, attention, features)

    def get_symmetry_constraints(
        self, proprio_mirror: SignedPermutation, action_mirror: SignedPermutation
    ) -> Iterator[SymmetryConstraint]:
        config, estimator = self._config, self.estimator
        token_mirror, gru_mirror = make_reversal(config.token_dim), make_reversal(config.rnn_hidden_dim)
        lstm_mirror, latent_mirror = make_reversal(config.estimator_hidden_dim), make_reversal(config.depth_latent_dim)
        fused_mirror = token_mirror + token_mirror
        yield make_log_std_constraint(self.log_std, action_mirror)
        yield from self.tokenizer.get_symmetry_constraints()
        yield from make_mlp_constraints(estimator.compression, self.tokenizer.pooled_mirror, latent_mirror)
        yield from make_block_constraints(estimator.lstm.input, proprio_mirror + latent_mirror, lstm_mirror)
        yield from make_block_constraints(estimator.lstm.hidden, lstm_mirror, lstm_mirror)
        yield from make_mlp_constraints(estimator.output, lstm_mirror, VECTOR_MIRROR)
        yield from make_mlp_constraints(self.proprio_tokenizer, proprio_mirror + VECTOR_MIRROR, token_mirror)
        yield from make_block_constraints(self.gru.input, fused_mirror, gru_mirror)
        yield from make_block_constraints(self.gru.hidden, gru_mirror, gru_mirror)
        yield from make_mlp_constraints(self.highway.recurrent, gru_mirror, fused_mirror)
        yield from make_mlp_constraints(self.head, fused_mirror, action_mirror)
        gates = [self.highway.gate] if isinstance(self.highway, HighwayGate) else []
        for layer in (*self.attention.children(), *self.fusion.children(), *gates):
            yield from make_block_constraints(layer, token_mirror, token_mirror)
