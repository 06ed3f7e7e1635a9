"""Tests the paper's claims against the results of an ablation study."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from cref_cli.evaluation.paper_results import PAPER_TOUCHDOWN_DEVIATIONS_CM
from cref_cli.evaluation.seeds import MIN_SEED_COUNT, compute_t_half_width
from cref_cli.experiments.variants import FULL_MODEL_NAMES

VariantScore = dict[str, Any]
"""The content of a variant's score.json."""

# The 95% half-width of a median absolute deviation is about this factor * the deviation / sqrt(sample count).
_DEVIATION_INTERVAL_FACTOR = 2.3
_GATE_GROUP_PAIRS = (("stepped", "flat"), ("flight", "support"), ("risky", "stable"))


class _Estimate(NamedTuple):
    """A value, and the half-width of its 95% interval."""

    value: float
    half_width: float


_NoiseFunction = Callable[[Sequence[_Estimate], Sequence[_Estimate]], float | None]
"""Returns the noise of a margin, from the full model's estimates and the baseline's. None if there are too few."""


def evaluate_hypotheses(scores: Sequence[VariantScore]) -> list[dict[str, Any]]:
    """Return "claim", "margin", "noise" and "verdict" for each hypothesis, which is that a margin exceeds zero.

    `scores` has one run of each variant. The list is empty unless it has both seeds of the full model.
    """
    full_scores = [score for score in scores if score["policy"] in FULL_MODEL_NAMES]
    variant_scores = {score["policy"]: [score] for score in scores if score["policy"] not in FULL_MODEL_NAMES}
    return _evaluate_claims(full_scores, variant_scores, _compute_two_seed_noise)


def evaluate_seed_hypotheses(variant_scores: Mapping[str, Sequence[VariantScore]]) -> list[dict[str, Any]]:
    """As `evaluate_hypotheses`, given each variant's scores over several seeds. The noise is a 95% half-width."""
    other_scores = dict(variant_scores)
    full_scores = other_scores.pop(FULL_MODEL_NAMES[0], ())
    return _evaluate_claims(full_scores, other_scores, _compute_interval_noise)


def _evaluate_claims(
    full_scores: Sequence[VariantScore],
    variant_scores: Mapping[str, Sequence[VariantScore]],
    compute_noise: _NoiseFunction,
) -> list[dict[str, Any]]:
    if len(full_scores) < MIN_SEED_COUNT:
        return []
    test_hypothesis = partial(_test_hypothesis, compute_noise, full_scores)
    results = []
    for name, scores in variant_scores.items():
        results.append(test_hypothesis(f"full succeeds more often than {name} (%)", _compute_success_percent, scores))
        for direction in ("ascent", "descent") if name in PAPER_TOUCHDOWN_DEVIATIONS_CM else ():
            claim = f"full lands more tightly than {name} in {direction} (cm)"
            results.append(test_hypothesis(claim, partial(_compute_touchdown_precision, direction), scores))
    for higher_group, lower_group in _GATE_GROUP_PAIRS:
        claim = f"the gate is higher for {higher_group} than {lower_group} (%)"
        results.append(test_hypothesis(claim, partial(_compute_gate_difference, higher_group, lower_group), ()))
    return results


def _test_hypothesis(
    compute_noise: _NoiseFunction,
    full_scores: Sequence[VariantScore],
    claim: str,
    compute_estimate: Callable[[VariantScore], _Estimate | None],
    baseline_scores: Sequence[VariantScore],
) -> dict[str, Any]:
    """The margin is the mean estimate of `full_scores` minus that of `baseline_scores`, if there are any.

    A claim is not measured if any run lacks its estimate: omitting that run would bias the mean.
    """
    full, baseline = (list(filter(None, map(compute_estimate, scores))) for scores in (full_scores, baseline_scores))
    is_complete = (len(full), len(baseline)) == (len(full_scores), len(baseline_scores))
    if not is_complete or (noise := compute_noise(full, baseline)) is None:
        return {"claim": claim, "margin": None, "noise": None, "verdict": "not measured"}
    margin = fmean(_get_values(full)) - fmean(_get_values(baseline) or [0.0])
    verdict = "within noise" if abs(margin) <= noise else "held" if margin > 0 else "did not hold"
    return {"claim": claim, "margin": margin, "noise": noise, "verdict": verdict}


def _compute_two_seed_noise(full: Sequence[_Estimate], baseline: Sequence[_Estimate]) -> float:
    """Return the difference between the full model's two seeds, plus the sampling half-width."""
    first, second = _get_values(full)
    return abs(first - second) + _compute_sampling_half_width(full, baseline)


def _compute_interval_noise(full: Sequence[_Estimate], baseline: Sequence[_Estimate]) -> float | None:
    """Return the t interval's half-width over the seeds, or the sampling half-width if that is larger."""
    samples = [_get_values(estimates) for estimates in (full, baseline) if estimates]
    if min(map(len, samples)) < MIN_SEED_COUNT:
        return None
    return max(compute_t_half_width(*samples), _compute_sampling_half_width(full, baseline))


def _compute_sampling_half_width(*groups: Sequence[_Estimate]) -> float:
    """Return the 95% half-width of the difference of the groups' means that is due to the finite episode count."""
    return math.hypot(*(estimate.half_width / len(group) for group in groups for estimate in group))


def _get_values(estimates: Sequence[_Estimate]) -> list[float]:
    return [estimate.value for estimate in estimates]


def _compute_success_percent(score: VariantScore) -> _Estimate:
    half_widths = [(cell["interval"][1] - cell["interval"][0]) / 2 for cell in score["cells"]]
    return _Estimate(100 * score["overall"], 100 * math.hypot(*half_widths) / len(half_widths))


def _compute_touchdown_precision(direction: str, score: VariantScore) -> _Estimate | None:
    """Return the negated median absolute deviation (cm), so that higher is better."""
    statistics = score["footholds"][direction]
    if statistics["touchdowns"] < 2:
        return None
    deviation_cm = 100 * statistics["median_absolute_deviation"]
    return _Estimate(-deviation_cm, _DEVIATION_INTERVAL_FACTOR * deviation_cm / math.sqrt(statistics["touchdowns"]))


def _compute_gate_difference(higher_group: str, lower_group: str, score: VariantScore) -> _Estimate | None:
    groups = [score.get("gates", {}).get(name, {}) for name in (higher_group, lower_group)]
    if not all(group.get("interval") for group in groups):
        return None
    half_widths = (group["interval"][1] - group["mean"] for group in groups)
    return _Estimate(100 * (groups[0]["mean"] - groups[1]["mean"]), 100 * math.hypot(*half_widths))
