"""ELU, computed from exp on a CPU, where torch's own kernel calls expm1 and takes up to ten times as long.

The result differs from torch's by rounding alone. A GPU, a compiled graph and an export use torch's operator.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _ExponentialELU(torch.autograd.Function):
    """y = max(x, exp(min(x, 0)) - 1). The gradient is torch's own, which needs only y."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y = x.clamp(max=0).exp_().sub_(1).clamp_(min=x)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *context.saved_tensors)


def compute_elu(x: Tensor) -> Tensor:
    """Return x where it is positive, and exp(x) - 1 elsewhere."""
    if x.is_cpu and not torch.jit.is_tracing() and not torch.compiler.is_compiling():
        return _ExponentialELU.apply(x)
    return functional.elu(x)


class ELU(nn.Module):
    """`compute_elu` as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        """Return a tensor with the shape of `x`."""
        return compute_elu(x)
