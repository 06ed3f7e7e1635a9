"""The self-contained HTML report for one or more policies."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from cref_cli.evaluation.plots import FIGURE_WIDTH_INCHES, create_figures
from cref_cli.evaluation.scene_plot import format_scene_caption, plot_scene_failures
from cref_cli.evaluation.scoring import EvaluationResult
from cref_cli.evaluation.tables import Table, build_result_tables
from cref_cli.figures import encode_data_url
from cref_cli.files import write_atomically
from cref_cli.terrains.scenes.scene import Scene


def write_report(
    output_path: Path,
    results: Sequence[EvaluationResult],
    summary_tables: Sequence[Table],
    scenes: Sequence[Scene] = (),
) -> None:
    """Write `summary_tables`, then each result's figures and tables. Images are embedded, and all text is escaped.

    `scenes` are the scene files on which every result was scored, in order.
    """
    template = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    result_tables = [list(build_result_tables(result.metrics)) for result in results]
    policies = [
        {
            "metrics": result.metrics,
            "tables": tables,
            "exceeded_limits": _find_exceeded_limits(tables),
            "figures": [
                (caption, encode_data_url(figure), figure.get_figwidth() > FIGURE_WIDTH_INCHES)
                for caption, figure in (*_create_scene_figures(result, scenes), *create_figures(result))
            ],
        }
        for result, tables in zip(results, result_tables, strict=True)
    ]
    html = jinja2.Template(template, autoescape=True).render(policies=policies, summary_tables=summary_tables)
    write_atomically(output_path, html.encode(errors="replace"))  # A policy's file name may not be valid UTF-8.


def _find_exceeded_limits(tables: Sequence[Table]) -> dict[str, list[str]]:
    """Return the row and column names of each over-limit cell, by its table's title up to the colon."""
    exceeded_limits: dict[str, list[str]] = {}
    for table in tables:
        for (row_index, column_index), highlight in table.highlights.items():
            if highlight == "over-limit":
                label = f"{table.rows[row_index][0]} {table.header[column_index]}"
                exceeded_limits.setdefault(table.title.partition(":")[0], []).append(label)
    return exceeded_limits


def _create_scene_figures(result: EvaluationResult, scenes: Sequence[Scene]) -> Iterator[tuple[str, Figure]]:
    entries = [entry for entry in result.metrics["scenes"] if "failure_positions" in entry]
    for scene, entry in zip(scenes, entries, strict=False):
        yield format_scene_caption(entry), plot_scene_failures(scene, entry["failure_positions"])
