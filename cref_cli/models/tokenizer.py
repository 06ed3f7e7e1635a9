"""The depth tokenizer T, and the interface through which an actor uses any tokenizer."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cref_cli.config.learning import PolicyConfig
from cref_cli.config.registry import register_encoder
from cref_cli.config.schema import CameraConfig
from cref_cli.models.activations import compute_elu
from cref_cli.models.symmetry import SymmetryConstraint, make_mlp_constraints
from cref_cli.robots.symmetry import SignedPermutation, make_identity, make_reversal


class Tokenizer(nn.Module):
    """Converts images to tokens in two stages: `extract_patches` has no parameters, and `forward` is trained.

    A rollout stores the result of the first stage, so that the PPO epochs repeat only the second.

    Attributes:
        token_mirror: How the flattened result of `forward` mirrors.
        pooled_mirror: How the result of `pool_patches` mirrors.
        token_grid_shape: The rows and columns in which the tokens tile the image, or None if that is unknown.
    """

    token_mirror: SignedPermutation
    pooled_mirror: SignedPermutation
    token_grid_shape: tuple[int, int] | None = None

    def extract_patches(self, image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Convert `image`, shape (N, height, width), to the input of `forward`, in `dtype`."""
        raise NotImplementedError

    def forward(self, patches: Tensor) -> Tensor:
        """Return the tokens, shape (..., token_count, token_dim). `patches` may have more leading dimensions."""
        raise NotImplementedError

    def pool_patches(self, patches: Tensor) -> Tensor:
        """Return the mean of each patch, shape (..., patch_count), from which the estimator computes C(D)."""
        return patches.mean(-1).flatten(-2)

    def get_symmetry_constraints(self) -> Iterator[SymmetryConstraint]:
        """Yield the constraints under which a horizontally flipped image changes the tokens by `token_mirror`."""
        raise NotImplementedError


class EdgeFilter(nn.Module):
    """A fixed first layer: the inverse depth of each strip of columns, and its difference between rows.

    In raw depth, a gap is a few percent of the variation that the base's motion causes. Inverse depth is linear over
    any plane, so its row difference is constant on the floor at any pitch, and deviates at every edge and wall.

    Attributes:
        strips: Averages the columns of each strip, shape (width, strip_count). The name is stored in ONNX files.
    """

    strips: Tensor

    def __init__(self, camera: CameraConfig, strip_width: int) -> None:
        super().__init__()
        self._max_range, self._height = camera.max_range, camera.height
        averaging_matrix = torch.eye(camera.width // strip_width).repeat_interleave(strip_width, 0) / strip_width
        self.register_buffer("strips", averaging_matrix, persistent=False)

    def forward(self, depth: Tensor) -> Tensor:
        """Map D, shape (N, height, width), to (N, height, strip_count, 2): about 0 on a floor, and 2 at an edge."""
        with torch.autocast(depth.device.type, enabled=False):
            inverse_depth = ((depth @ self.strips + 0.5) * self._max_range).clamp(min=0.25).reciprocal()
            row_difference = inverse_depth - torch.cat([inverse_depth[:, :1], inverse_depth[:, :-1]], 1)
            return 2 * torch.stack([inverse_depth - 0.8, (row_difference * (0.52 * self._height) - 0.75).tanh()], -1)


@register_encoder("patch")
class PatchTokenizer(Tokenizer):
    """Z = T(D): two convolutions whose strides equal their kernel sizes, then a learned position for each token.

    Such a convolution is a linear map of each patch, and is computed as one: `extract_patches` orders the pixels once
    for each frame, and every later pass is two matrix products. After the edge filter, the position is also a factor of
    about +1 or -1 on each channel, so that uniform attention still preserves the location of an edge.
    """

    def __init__(self, config: PolicyConfig, camera: CameraConfig) -> None:
        super().__init__()
        (patch_height, patch_width), (patch_rows, patch_columns) = config.patch_size, config.patches_per_token
        token_rows = camera.height // (patch_height * patch_rows)
        token_columns = camera.width // (patch_width * patch_columns)
        self.token_grid_shape = (token_rows, token_columns)
        strip_width = math.gcd(config.edge_filter_width, patch_width)
        self.edges = EdgeFilter(camera, strip_width) if config.edge_filter_width else None
        patch_width, channel_count = (patch_width // strip_width, 2) if self.edges else (patch_width, 1)
        self._split_shape = (
            *(token_rows, patch_rows, patch_height),
            *(token_columns, patch_columns, patch_width * channel_count),
        )
        self.first = nn.Linear(patch_height * patch_width * channel_count, config.patch_channels)
        self.second = nn.Linear(patch_rows * patch_columns * config.patch_channels, config.token_dim)
        self.position = nn.Parameter(torch.randn(token_rows * token_columns, config.token_dim) * 0.3)
        self.factor = nn.Parameter(torch.randn_like(self.position).sign()) if self.edges else None

        self._pixel_mirror = make_grid_mirror(patch_height, patch_width) * make_identity(channel_count)
        self._patch_mirror = make_grid_mirror(patch_rows, patch_columns)
        grid_mirror = make_grid_mirror(token_rows, token_columns)
        self.token_mirror = grid_mirror * make_reversal(config.token_dim)
        self.pooled_mirror = grid_mirror * self._patch_mirror

    def extract_patches(self, image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Convert D, shape (N, height, width), to (N, token_count, patches per token, values per patch)."""
        values = self.edges(image) if self.edges else 4 * image
        grouped = values.to(dtype).reshape(-1, *self._split_shape).permute(0, 1, 4, 2, 5, 3, 6)
        return grouped.reshape(len(grouped), len(self.position), -1, self.first.in_features)

    def forward(self, patches: Tensor) -> Tensor:
        tokens = self.second(compute_elu(self.first(patches)).flatten(-2))
        return tokens + self.position if self.factor is None else torch.addcmul(self.position, tokens, self.factor)

    def get_symmetry_constraints(self) -> Iterator[SymmetryConstraint]:
        channel_mirror, output_mirror = make_reversal(self.first.out_features), make_reversal(self.second.out_features)
        yield from ((parameter, self.token_mirror) for parameter in self.parameters(recurse=False))
        yield from make_mlp_constraints(self.first, self._pixel_mirror, channel_mirror)
        yield from make_mlp_constraints(self.second, self._patch_mirror * channel_mirror, output_mirror)


def make_grid_mirror(row_count: int, column_count: int) -> SignedPermutation:
    """Return the permutation that reverses the columns of a flattened row-major grid."""
    return make_identity(row_count) * make_reversal(column_count)
