"""LSTM and GRU over sequences in which episodes may end. The equations and weight layouts are those of torch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

ResetMasks = Sequence[Tensor | None]
"""For each step, shape (N, 1): 0 where an episode starts at that step and 1 elsewhere. None if no episode starts."""


class MaskedLSTM(nn.Module):
    """An LSTM whose state can be zeroed at any step. The input projection of all steps is one matrix product."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.input = nn.Linear(input_dim, 4 * hidden_dim)
        self.hidden = nn.Linear(hidden_dim, 4 * hidden_dim, bias=False)

    def forward(self, inputs: Tensor, hidden_state: Tensor, reset_masks: ResetMasks) -> tuple[Tensor, Tensor]:
        """Run the sequence.

        Args:
            inputs: Shape (T, N, input_dim).
            hidden_state: [h, c], shape (N, 2 * hidden_dim).
            reset_masks: One entry for each step.

        Returns:
            h of each step, shape (T, N, hidden_dim), and the last [h, c].
        """
        h, c = hidden_state.chunk(2, -1)
        outputs = []
        projections, weight = self.input(inputs).float().unbind(0), self.hidden.weight.T
        with torch.autocast(inputs.device.type, enabled=False):
            for projection, mask in zip(projections, reset_masks, strict=True):
                if mask is not None:
                    h, c = h * mask, c * mask
                i, f, g, o = torch.addmm(projection, h, weight).chunk(4, -1)
                c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
                h = o.sigmoid() * c.tanh()
                outputs.append(h)
        return torch.stack(outputs), torch.cat([h, c], -1)


class MaskedGRU(nn.Module):
    """h_t = GRU(f_t, h_t-1). The state is float32 under autocast too, so that small updates are not rounded away."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.input, self.hidden = nn.Linear(input_dim, 3 * hidden_dim), nn.Linear(hidden_dim, 3 * hidden_dim)
        # The update gates start with time constants of 3 to 35 steps: the time since the camera saw the terrain that
        # is now under the feet.
        with torch.no_grad():
            self.input.bias[hidden_dim : 2 * hidden_dim] += 0.5 + 3 * torch.linspace(-1, 1, hidden_dim).abs()

    def forward(self, inputs: Tensor, hidden_state: Tensor, reset_masks: ResetMasks) -> tuple[Tensor, Tensor]:
        """Run the sequence.

        Args:
            inputs: Shape (T, N, input_dim).
            hidden_state: h, shape (N, hidden_dim).
            reset_masks: One entry for each step.

        Returns:
            h of each step, shape (T, N, hidden_dim), and the last h.
        """
        h, outputs, sizes = hidden_state, [], [2 * self.hidden.in_features, self.hidden.in_features]
        projections = self.input(inputs).float().unbind(0)
        with torch.autocast(inputs.device.type, enabled=False):
            for projection, mask in zip(projections, reset_masks, strict=True):
                if mask is not None:
                    h = h * mask
                input_gates, input_candidate = projection.split(sizes, -1)
                hidden_gates, hidden_candidate = self.hidden(h).split(sizes, -1)
                reset_gate, update_gate = (input_gates + hidden_gates).sigmoid().chunk(2, -1)
                h = torch.lerp(torch.addcmul(input_candidate, reset_gate, hidden_candidate).tanh(), h, update_gate)
                outputs.append(h)
        return torch.stack(outputs), h
