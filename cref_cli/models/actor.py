"""The base class of actors: a velocity estimator, an image tokenizer and a recurrent controller.

Sequences have shape (T, N, ...): steps, then environments. The attribute names of an actor's modules and parameters
are stored in checkpoints and as ONNX initializer names, so they must not change.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cref_cli.models.activations import ELU
from cref_cli.models.recurrent import ResetMasks
from cref_cli.models.symmetry import SymmetryConstraint
from cref_cli.models.tokenizer import Tokenizer
from cref_cli.robots.symmetry import SignedPermutation

VELOCITY_SCALE = 2.0
"""Scales the velocity estimate (m/s) to about unit size as a network input."""


def build_mlp(layer_sizes: Sequence[int]) -> nn.Sequential:
    """Build linear layers with ELU between them. `layer_sizes` includes the input and output sizes."""
    layers = [layer for sizes in pairwise(layer_sizes) for layer in (nn.Linear(*sizes), ELU())]
    return nn.Sequential(*layers[:-1])


class ImageEncoding(NamedTuple):
    """An image, encoded once for all the control steps that use it."""

    tokens: Tensor
    """Shape (..., token_count, token_dim)."""
    pooled_patches: Tensor
    """The estimator's low-resolution input, shape (..., patch_count)."""


class ActorOutput(NamedTuple):
    """The result of one step, with leading shape (N,), or of a sequence, with leading shape (T, N)."""

    action_mean: Tensor
    """Shape (..., num_actions)."""
    hidden_state: Tensor
    """The recurrent state after the last step, shape (N, size)."""
    estimated_lin_vel: Tensor
    """The estimated base velocity in the base frame (m/s), shape (..., 3)."""
    gate: Tensor
    """The highway gate beta of each channel. It is 1 in an actor without a gate."""
    attention: Tensor | None
    """Shape (..., num_heads, token_count), or None in an actor without attention."""
    features: Tensor
    """The input of the action head."""


class Actor(nn.Module):
    """Maps proprioception and an image to actions.

    Attributes:
        tokenizer: Converts an image to tokens.
        estimator: Maps (proprio, pooled_patches, hidden_state, reset_masks) to the velocity and its last state.
        hidden_state_sizes: The sizes of the hidden state's two parts: the estimator's, then the GRU's.
    """

    tokenizer: Tokenizer
    estimator: nn.Module
    hidden_state_sizes: list[int]

    def add_head(self, features_mirror: SignedPermutation, layer_sizes: Sequence[int], initial_std: float) -> None:
        """Add the action head, whose initial output is near zero, and the exploration noise's `log_std`.

        Args:
            features_mirror: How the head's input mirrors. Its length is the input size.
            layer_sizes: The hidden sizes, then the number of actions.
            initial_std: The initial standard deviation of each action.
        """
        self.features_mirror, self.head = features_mirror, build_mlp([len(features_mirror), *layer_sizes])
        self.log_std = nn.Parameter(torch.full((layer_sizes[-1],), initial_std).log())
        with torch.no_grad():
            for parameter in self.head[-1].parameters():
                parameter.mul_(0.1)

    def encode_patches(self, patches: Tensor) -> Tensor:
        """Convert the result of `tokenizer.extract_patches` to tokens, shape (..., token_count, token_dim)."""
        raise NotImplementedError

    def forward_sequence(
        self,
        proprio: Tensor,
        estimated_lin_vel: Tensor,
        tokens: Tensor,
        gru_hidden_state: Tensor,
        reset_masks: ResetMasks,
    ) -> ActorOutput:
        """Run every layer after the velocity estimator over a sequence.

        Args:
            proprio: Shape (T, N, proprio_dim).
            estimated_lin_vel: The estimator's output (m/s), shape (T, N, 3).
            tokens: From `encode_patches`, shape (T, N, token_count, token_dim).
            gru_hidden_state: The GRU's state before the first step, shape (N, rnn_hidden_dim).
            reset_masks: One entry for each step.

        Returns:
            The outputs of all steps. Its `hidden_state` is only the GRU's.
        """
        raise NotImplementedError

    def get_symmetry_constraints(
        self, proprio_mirror: SignedPermutation, action_mirror: SignedPermutation
    ) -> Iterator[SymmetryConstraint]:
        """Yield the constraints under which mirrored inputs give mirrored actions."""
        raise NotImplementedError

    def create_hidden_state(self, num_envs: int) -> Tensor:
        """Return the hidden state at the start of an episode: zeros of shape (num_envs, size)."""
        return self.log_std.new_zeros(num_envs, sum(self.hidden_state_sizes))

    def encode_image(self, patches: Tensor) -> ImageEncoding:
        """Encode one image for each environment, from the result of `tokenizer.extract_patches`."""
        return ImageEncoding(self.encode_patches(patches), self.tokenizer.pool_patches(patches))

    def forward(self, proprio: Tensor, image_encoding: ImageEncoding, hidden_state: Tensor) -> ActorOutput:
        """Run one step.

        Args:
            proprio: Shape (N, proprio_dim).
            image_encoding: From `encode_image`.
            hidden_state: From `create_hidden_state` or the previous step's output.
        """
        estimator_state, gru_hidden_state = hidden_state.split(self.hidden_state_sizes, -1)
        lin_vel, estimator_state = self.estimator(
            proprio[None], image_encoding.pooled_patches[None], estimator_state, [None]
        )
        output = self.forward_sequence(proprio[None], lin_vel, image_encoding.tokens[None], gru_hidden_state, [None])
        hidden_state = torch.cat([estimator_state, output.hidden_state], -1)
        attention = None if output.attention is None else output.attention[0]
        return ActorOutput(
            output.action_mean[0], hidden_state, lin_vel[0], output.gate[0], attention, output.features[0]
        )
