"""Summarizes policies that were trained with the same settings and different seeds."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy import stats

from cref_cli.config.loading import diff_profiles
from cref_cli.evaluation import table_notes
from cref_cli.evaluation.scoring import compute_wilson_interval
from cref_cli.evaluation.tables import Table, format_number, format_percent
from cref_cli.export.graph import ExportablePolicy

MIN_SEED_COUNT = 2
"""The fewest seeds that give an interval."""
_IGNORED_KEYS = {"train.seed", "train.threads", "train.processes", "description"}
"""Profile keys that may differ between the runs of one experiment."""


def group_policies_by_settings(
    policies: Sequence[ExportablePolicy], log_message: Callable[[str], None]
) -> list[list[int]]:
    """Return the indices of each set of two or more policies that differ only in `train.seed`.

    A set in which a seed repeats is omitted, because checkpoints of one run are not independent samples.
    `log_message` is told so if the set has other seeds too.
    """
    groups: list[list[int]] = []
    for index, policy in enumerate(policies):
        if group := next((group for group in groups if _have_same_settings(policies[group[0]], policy)), None):
            group.append(index)
        else:
            groups.append([index])
    independent_groups = []
    for group in groups:
        seeds = [policies[index].profile.train.seed for index in group]
        if len(set(seeds)) < MIN_SEED_COUNT:
            continue
        if len(set(seeds)) == len(seeds):
            independent_groups.append(group)
        else:
            log_message(f"No mean over seeds: the policies have train.seed {seeds}; give one policy for each seed")
    return independent_groups


def summarize_seeds(name: str, policy_metrics: Sequence[dict[str, Any]], train_seeds: Sequence[int]) -> dict[str, Any]:
    """Return an entry of the JSON key "seed_summaries".

    Args:
        name: The label of the set of policies.
        policy_metrics: `EvaluationResult.metrics` of one or more policies, on the same scenarios and episode count.
        train_seeds: The `train.seed` of each.
    """
    summary: dict[str, Any] = {
        "name": name,
        "policies": [metrics["policy"] for metrics in policy_metrics],
        "train_seeds": list(train_seeds),
        "env_steps": [metrics["env_steps"] for metrics in policy_metrics],
    }
    for key in ("cells", "scenes"):
        summary[key] = [
            {"terrain": cells[0]["terrain"], "level": cells[0]["level"]}
            | summarize_success_rates([cell["success_rate"] for cell in cells], cells[0]["episodes"])
            for cells in zip(*(metrics[key] for metrics in policy_metrics), strict=True)
        ]
    episode_count = sum(cell["episodes"] for cell in policy_metrics[0]["cells"])
    overall_rates = [metrics["overall"] for metrics in policy_metrics]
    return summary | {"overall": summarize_success_rates(overall_rates, episode_count) if episode_count else None}


def summarize_success_rates(success_rates: Sequence[float], episode_count: int) -> dict[str, Any]:
    """Return "values", "mean", "std" and the 95% "interval" of the mean. The last two are None for one seed.

    The interval is Student's t interval, limited to 0-1. Seeds that agree by chance, as at 0% or 100%, would give it
    no width, so it is extended to cover the Wilson interval of all their episodes.

    Args:
        success_rates: One for each seed, from 0 to 1.
        episode_count: The number of episodes behind each rate.
    """
    mean, seed_count = fmean(success_rates), len(success_rates)
    std = interval = None
    if seed_count >= MIN_SEED_COUNT:
        std, total_count = stdev(success_rates), seed_count * episode_count
        half_width = compute_t_half_width(success_rates)
        lower, upper = compute_wilson_interval(round(mean * total_count), total_count)
        interval = [max(min(mean - half_width, lower), 0.0), min(max(mean + half_width, upper), 1.0)]
    return {"values": list(success_rates), "mean": mean, "std": std, "interval": interval}


def compute_t_half_width(*samples: Sequence[float]) -> float:
    """Return the 95% half-width of one sample's mean (Student), or of the difference of two samples' means (Welch).

    Each sample needs at least two values.
    """
    variances = [stdev(sample) ** 2 / len(sample) for sample in samples]
    if not (total_variance := sum(variances)):
        return 0.0
    degrees_of_freedom = 1 / sum(
        (variance / total_variance) ** 2 / (len(sample) - 1)
        for variance, sample in zip(variances, samples, strict=True)
    )
    return float(stats.t.ppf(0.975, degrees_of_freedom) * total_variance**0.5)


def format_interval(interval: Sequence[float] | None) -> str:
    """Format an interval of fractions in per cent. None gives an empty string."""
    return "-".join(format_number(bound, 1, 100) for bound in interval or ())


def build_seed_tables(summaries: Sequence[dict[str, Any]]) -> Iterator[Table]:
    """Yield a table of each scenario's mean and interval for each result of `summarize_seeds`."""
    for summary in summaries:
        statistics = [(f"{cell['terrain']} {cell['level']}", cell) for cell in summary["cells"] + summary["scenes"]]
        statistics += [("overall", summary["overall"])] if summary["overall"] else []
        rows = [
            (
                label,
                format_percent(rates["mean"]),
                format_interval(rates["interval"]),
                format_percent(rates["std"]),
                " ".join(format_number(value, 1, 100) for value in rates["values"]),
            )
            for label, rates in statistics
        ]
        step_range = " to ".join(dict.fromkeys(f"{bound(summary['env_steps']):,}" for bound in (min, max)))
        seeds = ", ".join(map(str, summary["train_seeds"]))
        title = f"Success % over seeds {seeds} of {summary['name']}, after {step_range} steps"
        yield Table(title, ("", "mean", "95% interval", "std. deviation", "each seed"), rows, table_notes.SEEDS)


def _have_same_settings(first: ExportablePolicy, second: ExportablePolicy) -> bool:
    has_same_robot = first.robot.source == second.robot.source
    return has_same_robot and set(diff_profiles(first.profile, second.profile)) <= _IGNORED_KEYS
