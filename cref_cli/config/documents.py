"""Profiles as raw TOML trees: locating, reading, migrating and merging files and overrides.

This module imports neither the schema nor the registries, so deployment can use it, and it never imports a plugin.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import tomli
import tomli_w

from cref_cli.config import migrations
from cref_cli.config.robot_defaults import read_robot_defaults
from cref_cli.errors import InputError, check_format_version, find_closest_match
from cref_cli.files import PROFILE_DIRECTORY

FORMAT_VERSION = migrations.FORMAT_VERSION
BASE_PROFILE = migrations.BASE_PROFILE
DEFAULT_PROFILE = "x2"
MAX_FILE_BYTES = 1_000_000
MAX_EXTENDS_DEPTH = 32
MAX_NESTING_DEPTH = 16

Tree: TypeAlias = dict[str, Any]
Overrides: TypeAlias = Sequence[str] | Mapping[str, Any] | None
"""`key=value` strings whose values are TOML, as `--set` takes, or a mapping from dotted keys to Python values."""
KeyPath: TypeAlias = tuple[str, ...]

_BASE_PATH = PROFILE_DIRECTORY / f"{BASE_PROFILE}.toml"
_OPEN_TABLES = (("rewards",), ("terrain", "proportions"))
"""The registries define the keys of these tables. base.toml defines all others."""


def list_shipped_profiles() -> list[str]:
    """Return the names of the shipped profiles, apart from the base profile, which cannot be trained on its own."""
    return sorted(path.stem for path in PROFILE_DIRECTORY.glob("*.toml") if path != _BASE_PATH)


def load_document(source: str | Path | None = None) -> Tree:
    """Return a profile merged with its ancestors, in the current format. Values are not validated.

    Args:
        source: A shipped profile's name or a TOML file. None is the default profile.

    Raises:
        InputError: A file cannot be read, or has an unknown key.
    """
    if not isinstance(source, str | Path | None):
        raise InputError(f"profile must be a shipped profile's name or a path; got a {type(source).__name__}")
    return deepcopy(_resolve_file(_locate_profile(str(source or DEFAULT_PROFILE), Path()), ()))


def parse_stored_document(text: str) -> Tree:
    """Return the profile stored in a checkpoint or an export, in the current format. Its `extends` is never followed.

    Args:
        text: The stored TOML. It is empty in an export that stores no profile, which means the default profile.

    Raises:
        InputError: `text` is not a profile that this version can read.
    """
    if not text:
        return load_document()
    tree, is_format_1 = _parse_document(text, "the stored profile", is_stored=True)
    tree.pop("extends", None)
    try:
        tree = _normalize_tree(tree, "the stored profile")
    except InputError as error:
        raise InputError(f"{error}. If a newer cref wrote the file, upgrade cref") from None
    return deepcopy(_inherit_tree(_read_base_tree(), tree, is_format_1))


def parse_overrides(overrides: Overrides) -> list[Tree]:
    """Return one tree for each override. Relative paths start from the working directory.

    Raises:
        InputError: An override is malformed, or its key is unknown or was renamed.
    """
    if isinstance(overrides, Mapping):
        assignments = [(str(key), _convert_python_value(value)) for key, value in overrides.items()]
    else:
        assignments = list(map(parse_assignment, [overrides] if isinstance(overrides, str) else overrides or ()))
    trees = []
    for dotted_key, value in assignments:
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        trees.append(_resolve_paths(_normalize_tree(value, "--set"), Path(), "--set"))
    return trees


def get_override_keys(overrides: Overrides) -> list[str]:
    """Return the dotted keys that `overrides` sets. It raises as `parse_overrides` does."""
    return [key for tree in parse_overrides(overrides) for key in flatten_tree(tree)]


def merge_trees(parent: Tree, *children: Tree) -> Tree:
    """Return `parent` updated with each child in turn. Tables merge key by key; a schedule is replaced whole."""
    for child in children:
        parent = _merge_tables(parent, child, ())
    return parent


def apply_robot_defaults(parent: Tree, *children: Tree) -> Tree:
    """Return `parent` with the `[profile]` table of the robot file that `children` select, if they select another."""
    model = merge_trees(parent, *children)["robot"]["model"]
    if model == parent["robot"]["model"] or not isinstance(model, str):
        return parent
    return merge_trees(parent, _normalize_tree(read_robot_defaults(model), f"[profile] of the robot {model}"))


def flatten_tree(tree: Tree) -> dict[str, Any]:
    """Return each value of `tree` by its dotted key. A schedule is one value."""
    return {".".join(path): value for path, value in _iterate_leaves(tree, ())}


def format_value(value: Any) -> str:
    """Return `value` as TOML, on one line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(format_assignment(key, item) for key, item in value.items())} }}"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()


def format_assignment(key: str, value: Any) -> str:
    """Return `key = value` as TOML, on one line. The key is quoted if it must be."""
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + format_value(value)


def raise_unknown_key(key: str, extra_keys: Iterable[str] = (), prefix: str = "", suffix: str = "") -> NoReturn:
    """Raise an `InputError` that names the valid key nearest to `key`.

    Args:
        key: The dotted key that the user wrote. A misspelled format-1 key gets that key's new name.
        extra_keys: Valid keys beyond the built-in ones.
        prefix: The start of the message.
        suffix: The end of the message.
    """
    current_keys = {old: (migrations.find_replacement_keys(old) or [old])[0] for old in migrations.list_format_1_keys()}
    current_keys |= {name: name for name in (*current_keys.values(), *flatten_tree(_read_base_tree()), *extra_keys)}
    nearest_key = current_keys[find_closest_match(key, current_keys)]
    raise InputError(f"{prefix}unknown key {key!r}; the nearest is {nearest_key!r}{suffix}")


def read_profile_text(path: Path, file_type: str = "profile") -> str:
    """Return the text of a TOML file, or raise `InputError` if it is missing, empty, too large or not UTF-8."""
    try:
        if not path.is_file():
            raise InputError(f"there is no {file_type} file {path}")
        byte_count = path.stat().st_size
        if byte_count > MAX_FILE_BYTES:
            raise InputError(f"{path} is too large to be a {file_type} (over {MAX_FILE_BYTES:,} bytes)")
        if not byte_count:
            raise InputError(f"{path} is empty; was it saved?")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read the {file_type} {path}: {error.strerror}") from None


def parse_toml_text(text: str, origin: str) -> Tree:
    """Parse TOML, or raise an `InputError` that names `origin` and quotes the invalid line."""
    try:
        return _parse_toml(text, origin)
    except tomli.TOMLDecodeError as error:
        # repr shows invisible characters, such as the no-break spaces in text copied from a web page.
        line = error.doc.split("\n")[error.lineno - 1][max(error.colno - 60, 0) :][:100]
        raise InputError(f"{origin} is not valid TOML: {error}: {line!r}") from None


def _locate_profile(source: str, directory: Path) -> Path:
    shipped_names = [*list_shipped_profiles(), BASE_PROFILE]
    if source in shipped_names:
        return PROFILE_DIRECTORY / f"{source}.toml"
    path = _make_absolute_path(source, directory)
    if Path(source).suffix or len(Path(source).parts) > 1 or path.is_file():
        return path
    nearest_name = find_closest_match(source, shipped_names)
    raise InputError(f"there is no profile named {source!r}; the nearest is {nearest_name!r}")


def _make_absolute_path(path: str, directory: Path) -> Path:
    try:
        return (directory / Path(path).expanduser()).resolve()
    except (OSError, RuntimeError, ValueError) as error:  # An unknown ~user, a symlink loop or a NUL character.
        raise InputError(f"the path {path!r} is invalid: {error}") from None


@cache
def _read_base_tree() -> Tree:
    """The result is shared: do not modify it."""
    return _parse_document(read_profile_text(_BASE_PATH), str(_BASE_PATH))[0]


@cache
def _read_default_tree() -> Tree:
    """The result is shared: do not modify it."""
    return _resolve_file(PROFILE_DIRECTORY / f"{DEFAULT_PROFILE}.toml", ())


def _resolve_file(path: Path, descendants: tuple[Path, ...]) -> Tree:
    if path == _BASE_PATH:
        return _read_base_tree()
    if path in descendants:
        raise InputError(f"{path} extends itself")
    if len(descendants) >= MAX_EXTENDS_DEPTH and path.parent != PROFILE_DIRECTORY:
        raise InputError(f"{descendants[0]} starts a chain of extends with more than {MAX_EXTENDS_DEPTH} profiles")
    tree, is_format_1 = _parse_document(read_profile_text(path), str(path))
    parent_name = tree.pop("extends", DEFAULT_PROFILE)
    if not isinstance(parent_name, str):
        raise InputError(f"{path}: extends = {parent_name!r} must be the name or path of one profile, in quotes")
    parent = _resolve_file(_locate_profile(parent_name, path.parent), (*descendants, path))
    tree = _resolve_paths(_normalize_tree(tree, str(path)), path.parent, str(path))
    # A file's plugins add to its parent's, whose terms it inherits.
    tree["plugins"] = list(dict.fromkeys([*parent["plugins"], *tree.get("plugins", ())]))
    return _inherit_tree(apply_robot_defaults(parent, tree), tree, is_format_1)


def _inherit_tree(parent: Tree, child: Tree, is_format_1: bool) -> Tree:
    merged = merge_trees(parent, child)
    return migrations.apply_format_1_inheritance(merged, _read_default_tree()["rewards"]) if is_format_1 else merged


def _parse_document(text: str, origin: str, is_stored: bool = False) -> tuple[Tree, bool]:
    """Return the tree in the current format, and whether it was written in format 1.

    A document without `format_version` may use the names of either format.
    """
    tree = parse_toml_text(text, origin)
    has_version = "format_version" in tree
    version = tree.pop("format_version", 1)
    check_format_version(origin, "profile", version, FORMAT_VERSION)
    migrated = migrations.migrate_profile(tree, int(version), origin, is_stored=is_stored)
    return migrated, int(version) == 1 and (has_version or repr(migrated) != repr(tree))  # repr, because NaN != NaN.


def _parse_toml(text: str, origin: str) -> Tree:
    """Parse TOML, and enforce the limits that keep recursive code safe. Syntax errors raise `TOMLDecodeError`."""
    nesting_error = InputError(f"{origin} nests tables or arrays more than {MAX_NESTING_DEPTH} levels deep")
    integer_error = InputError(f"{origin} has an integer that does not fit in 64 bits")
    try:
        tree = tomli.loads(text)
    except RecursionError:
        raise nesting_error from None
    except tomli.TOMLDecodeError:
        raise
    except ValueError:  # Python limits the digit count of a decimal integer.
        raise integer_error from None
    values: list[Any] = [tree]
    for _ in range(MAX_NESTING_DEPTH + 1):
        if any(isinstance(value, int) and value.bit_length() > 64 for value in values):
            raise integer_error
        tables = [value.values() for value in values if isinstance(value, dict)]
        arrays = [value for value in values if isinstance(value, list)]
        values = [item for container in (*tables, *arrays) for item in container]
    if values:
        raise nesting_error
    return tree


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split one `--set` into its key and its value, which is TOML or else a string."""
    key, separator, value_text = (part.strip() for part in str(text).partition("="))
    if not separator:
        raise InputError(f"--set {text!r} must look like section.key=value")
    if key.count(".") >= MAX_NESTING_DEPTH:
        raise InputError(f"--set has a key with more than {MAX_NESTING_DEPTH} parts")
    try:
        return key, _parse_toml(f"value = {value_text}", f"--set {key}")["value"]
    except tomli.TOMLDecodeError:
        return key, value_text  # A shell has already removed the quotes of a string.


def _convert_python_value(value: Any) -> Any:
    """Return `value` in the types that the TOML parser produces."""
    if isinstance(value, Mapping):
        return {str(key): _convert_python_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_python_value, value))
    return str(value) if isinstance(value, Path) else value


def _normalize_tree(tree: Tree, origin: str) -> Tree:
    """Check the keys of a document in the current format, and expand its reward shorthands."""
    _check_keys(tree, _read_base_tree(), origin, ())
    if "rewards" not in tree:
        return tree
    return tree | {"rewards": {name: migrations.expand_reward_term(term) for name, term in tree["rewards"].items()}}


def _check_keys(table: Tree, base_table: Tree, origin: str, table_path: KeyPath) -> None:
    for key, value in table.items():
        path = (*table_path, key)
        dotted_key = ".".join(path)
        if key not in base_table:
            # Report the whole key that the user wrote, even if only its section is wrong.
            if table_path not in _OPEN_TABLES:
                dotted_key = _get_first_leaf_key(dotted_key, value)
            if replacements := migrations.find_replacement_keys(dotted_key):
                raise InputError(f"{origin}: {dotted_key} was renamed; use {' and '.join(replacements)}")
            if table_path not in _OPEN_TABLES:
                raise_unknown_key(dotted_key, prefix=f"{origin}: ")
        elif isinstance(base_table[key], dict) and _is_table(path):
            if not isinstance(value, dict):
                example_key = next(iter(base_table[key]), "<name>")
                raise InputError(
                    f"{origin}: {dotted_key} is a section; set a key in it, such as {dotted_key}.{example_key}"
                )
            _check_keys(value, base_table[key], origin, path)


def _get_first_leaf_key(dotted_key: str, value: Any) -> str:
    while isinstance(value, dict) and value and next(iter(value)) not in migrations.RAMP_KEYS:
        key, value = next(iter(value.items()))
        dotted_key += f".{key}"
    return dotted_key


def _resolve_paths(tree: Tree, directory: Path, origin: str) -> Tree:
    """Make `plugins` and a path in `robot.model` absolute, so that they do not depend on the working directory."""
    resolved = dict(tree)
    if "plugins" in tree:
        plugins = tree["plugins"]
        if not isinstance(plugins, list) or not all(isinstance(path, str) for path in plugins):
            raise InputError(f'{origin}: plugins = {plugins!r} must be a list of quoted paths, such as ["my_terms.py"]')
        resolved["plugins"] = [str(_make_absolute_path(path, directory)) for path in plugins]
    model = tree.get("robot", {}).get("model")
    if isinstance(model, str) and (model.endswith(".toml") or "/" in model):
        resolved["robot"] = tree["robot"] | {"model": str(_make_absolute_path(model, directory))}
    return resolved


def _is_table(path: KeyPath) -> bool:
    """Whether a dict at `path` holds keys. Any other dict is a `Ramp`, which is one value."""
    return len(path) == 1 or path in _OPEN_TABLES or path[:-1] == ("rewards",)


def _merge_tables(parent: Tree, child: Tree, table_path: KeyPath) -> Tree:
    merged = dict(parent)
    for key, value in child.items():
        path = (*table_path, key)
        is_mergeable = isinstance(value, dict) and isinstance(parent.get(key), dict) and _is_table(path)
        merged[key] = _merge_tables(parent[key], value, path) if is_mergeable else value
    return merged


def _iterate_leaves(table: Tree, table_path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in table.items():
        path = (*table_path, key)
        if isinstance(value, dict) and _is_table(path):
            yield from _iterate_leaves(value, path)
        else:
            yield path, value
