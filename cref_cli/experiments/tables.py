"""An ablation study's results as tables of text, with the paper's rows beside them."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from cref_cli.evaluation.paper_results import (
    PAPER_EPISODE_COUNT,
    PAPER_MUJOCO_COURSE_COUNT,
    PAPER_RESULTS,
    PAPER_TOUCHDOWN_DEVIATIONS_CM,
)
from cref_cli.evaluation.protocol import LEVELS, OBSTACLE_SIZES
from cref_cli.evaluation.seeds import build_seed_tables, format_interval
from cref_cli.evaluation.tables import Table, build_gate_table, format_number, format_percent
from cref_cli.experiments import table_notes
from cref_cli.experiments.hypotheses import VariantScore, evaluate_hypotheses
from cref_cli.experiments.variants import FULL_MODEL_NAMES

_PAPER_ROW_LABEL = "  paper"


def build_study_tables(scores: Sequence[VariantScore]) -> Iterator[Table]:
    """Yield Tables II and III, the touchdowns, the full model's gate and, once it has both seeds, the claims."""
    yield from _build_run_tables(scores, {score["policy"]: score["policy"] for score in scores}, FULL_MODEL_NAMES)
    if claims := evaluate_hypotheses(scores):
        yield _build_claim_table(claims, scores)


def build_seed_study_tables(summary: dict[str, Any]) -> Iterator[Table]:
    """Yield the tables of a study with `--seeds`: each run, each variant's cells, the variants' means, the claims."""
    seed_summaries = summary["seed_summaries"]
    scores_by_name = {score["policy"]: score for score in summary["variants"]}
    run_names = {variant["name"]: variant["policies"] for variant in seed_summaries}
    scores = [scores_by_name[name] for names in run_names.values() for name in names]
    paper_names = {names[-1]: variant for variant, names in run_names.items()}
    yield from _build_run_tables(scores, paper_names, run_names.get(FULL_MODEL_NAMES[0], ()))
    yield from build_seed_tables(seed_summaries)
    rows = [
        (
            variant["name"],
            str(len(variant["train_seeds"])),
            format_percent(variant["overall"]["mean"]),
            format_interval(variant["overall"]["interval"]),
            f"{paper.overall_percent:.2f}" if (paper := PAPER_RESULTS.get(variant["name"])) else "",
        )
        for variant in seed_summaries
    ]
    yield Table(
        "Overall success % of each variant", ("", "seeds", "mean", "95% interval", "paper"), rows, table_notes.VARIANTS
    )
    if summary["claims"]:
        yield _build_claim_table(summary["claims"], scores)


def _build_run_tables(
    scores: Sequence[VariantScore], paper_names: Mapping[str, str], full_names: Sequence[str]
) -> Iterator[Table]:
    """Yield the tables with a row for each run. `paper_names` maps a run to the variant whose paper row follows it."""
    yield _build_success_table(scores, paper_names)
    yield _build_stair_failure_table(scores, paper_names)
    yield _build_touchdown_table(scores, paper_names)
    for score in scores:
        if score["policy"] in full_names and "gates" in score:
            yield build_gate_table(score["gates"], f"Highway gate of {score['policy']}")


def _build_claim_table(claims: Sequence[dict[str, Any]], scores: Sequence[VariantScore]) -> Table:
    million_steps = fmean(score["env_steps"] for score in scores) / 1e6
    rows = [
        (claim["claim"], format_number(claim["margin"], 2), format_number(claim["noise"], 2), claim["verdict"])
        for claim in claims
    ]
    return Table(
        f"Claims, after {million_steps:.3g}M steps each",
        ("claim", "margin", "noise", "verdict"),
        rows,
        table_notes.CLAIMS,
    )


def _build_success_table(scores: Sequence[VariantScore], paper_names: Mapping[str, str]) -> Table:
    rows = []
    for score in scores:
        rates = (
            "/".join(format_number(cell["success_rate"], 1, 100) for cell in score["cells"] if cell["terrain"] == name)
            for name in OBSTACLE_SIZES
        )
        pass_count = "{passed}/{courses}".format(**score["mujoco_check"])
        rows.append((score["policy"], *rates, pass_count, format_percent(score["overall"])))
        if paper := PAPER_RESULTS.get(paper_names.get(score["policy"], "")):
            rates = ("/".join(f"{percent:.2f}" for percent in paper.success_percent[name]) for name in OBSTACLE_SIZES)
            pass_count = f"{paper.mujoco_pass_count}/{PAPER_MUJOCO_COURSE_COUNT}"
            rows.append((_PAPER_ROW_LABEL, *rates, pass_count, f"{paper.overall_percent:.2f}"))
    return Table(
        f"Table II: success % on {'/'.join(LEVELS)}",
        ("", *OBSTACLE_SIZES, "MuJoCo", "overall"),
        rows,
        table_notes.SUCCESS,
    )


def _build_stair_failure_table(scores: Sequence[VariantScore], paper_names: Mapping[str, str]) -> Table:
    rows = []
    for score in scores:
        stair_cells = [cell for cell in score["cells"] if cell["terrain"] == "stairs"]
        counts = ("{ascent}/{descent}".format(**cell["failures_at"]) for cell in stair_cells)
        rows.append((score["policy"], str(score["episodes"]), *counts))
        if paper := PAPER_RESULTS.get(paper_names.get(score["policy"], "")):
            counts = (f"{ascent_count}/{descent_count}" for ascent_count, descent_count in paper.stair_failure_counts)
            rows.append((_PAPER_ROW_LABEL, str(PAPER_EPISODE_COUNT), *counts))
    return Table("Table III: stair failures, up/down", ("", "of", *LEVELS), rows, table_notes.STAIR_FAILURES)


def _build_touchdown_table(scores: Sequence[VariantScore], paper_names: Mapping[str, str]) -> Table:
    rows = []
    for score in scores:
        directions = score["footholds"].values()
        deviations = (format_number(statistics["median_absolute_deviation"], 1, 100) for statistics in directions)
        collision_count = sum(statistics["riser_collisions"] for statistics in directions)
        rows.append((score["policy"], *deviations, str(collision_count)))
        if paper_deviations_cm := PAPER_TOUCHDOWN_DEVIATIONS_CM.get(paper_names.get(score["policy"], "")):
            rows.append((_PAPER_ROW_LABEL, *(format_number(value, 1) for value in paper_deviations_cm), ""))
    return Table(
        "Touchdowns on hard stairs: median abs. deviation (cm)",
        ("", "up", "down", "riser collisions"),
        rows,
        table_notes.TOUCHDOWNS,
    )
