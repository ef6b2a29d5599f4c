"""Reference values and independent oracles for the interval methods."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binom

from sevenlink import stats

ALPHA = 0.025
NAN = np.nan
UNIT = (0.0, 1.0)


def column(values, counts=1):
    return np.repeat(np.array(values, dtype=float), counts)[:, None]


def ends(interval):
    return interval.lower, interval.upper


def close(lower, upper):
    return approx((lower, upper), abs=1e-5)


def pairs(wins, losses, n):
    counts = [wins, losses, n - wins - losses]
    return column([1, 0, 1], counts), column([0, 1, 1], counts)


def clustered(totals, sizes):
    values = np.concatenate([column([1, 0], [total, size - total]) for total, size in zip(totals, sizes)])
    return values, np.repeat(np.arange(len(sizes)), sizes)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((27, 3, 0), (0.734712, 0.978883)),
        ((86, 0, 14), (0.776272, 1)),
        ((40, 5, 5), (0.662817, 0.966725)),
        ((5, 20, 5), (0.056422, 0.528120)),
        ((742, 577, 0), (0.535282, 0.589533)),
    ],
)
def test_a_rate_has_its_reference_interval(counts, expected):
    passes, failures, missing = counts
    interval = stats.rate(passes, missing, sum(counts), ALPHA)
    assert ends(interval) == close(*expected)
    assert interval.estimate == passes / (passes + failures)
    values = column([1, 0, NAN], counts)
    assert stats.mean(values, UNIT, ALPHA, binary=True) == interval
    assert ends(stats.mean(values, UNIT, ALPHA)) == close(*expected)


@pytest.mark.parametrize(
    ("values", "bounds", "expected"),
    [
        (column([0.2, 0.5, 0.7, 0.9, 1]), UNIT, (0.275397, 0.903022)),
        (column([0.9], 30), UNIT, (0.795867, 0.911570)),
        (column([1, 2, 3, 4, 5], [1, 2, 7, 15, 25]), (1, 5), (3.846004, 4.475162)),
        (column([1, 2, 3, 4, 5, NAN], [1, 2, 7, 15, 25, 2]), (1, 5), (3.693048, 4.497279)),
        (column(np.arange(1, 2001) / 2000), UNIT, (0.487349, 0.513151)),
    ],
)
def test_a_bounded_mean_has_its_reference_interval(values, bounds, expected):
    interval = stats.mean(values, bounds, ALPHA)
    assert ends(interval) == close(*expected)
    assert (interval.estimate, interval.method) == (approx(np.nanmean(values)), "gaffke@1")
    assert {type(number) for number in (interval.estimate, *ends(interval))} == {float}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((0, 0, 100), (-0.036217, 0.036217)),
        ((8, 2, 100), (-0.011597, 0.136645)),
        ((15, 3, 100), (0.029823, 0.212722)),
        ((30, 20, 500), (-0.009759, 0.050177)),
        ((209, 152, 1319), (0.01429, 0.07211)),
    ],
)
def test_a_paired_difference_has_its_reference_interval(counts, expected):
    interval = stats.paired(*pairs(*counts), UNIT, ALPHA)
    assert ends(interval) == close(*expected)
    assert (interval.estimate, interval.method) == (approx((counts[0] - counts[1]) / counts[2]), "gaffke_paired@1")


def test_a_pair_with_one_side_missing_keeps_the_other():
    candidate, baseline = pairs(8, 2, 100)
    baseline[0] = NAN  # the candidate passed here, so this was a win or a tie, never a loss
    interval = stats.paired(candidate, baseline, UNIT, ALPHA)
    assert interval.lower == stats.paired(*pairs(7, 2, 100), UNIT, ALPHA).lower
    assert interval.upper == stats.paired(*pairs(8, 2, 100), UNIT, ALPHA).upper
    assert interval.estimate == approx(5 / 99)


def test_paired_runs_may_differ_in_replicates():
    candidate, baseline = pairs(8, 2, 100)
    assert stats.paired(np.tile(candidate, 3), baseline, UNIT, ALPHA) == stats.paired(candidate, baseline, UNIT, ALPHA)


@pytest.mark.parametrize(
    ("totals", "sizes", "cap", "estimate", "expected"),
    [
        ([10] * 20, [10] * 20, None, 1, (0.831567, 1)),
        ([7] * 3 + [10] * 17, [10] * 20, None, 0.955, (0.788246, 0.990379)),
        ([4, 9, 20, 2, 7, 12], [5, 10, 20, 2, 8, 12], 20, 54 / 57, (0.316414, 0.991073)),
    ],
)
def test_clustered_cases_have_their_reference_interval(totals, sizes, cap, estimate, expected):
    values, groups = clustered(totals, sizes)
    interval = stats.mean(values, UNIT, ALPHA, binary=True, groups=groups, cap=cap)
    assert ends(interval) == close(*expected)
    assert interval.estimate == approx(estimate)
    assert interval.method == ("gaffke_cluster_by_case@1" if cap else "gaffke_cluster@1")


def test_each_cluster_counts_once_and_an_unobserved_one_still_widens():
    values, groups = column([1, 0, NAN], [9, 1, 2]), np.repeat([70, -3, 5], [9, 1, 2])
    interval = stats.mean(values, UNIT, ALPHA, groups=groups)
    assert interval.estimate == 0.5
    assert ends(interval) == close(*ends(stats.rate(1, 1, 3, ALPHA)))


def test_a_missing_replicate_goes_to_its_extreme_alone():
    interval = stats.mean(np.array([[1, NAN], [1, 0], [0, NAN]]), UNIT, ALPHA, binary=True)
    assert interval.lower == stats.mean(column([0.5, 0.5, 0]), UNIT, ALPHA).lower
    assert interval.upper == stats.mean(column([1, 0.5, 0.5]), UNIT, ALPHA).upper
    assert interval.estimate == 0.5


@pytest.mark.parametrize("cases", [0, 3])
@pytest.mark.parametrize("cap", [None, 4])
def test_with_nothing_observed_the_interval_is_the_whole_range(cases, cap):
    values = column([NAN], cases)
    for groups in (None, np.zeros(cases, dtype=int)):
        for interval, whole in (
            (stats.mean(values, (1, 5), ALPHA, groups=groups, cap=cap), (1, 5)),
            (stats.paired(values, values, (1, 5), ALPHA, groups=groups, cap=cap), (-4, 4)),
            (stats.quantile(values[:, 0], 0.5, ALPHA, (0, None)), (0, None)),
        ):
            assert (interval.estimate, ends(interval)) == (None, whole)


def test_refusals_say_what_to_declare():
    values, groups = clustered([4, 9], [5, 10])
    with pytest.raises(stats.Refusal, match=r"10 cases.*cap of 9\. Declare") as refusal:
        stats.mean(values, UNIT, ALPHA, groups=groups, cap=9)
    assert pickle.loads(pickle.dumps(refusal.value)).reason == "cluster_above_cap"
    with pytest.raises(stats.Refusal, match=r"1\.5 lies outside.*Declare") as refusal:
        stats.mean(column([0.5, 1.5]), UNIT, ALPHA)
    assert refusal.value.reason == "value_outside_range"


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.001, ALPHA, 0.25])
@pytest.mark.parametrize(
    ("units", "skew", "cap"), [(7, 1, None), (60, 8, None), (400, 30, None), (9, 1, 8), (250, 3, 6)]
)
def test_bounds_match_the_definition_by_monte_carlo(units, skew, cap, alpha):
    random, draws = np.random.default_rng(units), 20_000
    sizes = random.integers(1, 7, units) if cap else np.ones(units, dtype=int)
    groups = np.repeat(np.arange(units), sizes)
    values = random.random(len(groups)) ** skew
    interval = stats.mean(values[:, None], UNIT, alpha, groups=groups, cap=cap)
    weights, phantom = random.exponential(size=(draws, units)), random.exponential(size=draws) * (cap or 1)
    total, size = weights @ np.bincount(groups, values), weights @ sizes + phantom
    beyond = np.mean(total / size < interval.lower), np.mean((total + phantom) / size > interval.upper)
    assert beyond == approx((alpha, alpha), abs=4 * np.sqrt(alpha / draws))


@pytest.mark.parametrize(("n", "passes"), [(40, 30), (400, 200), (5000, 3), (5000, 4999), (50_000, 25_000)])
@pytest.mark.parametrize("alpha", [1e-6, ALPHA, 0.45])
def test_nearly_binary_scores_give_clopper_pearson(n, passes, alpha):
    jitter = np.random.default_rng(0).random((n, 1)) * 1e-13  # distinct values, so that no closed form applies
    values = abs(column([1, 0], [passes, n - passes]) - jitter)
    assert ends(stats.mean(values, UNIT, alpha)) == approx(ends(stats.rate(passes, 0, n, alpha)), abs=1e-9)


def test_one_outlier_among_a_million():
    # At mu = alpha the equal values drop out, and the outlier outweighs the phantom with chance 1 - alpha.
    assert stats.mean(column([ALPHA, 1], [10**6, 1]), UNIT, ALPHA).lower == approx(ALPHA, abs=1e-10)


def test_the_lower_bound_scales_down_to_tiny_values():
    values = np.random.default_rng(0).random((500, 1))
    assert stats.mean(values * 1e-300, UNIT, ALPHA).lower * 1e300 == approx(stats.mean(values, UNIT, ALPHA).lower)


@pytest.mark.parametrize(("missing", "expected"), [(0, (184, 197)), (2, (182, 197)), (4, (180, None))])
def test_a_quantile_has_its_reference_interval(missing, expected):
    values = np.r_[1 : 201 - missing, [NAN] * missing]
    interval = stats.quantile(values, 0.95, ALPHA, (0, None))
    assert ends(interval) == expected
    assert interval.estimate == np.nanquantile(values, 0.95, method="inverted_cdf")


@pytest.mark.parametrize("q", [0.05, 0.5, 0.9, 0.99])
def test_quantile_ranks_match_the_binomial(q):
    for n in (1, 5, 6, 71, 400):
        ranks = np.arange(1, n + 1)
        lower = max(ranks[binom.cdf(ranks - 1, n, q) <= ALPHA], default=None)
        upper = min(ranks[binom.sf(ranks - 1, n, q) <= ALPHA], default=999)
        assert ends(stats.quantile(ranks, q, ALPHA, (None, 999))) == (lower, upper)


def test_quantile_difference_spends_half_of_alpha_on_each_run():
    values = np.arange(1.0, 201)
    lower, upper = ends(stats.quantile(values, 0.5, ALPHA / 2, (0, None)))
    interval = stats.quantile_difference(values + 50, values, 0.5, ALPHA, (0, None))
    assert (interval.estimate, *ends(interval)) == (50, 50 + lower - upper, 50 + upper - lower)
    few = stats.quantile_difference(values[:20], values, 0.95, ALPHA, (0, None))
    assert few.upper is None and few.lower < 0


@pytest.mark.slow
def test_import_leaves_out_the_slow_parts_of_scipy():
    code = "import sys, sevenlink.stats; print([m for m in ('scipy.stats', 'scipy.optimize') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
