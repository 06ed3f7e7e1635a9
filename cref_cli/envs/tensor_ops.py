"""Tensor operations that never synchronize the host with the device."""

import torch
from torch import Tensor

_MAX_VALID_MAGNITUDE = 1e6


def assign_masked_(target: Tensor, mask: Tensor, value: Tensor | float) -> None:
    """Do `target[mask] = value[mask]`. The bool `mask` has the leading dimensions of `target`; `value` broadcasts."""
    mask = mask.view(*mask.shape, *[1] * (target.dim() - mask.dim()))
    if isinstance(value, Tensor):
        torch.where(mask, value, target, out=target)
    else:
        target.masked_fill_(mask, value)


def rotate_to_yaw_frame(vector_w: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor]:
    """Return the forward and left components of `vector_w`, shape (..., 2 or more), in the frame at `yaw` (rad)."""
    cos, sin = yaw.cos(), yaw.sin()
    return cos * vector_w[..., 0] + sin * vector_w[..., 1], cos * vector_w[..., 1] - sin * vector_w[..., 0]


def is_diverged(values: Tensor) -> Tensor:
    """Return True for each element that is NaN or has a magnitude of 1e6 or more."""
    return ~(values.abs() < _MAX_VALID_MAGNITUDE)
