"""Fills the invalid pixels of a depth image."""

import torch
from torch import Tensor, nn


class DepthInpainter(nn.Module):
    """Replaces each invalid pixel by an inverse-distance-weighted mean of the valid ones.

    A raw 0 would resemble a wall, and the maximum range a gap. Floors and stairs change little along a row and much
    between rows, so the pixel's own row has 1000 times the weight of the next.

    Attributes:
        across: The weights between columns, shape (width, width). The name is stored in ONNX files.
        down: The weights between rows, shape (height, height). The name is stored in ONNX files.
    """

    across: Tensor
    down: Tensor

    def __init__(self, height: int, width: int, max_range: float) -> None:
        super().__init__()
        self.max_range = max_range
        row_distances, column_distances = (
            (torch.arange(size) - torch.arange(size)[:, None]).abs().float() for size in (height, width)
        )
        self.register_buffer("across", column_distances.clamp(min=1) ** -4, persistent=False)
        self.register_buffer("down", torch.where(row_distances == 0, 1.0, 1e-3 * row_distances**-6), persistent=False)

    def forward(self, depth_m: Tensor) -> Tensor:
        """Fill `depth_m`, shape (N, height, width), where it is not positive or is NaN, and clamp it to `max_range`."""
        is_valid = depth_m > 0
        valid_depth = torch.where(is_valid, depth_m.clamp(max=self.max_range), 0.0)
        weighted_sum, total_weight = (self.down @ image @ self.across for image in (valid_depth, is_valid.float()))
        filled = torch.where(total_weight > 0, weighted_sum / total_weight.clamp(min=1e-30), self.max_range)
        return torch.where(is_valid, valid_depth, filled)
