import pytest

from cref_cli.evaluation.scoring import compute_wilson_interval


def test_wilson_interval_matches_reference_values():
    assert compute_wilson_interval(81, 100) == pytest.approx([0.7222, 0.8749], abs=1e-4)
    assert compute_wilson_interval(0, 10) == pytest.approx([0, 0.2775], abs=1e-4)
