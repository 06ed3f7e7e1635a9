"""Evaluates a profile's reward terms with their scheduled weights and parameters."""

import traceback
from collections.abc import Mapping

import torch
from torch import Tensor

from cref_cli.config.registry import get_reward_term
from cref_cli.config.rewards import RewardTermConfig
from cref_cli.config.schedules import SchedulePosition
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.schedules import ScheduleTable
from cref_cli.envs.state import EnvState
from cref_cli.envs.tensor_ops import assign_masked_, is_diverged
from cref_cli.errors import InputError
from cref_cli.terminations import TerminationReason


class RewardFunction:
    """The weighted sum of the reward terms, in the profile's order.

    Attributes:
        names: The terms whose weight is not the constant 0.

    Raises:
        InputError: One of those terms is not registered, or has a parameter that its function does not declare.
    """

    def __init__(self, configs: Mapping[str, RewardTermConfig], device: torch.device) -> None:
        self.names = [name for name, config in configs.items() if config.weight != 0]
        self._weights = ScheduleTable({name: configs[name].weight for name in self.names}, device)
        self._functions, schedules = {}, {}
        for name in self.names:
            term, parameters = get_reward_term(name), configs[name].parameters
            if unknown_keys := parameters.keys() - term.parameters.keys():
                raise InputError(
                    f"rewards.{name} has no parameter {min(unknown_keys)!r}; its parameters are {list(term.parameters)}"
                )
            self._functions[name] = term.function
            schedules[name] = {key: parameters.get(key, value.default) for key, value in term.parameters.items()}
        # All parameters share one table, so that an update is one copy to the device.
        self._parameters = ScheduleTable(
            {f"{name}.{key}": value for name in self.names for key, value in schedules[name].items()}, device
        )
        self._arguments = {
            name: {key: self._parameters[f"{name}.{key}"] for key in schedules[name]} for name in self.names
        }

    def update_schedules(self, position: SchedulePosition) -> None:
        """Evaluate the weights and the parameters at `position`."""
        self._weights.update_values(position)
        self._parameters.update_values(position)

    def compute_reward(self, state: EnvState) -> tuple[Tensor, Tensor]:
        """Evaluate the terms. An environment with a non-finite term is marked as diverged.

        Returns:
            The step's reward, shape (N,): the sum of the terms, at least `min_total_reward`, times the control period.
            Then the weighted terms, shape (len(names), N), which are 0 once an episode has failed.

        Raises:
            InputError: A term raises an exception, or does not return a tensor of shape (N,).
        """
        termination_reason, weights = state.episode.termination_reason, self._weights.vector[:, None]
        values = [self._compute_term(name, state) for name in self.names]
        terms = torch.stack(values) * weights if values else weights.expand(0, len(termination_reason))
        assign_masked_(termination_reason, is_diverged(terms.abs().sum(0)), TerminationReason.DIVERGED)
        terms = terms.masked_fill_(termination_reason > 0, 0.0)
        return terms.sum(0).clamp(min=state.reward_parameters["min_total_reward"]) * CONTROL_DT, terms

    def _compute_term(self, name: str, state: EnvState) -> Tensor:
        function, expected = self._functions[name], state.is_standing
        try:
            value = function(state, **self._arguments[name])
        except Exception as error:
            if function.__module__.startswith("cref_cli."):
                raise
            line_number = traceback.extract_tb(error.__traceback__, limit=2)[-1].lineno
            raise InputError(
                f"the reward term {name!r} failed at line {line_number}: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(value, Tensor) or value.shape != expected.shape or value.device != expected.device:
            actual = (
                f"shape {tuple(value.shape)} on {value.device}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise InputError(
                f"the reward term {name!r} returned {actual}; expected a tensor of shape "
                f"{tuple(expected.shape)} on {expected.device}, with one value for each environment"
            )
        return value.float()
