"""Gradient preconditioning by the second moment of each linear layer's input: the input factor of K-FAC.

A few directions hold most of the variance of a layer's input. Gradient noise along them uses up the KL budget of an
update, so low-variance directions, such as the position of an edge, are learned slowly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cref_cli.algorithms.distributed import DistributedContext
from cref_cli.models.fusion import CrossModalAttention

_MAX_SAMPLE_COUNT = 2400


@torch.no_grad()
def compute_whitening_matrices(
    network: nn.Module, run_forward: Callable[[], Any], strength: float, distributed: DistributedContext
) -> dict[Tensor, Tensor]:
    """Compute P with P P^T = (I + strength A / mean(diag A))^-1, where A is the second moment of a layer's input.

    Args:
        network: The module whose linear layers are measured.
        run_forward: Runs `network` on a batch. Layers that it does not call get no matrix.
        strength: 0 gives the identity.
        distributed: The ranks over which A is averaged.

    Returns:
        For each layer's weight, P with shape (in_features, in_features).
    """
    inputs_by_weight: dict[Tensor, list[Tensor]] = {}

    def record_inputs(module: nn.Linear | CrossModalAttention, args: tuple[Tensor, ...]) -> None:
        layer_inputs = {module: args[0]} if isinstance(module, nn.Linear) else module.compute_layer_inputs(*args)
        for layer, layer_input in layer_inputs.items():
            inputs_by_weight.setdefault(layer.weight, []).append(layer_input.reshape(-1, layer.in_features))

    modules = (module for module in network.modules() if isinstance(module, nn.Linear | CrossModalAttention))
    hooks = [module.register_forward_pre_hook(record_inputs) for module in modules]
    try:
        run_forward()
    finally:
        for hook in hooks:
            hook.remove()
    moments = [_compute_second_moment(torch.cat(inputs)) for inputs in inputs_by_weight.values()]
    distributed.all_reduce_mean(moments)
    return {
        weight: _compute_inverse_root(moment, strength)
        for weight, moment in zip(inputs_by_weight, moments, strict=True)
    }


def _compute_second_moment(inputs: Tensor) -> Tensor:
    """Return X^T X for evenly spaced rows X of `inputs`. The scale cancels in `_compute_inverse_root`."""
    samples = inputs[:: 1 + len(inputs) // _MAX_SAMPLE_COUNT].float()
    return samples.T @ samples


def _compute_inverse_root(moment: Tensor, strength: float) -> Tensor:
    identity = torch.eye(len(moment), device=moment.device)
    lower = torch.linalg.cholesky_ex(identity + moment * (strength / moment.diagonal().mean().clamp(min=1e-12))).L
    return torch.linalg.solve_triangular(lower, identity, upper=False).T.contiguous()
