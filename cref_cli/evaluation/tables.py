"""Evaluation metrics as tables of text, shared by the terminal output and the HTML report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from cref_cli.evaluation import table_notes

Highlight = Literal["near-limit", "over-limit"]
_NEAR_LIMIT_FRACTION = 0.95
_OVER_LIMIT_FRACTION = 1 + 1e-5
"""A saturated motor's torque can exceed its limit by a float32 rounding error."""


@dataclass
class Table:
    """A titled table whose cells are already formatted.

    Attributes:
        notes: An explanation for each column name, which the HTML report prints below the table.
        highlights: The cells that the HTML report marks, by row index and column index.
    """

    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    notes: Mapping[str, str] = field(default_factory=dict)
    highlights: Mapping[tuple[int, int], Highlight] = field(default_factory=dict)


def format_number(value: float | None, decimal_count: int, scale: float = 1.0) -> str:
    """Format `value * scale`. None gives an empty string."""
    return "" if value is None else f"{value * scale:.{decimal_count}f}"


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage with two decimals and no sign. None gives an empty string."""
    return format_number(fraction, 2, 100)


def build_result_tables(metrics: dict[str, Any]) -> Iterator[Table]:
    """Yield a table for each measurement in `EvaluationResult.metrics`."""
    header: tuple[str, ...] = (
        "terrain",
        "level",
        "episodes",
        "success %",
        "95% interval",
        "paper",
        "up/down",
        "failures",
    )
    if metrics["cells"]:
        overall, paper_overall = format_percent(metrics["overall"]), format_percent(metrics["paper_overall"])
        overall_row = ("overall", "", "", overall, "", paper_overall, "", "")
        yield Table("Success", header, [*map(_format_scenario_row, metrics["cells"]), overall_row], table_notes.SUCCESS)
    if metrics["scenes"]:
        yield Table("Further scenes", header, list(map(_format_scenario_row, metrics["scenes"])), table_notes.SUCCESS)
    if failure_rows := [row for scene in metrics["scenes"] for row in _format_failure_rows(scene)]:
        header = ("scene", "where", "failures", "along the path (m)", "reasons")
        yield Table("Failures on scenes", header, failure_rows, table_notes.SCENE_FAILURES)
    if metrics["tracking"]:
        yield Table(
            "Velocity errors (m/s)",
            ("episode's mean speed", "each step, RMS", "estimator, RMS"),
            [tuple(f"{metrics['tracking'][key]:.3f}" for key in ("mean_speed_error", "velocity_rms", "estimator_rms"))],
            table_notes.VELOCITY_ERRORS,
        )
        yield _build_joint_limit_table(metrics["limits"], "Joint limits")
    if "gates" in metrics:
        yield build_gate_table(metrics["gates"], "Highway gate")
    if "footholds" in metrics:
        yield _build_touchdown_table(metrics["footholds"])
    if "gait" in metrics:
        yield from _build_gait_tables(metrics["gait"])


def build_gate_table(gate_metrics: dict[str, Any], title: str) -> Table:
    """Build the table of `metrics["gates"]`."""
    rows = [
        (
            name,
            format_number(group["mean"], 4),
            " to ".join(f"{bound:.4f}" for bound in group["interval"] or ()),
            f"{group['steps']:,}",
        )
        for name, group in gate_metrics.items()
    ]
    return Table(title, ("situation", "mean", "95% interval", "steps"), rows, table_notes.GATE)


def build_comparison_table(policy_metrics: Sequence[dict[str, Any]]) -> Table:
    """Build a table with one column of success rates for each policy. All must have the same scenarios."""
    scenarios = zip(*(metrics["cells"] + metrics["scenes"] for metrics in policy_metrics), strict=True)
    rows = [
        (f"{cells[0]['terrain']} {cells[0]['level']}", *(format_percent(cell["success_rate"]) for cell in cells))
        for cells in scenarios
    ]
    rows.append(("overall", *(format_percent(metrics["overall"]) for metrics in policy_metrics)))
    header = ("", *(metrics["policy"] for metrics in policy_metrics))
    return Table("Success %, side by side", header, rows, table_notes.COMPARISON)


def _format_scenario_row(scenario_metrics: dict[str, Any]) -> tuple[str, ...]:
    failure_counts = scenario_metrics["failures_at"]
    return (
        scenario_metrics["terrain"],
        scenario_metrics["level"],
        str(scenario_metrics["episodes"]),
        format_percent(scenario_metrics["success_rate"]),
        "-".join(format_number(bound, 1, 100) for bound in scenario_metrics["interval"]),
        format_percent(scenario_metrics["paper"]),
        f"{failure_counts['ascent']}/{failure_counts['descent']}" if "ascent" in failure_counts else "",
        _format_reason_counts(scenario_metrics["failures"]),
    )


def _format_failure_rows(scene_metrics: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yield a row for each run of failures along a scene's path that are at one kind of feature."""
    failures = sorted(scene_metrics.get("failure_positions", ()), key=itemgetter("progress_m"))
    for location, group in groupby(failures, itemgetter("where")):
        rows = list(group)
        progress_range = " to ".join(dict.fromkeys(f"{rows[index]['progress_m']:.1f}" for index in (0, -1)))
        reasons = _format_reason_counts(dict(Counter(row["reason"] for row in rows).most_common()))
        yield scene_metrics["level"], location, str(len(rows)), progress_range, reasons


def _format_reason_counts(reason_counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in reason_counts.items())


def _build_joint_limit_table(limit_metrics: dict[str, Any], title: str) -> Table:
    rows = [
        (joint_name, *(f"{usage['peak']:.0%} ({usage['time_above_95']:.2%})" for usage in usages.values()))
        for joint_name, usages in limit_metrics.items()
    ]
    highlights: dict[tuple[int, int], Highlight] = {
        (row_index, column_index): "over-limit" if usage["peak"] > _OVER_LIMIT_FRACTION else "near-limit"
        for row_index, usages in enumerate(limit_metrics.values())
        for column_index, usage in enumerate(usages.values(), 1)
        if usage["peak"] > _NEAR_LIMIT_FRACTION
    }
    title = f"{title}: peak % of the limit (% of time above 95%)"
    return Table(title, ("joint", "torque", "speed", "position"), rows, table_notes.JOINT_LIMITS, highlights)


def _build_touchdown_table(touchdown_metrics: dict[str, Any]) -> Table:
    rows = [
        (
            direction,
            f"{statistics['touchdowns']:,}",
            format_number(statistics["median"], 1, 100),
            format_number(statistics["median_absolute_deviation"], 1, 100),
            f"{statistics['riser_collisions']:,}",
        )
        for direction, statistics in touchdown_metrics.items()
    ]
    header = ("", "touchdowns", "median (cm)", "median abs. deviation (cm)", "riser collisions")
    return Table("Touchdowns on hard stairs", header, rows, table_notes.TOUCHDOWNS)


def _build_gait_tables(gait_metrics: dict[str, Any]) -> Iterator[Table]:
    flat_rows = [
        (
            name,
            _format_vector(statistics["command"]),
            _format_vector(statistics.get("velocity", ())),
            *(format_percent(statistics.get(key)) for key in ("success_rate", "stance_asymmetry", "flight_share")),
            format_number(statistics.get("steps_per_s"), 1),
        )
        for name, statistics in gait_metrics["flat"].items()
    ]
    header = ("", "command", "reached", "upright %", "asymmetry %", "flight %", "steps/s")
    yield Table("Gait on the flat", header, flat_rows, table_notes.FLAT_GAIT)
    yield _build_joint_limit_table(gait_metrics["limits"], "Joint limits on the flat")
    standing_drift = gait_metrics["flat"]["stand"].get("largest_drift")
    driving_rows = [
        ("largest drift in 30 s of standing (cm)", format_number(standing_drift, 1, 100)),
        *(
            (f"stop and restart in a stair {direction} (%)", format_percent(success_rate))
            for direction, success_rate in gait_metrics["stop_on_stairs"].items()
        ),
        *(
            (f"longest stop in a stair {direction} (m)", format_number(distance, 2))
            for direction, distance in gait_metrics["max_stop_distance"].items()
        ),
        ("twenty stair traversals in a row (%)", format_percent(gait_metrics["twenty_traversals"])),
    ]
    yield Table("Driving", ("test", "result"), driving_rows, table_notes.DRIVING)


def _format_vector(values: Sequence[float]) -> str:
    return " ".join(f"{value:+.2f}" for value in values)
