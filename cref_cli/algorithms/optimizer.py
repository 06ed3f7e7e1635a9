"""The optimizer of one parameter group, which has its own learning rate and gradient clipping."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cref_cli.checkpoints.stored_names import WHITENING_MATRIX_KEY
from cref_cli.config.learning import PPOConfig

_MIN_MUON_DIM = 32
_ADAM_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")
_MUON_STATE_KEYS = ("momentum_buffer",)


class _Float32Mode(TorchFunctionMode):
    """Keeps torch's Muon out of bfloat16, which is fifteen times slower on a processor without native support."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return (Tensor.clone if function is Tensor.bfloat16 else function)(*args, **kwargs)


class MuonAdamOptimizer:
    """Muon on the weight matrices and Adam on the other parameters, or Adam on all of them.

    A weight W with a whitening matrix P is updated as if the parameter were V in W = V P^T. Biases, normalization
    gains and positional embeddings shift every sample's output equally, which is the input direction with the largest
    second moment, so their learning rate has its own scale.

    torch's optimizers run with a learning rate of 1 and their update is scaled afterwards, so that the learning rate
    can be a device tensor.

    Args:
        named_parameters: The parameters, with the names that `get_state` uses.
        config: Gives `optimizer`, `weight_decay` and `max_grad_norm`.
        dtype: Precision of Muon's orthogonalization.
    """

    def __init__(
        self, named_parameters: Iterable[tuple[str, nn.Parameter]], config: PPOConfig, dtype: torch.dtype
    ) -> None:
        self.parameters = dict(named_parameters)
        self.whitening_matrices: dict[str, Tensor] = {}
        self._max_grad_norm = config.max_grad_norm
        self._precision_mode = nullcontext if dtype == torch.bfloat16 else _Float32Mode
        muon_weights: list[Tensor] = []
        adam_weights: list[Tensor] = []
        self._biases: list[Tensor] = []
        for name, parameter in self.parameters.items():
            if config.optimizer == "muon" and parameter.dim() == 2 and min(parameter.shape) >= _MIN_MUON_DIM:
                muon_weights.append(parameter)
            elif (name.endswith("weight") and parameter.dim() >= 2) or name.endswith("log_std"):
                adam_weights.append(parameter)
            else:
                self._biases.append(parameter)
        is_cuda = next(iter(self.parameters.values())).is_cuda
        self._optimizers: list[torch.optim.Optimizer] = []
        if adam_parameters := adam_weights + self._biases:
            self._optimizers.append(torch.optim.Adam(adam_parameters, lr=1.0, fused=True, capturable=is_cuda))
        if muon_weights:
            self._optimizers.append(
                torch.optim.Muon(muon_weights, 1.0, config.weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")
            )

    @torch.no_grad()
    def step(self, learning_rate: Tensor | float, bias_learning_rate_scale: Tensor | float = 1.0) -> Tensor:
        """Apply the gradients and clear them, without synchronizing with the device.

        Args:
            learning_rate: A number or a 0-d tensor.
            bias_learning_rate_scale: Multiplies `learning_rate` for biases, gains and positional embeddings.

        Returns:
            A 0-d bool tensor. False means that a gradient was not finite, and no parameter changed.
        """
        parameters: list[Tensor] = list(self.parameters.values())
        whitened_weights = [(self.parameters[name], matrix) for name, matrix in self.whitening_matrices.items()]
        for weight, matrix in whitened_weights:
            if weight.grad is not None:
                weight.grad = weight.grad @ matrix
        is_finite = nn.utils.clip_grad_norm_(parameters, self._max_grad_norm, foreach=True).isfinite()
        for gradient in (parameter.grad for parameter in parameters if parameter.grad is not None):
            gradient.nan_to_num_(0.0, 0.0, 0.0)
        previous_values = torch._foreach_mul(parameters, 1.0)
        for optimizer in self._optimizers:
            with self._precision_mode():
                optimizer.step()
            optimizer.zero_grad()
        # From here to the final addition, each parameter holds its own update.
        torch._foreach_sub_(parameters, previous_values)
        for weight, matrix in whitened_weights:
            weight.copy_(weight @ matrix.T)
        torch._foreach_mul_(parameters, is_finite * learning_rate)
        if self._biases:
            torch._foreach_mul_(self._biases, is_finite * bias_learning_rate_scale)
        torch._foreach_add_(parameters, previous_values)
        return is_finite

    def set_whitening_matrices(self, matrices: dict[str, Tensor]) -> None:
        """Replace the matrices, keyed by parameter name. Existing tensors are reused, as a CUDA graph may read them."""
        existing = self.whitening_matrices
        self.whitening_matrices = {
            name: existing[name].copy_(matrix) if name in existing else matrix for name, matrix in matrices.items()
        }

    def get_state(self) -> dict[str, Tensor]:
        """Return the moments, step counts and whitening matrices, keyed "<parameter name>/<state key>"."""
        return {f"{name}/{WHITENING_MATRIX_KEY}": matrix for name, matrix in self.whitening_matrices.items()} | {
            f"{name}/{key}": value
            for optimizer in self._optimizers
            for name, parameter in self.parameters.items()
            for key, value in optimizer.state.get(parameter, {}).items()
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Load this optimizer's entries from `state`, which may also hold other optimizers' entries."""
        names = {parameter: name for name, parameter in self.parameters.items()}
        for optimizer in self._optimizers:
            keys = _ADAM_STATE_KEYS if isinstance(optimizer, torch.optim.Adam) else _MUON_STATE_KEYS
            for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
                name, device = names[parameter], parameter.device
                if f"{name}/{keys[0]}" in state:
                    optimizer.state[parameter] = {key: state[f"{name}/{key}"].to(device, copy=True) for key in keys}
                if (matrix := state.get(f"{name}/{WHITENING_MATRIX_KEY}")) is not None:
                    self.whitening_matrices[name] = matrix.to(device, copy=True)
