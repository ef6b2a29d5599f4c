"""Bounds for the mean score of a fixed set of cases, each of which was called once in every round.

The bound is a mixture of bets against each candidate mean m. With every value x rescaled to [0, 1], the wealth is

    K(m) = the mean over the stakes b of the product of (1 + b (x / m - 1)).

If the cases' true means average at most m, a whole round multiplies the wealth by at most 1 in expectation, by the
inequality of arithmetic and geometric means. By Ville's inequality, the chance that K(m) ever reaches 1 / alpha is then
at most alpha. So the bound holds after whichever round a run stops. It assumes that calls are independent.
"""

import math

import numpy as np

from sevenlink.stats.interval import Floats, Groups, Interval, within
from sevenlink.stats.means import cluster_totals, clusters, mean_of_units, per_case

METHOD = "rounds"
MOST_ROUNDS = 1000
_STAKES = np.arange(0.05, 1, 0.1)
_HALVINGS = 44


def mean_in_rounds(
    values: Floats,
    bounds: tuple[float, float],
    alpha: float,
    *,
    baseline: Floats | None = None,
    groups: Groups | None = None,
) -> Interval:
    """Return the interval of the mean score of a fixed set of cases, or of its difference from `baseline`.

    The arrays have a row per case and a column per round, which is one call of every case. The interval covers only the
    variation between calls, and holds after whichever round the run stops. With `groups`, clusters have equal weight.
    `bounds` is the range of the scores: a missing score could be anything within it, and one outside it raises
    `Refusal`.
    """
    values = within(values, *bounds)
    observed, (floor, ceiling) = per_case(values, bounds)[0], bounds
    least, most = (np.where(np.isnan(values), bound, values) for bound in bounds)
    method = METHOD
    if baseline is not None:
        baseline = within(baseline, *bounds)
        old_least, old_most = (np.where(np.isnan(baseline), bound, baseline) for bound in bounds)
        observed, least, most = observed - per_case(baseline, bounds)[0], least - old_most, most - old_least
        floor, ceiling, method = floor - ceiling, ceiling - floor, f"{method}_paired"
    span = ceiling - floor
    # Each side is a lower bound on the distance from one end of the range.
    distances = (per_unit(distance / span, groups) for distance in (least - floor, ceiling - most))
    above, below = (span * lower_bound(each, alpha) for each in distances)
    estimate = mean_of_units(observed, groups, (floor, ceiling))
    method += "" if groups is None else "_cluster"
    return Interval(estimate, float(floor + above), float(ceiling - below), f"{method}@1")


def per_unit(values: Floats, groups: Groups | None) -> Floats:
    """Return each cluster's mean in each round, or the values themselves if there are no clusters."""
    if groups is None or not len(values):
        return values
    codes, sizes = clusters(groups, None)
    return np.stack([cluster_totals(column, codes) / sizes for column in values.T], axis=1)


def _growth(distinct: Floats, counts: Floats, mean: float) -> Floats:
    """Return, for each of ten stakes, the log of the wealth from betting that the true mean is above `mean`.

    Each observed value x multiplies the wealth by 1 + stake * (x / mean - 1), so a large wealth is evidence against
    `mean`. Each value in `distinct` was observed `counts` times.
    """
    return np.asarray((np.log1p(np.outer(_STAKES, distinct / mean - 1)) * counts).sum(axis=1))


def _has_won(growth: Floats, alpha: float) -> Floats:
    return np.asarray(np.logaddexp.reduce(growth, axis=-1) >= math.log(len(_STAKES) / alpha))


def lower_bound(values: Floats, alpha: float) -> float:
    """Return a lower confidence bound on the mean of values in [0, 1], which holds whenever the run stops.

    The values must come from whole rounds, so that every case has the same number of them.
    """
    distinct, counts = np.unique(np.clip(values, 0, 1), return_counts=True)
    ruled_out, possible, weights = 0.0, 1.0, counts.astype(np.float64)
    for _ in range(_HALVINGS):
        middle = (ruled_out + possible) / 2
        if _has_won(_growth(distinct, weights, middle), alpha):
            ruled_out = middle
        else:
            possible = middle
    return ruled_out


def rounds_needed(
    values: Floats, bounds: tuple[float, float], limits: tuple[float | None, float | None], alpha: float
) -> int | None:
    """Estimate how many rounds in all, with values like these, would bring the mean's interval within `limits`.

    `limits` holds a minimum and a maximum, each None if there is none, and `bounds` is the range of the values.
    `values` has a row per case or cluster and a column per round (one call of every case); missing values are assumed
    to be like the others. The result is None if no value was observed or 1,000 rounds would not be enough.
    """
    seen, (floor, ceiling), needed = values[~np.isnan(values)], bounds, 1
    if not len(seen):
        return None
    for end, limit in zip(bounds, limits):
        if limit is None:
            continue
        sign = (1 if end == floor else -1) / (ceiling - floor)
        if sign * (limit - end) <= 0:
            continue
        distinct, counts = np.unique(np.clip(sign * (seen - end), 0, 1), return_counts=True)
        growth = _growth(distinct, counts * len(values) / len(seen), sign * (limit - end))
        enough = np.flatnonzero(_has_won(np.outer(np.arange(1, MOST_ROUNDS + 1), growth), alpha))
        if not len(enough):
            return None
        needed = max(needed, int(enough[0]) + 1)
    return needed
