import re

from cref_cli.evaluation.report import write_report
from cref_cli.evaluation.scoring import EvaluationResult
from cref_cli.evaluation.tables import build_result_tables


def create_metrics(peaks):
    """Return the minimal metrics of a report. `peaks` are the knee's torque, speed and position."""
    usages = zip(("torque", "speed", "position"), peaks, strict=True)
    limits = {"<i>knee": {name: {"peak": peak, "time_above_95": 0.0} for name, peak in usages}}
    return {
        **{"policy": "x2", "env_steps": 1, "simulator": "mujoco", "seed": 0, "cells": [], "scenes": []},
        "tracking": dict.fromkeys(("mean_speed_error", "velocity_rms", "estimator_rms"), 0.0),
        "limits": limits,
    }


def render_report(directory, peaks):
    write_report(directory / "report.html", [EvaluationResult(create_metrics(peaks))], [])
    return (directory / "report.html").read_text(encoding="utf-8")


def test_report_highlights_and_lists_loads_over_limit(tmp_path):
    html = render_report(tmp_path, (1.0000001, 1.12, 0.94))
    highlighted_cells = re.findall(r'<td class="([a-z-]+)">([^<]*)', html)
    assert highlighted_cells == [("near-limit", "100% (0.00%)"), ("over-limit", "112% (0.00%) over")]
    assert '"Joint limits": &lt;i&gt;knee speed.' in html
    assert "<dt>speed</dt>" in html


def test_report_has_no_highlight_for_loads_within_limits(tmp_path):
    html = render_report(tmp_path, (0.5, 0.95, 0.0))
    assert '-limit"' not in html


def test_every_named_column_has_note():
    cell = {"terrain": "gap", "level": "easy", "episodes": 1, "success_rate": 1, "interval": (0, 1), "paper": None}
    cell |= {"failures": {}, "failures_at": {}}
    metrics = create_metrics((0, 0, 0))
    gait = {"flat": {"stand": {"command": ()}}, "limits": {}, "stop_on_stairs": {}, "max_stop_distance": {}}
    metrics |= {"cells": [cell], "scenes": [cell], "overall": 1, "paper_overall": None, "gates": {}, "footholds": {}}
    tables = list(build_result_tables(metrics | {"gait": gait | {"twenty_traversals": 1}}))
    assert len(tables) == 9
    for table in tables:
        assert list(table.notes) == list(filter(None, table.header)), table.title
