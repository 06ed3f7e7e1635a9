import pytest
import torch
from support import CPU

from cref_cli.envs.randomization import RandomSampler
from cref_cli.evaluation.corruption import add_depth_dropout, add_depth_noise


def test_depth_dropout_zeroes_tenth_of_each_image():
    fractions = (add_depth_dropout(torch.ones(20, 48, 64), RandomSampler(20, 0, CPU)) == 0).float().mean((1, 2))
    torch.testing.assert_close(fractions, torch.full((20,), 0.1), atol=0.002, rtol=0)


def test_depth_noise_grows_with_square_of_depth():
    depth_m = torch.tensor([1.0, 2.0])[:, None, None].repeat(1, 48, 64)
    noise = add_depth_noise(depth_m, RandomSampler(2, 0, CPU)) - depth_m
    assert noise.std((1, 2)).tolist() == pytest.approx([0.01, 0.04], rel=0.05)
