"""Numbered migrations, which convert a profile of an earlier format to the current one with the same meaning.

To change the format, increase `FORMAT_VERSION` and add a function to `MIGRATIONS`. A new key needs no migration if
its value in `profiles/base.toml` behaves as cref did without the key.
"""

from collections.abc import Callable, Iterable
from typing import Any

from cref_cli.config.renames import (
    KEY_RENAMES,
    REWARD_PARAMETER_MOVES,
    REWARD_RENAMES,
    SECTION_RENAMES,
    TERRAIN_RENAMES,
)
from cref_cli.errors import InputError

FORMAT_VERSION = 2
BASE_PROFILE = "base"
Tree = dict[str, Any]

RAMP_KEYS = ("start", "end", "annealed")

_FORMAT_1_SECTIONS = (
    *("train", "sim", "camera", "terrain", "commands", "actions", "randomisation", "noise"),
    *("rewards", "shaping", "foothold", "termination", "policy", "ppo", "deploy"),
)
_FORMAT_1_ADDED_KEYS: dict[str, Tree] = {
    "train": {
        "schedule_robots": 0,
        "fine_tune_steps": 0,
        "imitation_steps": 0,
        "ramp_steps": 100_000_000,
        "ramp_level": 0.7,
        "anneal_steps": [0, 0],
        "cuda_graphs": False,
    },
    "terrain": {"stair_start_chance": 0.0},
    "commands": {"slow_chance": 0.0, "turn_chance": 0.0, "limit_chance": 0.0, "acceleration": "unlimited"},
    "randomisation": {
        "push_factor_on_flat": 1.0,
        "hollow_soles": 0.0,
        "armature": [0.03, 0.03],
        "scale": 1.0,
        "noise_scale": [1.0, 1.0],
        "gravity_bias": 0.0,
        "gyro_bias": 0.0,
        "encoder_bias": 0.0,
        "nominal_latency_chance": 0.0,
        "frame_drop_rate": 0.0,
        "freeze_rate": 0.0,
        "phantom_chance": 0.0,
    },
    "shaping": {
        "failure_cost": 0.0,
        "lean": 0.0,
        "shin_clearance": 0.04,
        "soft_torque_limit": 0.8,
        "stride_s": 0.5,
        "min_swing_s": 0.0,
        "standing_placement_scale": 1.0,
    },
    "termination": {"count_stops": True},
    "policy": {
        "edge_strip": 0,
        "status_inputs": False,
        "forecast_head": False,
        "forecast_terms": [],
        "spread_head": False,
        "cross_attention": True,
        "gated_fusion": True,
        "highway": True,
        "oracle_steps": 0,
    },
    "ppo": {
        "critic_epochs": 0,
        "forecast_weight": 0.0,
        "whitening": 0.0,
        "vision_rate": 1.0,
        "least_spread": 0.3,
        "jitter_weight": 0.0,
        "range_weight": 0.0,
    },
    "deploy": {"state_timeout_s": 0.5, "require_real_time": True},  # The safe values: training does not read them.
}
"""Keys added during format 1, each with the value that behaves as cref did without it."""


def migrate_profile(tree: Tree, format_version: int, origin: str, *, is_stored: bool = False) -> Tree:
    """Return `tree` in the current format.

    Args:
        tree: One parsed document, without its `format_version`. It is not modified.
        format_version: The document's format.
        origin: Names the document in errors.
        is_stored: Whether it comes from a checkpoint or an export, and so is resolved by definition.
    """
    for version in range(format_version, FORMAT_VERSION):
        tree = MIGRATIONS[version](tree, origin, is_stored)
    return tree


def expand_reward_term(value: Any) -> Tree:
    """Return the table of a reward term. A bare schedule is shorthand for `{ weight = <schedule> }`."""
    if not isinstance(value, dict):
        return {"weight": value}
    ramp = {key: item for key, item in value.items() if key in RAMP_KEYS}
    if not ramp or "weight" in value:
        return dict(value)
    return {"weight": ramp} | {key: item for key, item in value.items() if key not in RAMP_KEYS}


def find_replacement_keys(key: str) -> list[str]:
    """Return the dotted keys that replace the dotted format-1 `key`, or an empty list if it is unchanged."""
    section, *names = key.split(".")
    section = SECTION_RENAMES.get(section, section)
    if names:
        if move := REWARD_PARAMETER_MOVES.get(f"{_get_format_1_section(section)}.{names[0]}"):
            parameter, term_names = move
            return [f"rewards.{term_name}.{parameter}" for term_name in term_names]
        names[0] = _get_key_renames(section).get(names[0], names[0])
    if len(names) > 1 and (section, names[0]) == ("terrain", "proportions"):
        names[1] = TERRAIN_RENAMES.get(names[1], names[1])
    new_key = ".".join([section, *names])
    return [new_key] if new_key != key else []


def list_format_1_keys() -> list[str]:
    """Return the dotted format-1 name of every renamed key, and of every built-in reward term and terrain type."""
    return [
        *(f"{_get_format_1_section(section)}.{key}" for section, renames in KEY_RENAMES.items() for key in renames),
        *(f"rewards.{name}" for name in REWARD_RENAMES),
        *(f"terrain.shares.{name}" for name in TERRAIN_RENAMES),
        *REWARD_PARAMETER_MOVES,
    ]


def apply_format_1_inheritance(tree: Tree, default_rewards: Tree) -> Tree:
    """Give a format-1 profile, already merged with its parent, what format 1 shared between all profiles.

    Format 1 had one order of reward terms and terrain types, which fixes the floating-point sums and the random draws.
    It also had one value of each reward parameter, inherited from the default profile, for all terms that read it.

    Args:
        tree: The merged profile, in the current format.
        default_rewards: The `[rewards]` section of the default profile.
    """
    rewards = _sort_keys(tree["rewards"], REWARD_RENAMES.values())
    for parameter, term_names in REWARD_PARAMETER_MOVES.values():
        terms = [source.get(name, {}) for source in (rewards, default_rewards) for name in term_names]
        if values := [term[parameter] for term in terms if parameter in term]:
            rewards |= {name: {parameter: values[0]} | rewards[name] for name in term_names if name in rewards}
    proportions = _sort_keys(tree["terrain"]["proportions"], TERRAIN_RENAMES.values())
    return tree | {"rewards": rewards, "terrain": tree["terrain"] | {"proportions": proportions}}


def _migrate_format_1(tree: Tree, origin: str, is_stored: bool) -> Tree:
    """Rename the keys. A file that is already written with format-2 names is unchanged, unless it is resolved."""
    migrated = _rename_format_1_keys(tree, origin)
    has_every_section = all(isinstance(tree.get(section), dict) for section in _FORMAT_1_SECTIONS)
    if is_stored or (has_every_section and "extends" not in tree):
        added_keys = _rename_format_1_keys(_FORMAT_1_ADDED_KEYS, origin)
        migrated = _fill_missing_keys(migrated, added_keys) | {"extends": BASE_PROFILE}
    return migrated


MIGRATIONS: dict[int, Callable[[Tree, str, bool], Tree]] = {1: _migrate_format_1}
"""The function that converts each format to the next: `function(tree, origin, is_stored)`."""


def _rename_format_1_keys(tree: Tree, origin: str) -> Tree:
    renamed = _rename_keys(tree, SECTION_RENAMES, origin)
    sections = {
        name: _rename_keys(section, _get_key_renames(name), origin)
        for name, section in renamed.items()
        if isinstance(section, dict)
    }
    train, terrain, policy = (sections.get(name, {}) for name in ("train", "terrain", "policy"))
    if train.get("compile") == "auto":
        train["compile"] = False
    if isinstance(terrain.get("proportions"), dict):
        terrain["proportions"] = _rename_keys(terrain["proportions"], TERRAIN_RENAMES, origin)
    if isinstance(policy.get("auxiliary_reward_terms"), list):
        policy["auxiliary_reward_terms"] = [
            REWARD_RENAMES.get(name, name) if isinstance(name, str) else name
            for name in policy["auxiliary_reward_terms"]
        ]
    if isinstance(renamed.get("rewards", {}), dict):
        _move_reward_parameters(sections)
    return renamed | sections


def _move_reward_parameters(sections: dict[str, Tree]) -> None:
    """Copy each shared constant to the terms that read it, in place. A value in a term's own table takes precedence."""
    for old_key, (parameter, term_names) in REWARD_PARAMETER_MOVES.items():
        section_name, key = old_key.split(".")
        section = sections.get(SECTION_RENAMES.get(section_name, section_name), {})
        if key in section:
            value, rewards = section.pop(key), sections.setdefault("rewards", {})
            for name in term_names:
                rewards[name] = {parameter: value} | expand_reward_term(rewards.get(name, {}))


def _fill_missing_keys(tree: Tree, defaults: Tree) -> Tree:
    filled = dict(tree)
    for name, default_section in defaults.items():
        section = tree.get(name, {})
        if not isinstance(section, dict):
            continue
        if name == "rewards":
            terms = {key: term | expand_reward_term(section.get(key, {})) for key, term in default_section.items()}
            filled[name] = section | terms
        else:
            filled[name] = default_section | section
    return filled


def _rename_keys(table: Tree, renames: dict[str, str], origin: str) -> Tree:
    for key in table:
        if renames.get(key, key) != key and renames[key] in table:
            raise InputError(f"{origin} has both {key!r} and its new name {renames[key]!r}; remove {key!r}")
    return {renames.get(key, key): value for key, value in table.items()}


def _get_key_renames(section: str) -> dict[str, str]:
    return REWARD_RENAMES if section == "rewards" else KEY_RENAMES.get(section, {})


def _get_format_1_section(section: str) -> str:
    return next((old_name for old_name, name in SECTION_RENAMES.items() if name == section), section)


def _sort_keys(table: Tree, key_order: Iterable[str]) -> Tree:
    """Return `table` with the keys of `key_order` first, in that order."""
    return {key: table[key] for key in key_order if key in table} | table
