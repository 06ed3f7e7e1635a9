"""Depth-conditioned humanoid locomotion (CReF): train, evaluate, export and deploy.

The names below are the public API, which docs/python-api.md describes. Each is imported on first use, so that the
command line starts quickly and the robot needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cref_cli.api import export_policy
    from cref_cli.config.loading import load_profile
    from cref_cli.config.registry import RewardParameter, register_encoder, register_reward, register_terrain
    from cref_cli.envs.factory import make_env
    from cref_cli.envs.state import EnvState
    from cref_cli.errors import CrefError, InputError
    from cref_cli.evaluation.evaluator import evaluate_policy
    from cref_cli.export.loading import load_policy
    from cref_cli.models.encoder import DepthEncoder
    from cref_cli.runners.training import train_policy
    from cref_cli.terrains.builder import TerrainBuilder
    from cref_cli.terrains.context import TerrainSampleContext

_MODULE_BY_NAME = {
    "CrefError": "errors",
    "DepthEncoder": "models.encoder",
    "EnvState": "envs.state",
    "InputError": "errors",
    "RewardParameter": "config.registry",
    "TerrainBuilder": "terrains.builder",
    "TerrainSampleContext": "terrains.context",
    "evaluate_policy": "evaluation.evaluator",
    "export_policy": "api",
    "load_policy": "export.loading",
    "load_profile": "config.loading",
    "make_env": "envs.factory",
    "register_encoder": "config.registry",
    "register_reward": "config.registry",
    "register_terrain": "config.registry",
    "train_policy": "runners.training",
}
__all__ = [
    "CrefError",
    "DepthEncoder",
    "EnvState",
    "InputError",
    "RewardParameter",
    "TerrainBuilder",
    "TerrainSampleContext",
    "evaluate_policy",
    "export_policy",
    "load_policy",
    "load_profile",
    "make_env",
    "register_encoder",
    "register_reward",
    "register_terrain",
    "train_policy",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
