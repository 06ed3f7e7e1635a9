import pytest
import torch
from models.helpers import perturb_parameters
from torch import nn

from cref_cli.models.recurrent import MaskedGRU, MaskedLSTM


@pytest.mark.parametrize(("module_class", "cell_class"), [(MaskedGRU, nn.GRUCell), (MaskedLSTM, nn.LSTMCell)])
def test_masked_rnn_with_resets_matches_torch_cell(module_class, cell_class):
    module, reference = perturb_parameters(module_class(5, 6)), cell_class(5, 6).requires_grad_(False)
    reference.weight_ih.copy_(module.input.weight), reference.bias_ih.copy_(module.input.bias)
    reference.weight_hh.copy_(module.hidden.weight)
    reference.bias_hh.copy_(0.0 if module.hidden.bias is None else module.hidden.bias)
    is_lstm = isinstance(module, MaskedLSTM)
    x = torch.randn(9, 4, 5)
    state = torch.randn(4, 12 if is_lstm else 6)
    reset_masks = (torch.rand(9, 4, 1) > 0.3).float()
    outputs, last = module(x, state, list(reset_masks))
    for step in range(9):
        state = state * reset_masks[step]
        state = torch.cat(reference(x[step], state.chunk(2, 1)), 1) if is_lstm else reference(x[step], state)
        torch.testing.assert_close(outputs[step], state[:, :6])
    torch.testing.assert_close(last, state)
