"""The interface for a user's depth encoder, and its adapter to the actor's `Tokenizer` interface."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from cref_cli.config.learning import PolicyConfig
from cref_cli.config.registry import get_depth_encoder
from cref_cli.config.schema import CameraConfig
from cref_cli.errors import InputError
from cref_cli.models.symmetry import SymmetryConstraint
from cref_cli.models.tokenizer import PatchTokenizer, Tokenizer, make_grid_mirror
from cref_cli.robots.symmetry import make_identity, make_reversal

_POOLED_SHAPE = (6, 8)
"""The rows and columns to which the image is averaged for the velocity estimator."""


class DepthEncoder(nn.Module):
    """The base class of a custom depth encoder. Register a subclass, and select it with `policy.encoder`.

    The actor applies a layer norm to the tokens and attends to them without regard to their order, so a token must
    encode its own position. With `policy.symmetric`, the encoder is applied to the image and to its mirror image.

    `forward` must be deterministic, treat each image independently, and be exportable to ONNX. Batch normalization and
    dropout are rejected, because PPO must reproduce the rollout's outputs from other batches.

    Example:
        >>> @register_encoder("conv")
        ... class ConvEncoder(DepthEncoder):
        ...     def __init__(self, image_shape, token_dim):
        ...         super().__init__(image_shape, token_dim)
        ...         self.conv = nn.Conv2d(1, token_dim, 16, stride=16)
        ...         self.position = nn.Parameter(torch.randn(image_shape[0] // 16 * (image_shape[1] // 16), token_dim))
        ...
        ...     def forward(self, image):
        ...         return self.conv(image[:, None]).flatten(2).transpose(1, 2) + self.position

    Args:
        image_shape: `camera.height` and `camera.width`.
        token_dim: `policy.token_dim`.
    """

    def __init__(self, image_shape: tuple[int, int], token_dim: int) -> None:
        super().__init__()
        self.image_shape, self.token_dim = image_shape, token_dim

    def forward(self, image: Tensor) -> Tensor:
        """Encode a batch of depth images.

        Args:
            image: float32, shape (N, height, width), top row first, without invalid pixels. Values run from -0.5 at
                0 m to 0.5 at `camera.max_range`.

        Returns:
            Shape (N, token_count, token_dim), for any constant token_count.
        """
        raise NotImplementedError("a DepthEncoder subclass must define forward(image)")


class EncoderTokenizer(Tokenizer):
    """Adapts a `DepthEncoder` f. The stored patches are the image itself.

    With `is_symmetric`, the tokens are [f(D); R f(flip(D))], where R reverses the channels. Flipping D then swaps the
    two halves and reverses the channels, whatever f is, so the encoder's parameters need no constraints.
    """

    row_pooling: Tensor
    column_pooling: Tensor

    def __init__(self, encoder: DepthEncoder, token_count: int, is_symmetric: bool) -> None:
        super().__init__()
        self.encoder, self._is_symmetric = encoder, is_symmetric
        # Adaptive pooling is expressed as matrices, because ONNX supports it only for sizes that divide evenly.
        row_pooling, column_pooling = (
            functional.adaptive_avg_pool1d(torch.eye(size), pooled_size)
            for size, pooled_size in zip(encoder.image_shape, _POOLED_SHAPE, strict=True)
        )
        self.register_buffer("row_pooling", row_pooling.T.contiguous(), persistent=False)
        self.register_buffer("column_pooling", column_pooling, persistent=False)
        order_mirror = make_reversal(2 if is_symmetric else 1) * make_identity(token_count)
        self.token_mirror = order_mirror * make_reversal(encoder.token_dim)
        self.pooled_mirror = make_grid_mirror(*_POOLED_SHAPE)

    def extract_patches(self, image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return image.to(dtype, copy=True)

    def forward(self, patches: Tensor) -> Tensor:
        image = patches.float().reshape(-1, *patches.shape[-2:])
        # The encoder gets its own copy, so that an in-place operation cannot modify the stored rollout.
        tokens = self.encoder(image.clone())
        if self._is_symmetric:
            tokens = torch.cat([tokens, self.encoder(image.flip(2)).flip(2)], 1)
        return tokens.reshape(*patches.shape[:-2], *tokens.shape[1:])

    def pool_patches(self, patches: Tensor) -> Tensor:
        return (4 * (self.row_pooling @ patches.float() @ self.column_pooling)).flatten(-2).to(patches.dtype)

    def get_symmetry_constraints(self) -> Iterator[SymmetryConstraint]:
        return iter(())


def build_depth_tokenizer(config: PolicyConfig, camera: CameraConfig) -> Tokenizer:
    """Build the tokenizer that `policy.encoder` selects, with random weights.

    Raises:
        InputError: The encoder is not registered, or does not follow the `DepthEncoder` interface.
    """
    encoder_class = get_depth_encoder(config.encoder)
    if encoder_class is PatchTokenizer:
        return PatchTokenizer(config, camera)
    label = f"policy.encoder = {config.encoder!r}"
    if not (isinstance(encoder_class, type) and issubclass(encoder_class, DepthEncoder)):
        raise InputError(f"{label} is {encoder_class!r}, which is not a subclass of cref_cli.DepthEncoder")
    image_shape, batch_size = (camera.height, camera.width), 2
    try:
        encoder = encoder_class(image_shape, config.token_dim)
        with torch.no_grad():
            tokens = encoder(torch.zeros(batch_size, *image_shape))
    except Exception as error:
        raise InputError(
            f"{label} failed with image_shape = {image_shape} and token_dim = {config.token_dim}: "
            f"{type(error).__name__}: {error}"
        ) from error
    for name, module in encoder.named_modules():
        if isinstance(module, _BatchNorm) or (isinstance(module, _DropoutNd) and module.p > 0):
            raise InputError(
                f"{label} has a {type(module).__name__} layer, {name!r}, whose output PPO cannot reproduce; "
                "remove it, or use LayerNorm or GroupNorm"
            )
    shape = tuple(tokens.shape) if isinstance(tokens, Tensor) else ()
    if len(shape) != 3 or (shape[0], shape[2]) != (batch_size, config.token_dim) or not shape[1]:
        raise InputError(
            f"{label} returned {shape if isinstance(tokens, Tensor) else type(tokens).__name__} for {batch_size} "
            f"images; expected a tensor of shape ({batch_size}, token_count, {config.token_dim})"
        )
    return EncoderTokenizer(encoder, shape[1], config.symmetric)
