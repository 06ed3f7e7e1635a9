"""Helpers for the model tests."""

import torch


def perturb_parameters(module):
    """Add seeded noise to every parameter, so that no bias is 0 and no gain is 1, and return the frozen module."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return module.requires_grad_(False)
