"""`cref compare`."""

import math
import time
from pathlib import Path
from typing import Annotated

import typer

from cref_cli.commands.options import (
    EpisodesOption,
    JsonOption,
    ProfileOption,
    SetOption,
    SimOption,
    log_message,
    print_json,
    print_tables,
    require_module,
)
from cref_cli.commands.train import WandbOption
from cref_cli.errors import InputError
from cref_cli.runs import RUNS_DIRECTORY


def compare_command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[VARIANT]...", help="Profiles that differ from x2. Default: the paper's six."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Holds the runs and the tables.")] = RUNS_DIRECTORY
    / "compare",
    steps: Annotated[int, typer.Option(min=4, help="Env steps for each run.")] = 20_000_000,
    seed_count: Annotated[
        int | None,
        typer.Option("--seeds", min=2, max=100, help="Train each variant with this many seeds, and give intervals."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Stop training after this long.")] = None,
    episodes: EpisodesOption = None,
    wandb_mode: WandbOption = None,
    sim: SimOption = "auto",
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Train and score ablations and baselines at one budget. Run it again to continue."""
    from cref_cli.config.loading import load_profile

    deadline_s = math.inf if minutes is None else time.monotonic() + minutes * 60
    if math.isnan(deadline_s):
        raise InputError(f"--minutes must be at least 0; got {minutes}")
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is not a directory")
    base_profile = load_profile(profile, overrides)
    require_module("torch")

    from cref_cli.evaluation.report import write_report
    from cref_cli.evaluation.scoring import EvaluationResult, get_default_episode_count
    from cref_cli.experiments.ablation_study import SUMMARY_FILENAME, AblationStudy
    from cref_cli.experiments.continuation import resolve_study_profiles
    from cref_cli.experiments.seeds import check_started_without_seeds, expand_seeds
    from cref_cli.experiments.tables import build_seed_study_tables, build_study_tables
    from cref_cli.experiments.variants import PAPER_VARIANTS
    from cref_cli.runners.wandb_logger import check_wandb_mode
    from cref_cli.sim.backends import choose_backend

    check_wandb_mode(wandb_mode)
    profiles = resolve_study_profiles(out, base_profile, overrides, sources or PAPER_VARIANTS, steps, log_message)
    run_names = None
    if seed_count:
        profiles, run_names = expand_seeds(out, profiles, seed_count)
    else:
        check_started_without_seeds(out, profiles)
    episode_count = episodes or get_default_episode_count(choose_backend(sim))
    study = AblationStudy(
        out, profiles, steps, episode_count, sim, log_message, deadline_s, run_names=run_names, wandb_mode=wandb_mode
    )
    for _ in study.run_variants():
        study.write_summary()
    summary = study.write_summary()
    scores = summary["variants"]
    if summary["waiting"]:
        log_message(f"{len(scores)} of {len(profiles)} are done. Run the same command to continue")
    tables = []
    if scores:
        tables = list(build_seed_study_tables(summary) if run_names else build_study_tables(scores))
        report_path = out / "comparison.html"
        write_report(report_path, [EvaluationResult(score) for score in scores], tables)
        log_message(f"Wrote {out / SUMMARY_FILENAME} and {report_path}")
    if json:
        print_json(summary)
    else:
        print_tables(tables)
