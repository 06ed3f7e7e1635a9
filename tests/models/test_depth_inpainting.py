import torch
from hypothesis import given
from hypothesis import strategies as st

from cref_cli.models.depth_inpainting import DepthInpainter

INPAINTER = DepthInpainter(48, 64, 2.0)


@given(st.integers(0, 10**6), st.floats(0, 0.999))
def test_inpainter_with_random_dropout_interpolates_valid_pixels(seed, fraction):
    generator = torch.Generator().manual_seed(seed)
    depth = 0.5 + torch.rand(1, 48, 64, generator=generator)
    invalid_mask = torch.rand(1, 48, 64, generator=generator) < fraction
    invalid_mask[0, 0, 0] = False
    filled = INPAINTER(depth * ~invalid_mask)
    assert torch.equal(filled[~invalid_mask], depth[~invalid_mask])
    assert depth[~invalid_mask].min() - 1e-4 <= filled.min() <= filled.max() <= depth[~invalid_mask].max() + 1e-4


def test_inpainter_with_invalid_values_uses_neighbors_and_clamps_range():
    depth = torch.ones(1, 48, 64)
    depth[:, :, 32:] = 0.5
    depth += torch.linspace(0.9, 0, 48)[:, None]
    expected = depth.clone()
    depth[0, 20:26, 8:14], depth[0, 5, 50], depth[0, 6, 5], depth[0, 40, 40] = 0.0, torch.nan, -1.0, torch.inf
    expected[0, 40, 40] = 2.0
    torch.testing.assert_close(INPAINTER(depth), expected, atol=0.01, rtol=0)
    assert (INPAINTER(torch.zeros(1, 48, 64)) == 2.0).all()
