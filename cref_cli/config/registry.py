"""Registries of reward terms, terrain generators and depth encoders, and the plugin imports that fill them.

The tables hold only what has been imported. The `load_*` and `get_*` functions import the built-ins and the installed
plugins first. This module imports no torch.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cref_cli.config.migrations import RAMP_KEYS
from cref_cli.config.renames import REWARD_RENAMES, TERRAIN_RENAMES
from cref_cli.errors import InputError, find_closest_match

ENTRY_POINT_GROUP = "cref.plugins"
RESERVED_PARAMETER_NAMES = ("weight", *RAMP_KEYS)
"""These keys of a reward term's table describe its weight."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class RewardParameter:
    """A constant of a reward term. A profile may give it a number or a schedule.

    Attributes:
        default: The value when the profile gives none.
        description: One line for `cref profile show`, with the unit.
        gt: Exclusive lower bound on every value of the schedule.
        ge: Inclusive lower bound.
        le: Inclusive upper bound.
    """

    default: float
    description: str = ""
    _: KW_ONLY
    gt: float | None = None
    ge: float | None = None
    le: float | None = None


@dataclass(frozen=True)
class RewardTerm:
    """A registered reward term: `function(state, **parameters)` returns shape (num_envs,) before weighting."""

    function: Callable[..., Any]
    parameters: Mapping[str, RewardParameter]
    summary: str


@dataclass(frozen=True)
class TerrainGenerator:
    """A registered terrain type: `function(builder, context)` adds one obstacle."""

    function: Callable[..., Any]
    follows_level: bool
    summary: str
    vary_layout: bool = True


REWARD_TERMS: dict[str, RewardTerm] = {}
TERRAIN_GENERATORS: dict[str, TerrainGenerator] = {}
DEPTH_ENCODERS: dict[str, type] = {}
_imported_plugin_paths: list[str] = []
_BUILTIN_MODULES = {
    "reward term": "cref_cli.envs.rewards",
    "terrain type": "cref_cli.terrains.generators",
    "depth encoder": "cref_cli.models.tokenizer",
}


def register_reward(name: str, /, **parameters: RewardParameter | float) -> Callable[[_Function], _Function]:
    """Return a decorator that registers a function as the profile key `rewards.<name>`.

    Args:
        name: The term's key in a profile and in the metrics.
        **parameters: Each parameter's declaration, or only its default. The function takes the `EnvState`, then each
            parameter by keyword as a 0-d tensor, and returns shape (num_envs,).

    Raises:
        InputError: `name` is invalid or taken, or the function does not accept the declared parameters.
    """
    _check_name("register_reward", name, REWARD_RENAMES)
    declarations: dict[str, RewardParameter] = {}
    for key, value in parameters.items():
        if key in RESERVED_PARAMETER_NAMES:
            raise InputError(f"reward term {name!r} cannot have a parameter named {key!r}, which is reserved")
        declarations[key] = value if isinstance(value, RewardParameter) else RewardParameter(value)
        if not isinstance(declarations[key].default, int | float):
            raise InputError(f"reward term {name!r}: the default of {key} must be a number; got {value!r}")

    def register_function(function: _Function) -> _Function:
        try:
            inspect.signature(function).bind("state", **declarations)
        except TypeError as error:
            raise InputError(
                f"reward term {name!r} must take the state and the declared parameters {list(declarations)}: {error}"
            ) from None
        _add_entry(REWARD_TERMS, "reward term", name, RewardTerm(function, declarations, _get_summary(function)))
        return function

    return register_function


def register_terrain(
    name: str, *, follows_level: bool = True, vary_layout: bool = True
) -> Callable[[_Function], _Function]:
    """Return a decorator that registers a function as the profile key `terrain.proportions.<name>`.

    Args:
        name: The terrain type's key in a profile and in the metrics. The function takes a `TerrainBuilder` and a
            `TerrainSampleContext`, and adds one obstacle.
        follows_level: Whether the difficulty grows with the curriculum level. Only such types advance the ramp.
        vary_layout: Whether a terrain may get an angled path, wide ground beside the path, and clutter. A type that
            turns the path needs False, which also narrows the path to 1.1-1.8 m.

    Raises:
        InputError: `name` is invalid or taken.
    """
    _check_name("register_terrain", name, TERRAIN_RENAMES)

    def register_function(function: _Function) -> _Function:
        generator = TerrainGenerator(function, follows_level, _get_summary(function), vary_layout)
        _add_entry(TERRAIN_GENERATORS, "terrain type", name, generator)
        return function

    return register_function


def register_encoder(name: str) -> Callable[[_Class], _Class]:
    """Return a decorator that registers a `DepthEncoder` subclass as the value `name` of `policy.encoder`.

    Raises:
        InputError: `name` is invalid or taken.
    """
    _check_name("register_encoder", name, {})

    def register_class(encoder_class: _Class) -> _Class:
        _add_entry(DEPTH_ENCODERS, "depth encoder", name, encoder_class)
        return encoder_class

    return register_class


def load_reward_terms() -> dict[str, RewardTerm]:
    """Return `REWARD_TERMS`, with the built-ins and the installed plugins registered."""
    importlib.import_module(_BUILTIN_MODULES["reward term"])
    _import_entry_points()
    return REWARD_TERMS


def load_terrain_generators() -> dict[str, TerrainGenerator]:
    """Return `TERRAIN_GENERATORS`, with the built-ins and the installed plugins registered."""
    importlib.import_module(_BUILTIN_MODULES["terrain type"])
    _import_entry_points()
    return TERRAIN_GENERATORS


def load_depth_encoders() -> dict[str, type]:
    """Return `DEPTH_ENCODERS`, with the built-ins and the installed plugins registered. This imports torch."""
    importlib.import_module(_BUILTIN_MODULES["depth encoder"])
    _import_entry_points()
    return DEPTH_ENCODERS


def get_reward_term(name: str) -> RewardTerm:
    """Return a reward term, or raise an `InputError` that says how to load its plugin."""
    return _get_entry(load_reward_terms(), "reward term", name, f", or set rewards.{name} to 0")


def get_terrain_generator(name: str) -> TerrainGenerator:
    """Return a terrain generator, or raise an `InputError` that says how to load its plugin."""
    return _get_entry(load_terrain_generators(), "terrain type", name, f", or set terrain.proportions.{name} to 0")


def get_depth_encoder(name: str) -> type:
    """Return a depth encoder class, or raise an `InputError` that says how to load its plugin."""
    return _get_entry(load_depth_encoders(), "depth encoder", name, " (cref run takes the policy's export instead)")


def import_plugins(paths: Iterable[str | Path]) -> None:
    """Execute each Python file in `paths`, unless this process has already done so.

    Pass only paths that the user named. The `plugins` of a stored profile are untrusted data.

    Raises:
        InputError: A file is missing or raises an exception. Whatever that file registered is removed.
    """
    for path in (Path(path).resolve() for path in paths):
        if str(path) not in _imported_plugin_paths:
            _import_plugin_file(path)
            _imported_plugin_paths.append(str(path))


def get_imported_plugins() -> tuple[str, ...]:
    """Return the absolute paths imported so far, for a spawned worker process to pass to `import_plugins`."""
    return tuple(_imported_plugin_paths)


def _import_plugin_file(path: Path) -> None:
    # The digest keeps a plugin from shadowing an installed module, or another plugin with the same file name.
    module_name = f"cref_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"plugins: there is no Python file {path}")
    # Installed plugins come first, so that a clash of names is reported against this file.
    load_reward_terms()
    load_terrain_generators()
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[module_name]
        _unregister_module(module_name)
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path}, line {line_numbers[-1]}," if line_numbers else str(path)
        raise InputError(f"plugin {location} failed to import: {_describe_exception(error)}") from error


def _unregister_module(module_name: str) -> None:
    tables: tuple[dict[str, Any], ...] = (REWARD_TERMS, TERRAIN_GENERATORS, DEPTH_ENCODERS)
    for table in tables:
        for name, entry in list(table.items()):
            if getattr(entry, "function", entry).__module__ == module_name:
                del table[name]


@cache
def _import_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            raise InputError(
                f"the installed plugin {entry_point.name!r} ({entry_point.value}) failed to import: "
                f"{_describe_exception(error)}"
            ) from error


def _describe_exception(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _check_name(decorator_name: str, name: object, renames: Mapping[str, str]) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise InputError(
            f'{decorator_name} takes a name of letters, digits, "_" and "-", as in @{decorator_name}("my_name"); '
            f"got {name!r}"
        )
    if renames.get(name, name) != name:
        raise InputError(f"{name!r} is reserved: earlier profiles use it for {renames[name]!r}; choose another name")


def _add_entry(table: dict[str, Any], category: str, name: str, entry: object) -> None:
    importlib.import_module(_BUILTIN_MODULES[category])  # A user's entry must not take a built-in's name.
    if name in table:
        raise InputError(f"the {category} {name!r} is already registered; choose another name")
    table[name] = entry


def _get_entry(table: Mapping[str, _Entry], category: str, name: str, alternative: str) -> _Entry:
    if name not in table:
        raise InputError(
            f"the {category} {name!r} is not registered (the nearest is {find_closest_match(name, table)!r}); "
            f"pass --profile with a profile whose `plugins` defines it{alternative}"
        )
    return table[name]


def _get_summary(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]
