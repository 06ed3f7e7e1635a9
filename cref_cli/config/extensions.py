"""Validation of a profile's reward terms and terrain types against the registries."""

import operator

from cref_cli.config.documents import Tree, format_value, raise_unknown_key
from cref_cli.config.registry import REWARD_TERMS, load_reward_terms, load_terrain_generators
from cref_cli.config.renames import REWARD_RENAMES
from cref_cli.config.schedules import get_schedule_values
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError

_PLUGIN_HINT = ". If a plugin defines it, list that file in the profile's `plugins`"


def resolve_extensions(tree: Tree, stored_tree: Tree) -> Tree:
    """Check the names of the reward terms and terrain types in `tree`, and add the default reward parameters.

    Args:
        tree: A merged profile.
        stored_tree: The stored profile that `tree` is derived from, or an empty dict. Its names are accepted without
            their plugin, so that a checkpoint always opens.

    Raises:
        InputError: A reward term, one of its parameters or a terrain type is unknown.
    """
    stored_terrain_names = stored_tree.get("terrain", {}).get("proportions", {})
    terrain_keys = [f"terrain.proportions.{name}" for name in (*load_terrain_generators(), *stored_terrain_names)]
    for name in tree["terrain"]["proportions"]:
        if (key := f"terrain.proportions.{name}") not in terrain_keys:
            raise_unknown_key(key, terrain_keys, suffix=_PLUGIN_HINT)

    stored_terms = stored_tree.get("rewards", {})
    term_names = [*load_reward_terms(), *stored_terms]
    terms = tree["rewards"] | {name: {} for name in _find_unlisted_auxiliary_terms(tree)}
    for name in terms:
        if name not in term_names:
            raise_unknown_key(f"rewards.{name}", [f"rewards.{known}" for known in term_names], suffix=_PLUGIN_HINT)
    rewards = {name: _resolve_parameters(name, term, stored_terms.get(name, {})) for name, term in terms.items()}
    return tree | {"rewards": rewards}


def check_parameter_bounds(profile: Profile) -> None:
    """Raise `InputError` if a reward parameter's schedule violates the bounds that its term declares."""
    for name, term in profile.rewards.items():
        for key, declaration in REWARD_TERMS[name].parameters.items() if name in REWARD_TERMS else ():
            schedule = term.parameters[key]
            for bound, is_within, relation in (
                (declaration.gt, operator.gt, "greater than"),
                (declaration.ge, operator.ge, "greater than or equal to"),
                (declaration.le, operator.le, "less than or equal to"),
            ):
                if bound is not None and not all(is_within(value, bound) for value in get_schedule_values(schedule)):
                    raise InputError(f"rewards.{name}.{key} = {format_value(schedule)}: should be {relation} {bound}")


def _find_unlisted_auxiliary_terms(tree: Tree) -> list[str]:
    """Return the registered terms that only `policy.auxiliary_reward_terms` names. They get a weight of 0."""
    value = tree["policy"]["auxiliary_reward_terms"]
    names = [name for name in value if isinstance(name, str)] if isinstance(value, list) else []
    for name in names:
        if REWARD_RENAMES.get(name, name) != name:
            raise InputError(f"policy.auxiliary_reward_terms: {name!r} was renamed; use {REWARD_RENAMES[name]!r}")
    return [name for name in names if name in REWARD_TERMS and name not in tree["rewards"]]


def _resolve_parameters(name: str, term: Tree, stored_term: Tree) -> Tree:
    """Return the weight and every parameter. A stored parameter that the term no longer declares is dropped."""
    defaults = stored_term
    if name in REWARD_TERMS:
        defaults = {key: declaration.default for key, declaration in REWARD_TERMS[name].parameters.items()}
    defaults = {"weight": 0.0} | defaults
    for key in term:
        if key not in defaults and key not in stored_term:
            raise InputError(f"unknown key 'rewards.{name}.{key}'; the keys of {name} are: {', '.join(defaults)}")
    return {key: term.get(key, default) for key, default in defaults.items()}
