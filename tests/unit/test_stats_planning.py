"""How many cases a rule needs."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binom

from sevenlink import stats

ALPHA = 0.025
NAN = np.nan
UNIT = (0.0, 1.0)


@pytest.mark.parametrize(
    ("threshold", "p", "missing_rate", "expected"),
    [
        (0.8, 0.9, 0, 113),
        (0.9, 0.95, 0, 255),
        (0.9, 0.95, 0.02, 697),
        (0.95, 0.98, 0, 338),
        (0.95, 1, 0, 72),
        (0, 0.5, 0, 1),
        (1, 1, 0, None),
        (0.9, 0.95, 0.1, None),
        (0.5, 0.5001, 0, None),
    ],
)
def test_cases_needed_matches_its_reference_values(threshold, p, missing_rate, expected):
    assert stats.cases_needed(threshold, p, ALPHA, missing_rate) == expected


@pytest.mark.parametrize("alpha", [0.001, ALPHA, 0.1])
@pytest.mark.parametrize(("threshold", "p"), [(0.01, 0.04), (0.1, 0.9), (0.5, 0.6), (0.7, 0.99), (0.98, 0.995)])
def test_cases_needed_matches_a_full_scan(threshold, p, alpha):
    n = np.arange(1, 2500)
    power = binom.sf(binom.isf(alpha, n, threshold), n, p)
    assert stats.cases_needed(threshold, p, alpha) == n[power < 0.8].max(initial=0) + 1


@pytest.mark.slow
def test_units_needed_delivers_its_power():
    differences = np.repeat([1.0, -1, 0], [5, 5, 90])
    n = stats.units_needed(differences, (-1, 1), -0.05, ALPHA)
    assert n == approx(370, rel=0.04)
    samples = np.random.default_rng(0).choice(differences, (500, n, 1))
    assert np.mean([stats.mean(x, (-1, 1), ALPHA).lower >= -0.05 for x in samples]) == approx(0.8, abs=0.06)


def test_units_needed_at_the_edges():
    assert stats.units_needed(np.ones(3), UNIT, 0.95, ALPHA) == approx(72, abs=1)
    assert stats.units_needed(np.zeros(3), UNIT, 0, ALPHA) == 1
    for hopeless in ([], [NAN], [0.4, 0.6], [0.1], [0, 1, 0.5001]):
        assert stats.units_needed(np.array(hopeless), UNIT, 0.5, ALPHA) is None


def test_what_a_suite_can_show_at_best():
    assert (stats.best_case(0, ALPHA), stats.best_case(20, ALPHA)) == approx((0, 0.831567), abs=1e-5)
    assert stats.quantile_cases_needed(0.95, ALPHA) == 72
    assert [stats.quantile(np.ones(n), 0.95, ALPHA, (0, None)).upper for n in (71, 72)] == [None, 1]
