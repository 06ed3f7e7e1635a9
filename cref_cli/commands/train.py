"""`cref train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cref_cli.commands.options import JsonOption, ProfileOption, SetOption, SimOption, log_message, print_json

if TYPE_CHECKING:
    from cref_cli.config.schema import Profile

WandbOption = Annotated[
    Literal["offline", "online"] | None,
    typer.Option("--wandb", help="Also log to Weights & Biases. offline uploads nothing."),
]


def train_command(
    profile_name: ProfileOption = None,
    overrides: SetOption = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="The run directory. Default: a new one in ./runs.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, or else the newest run.")
    ] = False,
    start_from: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="POLICY", help="Continue a run or checkpoint in a new directory; x2 is the shipped one."
        ),
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    max_env_steps: Annotated[
        int | None, typer.Option("--steps", min=1, help="Stop at this total number of env steps.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same as --set train.seed=S.")] = None,
    wandb_mode: WandbOption = None,
    simulator: SimOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train a policy. Ctrl-C saves and stops."""
    from cref_cli.config.documents import DEFAULT_PROFILE
    from cref_cli.config.loading import load_profile

    overrides = (overrides or []) + ([] if seed is None else [f"train.seed={seed}"])
    # A new run's profile is loaded before torch, so that a mistake in it is reported at once.
    profile = None if resume or start_from else load_profile(profile_name, overrides)

    from cref_cli.runners.training import find_start_checkpoint, train_policy

    if checkpoint_path := find_start_checkpoint(output_directory, start_from, resume):
        profile = _load_continued_profile(checkpoint_path, profile_name, overrides)
        if resume:  # Another run may become the latest before train_policy looks.
            output_directory = checkpoint_path.parent
    assert profile
    result = train_policy(
        profile,
        output_directory=output_directory,
        start_from=start_from,
        resume=resume,
        max_env_steps=max_env_steps,
        minutes=minutes,
        simulator=simulator,
        run_name=Path(profile_name or DEFAULT_PROFILE).stem,
        wandb_mode=wandb_mode,
        log_message=log_message,
    )
    if as_json and result.run_directory:
        print_json({"run": str(result.run_directory)} | result.metrics)


def _load_continued_profile(checkpoint_path: Path, profile_name: str | None, overrides: list[str]) -> "Profile":
    """Return the profile with which to continue a checkpoint, and list the keys that differ from its own."""
    from cref_cli.checkpoints.checkpoint import load_checkpoint
    from cref_cli.config.compatibility import resolve_training_profile
    from cref_cli.config.loading import diff_profiles

    checkpoint = load_checkpoint(checkpoint_path)
    profile = resolve_training_profile(checkpoint.profile, profile_name, overrides)
    log_message(f"Continuing {checkpoint_path} from {checkpoint.progress.env_steps:,} steps")
    if changed_keys := diff_profiles(profile, checkpoint.profile):
        log_message(f"Changed since it was saved: {', '.join(changed_keys)}")
    return profile
