import json

import pytest
from support import ROOT

from cref_cli.experiments.hypotheses import evaluate_hypotheses, evaluate_seed_hypotheses
from cref_cli.experiments.tables import build_study_tables

RECORDED_SUMMARY = json.loads((ROOT / "benchmarks" / "comparison.json").read_bytes())


def make_score(name, success_rate):
    cell = {"interval": [success_rate - 0.01, success_rate + 0.01]}
    return {"policy": name, "overall": success_rate, "cells": [cell] * 12}


@pytest.mark.parametrize(
    ("success_rate", "expected_verdict"), [(0.5, "held"), (0.58, "within noise"), (0.7, "did not hold")]
)
def test_verdict_requires_margin_above_seed_difference(success_rate, expected_verdict):
    scores = [make_score("full", 0.62), make_score("full-second-seed", 0.58), make_score("x2-no-grf", success_rate)]
    assert evaluate_hypotheses(scores)[0]["verdict"] == expected_verdict


def evaluate_success_claim(full_rates, variant_rates):
    rates = {"full": full_rates, "x2-no-grf": variant_rates}
    return evaluate_seed_hypotheses({name: [make_score(name, rate) for rate in rates[name]] for name in rates})[0]


@pytest.mark.parametrize(
    ("offset", "expected_verdict"), [(-0.05, "held"), (-0.04, "within noise"), (0.05, "did not hold")]
)
def test_verdict_over_seeds_requires_margin_above_welch_half_width(offset, expected_verdict):
    full_rates = [0.58, 0.6, 0.62]
    claim = evaluate_success_claim(full_rates, [rate + offset for rate in full_rates])
    expected_noise = 2.7764 * 2 * (2 / 3) ** 0.5  # The tabulated t for 4 degrees of freedom.
    assert (claim["margin"], claim["noise"]) == pytest.approx((-100 * offset, expected_noise), abs=1e-3)
    assert claim["verdict"] == expected_verdict


def test_noise_of_equal_seeds_is_sampling_half_width():
    claim = evaluate_success_claim([0.6, 0.6], [0.599, 0.599])
    assert (claim["noise"], claim["verdict"]) == (pytest.approx(12**-0.5), "within noise")


def test_variant_with_one_finished_seed_is_not_measured():
    assert evaluate_success_claim([0.6, 0.61], [0.1])["verdict"] == "not measured"


def test_hypotheses_with_one_seed_are_empty():
    assert not evaluate_hypotheses([make_score("full-second-seed", 0.58), make_score("x2-no-grf", 0.5)])


def test_hypotheses_match_recorded_claims():
    expected_claims = [pytest.approx(claim) for claim in RECORDED_SUMMARY["claims"]]
    assert evaluate_hypotheses(RECORDED_SUMMARY["variants"]) == expected_claims


def test_docs_contain_recorded_tables():
    page = (ROOT / "docs" / "comparisons.md").read_text(encoding="utf-8")
    success, failures, touchdowns, *_, claims = build_study_tables(RECORDED_SUMMARY["variants"])
    for table in (success, failures, touchdowns, claims):
        assert "\n".join(f"| {' | '.join(cell.strip() for cell in row)} |" for row in table.rows) in page
