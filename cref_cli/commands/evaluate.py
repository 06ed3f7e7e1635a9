"""`cref eval`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cref_cli.commands.options import (
    EpisodesOption,
    JsonOption,
    ProfileOption,
    SetOption,
    SimOption,
    create_console,
    log_message,
    print_json,
    print_tables,
)
from cref_cli.commands.terrain_options import SceneListOption, StairsListOption, load_scene_option, parse_staircase_size
from cref_cli.errors import InputError
from cref_cli.evaluation.limits import MAX_SEED
from cref_cli.runs import find_policy
from cref_cli.text import escape_control_characters

TerrainName = Literal["stairs", "gap", "platform", "all", "none"]
LevelName = Literal["easy", "medium", "hard", "ood", "all"]


def evaluate_command(
    policies: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[POLICY]...",
            help="Run directories or policy files. Default: the newest run, else the shipped policy.",
        ),
    ] = None,
    terrain: Annotated[
        TerrainName | None, typer.Option(help="Rows of the grid. Default: all; with --scene, none.")
    ] = None,
    level: Annotated[LevelName | None, typer.Option(help="Columns of the grid. Default: all.")] = None,
    episodes: EpisodesOption = None,
    seed: Annotated[int, typer.Option(min=0, max=MAX_SEED, help="Seeds the terrains and the simulation.")] = 0,
    gates: Annotated[bool, typer.Option("--gates", help="Measure the highway gate.")] = False,
    footholds: Annotated[bool, typer.Option("--footholds", help="Measure touchdowns on hard stairs.")] = False,
    scenes: Annotated[
        bool, typer.Option("--scenes", help="Add harder stairs, corrupted depth, turns, slopes, beams and stones.")
    ] = False,
    stairs: StairsListOption = None,
    scene_paths: SceneListOption = None,
    gait: Annotated[bool, typer.Option("--gait", help="Add standing, turning, stopping and endurance tests.")] = False,
    blind: Annotated[
        bool, typer.Option("--blind", help="Replace the depth image with one that has no readings.")
    ] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with plots.")] = None,
    sim: SimOption = "auto",
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Score policies on stairs, gaps and platforms under the fixed protocol.

    Policies that differ only in their training seed also get a mean and an interval.
    """
    paths = [find_policy(policy) for policy in policies] if policies else [find_policy(None)]
    staircases = [parse_staircase_size(text) for text in stairs or ()]
    terrain, level = terrain or ("none" if scene_paths and not level else "all"), level or "all"
    if report and (report.suffix.lower() not in (".html", ".htm") or report.is_dir()):
        raise InputError(f"--report {report} must name an .html file")
    if report:
        report.parent.mkdir(parents=True, exist_ok=True)
    user_scenes = [load_scene_option(path) for path in scene_paths or ()]

    from cref_cli.config.compatibility import resolve_policy_profile
    from cref_cli.config.loading import import_profile_plugins
    from cref_cli.evaluation.evaluator import evaluate_policy, resolve_robot_model, select_scenarios
    from cref_cli.evaluation.seeds import build_seed_tables, group_policies_by_settings, summarize_seeds
    from cref_cli.evaluation.tables import build_comparison_table
    from cref_cli.export.loading import load_policy

    # Validate every argument and policy before the first evaluation, which takes minutes.
    select_scenarios(terrain, level, staircases, scenes, footholds, bool(user_scenes))
    import_profile_plugins(profile, overrides)
    loaded_policies = [load_policy(path) for path in paths]
    for policy in loaded_policies:
        resolve_robot_model(policy, resolve_policy_profile(policy.profile, profile, overrides))
    seed_groups = group_policies_by_settings(loaded_policies, log_message)

    results = []
    for path, policy in zip(paths, loaded_policies, strict=True):
        with _show_progress() as on_progress:
            result = evaluate_policy(
                policy,
                terrain=terrain,
                level=level,
                episode_count=episodes,
                seed=seed,
                simulator=sim,
                profile=profile,
                overrides=overrides,
                staircases=staircases,
                scenes=user_scenes,
                extra_scenes=scenes,
                gates=gates,
                footholds=footholds,
                gait=gait,
                report_data=report is not None,
                blind=blind,
                policy_name=str(path),
                on_progress=on_progress,
                log_message=log_message,
            )
        results.append(result)

    first_metrics, *other_metrics = policy_metrics = [result.metrics for result in results]
    summary_tables = [build_comparison_table(policy_metrics)] if other_metrics else []
    seed_summaries = [
        summarize_seeds(
            f"{paths[indices[0]]} and {len(indices) - 1} more",
            [policy_metrics[index] for index in indices],
            [loaded_policies[index].profile.train.seed for index in indices],
        )
        for indices in seed_groups
    ]
    summary_tables += build_seed_tables(seed_summaries)
    if json:
        optional_entries = {"compared": other_metrics, "seed_summaries": seed_summaries}
        print_json(first_metrics | {key: value for key, value in optional_entries.items() if value})
    else:
        for metrics in policy_metrics:
            _print_metrics(metrics)
        print_tables(summary_tables)
    if report:
        from cref_cli.evaluation.report import write_report

        write_report(report, results, summary_tables, user_scenes)
        log_message(f"Wrote {report}")


@contextmanager
def _show_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that shows a progress bar on standard error, from its first call until the count is complete."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    task_id = progress.add_task("Episodes")

    def update_progress(completed_count: int, total_count: int) -> None:
        if progress.finished and completed_count < total_count:  # The next scene has started.
            progress.reset(task_id)
        progress.update(task_id, completed=completed_count, total=total_count)
        progress.start()
        if completed_count == total_count:
            progress.stop()

    try:
        yield update_progress
    finally:
        progress.live.stop()


def _print_metrics(metrics: dict[str, Any]) -> None:
    from cref_cli.evaluation.tables import build_result_tables

    console = create_console()
    console.print(escape_control_characters(metrics["policy"]), style="bold underline")
    if changed_keys := metrics["protocol_overrides"]:
        console.print(f"Not the standard protocol. Changed: {', '.join(changed_keys)}", style="yellow")
    if overflow_count := metrics["overflows"]:
        console.print(
            f"The simulator's contact or collision box buffers overflowed {overflow_count} times", style="yellow"
        )
    print_tables(build_result_tables(metrics))
