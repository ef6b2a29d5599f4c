"""Works out how many cases a rule needs, and what a suite of a given size can show at best."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import betainc, ndtri

from sevenlink.stats.gaffke import saddle_point
from sevenlink.stats.interval import Floats

POWER = 0.8
LARGEST_SUITE = 1_000_000


def best_case(units: int, alpha: float) -> float:
    """Return the lower bound, on a scale of 0 to 1, that this many cases or clusters give if all are perfect."""
    return math.pow(alpha, 1 / units) if units else 0.0


def quantile_cases_needed(q: float, alpha: float) -> int:
    """Return the fewest cases that give an upper confidence bound on the q-quantile. Pass 1 - q for a lower bound."""
    return math.ceil(math.log(alpha) / math.log(q))


def cases_needed(threshold: float, p: float, alpha: float, missing_rate: float = 0.0) -> int | None:
    """Return how many cases give an 80% chance that a pass rate's lower bound reaches `threshold`.

    `p` is the true pass rate. `missing_rate` is the share of cases expected to have no score, and those count as
    failures. The chance does not rise steadily with the number of cases. So the result is a size from which on the
    chance stays at 80% or more. The result is None if a million cases would not be enough.
    """
    p *= 1 - missing_rate
    if threshold <= 0:
        return 1
    if p <= threshold:
        return None

    def underpowered(start: int, stop: int) -> Floats:
        n = np.arange(start, stop, dtype=np.float64)
        passes = _passes_needed(n, threshold, alpha)
        return n[_at_least(passes, n, p) < POWER]

    size = bisect_left(range(LARGEST_SUITE + 1), True, lo=1, key=lambda n: not underpowered(n, n + 1).size)
    # Power does not rise steadily with n: it dips whenever one more pass is needed. Growth makes up for such a dip
    # within about 2 / (p - threshold) cases, so a size is accepted only if a longer stretch after it has no dip.
    stretch = min(math.ceil(3 / (p - threshold)), LARGEST_SUITE)
    while size <= LARGEST_SUITE:
        dips = underpowered(size, size + stretch)
        if not dips.size:
            return size
        size = int(dips[-1]) + 1
    return None


def _at_least(k: Floats, n: Floats, p: float) -> Floats:
    """Return the probability of at least k successes in n trials that each succeed with probability p."""
    return np.where(k > n, 0.0, np.where(k < 1, 1.0, betainc(k, n - k + 1, p)))


def _passes_needed(n: Floats, threshold: float, alpha: float) -> Floats:
    """Return, for each suite size in `n`, the fewest passes at which the pass rate's lower bound reaches `threshold`.

    The result is n + 1 where even n passes are too few.
    """
    k: Floats = np.ceil(n * threshold - ndtri(alpha) * np.sqrt(n * threshold * (1 - threshold)))
    while (too_few := _at_least(k, n, threshold) > alpha).any():
        k += too_few
    while (spare := _at_least(k - 1, n, threshold) <= alpha).any():
        k -= spare
    return k


def units_needed(values: Floats, bounds: tuple[float, float], threshold: float, alpha: float) -> int | None:
    """Estimate how many cases or clusters give an 80% chance that a mean's lower bound reaches `threshold`.

    Their scores are assumed to be distributed like the observed `values`, whose range is `bounds`. The result is None
    if no value was observed, or if a million would not be enough.

    For each size tried, Gaffke's lower bound is computed for an ideal sample that has exactly that distribution. The
    saddle-point (r*) approximation is used for this. A real sample can be worse than the ideal one, so the bound must
    exceed `threshold` by 0.84 standard errors. A real sample's mean is that much too low only one time in five.
    """
    floor, ceiling = bounds
    if threshold <= floor:
        return 1
    values = np.asarray(values, dtype=np.float64)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct):
        return None
    distinct, shares = (distinct - floor) / (ceiling - floor), counts / counts.sum()
    centre = (shares * distinct).sum()
    margin = ndtri(POWER) * math.sqrt((shares * (distinct - centre) ** 2).sum())

    def enough(n: int) -> bool:
        target = (threshold - floor) / (ceiling - floor) + margin / math.sqrt(n)
        terms, weights = np.append(distinct, 0.0) - target, np.append(n * shares, 1.0)
        if (weights * terms).sum() <= 0.01 * math.sqrt((weights * terms**2).sum()):
            return False
        c, tilted, cumulant = saddle_point(terms, weights, 1e-6)
        root, slope = math.sqrt(-2 * cumulant), -c * math.sqrt((weights * tilted**2).sum())
        return bool(root + math.log(slope / root) / root >= -ndtri(alpha))

    size = bisect_left(range(LARGEST_SUITE + 1), True, lo=1, key=enough)
    return size if size <= LARGEST_SUITE else None
