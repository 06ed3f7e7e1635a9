"""Steps an actor through time, for training and evaluation."""

from collections.abc import Callable

import torch
from torch import Tensor

from cref_cli.models.actor import Actor, ActorOutput, ImageEncoding


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context in which matrix products on `device` run in `dtype`, which is float32 or bfloat16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


class StatefulPolicy:
    """An actor with its recurrent state and the encoding of its latest image.

    Args:
        actor: Already on the device of the observations.
        get_image: Returns the current normalized image, shape (num_envs, height, width). It is called only for a new
            frame.
        num_envs: The batch size.
        dtype: The dtype of matrix products: float32 or bfloat16.

    Attributes:
        hidden_state: Shape (num_envs, size).
        patches: The latest image, after `Tokenizer.extract_patches`.
        image_encoding: The encoding of `patches`.
    """

    patches: Tensor
    image_encoding: ImageEncoding

    def __init__(
        self, actor: Actor, get_image: Callable[[], Tensor], num_envs: int, dtype: torch.dtype = torch.float32
    ) -> None:
        self.actor, self.get_image, self.dtype = actor, get_image, dtype
        self.hidden_state = actor.create_hidden_state(num_envs)

    def compute_action(self, proprio: Tensor, is_new_frame: bool) -> ActorOutput:
        """Run the actor for one control step, and advance `hidden_state`.

        Args:
            proprio: Shape (num_envs, proprio_dim).
            is_new_frame: Whether to fetch and encode the image again. The first call always does.
        """
        is_new_frame = is_new_frame or not hasattr(self, "image_encoding")
        if is_new_frame:  # Outside autocast, because `get_image` may render, which needs float32.
            self.patches = self.actor.tokenizer.extract_patches(self.get_image(), self.dtype)
        with autocast(proprio.device, self.dtype):
            if is_new_frame:
                self.image_encoding = self.actor.encode_image(self.patches)
            output: ActorOutput = self.actor(proprio, self.image_encoding, self.hidden_state)
        self.hidden_state = output.hidden_state
        return output

    def reset_hidden_state(self, dones: Tensor) -> None:
        """Zero the hidden state where `dones`, a bool tensor of shape (num_envs,), is True."""
        self.hidden_state = self.hidden_state.masked_fill(dones[:, None], 0.0)
