"""Cross-modal attention, gated residual fusion and the highway gate, each followed by its ablation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cref_cli.models.activations import compute_elu


@torch.no_grad()
def _scale_initial_weights(*layers: nn.Linear) -> None:
    """Compensate for the mean over tokens, which attenuates each token more than PPO's small steps can recover."""
    for layer in layers:
        layer.weight *= 2.5


class CrossModalAttention(nn.Module):
    """e_d = MHA(Q, K, V) with Q = LN(e_p) W_q, K = E W_k and V = E W_v, where E = LN(Z).

    There is one query, so W_k is applied to it and W_v after the weighted sum, instead of to every token:
    Q_h K_h^T = (Q_h W_k,h^T) E^T, and A_h V_h W_o,h = (A_h E) (W_v,h W_o,h).
    """

    def __init__(self, token_dim: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.query_norm, self.token_norm = nn.LayerNorm(token_dim), nn.LayerNorm(token_dim)
        self.query, self.key, self.value = (nn.Linear(token_dim, token_dim, bias=False) for _ in range(3))
        self.output = nn.Linear(token_dim, token_dim)
        _scale_initial_weights(self.value, self.output)

    def forward(self, proprio_token: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Map e_p (..., d) and E (..., token_count, d) to e_d (..., d) and A (..., num_heads, token_count)."""
        query, key, value, output = (
            weight.unflatten(0, (self.num_heads, -1))
            for weight in (self.query.weight, self.key.weight, self.value.weight, self.output.weight.T)
        )
        query_key_weight = (key.transpose(-1, -2) @ query).flatten(0, 1) * key.shape[1] ** -0.5
        value_output_weight = (value.transpose(-1, -2) @ output).flatten(0, 1).T
        queries = functional.linear(self.query_norm(proprio_token), query_key_weight)
        logits = tokens @ queries.unflatten(-1, (self.num_heads, -1)).transpose(-1, -2)
        # There are too few tokens to fill a vector register, so the softmax runs along the first axis.
        last_axis = tokens.dim() - 1  # The ONNX exporter accepts no negative axis here.
        weights = logits.movedim(last_axis - 1, 0).softmax(0).movedim(0, last_axis)
        return functional.linear((weights @ tokens).flatten(-2), value_output_weight, self.output.bias), weights

    def compute_layer_inputs(self, proprio_token: Tensor, tokens: Tensor) -> dict[nn.Linear, Tensor]:
        """Return each projection's input in the unfolded formula, for whitening.

        The keys' input is centered, because the softmax is invariant to a shift of all keys.
        """
        mixed_tokens = self.forward(proprio_token, tokens)[1] @ tokens
        values = torch.einsum("...hd,hvd->...hv", mixed_tokens, self.value.weight.unflatten(0, (self.num_heads, -1)))
        return {
            self.query: self.query_norm(proprio_token),
            self.key: tokens - tokens.mean(-2, keepdim=True),
            self.value: mixed_tokens,
            self.output: values.flatten(-2),
        }


class PooledTokens(nn.Module):
    """e_d = W_o W_v mean(E) + b: attention with uniform weights, so that proprioception cannot select tokens."""

    def __init__(self, token_dim: int) -> None:
        super().__init__()
        self.token_norm = nn.LayerNorm(token_dim)
        self.value, self.output = nn.Linear(token_dim, token_dim, bias=False), nn.Linear(token_dim, token_dim)
        _scale_initial_weights(self.value, self.output)

    def forward(self, proprio_token: Tensor, tokens: Tensor) -> tuple[Tensor, None]:
        """Map E (..., token_count, d) to e_d (..., d). There are no attention weights."""
        return self.output(self.value(tokens.mean(-2))), None


class GatedResidualFusion(nn.Module):
    """[c; g] = W_2 ELU(W_1 LN(x) + b_1) + b_2, and f = x + c * sigmoid(g)."""

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(feature_dim)
        self.first, self.second = nn.Linear(feature_dim, feature_dim), nn.Linear(feature_dim, 2 * feature_dim)

    def forward(self, x: Tensor) -> Tensor:
        """Map x to f, each of shape (..., feature_dim)."""
        return x + functional.glu(self.second(compute_elu(self.first(self.norm(x)))))


class ResidualFusion(nn.Module):
    """f = x + W_2 ELU(W_1 LN(x) + b_1) + b_2. The hidden layer is 1.5 times as wide, to match the parameter count."""

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        hidden_dim = feature_dim * 3 // 2
        self.norm = nn.LayerNorm(feature_dim)
        self.first, self.second = nn.Linear(feature_dim, hidden_dim), nn.Linear(hidden_dim, feature_dim)

    def forward(self, x: Tensor) -> Tensor:
        """Map x to f, each of shape (..., feature_dim)."""
        return x + self.second(compute_elu(self.first(self.norm(x))))


class HighwayGate(nn.Module):
    """z = W_h h, beta = sigmoid(W_beta [z; f] + b_beta), and y = beta * z + (1 - beta) * f."""

    def __init__(self, feature_dim: int, rnn_hidden_dim: int) -> None:
        super().__init__()
        self.recurrent = nn.Linear(rnn_hidden_dim, feature_dim, bias=False)
        self.gate = nn.Linear(2 * feature_dim, feature_dim)

    def forward(self, gru_output: Tensor, fused: Tensor) -> tuple[Tensor, Tensor]:
        """Map h (..., rnn_hidden_dim) and f (..., feature_dim) to y and beta, each with the shape of f."""
        recurrent = self.recurrent(gru_output)
        beta = self.gate(torch.cat([recurrent, fused], -1)).sigmoid()
        return torch.lerp(fused, recurrent, beta), beta


class NoHighway(nn.Module):
    """y = W_h h: the head decodes only the GRU's output."""

    def __init__(self, feature_dim: int, rnn_hidden_dim: int) -> None:
        super().__init__()
        self.recurrent = nn.Linear(rnn_hidden_dim, feature_dim, bias=False)

    def forward(self, gru_output: Tensor, fused: Tensor) -> tuple[Tensor, Tensor]:
        """Map h (..., rnn_hidden_dim) to y and beta = 1, each with the shape of f."""
        return self.recurrent(gru_output), torch.ones_like(fused)
