"""Left-right symmetry by weight tying.

Mirroring reverses the channels of every hidden vector. A layer y = W x then commutes with the mirror when
W = M_y W M_x, and so does every activation, gate and layer norm. Keeping each weight in that subspace makes the
policy exactly symmetric. It is as sample-efficient as mirroring every sample, at no cost in the forward pass.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from cref_cli.robots.symmetry import SignedPermutation, make_identity, make_reversal

SymmetryConstraint = tuple[Tensor, SignedPermutation]
"""A parameter, and the signed permutation of its flattened entries under which it must be invariant."""


class SymmetryProjector:
    """Projects parameters, or their gradients, onto the symmetric subspace."""

    def __init__(self, constraints: Sequence[SymmetryConstraint]) -> None:
        self._constraints = [
            (parameter, torch.tensor(mirror.indices, device=parameter.device), parameter.new_tensor(mirror.signs))
            for parameter, mirror in constraints
        ]

    @torch.no_grad()
    def initialize_parameters(self) -> None:
        """Copy one entry of each tied pair to the other. Unlike a projection, this keeps the initial variance."""
        for parameter, indices, signs in self._constraints:
            values = parameter.view(-1)
            is_second_of_pair = indices < torch.arange(len(indices), device=indices.device)
            values.copy_(torch.where(is_second_of_pair, values[indices] * signs, values))
        self.project_parameters()

    @torch.no_grad()
    def project_parameters(self) -> None:
        """Replace each parameter by the mean of itself and its mirror image."""
        for parameter, indices, signs in self._constraints:
            _symmetrize_(parameter, indices, signs)

    @torch.no_grad()
    def project_gradients(self) -> None:
        """Replace each gradient by the mean of itself and its mirror image."""
        for parameter, indices, signs in self._constraints:
            if parameter.grad is not None:
                _symmetrize_(parameter.grad, indices, signs)


def _symmetrize_(tensor: Tensor, indices: Tensor, signs: Tensor) -> None:
    tensor.lerp_(tensor.take(indices).mul_(signs).view_as(tensor), 0.5)


def make_log_std_constraint(log_std: Tensor, action_mirror: SignedPermutation) -> SymmetryConstraint:
    """Tie the exploration noise of each left joint to that of its right counterpart."""
    return log_std, SignedPermutation(action_mirror.indices, make_identity(len(action_mirror)).signs)


def make_block_constraints(
    layer: nn.Module, input_mirror: SignedPermutation, output_mirror: SignedPermutation
) -> Iterator[SymmetryConstraint]:
    """Yield the constraints of a linear layer or layer norm whose input and output are sequences of equal blocks.

    Args:
        layer: For example the stacked gates of a recurrent cell.
        input_mirror: How one block of the input mirrors.
        output_mirror: How one block of the output mirrors.
    """
    for parameter in layer.parameters():
        mirror = make_identity(len(parameter) // len(output_mirror)) * output_mirror
        if parameter.dim() == 2:
            mirror = mirror * (make_identity(parameter.shape[1] // len(input_mirror)) * input_mirror)
        yield parameter, mirror


def make_mlp_constraints(
    network: nn.Module, input_mirror: SignedPermutation, output_mirror: SignedPermutation
) -> Iterator[SymmetryConstraint]:
    """Yield the constraints of a linear layer or an MLP, given how its input and its output mirror."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    mirrors = [input_mirror, *(make_reversal(layer.out_features) for layer in layers[:-1]), output_mirror]
    for layer, (column_mirror, row_mirror) in zip(layers, pairwise(mirrors), strict=True):
        yield layer.weight, row_mirror * column_mirror
        if layer.bias is not None:
            yield layer.bias, row_mirror
