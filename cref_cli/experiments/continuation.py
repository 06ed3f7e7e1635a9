"""Chooses a study's profiles, and checks them against the runs that its directory already holds."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cref_cli.checkpoints.checkpoint import Checkpoint, load_checkpoint
from cref_cli.config.documents import DEFAULT_PROFILE, Overrides, list_shipped_profiles
from cref_cli.config.loading import (
    apply_overrides,
    apply_profile_diff,
    diff_profiles,
    load_profile,
    parse_stored_profile,
    serialize_profile,
)
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.experiments.variants import FULL_MODEL_NAMES, build_variant_profiles
from cref_cli.files import write_atomically
from cref_cli.runs import CHECKPOINT_FILENAME

ORIGINAL_PROFILE_FILENAME = "original_profile.toml"
"""The base profile of a study that an earlier release started. Continuing rewrites its checkpoints in a new format."""


def load_variant_checkpoint(output_directory: Path, name: str) -> Checkpoint | None:
    """Return the checkpoint of the variant `name`, or None if it has not saved one."""
    path = output_directory / name / CHECKPOINT_FILENAME
    return load_checkpoint(path) if path.exists() else None


def resolve_study_profiles(
    output_directory: Path,
    base_profile: Profile,
    overrides: Overrides,
    sources: Sequence[str],
    env_steps: int,
    log_message: Callable[[str], None],
) -> dict[str, Profile]:
    """Return each variant's profile by name, for a new study or one that continues in `output_directory`.

    The shipped profiles change between releases. A study that an earlier release started keeps its own settings,
    in the variants that have not started as well, so that its runs remain comparable.

    Args:
        output_directory: The study's directory, which need not exist.
        base_profile: The result of `--profile` and `--set`.
        overrides: The `--set` values, which are already applied to `base_profile`.
        sources: As for `build_variant_profiles`.
        env_steps: As for `build_variant_profiles`.
        log_message: Receives a message if the original settings replace the current defaults.

    Raises:
        InputError: A run was started with settings that conflict with the arguments.
    """
    base_profile = apply_overrides(base_profile, {"train.steps": env_steps})
    retained_keys: list[str] = []
    if original_profile := _load_original_profile(output_directory):
        rebased_profile = apply_profile_diff(base_profile, load_profile(DEFAULT_PROFILE), original_profile)
        rebased_profile = apply_overrides(rebased_profile, overrides)
        retained_keys, base_profile = _find_changed_keys(base_profile, rebased_profile), rebased_profile
    profiles = build_variant_profiles(base_profile, sources, env_steps)
    for name, profile in profiles.items():
        if not (checkpoint := load_variant_checkpoint(output_directory, name)):
            continue
        if retained_keys and name in sources and name in list_shipped_profiles():
            profiles[name] = checkpoint.profile
        else:
            check_run_profile(output_directory / name, profile, checkpoint)
    if original_profile and retained_keys:
        write_atomically(output_directory / ORIGINAL_PROFILE_FILENAME, serialize_profile(original_profile).encode())
        log_message(f"An earlier release started {output_directory}. Keeping its {', '.join(retained_keys)}")
    return profiles


def check_run_profile(run_directory: Path, profile: Profile, checkpoint: Checkpoint) -> None:
    """Raise `InputError` if `checkpoint`, which is from `run_directory`, was not trained with `profile`."""
    if changed_keys := _find_changed_keys(profile, checkpoint.profile):
        raise InputError(
            f"{run_directory} was started with another {', '.join(changed_keys)}; "
            "give the same options again, or choose another --out"
        )


def _load_original_profile(output_directory: Path) -> Profile | None:
    """Return the base profile of a study that an earlier release started, otherwise None."""
    if (path := output_directory / ORIGINAL_PROFILE_FILENAME).exists():
        try:
            return parse_stored_profile(path.read_text(encoding="utf-8", errors="replace"))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    for seed_offset, name in enumerate(FULL_MODEL_NAMES):
        checkpoint = load_variant_checkpoint(output_directory, name)
        if checkpoint and checkpoint.has_legacy_names:
            return apply_overrides(checkpoint.profile, {"train.seed": checkpoint.profile.train.seed - seed_offset})
    return None


def _find_changed_keys(first: Profile, second: Profile) -> list[str]:
    return [key for key in diff_profiles(first, second) if key != "description"]
