"""The profiles that an ablation study trains."""

from collections.abc import Sequence
from pathlib import Path

from cref_cli.config.documents import DEFAULT_PROFILE
from cref_cli.config.loading import apply_overrides, apply_profile_diff, load_profile
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError

FULL_MODEL_NAMES = ("full", "full-second-seed")
"""The unmodified base profile. The index of a name is added to `train.seed`."""
PAPER_VARIANTS = ("x2-no-attention", "x2-no-grf", "x2-no-highway", "x2-hpl", "x2-fcqr", "x2-no-foothold")
_TEACHER_STEP_FRACTION = 0.75


def build_variant_profiles(base_profile: Profile, sources: Sequence[str], env_steps: int) -> dict[str, Profile]:
    """Return the profiles by name: `base_profile` with two seeds, then with each source's differences from x2.

    Args:
        base_profile: The settings that all variants share.
        sources: Shipped profiles' names or TOML files, whose plugins are imported. The stem names the variant.
        env_steps: `train.steps` of every variant. One with a teacher stage spends three quarters of them on it.
    """
    base_profile = apply_overrides(base_profile, {"train.steps": env_steps})
    profiles = {
        name: apply_overrides(base_profile, {"train.seed": base_profile.train.seed + seed_offset})
        for seed_offset, name in enumerate(FULL_MODEL_NAMES)
    }
    default_profile = load_profile(DEFAULT_PROFILE)
    for source in sources:
        name, profile = Path(source).stem, apply_profile_diff(load_profile(source), default_profile, base_profile)
        if name in profiles:
            raise InputError(f"two variants would be called {name!r}; rename one of the files")
        overrides = {"train.steps": env_steps}
        if profile.policy.teacher_steps:
            overrides["policy.teacher_steps"] = max(int(env_steps * _TEACHER_STEP_FRACTION), 1)
        profiles[name] = apply_overrides(profile, overrides)
    return profiles
