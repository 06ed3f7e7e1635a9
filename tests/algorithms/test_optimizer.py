import pytest
import torch
from support import make_test_profile
from torch import nn

from cref_cli.algorithms.optimizer import MuonAdamOptimizer


@pytest.fixture(scope="module")
def config():
    return make_test_profile().ppo


def test_whitened_step_equals_plain_step_on_whitened_inputs(config):
    torch.manual_seed(0)
    inputs, matrix = torch.randn(64, 32), torch.eye(32) + 0.1 * torch.randn(32, 32)
    whitened_layer, reference_layer = nn.Linear(32, 40), nn.Linear(32, 40)
    whitened_layer.load_state_dict({"weight": reference_layer.weight @ matrix.T, "bias": reference_layer.bias})
    cases = (whitened_layer, inputs, {"weight": matrix}), (reference_layer, inputs @ matrix, {})
    for layer, layer_inputs, matrices in cases:
        optimizer = MuonAdamOptimizer(layer.named_parameters(), config, torch.float32)
        optimizer.set_whitening_matrices(matrices)
        for _ in range(3):
            layer(layer_inputs).square().mean().backward()
            optimizer.step(0.01)
    torch.testing.assert_close(whitened_layer(inputs), reference_layer(inputs @ matrix), atol=1e-4, rtol=0)


def test_convolution_weight_uses_full_learning_rate_unlike_its_bias(config):
    torch.manual_seed(0)
    layer = nn.Conv2d(1, 4, 3)
    initial_weight, initial_bias = layer.weight.clone(), layer.bias.clone()
    layer(torch.randn(2, 1, 5, 5)).square().mean().backward()
    MuonAdamOptimizer(layer.named_parameters(), config, torch.float32).step(0.01, bias_learning_rate_scale=0.1)
    # Adam's first step has the size of the learning rate.
    assert (layer.weight - initial_weight).abs().max().item() == pytest.approx(0.01, rel=1e-3)
    assert (layer.bias - initial_bias).abs().max().item() == pytest.approx(0.001, rel=1e-3)


def test_step_without_gradient_leaves_parameter_unchanged(config):
    frozen_layer, trained_layer = nn.Linear(32, 32, bias=False).requires_grad_(False), nn.Linear(32, 32, bias=False)
    network = nn.Sequential(frozen_layer, trained_layer)
    initial_weights = [parameter.clone() for parameter in network.parameters()]
    network(torch.randn(4, 32)).square().mean().backward()
    assert MuonAdamOptimizer(network.named_parameters(), config, torch.float32).step(0.01)
    assert list(map(torch.equal, network.parameters(), initial_weights)) == [True, False]
