import torch

from cref_cli.algorithms.distributed import SINGLE_PROCESS
from cref_cli.algorithms.whitening import compute_whitening_matrices


def test_whitening_matrix_is_root_of_damped_inverse_second_moment():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(6, 4), torch.randn(50, 6) * torch.tensor([9.0, 1, 1, 1, 0.1, 0]) + 2
    matrix = compute_whitening_matrices(layer, lambda: layer(inputs), 5.0, SINGLE_PROCESS)[layer.weight]
    moment = inputs.T @ inputs / 50
    torch.testing.assert_close(matrix @ matrix.T, (torch.eye(6) + 5 * moment / moment.diagonal().mean()).inverse())
