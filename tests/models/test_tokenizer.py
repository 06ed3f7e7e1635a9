import math

import pytest
import torch
from models.helpers import perturb_parameters
from support import make_test_profile
from torch.nn import functional

from cref_cli.models.tokenizer import EdgeFilter, PatchTokenizer


@pytest.mark.parametrize("overrides", [(), ("policy.patch_size=[4, 4]", "policy.patches_per_token=[3, 2]")])
def test_patch_tokenizer_without_edge_filter_equals_two_convolutions(overrides):
    profile = make_test_profile("policy.edge_filter_width=0", *overrides)
    config, tokenizer = profile.policy, perturb_parameters(PatchTokenizer(profile.policy, profile.camera))
    depth = torch.rand(3, 48, 64) - 0.5
    first = tokenizer.first.weight.view(-1, 1, *config.patch_size)
    second = tokenizer.second.weight.view(config.token_dim, *config.patches_per_token, -1).permute(0, 3, 1, 2)
    hidden = functional.elu(functional.conv2d(4 * depth[:, None], first, tokenizer.first.bias, config.patch_size))
    reference = functional.conv2d(hidden, second, tokenizer.second.bias, config.patches_per_token).flatten(2).mT
    torch.testing.assert_close(
        tokenizer(tokenizer.extract_patches(depth)), reference + tokenizer.position, atol=1e-4, rtol=0
    )


def test_patch_tokenizer_with_edge_filter_equals_convolutions_with_position_factor():
    profile = make_test_profile(
        "policy.edge_filter_width=8", "policy.patch_size=[4, 16]", "policy.patches_per_token=[1, 4]"
    )
    tokenizer, depth = perturb_parameters(PatchTokenizer(profile.policy, profile.camera)), torch.rand(3, 48, 64) - 0.5
    first = tokenizer.first.weight.view(-1, 4, 2, 2).permute(0, 3, 1, 2)
    second = tokenizer.second.weight.view(profile.policy.token_dim, 1, 4, -1).permute(0, 3, 1, 2)
    hidden = functional.conv2d(tokenizer.edges(depth).permute(0, 3, 1, 2), first, tokenizer.first.bias, (4, 2))
    reference = functional.conv2d(functional.elu(hidden), second, tokenizer.second.bias, (1, 4)).flatten(2).mT
    expected = reference * tokenizer.factor + tokenizer.position
    torch.testing.assert_close(tokenizer(tokenizer.extract_patches(depth)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pitch", [0.3, 0.45, 0.6])
def test_edge_filter_at_any_pitch_separates_gap_from_floor(pitch):
    camera = make_test_profile().camera
    down = (torch.arange(48) - 23.5) / camera.focal_lengths[1]
    forward, descent = math.cos(pitch) - down * math.sin(pitch), math.sin(pitch) + down * math.cos(pitch)
    floor = (0.72 / descent.clamp(min=1e-6)).clamp(max=camera.max_range)
    in_gap = (floor * forward > 0.8) & (floor * forward < 0.95)
    images = torch.stack([floor, torch.where(in_gap, 0.95 / forward, floor)])[..., None].expand(-1, -1, 64)
    on_floor, with_gap = EdgeFilter(camera, 8)(images / camera.max_range - 0.5)[..., 1]
    assert on_floor[22:].abs().max() < 0.25
    assert with_gap[in_gap].min() < -1.2 and with_gap.max() > 1.5
