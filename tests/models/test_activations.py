import pytest
import torch
from torch.nn import functional

from cref_cli.models.activations import compute_elu


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-7), (torch.bfloat16, 2**-8)])
def test_elu_and_its_gradient_match_torch_in_float64(dtype, tolerance):
    samples = torch.randn(10_000, generator=torch.Generator().manual_seed(0)) * 3
    x = torch.cat([samples, torch.tensor([0.0, -1e-8, 1e-8, -200.0, 200.0])]).to(dtype).requires_grad_()
    reference_x = x.detach().double().requires_grad_()
    actual, expected = compute_elu(x), functional.elu(reference_x)
    actual.sum().backward()
    expected.sum().backward()
    assert actual.dtype == dtype
    torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=0)
    torch.testing.assert_close(x.grad.double(), reference_x.grad, atol=2 * tolerance, rtol=0)


def test_elu_propagates_nan_and_leaves_its_input_unchanged():
    x = torch.tensor([float("nan"), -1.0])
    assert compute_elu(x)[0].isnan()
    assert x[1] == -1.0
