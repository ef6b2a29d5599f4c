"""Melded bounds for judges, against reference values, Monte Carlo and Gaffke's exact bound."""

import numpy as np
import pytest
from scipy.special import betaincinv

from sevenlink import stats
from sevenlink.stats.gaffke import lower_bound
from sevenlink.stats.judges import Verdicts, carried, corrected_difference
from sevenlink.stats.melding import Tally
from sevenlink.stats.strata import Sample, own_labels

ALPHA = 0.025


def ones(k, n):
    return (np.arange(n) < k).astype(float)


def sample(*strata):
    """Each stratum is its size, and people's passes among its labelled outputs."""
    codes = np.concatenate([np.full(size, i) for i, (size, _, _) in enumerate(strata)])
    drawn = np.concatenate([ones(m, size) for size, _, m in strata]) == 1
    labels = np.where(drawn, np.concatenate([ones(x, size) for size, x, _ in strata]), np.nan)
    return Sample(codes, drawn, labels, np.arange(len(codes)), np.arange(len(codes)))


def bounds(interval):
    return interval.lower, interval.upper


def carry(kq, n, ks, n1, kf, n0):
    verdicts = np.concatenate([ones(ks, n1), ones(kf, n0)])[:, None]
    return carried(Verdicts(ones(kq, n)[:, None]), Verdicts(verdicts), ones(n1, n1 + n0), ALPHA)


@pytest.mark.parametrize(
    ("passed", "failed", "wanted"),
    [
        ((865, 171, 173), (135, 9, 27), (0.860, 0.933)),
        ((820, 70, 82), (180, 0, 18), (0.619, 0.773)),
        ((500, 48, 50), (1500, 3, 150), (0.221, 0.291)),
    ],
)
def test_own_labels_give_the_reference_values(passed, failed, wanted):
    assert bounds(own_labels(sample(passed, failed), ALPHA)) == pytest.approx(wanted, abs=0.001)


@pytest.mark.parametrize(
    ("counts", "wanted"),
    [
        ((865, 1000, 171, 180, 2, 20), (0.842, 0.955)),
        ((820, 1000, 70, 70, 12, 30), (0.546, 0.803)),
        ((931, 1000, 97, 100, 5, 50), (0.918, 1)),
    ],
)
def test_carried_errors_give_the_reference_values(counts, wanted):
    assert carry(*counts) == pytest.approx(wanted, abs=0.001)


@pytest.mark.parametrize(
    ("wins", "losses", "n", "s", "f", "wanted"),
    [(0, 117, 3000, (800, 800), (80, 200), (-0.0956, -0.0317)), (30, 20, 500, (171, 180), (2, 40), (-0.0169, 0.0785))],
)
def test_corrected_differences_give_the_reference_values(wins, losses, n, s, f, wanted):
    judged = stats.paired(ones(wins, n)[:, None], ones(losses, n)[::-1, None], (0, 1), 0.8 * ALPHA)
    hits = stats.rate(s[0], 0, s[1], ALPHA / 10), stats.rate(f[1] - f[0], 0, f[1], ALPHA / 10)
    assert bounds(corrected_difference(judged, *hits)) == pytest.approx(wanted, abs=0.0002)


def test_a_judge_that_may_be_no_better_than_chance_leaves_a_difference_open():
    judged, hit = stats.Interval(0.2, 0.1, 0.3, ""), stats.rate(6, 0, 10, ALPHA / 10)
    assert bounds(corrected_difference(judged, hit, hit)) == (-1, 1)


def test_a_rate_that_no_share_of_good_outputs_explains_has_no_bound():
    assert carry(100, 100, 70, 100, 0, 100)[0] is None


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(40, 400, 3, 4, 30, 36), (390, 400, 150, 150, 0, 4), (200, 400, 90, 90, 0, 90)])
def test_own_labels_agree_with_monte_carlo(counts):
    kq, n, x, m1, y, m0 = counts
    levels = np.random.default_rng(0).random((3, 100_000))
    xs, ys = (betaincinv(k, m - k + 1, u) if k else 0 for k, m, u in ((x, m1, levels[0]), (y, m0, levels[1])))
    shares = betaincinv(kq, n - kq + 1, levels[2]), betaincinv(kq + 1, n - kq, levels[2])
    wanted = np.quantile(np.minimum(*(q * xs + (1 - q) * ys for q in shares)), ALPHA)
    assert own_labels(sample((kq, x, m1), (n - kq, y, m0)), ALPHA).lower == pytest.approx(wanted, abs=0.002)


def test_one_stratum_is_the_exact_interval_of_the_labels():
    assert bounds(own_labels(sample((100, 45, 60)), ALPHA)) == pytest.approx(bounds(stats.rate(45, 0, 60, ALPHA)))


def test_a_blank_counts_against_each_bound():
    whole = sample((500, 45, 50), (500, 5, 50))
    blank = own_labels(whole._replace(labels=np.where(np.arange(1000) < 5, np.nan, whole.labels)), ALPHA)
    assert blank.lower == pytest.approx(own_labels(sample((500, 40, 50), (500, 5, 50)), ALPHA).lower)
    assert blank.upper == pytest.approx(own_labels(whole, ALPHA).upper)


def test_an_output_with_many_copies_is_not_bounded_by_a_sample_that_lacks_it():
    drawn = sample((1000, 100, 100))
    assert own_labels(drawn._replace(copies=np.minimum(np.arange(1000), 500)), ALPHA).lower < 0.5


@pytest.mark.parametrize("seed", range(8))
def test_three_moments_come_close_to_gaffkes_bound(seed):
    random = np.random.default_rng(seed)
    sizes = random.uniform(0.2, 1, 30) if seed % 2 else np.ones(30)
    totals = sizes * random.beta(*random.uniform(0.3, 8, 2), 30)
    low = Tally(totals, sizes).low()
    assert low.scale * betaincinv(low.a, low.b, ALPHA) == pytest.approx(lower_bound(totals, sizes, ALPHA), abs=0.006)
