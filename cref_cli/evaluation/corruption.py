"""Corruption of depth images in evaluation. Images have shape (num_envs, height, width), in m; 0 is no reading."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from cref_cli.envs.randomization import RandomSampler
from cref_cli.evaluation.protocol import DepthCorruption

DROPOUT_FRACTION = 0.1
NOISE_STD_AT_ONE_METER = 0.01


def add_depth_dropout(depth_m: Tensor, sampler: RandomSampler) -> Tensor:
    """Zero `DROPOUT_FRACTION` of each image, in random regions about 8 pixels across."""
    _, height, width = depth_m.shape
    random_field = sampler.sample_uniform((0, 1), 1, height // 8 + 1, width // 8 + 1)
    random_field = functional.interpolate(random_field, (height, width), mode="bilinear", align_corners=True)[:, 0]
    threshold = random_field.flatten(1).kthvalue(round(DROPOUT_FRACTION * height * width)).values
    return depth_m * (random_field > threshold[:, None, None])


def add_depth_noise(depth_m: Tensor, sampler: RandomSampler) -> Tensor:
    """Add Gaussian noise whose standard deviation grows with the square of the depth, as in a stereo camera."""
    noise = torch.empty_like(depth_m).normal_(generator=sampler.generator)
    return depth_m + NOISE_STD_AT_ONE_METER * depth_m.square() * noise


DEPTH_CORRUPTIONS: dict[DepthCorruption, Callable[[Tensor, RandomSampler], Tensor]] = {
    "dropout": add_depth_dropout,
    "noise": add_depth_noise,
    "blank": lambda depth_m, sampler: torch.zeros_like(depth_m),
}
