"""Which profiles a trained policy can be used with."""

from collections.abc import Collection
from pathlib import Path

from cref_cli.config.documents import Overrides, format_value
from cref_cli.config.loading import (
    apply_overrides,
    diff_profiles,
    flatten_profile,
    load_profile,
    remove_unimported_plugins,
)
from cref_cli.config.registry import get_depth_encoder, get_reward_term, get_terrain_generator
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError

NETWORK_KEYS = ("policy.", "actions.", "camera.width", "camera.height", "camera.max_range")
"""Prefixes of the keys that determine the shape or the meaning of the weights."""
_STATUS_INPUTS_KEY, _CRITIC_INPUTS_KEY = "policy.use_status_inputs", "policy.use_critic_lateral_inputs"


def resolve_policy_profile(
    trained_profile: Profile,
    profile_name: str | Path | None,
    overrides: Overrides,
    fixed_keys: tuple[str, ...] = NETWORK_KEYS,
) -> Profile:
    """Return the profile with which to run a trained policy.

    Args:
        trained_profile: The profile stored with the policy.
        profile_name: A shipped profile or a TOML file to use instead, if any.
        overrides: Applied to whichever profile is used.
        fixed_keys: Prefixes of the keys that must equal `trained_profile`'s. The critic's inputs may differ.

    Raises:
        InputError: A fixed key differs.
    """
    profile = load_profile(profile_name, overrides) if profile_name else apply_overrides(trained_profile, overrides)
    _check_fixed_keys(trained_profile, profile, fixed_keys, ignored_keys=(_CRITIC_INPUTS_KEY,))
    return profile


def resolve_training_profile(
    trained_profile: Profile, profile_name: str | Path | None, overrides: Overrides
) -> Profile:
    """As `resolve_policy_profile`, for further training: the result passes `check_training_profile`."""
    profile = resolve_policy_profile(trained_profile, profile_name, overrides, fixed_keys=())
    check_training_profile(trained_profile, profile)
    return remove_unimported_plugins(profile)


def check_training_profile(trained_profile: Profile, profile: Profile) -> None:
    """Raise `InputError` if `profile` changes one of `NETWORK_KEYS`. It may enable inputs that the policy lacks."""
    values = flatten_profile(profile)
    enabled_input_keys = [key for key in (_STATUS_INPUTS_KEY, _CRITIC_INPUTS_KEY) if values[key]]
    _check_fixed_keys(trained_profile, profile, NETWORK_KEYS, ignored_keys=enabled_input_keys)


def check_extensions_registered(profile: Profile) -> None:
    """Raise `InputError` unless every enabled terrain type and reward term, and the encoder, is registered."""
    for name, proportion in profile.terrain.proportions.items():
        if proportion != 0:
            get_terrain_generator(name)
    for name, term in profile.rewards.items():
        if term.weight != 0:
            get_reward_term(name)
    get_depth_encoder(profile.policy.encoder)


def _check_fixed_keys(
    trained_profile: Profile, profile: Profile, fixed_keys: tuple[str, ...], ignored_keys: Collection[str]
) -> None:
    changed_keys = [key for key in diff_profiles(trained_profile, profile) if key.startswith(fixed_keys)]
    if changed_keys := [key for key in changed_keys if key not in ignored_keys]:
        trained_values = flatten_profile(trained_profile)
        settings = ", ".join(f"{key} ({format_value(trained_values.get(key, 0.0))})" for key in changed_keys)
        raise InputError(f"the policy does not fit this profile: it was trained with another {settings}")
