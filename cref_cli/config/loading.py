"""From profile files and overrides to a validated `Profile`, and back to TOML."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cref_cli.config.documents import (
    BASE_PROFILE,
    FORMAT_VERSION,
    Overrides,
    Tree,
    apply_robot_defaults,
    flatten_tree,
    format_assignment,
    load_document,
    merge_trees,
    parse_overrides,
    parse_stored_document,
)
from cref_cli.config.extensions import check_parameter_bounds, resolve_extensions
from cref_cli.config.registry import get_imported_plugins, import_plugins, load_reward_terms, load_terrain_generators
from cref_cli.config.schema import Profile
from cref_cli.config.validation import validate_tree
from cref_cli.text import escape_control_characters


def load_profile(source: str | Path | None = None, overrides: Overrides = None) -> Profile:
    """Load a profile, and import the files in its `plugins`.

    Args:
        source: A shipped profile's name or a TOML file. None is "x2", which a file without `extends` also extends.
        overrides: Applied last, in order: `["ppo.gamma=0.98"]` as for `--set`, or `{"ppo.gamma": 0.98}`.

    Returns:
        The validated, immutable profile.

    Raises:
        InputError: A file cannot be read or imported, or a key or a value is invalid.
    """
    return _build_profile(_load_tree_with_plugins(source, overrides), stored_tree={})


def import_profile_plugins(source: str | Path | None, overrides: Overrides = None) -> None:
    """Import the plugins that `load_profile` would, without validating the profile."""
    _load_tree_with_plugins(source, overrides)


def parse_stored_profile(text: str, overrides: Overrides = None) -> Profile:
    """Return the profile stored in a checkpoint, an export or a run, without importing its `plugins`.

    Args:
        text: What `serialize_profile` of this or an earlier version wrote. It may name unregistered extensions.
        overrides: As for `apply_overrides`.
    """
    return _override_stored_tree(parse_stored_document(text), overrides)


def apply_overrides(profile: Profile, overrides: Overrides) -> Profile:
    """Return a copy of `profile` with `overrides`. Only plugins that `overrides` names are imported."""
    return _override_stored_tree(profile.model_dump(mode="json"), overrides)


def remove_unimported_plugins(profile: Profile) -> Profile:
    """Return `profile` without the plugins that were not imported, and without their disabled terms and terrain types.

    A stored profile's `plugins` must not reach a new run's profile.toml, which imports them when it is loaded.
    """
    tree, terms, generators = profile.model_dump(mode="json"), load_reward_terms(), load_terrain_generators()
    tree["plugins"] = [path for path in profile.plugins if path in get_imported_plugins()]
    tree["rewards"] = {name: term for name, term in tree["rewards"].items() if name in terms or term["weight"] != 0}
    proportions = tree["terrain"]["proportions"].items()
    tree["terrain"]["proportions"] = {name: value for name, value in proportions if name in generators or value != 0}
    return _build_profile(tree, stored_tree=tree)


def apply_profile_diff(variant: Profile, parent: Profile, base: Profile) -> Profile:
    """Return `base` with the changes that `variant` makes to `parent`."""
    variant_values, parent_values = flatten_profile(variant), flatten_profile(parent)
    # The keys that keep this 0 are the weights and proportions that `variant` does not list.
    changes: dict[str, Any] = dict.fromkeys(diff_profiles(variant, parent), 0.0)
    changes |= {key: value for key, value in variant_values.items() if parent_values.get(key) != value}
    if "plugins" in changes:
        changes["plugins"] = list(dict.fromkeys([*base.plugins, *variant.plugins]))
    base_tree = base.model_dump(mode="json")
    stored_tree = merge_trees(base_tree, variant.model_dump(mode="json"))
    return _build_profile(merge_trees(base_tree, *parse_overrides(changes)), stored_tree)


def flatten_profile(profile: Profile) -> dict[str, Any]:
    """Return each value in JSON's types, by its dotted key. A reward's weight is `rewards.<name>.weight`."""
    return flatten_tree(profile.model_dump(mode="json"))


def diff_profiles(first: Profile, second: Profile) -> list[str]:
    """Return the dotted keys whose values differ.

    An unlisted reward term or terrain type counts as 0. Parameters count only if both profiles enable their term.
    """
    first_values, second_values = flatten_profile(first), flatten_profile(second)
    unused_keys = {
        f"rewards.{name}.{key}"
        for name, term in (*first.rewards.items(), *second.rewards.items())
        if any(values.get(f"rewards.{name}.weight", 0) == 0 for values in (first_values, second_values))
        for key in term.parameters
    }
    return [
        key
        for key in first_values | second_values
        if first_values.get(key, 0) != second_values.get(key, 0) and key not in unused_keys
    ]


def get_schedule_end_step(profile: Profile) -> int:
    """Return the env step at which the anneal and the last list of schedule points have both ended."""
    lists = (value for value in flatten_tree(profile.model_dump()).values() if isinstance(value, list) and value)
    million_steps = max((points[-1][0] for points in lists if isinstance(points[-1], tuple)), default=0)
    return max(round(1e6 * million_steps), profile.train.anneal_steps[1])


def serialize_profile(profile: Profile) -> str:
    """Return every key of `profile` with its documentation, as TOML that `load_profile` reads back."""
    header = [format_assignment("format_version", FORMAT_VERSION), format_assignment("extends", BASE_PROFILE)]
    return "\n".join([*header, *_generate_toml_lines(profile, "")]) + "\n"


def _load_tree_with_plugins(source: str | Path | None, overrides: Overrides) -> Tree:
    document, changes = load_document(source), parse_overrides(overrides)
    tree = merge_trees(apply_robot_defaults(document, *changes), *changes)
    import_plugins(tree["plugins"])
    return tree


def _override_stored_tree(stored_tree: Tree, overrides: Overrides) -> Profile:
    changes = merge_trees({}, *parse_overrides(overrides))
    import_plugins(changes.get("plugins", ()))
    return _build_profile(merge_trees(stored_tree, changes), stored_tree)


def _build_profile(tree: Tree, stored_tree: Tree) -> Profile:
    profile = validate_tree(Profile, resolve_extensions(tree, stored_tree))
    check_parameter_bounds(profile)
    return profile


def _generate_toml_lines(section: BaseModel, key_prefix: str) -> Iterator[str]:
    fields, values = type(section).model_fields, section.model_dump()
    table_keys = [
        key for key in fields if key in ("rewards", "proportions") or isinstance(getattr(section, key), BaseModel)
    ]
    for key, field in fields.items():
        if key not in table_keys:
            yield f"# {field.description}\n{format_assignment(key, values[key])}"
    for key in table_keys:
        if isinstance(subsection := getattr(section, key), BaseModel):
            yield f"\n# {type(subsection).__doc__}\n[{key_prefix}{key}]"
            yield from _generate_toml_lines(subsection, f"{key_prefix}{key}.")
            continue
        yield f"\n# {fields[key].description}\n[{key_prefix}{key}]"
        for name, value in values[key].items():
            comments = _describe_reward_term(name) if key == "rewards" else _describe_terrain_type(name)
            yield from (f"# {escape_control_characters(comment)}" for comment in comments if comment)
            yield format_assignment(name, value)


def _describe_reward_term(name: str) -> list[str]:
    if (term := load_reward_terms().get(name)) is None:
        return []
    descriptions = {key: parameter.description for key, parameter in term.parameters.items()}
    return [term.summary, *(f"  {key}: {text}" for key, text in descriptions.items() if text)]


def _describe_terrain_type(name: str) -> list[str]:
    generator = load_terrain_generators().get(name)
    return [generator.summary] if generator else []
