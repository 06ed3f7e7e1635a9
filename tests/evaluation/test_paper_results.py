from statistics import fmean

import pytest

from cref_cli.evaluation.paper_results import PAPER_RESULTS


@pytest.mark.parametrize("name", PAPER_RESULTS)
def test_paper_success_rates_average_to_overall(name):
    result = PAPER_RESULTS[name]
    rates = [rate for row in result.success_percent.values() for rate in row]
    assert len(rates) == 12
    assert fmean(rates) == pytest.approx(result.overall_percent, abs=0.08)  # HPL's is printed 0.07 above its mean.
