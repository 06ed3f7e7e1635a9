"""Expands a study's variants into one run for each seed, for `cref compare --seeds`."""

from pathlib import Path

from cref_cli.config.loading import apply_overrides
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.experiments.continuation import check_run_profile, load_variant_checkpoint
from cref_cli.experiments.variants import FULL_MODEL_NAMES
from cref_cli.runs import CHECKPOINT_FILENAME, add_seed_suffix


def expand_seeds(
    output_directory: Path, profiles: dict[str, Profile], seed_count: int
) -> tuple[dict[str, Profile], dict[str, list[str]]]:
    """Give each variant `seed_count` consecutive seeds, from its own `train.seed`.

    A run is named after its variant and seed, unless the study has already started it without `--seeds`.

    Args:
        output_directory: The study's directory, which need not exist.
        profiles: From `resolve_study_profiles`.
        seed_count: The number of runs of each variant.

    Returns:
        The profiles by run name, and the run names of each variant. The profiles are in order of seed, so that an
        interrupted study has about as many runs of each variant.

    Raises:
        InputError: A run was started with other settings, or two runs would have the same name.
    """
    full_name, second_seed_name = FULL_MODEL_NAMES
    run_profiles: dict[str, Profile] = {}
    run_names: dict[str, list[str]] = {variant: [] for variant in profiles if variant != second_seed_name}
    for seed_offset in range(seed_count):
        for variant, names in run_names.items():
            seed = profiles[variant].train.seed + seed_offset
            default_names = FULL_MODEL_NAMES if variant == full_name else (variant,)
            if seed_offset < len(default_names) and _has_started(output_directory, default_names[seed_offset]):
                name = default_names[seed_offset]
            else:
                name = add_seed_suffix(variant, seed)
            if name in run_profiles:
                raise InputError(f"two runs would be called {name!r}; rename the variant's file")
            names.append(name)
            run_profiles[name] = apply_overrides(profiles[variant], {"train.seed": seed})
            if checkpoint := load_variant_checkpoint(output_directory, name):
                check_run_profile(output_directory / name, run_profiles[name], checkpoint)
    return run_profiles, run_names


def check_started_without_seeds(output_directory: Path, profiles: dict[str, Profile]) -> None:
    """Raise `InputError` if a study without `--seeds` would repeat a run that one with `--seeds` has started."""
    for name, profile in profiles.items():
        variant = FULL_MODEL_NAMES[0] if name in FULL_MODEL_NAMES else name
        seeded_name = add_seed_suffix(variant, profile.train.seed)
        if seeded_name not in profiles and _has_started(output_directory, seeded_name):
            raise InputError(
                f"{output_directory / seeded_name} was started with --seeds; give it again, or choose another --out"
            )


def _has_started(output_directory: Path, name: str) -> bool:
    return (output_directory / name / CHECKPOINT_FILENAME).exists()
