"""Replays a PPO iteration's rollout and update as CUDA graphs, which removes nearly all kernel launches."""

import math
import warnings
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cref_cli import cuda_graph
from cref_cli.algorithms.ppo import PPO
from cref_cli.algorithms.rollout import RolloutCollector, RolloutStorage
from cref_cli.control_rate import CONTROL_HZ
from cref_cli.envs.env import LocomotionEnv
from cref_cli.models.stateful_policy import StatefulPolicy

_EAGER_CALL_COUNT = 2
"""The first call allocates the optimizers' state, and the second is checked for synchronizations."""


class GraphedIteration:
    """Runs eagerly twice, and then captures. A change of the rollout's length or of PPO's graph key restarts this.

    A rollout that does not end on the camera phase at which it began runs eagerly. So does everything, after a
    warning, if a reward term synchronizes with the device.
    """

    def __init__(self, env: LocomotionEnv, collector: RolloutCollector, policy: StatefulPolicy, ppo: PPO) -> None:
        self._env, self._collector, self._policy, self._ppo = env, collector, policy, ppo
        self._frame_period_steps = CONTROL_HZ // math.gcd(CONTROL_HZ, env.profile.camera.hz)
        self._stream = torch.cuda.Stream()
        self._graph_key: tuple[Any, ...] = ()
        self._graphs: dict[str, tuple[cuda_graph.Launch, Any]] = {}
        """The launch function and the output tensors of each captured graph."""
        self._call_count = 0
        self._is_capturable = True

    def collect_rollout(self, num_steps: int) -> RolloutStorage:
        """Collect `num_steps` control steps. Call after `PPO.update_schedules`. The next call overwrites the result."""
        env = self._env
        graph_key = (num_steps, env.step_count % self._frame_period_steps, self._ppo.get_graph_key())
        if graph_key != self._graph_key or num_steps % self._frame_period_steps:
            self._graph_key, self._graphs, self._call_count = graph_key, {}, 0
        self._call_count += 1
        end_step = env.step_count + num_steps
        if self._call_count == _EAGER_CALL_COUNT + 1:
            self._set_state(_map_tensors(torch.clone, self._get_state()))
        rollout: RolloutStorage = self._run_graph("rollout", partial(self._collect_in_place, num_steps))
        env.step_count = end_step
        return rollout

    def optimize_parameters(self, rollout: RolloutStorage) -> dict[str, Tensor]:
        """Run `PPO.optimize_parameters` on `rollout`, which must be the result of the last `collect_rollout`."""
        return self._run_graph("update", partial(self._ppo.optimize_parameters, rollout))

    def _run_graph(self, name: str, function: Callable[[], Any]) -> Any:
        if name in self._graphs:
            launch_graph, outputs = self._graphs[name]
            launch_graph()
            return outputs
        if self._call_count < _EAGER_CALL_COUNT or not self._is_capturable:
            return function()
        if self._call_count == _EAGER_CALL_COUNT:
            source_lines, outputs = cuda_graph.find_synchronizations(function, self._stream)
            if source_lines:
                self._is_capturable = False
                message = f"training without CUDA graphs: {', '.join(source_lines)} synchronizes with the GPU"
                warnings.warn(message, stacklevel=1)
            return outputs
        launch_graph, outputs = cuda_graph.capture_graph(function, self._stream, [self._env.sampler.generator])
        self._graphs[name] = launch_graph, outputs
        return outputs

    def _collect_in_place(self, num_steps: int) -> RolloutStorage:
        """Collect a rollout. If this call is captured, copy the final state into the tensors that held the first."""
        if self._call_count <= _EAGER_CALL_COUNT or not self._is_capturable:
            return self._collector.collect_rollout(self._policy, num_steps)
        persistent_state = self._get_state()
        self._set_state(_map_tensors(lambda tensor: tensor, persistent_state))
        rollout = self._collector.collect_rollout(self._policy, num_steps)
        self._set_state(_map_tensors(Tensor.copy_, persistent_state, self._get_state()))
        return rollout

    def _get_state(self) -> list[Any]:
        return [self._env.episode, self._env.robot_data, self._env.observation, self._policy.hidden_state]

    def _set_state(self, state: list[Any]) -> None:
        self._env.episode, self._env.robot_data, self._env.observation, self._policy.hidden_state = state


def _map_tensors(function: Callable[..., Tensor], tree: Any, *other_trees: Any) -> Any:
    """Copy nested lists and dataclasses, applying `function` to the corresponding tensors of all the trees."""
    if isinstance(tree, list):
        return [_map_tensors(function, *items) for items in zip(tree, *other_trees, strict=True)]
    if is_dataclass(tree) and not isinstance(tree, type):
        fields = {name: [getattr(node, name) for node in (tree, *other_trees)] for name in vars(tree)}
        return replace(tree, **{name: _map_tensors(function, *values) for name, values in fields.items()})
    return function(tree, *other_trees) if isinstance(tree, Tensor) else tree
