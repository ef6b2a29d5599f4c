"""Computes intervals for quantiles, such as the 95th percentile of latency, and for differences between them.

Independent values are bounded by order statistics, and clustered ones by inverting bounds on a mean.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import betainc

from sevenlink.stats.interval import Floats, Groups, Interval, within
from sevenlink.stats.means import mean


def quantile(values: Floats, q: float, alpha: float, bounds: tuple[float | None, float | None]) -> Interval:
    """Return the interval of the q-quantile of independent values, from order statistics. Missing values widen it.

    `bounds` holds the lowest and highest possible value, each None if there is no such limit. A side that too few
    values cannot bound is set to that limit. Raise `Refusal` if a value is outside `bounds`.
    """
    floor = -math.inf if bounds[0] is None else bounds[0]
    ceiling = math.inf if bounds[1] is None else bounds[1]
    values = within(values, floor, ceiling)
    observed = np.sort(values[~np.isnan(values)]) + 0.0  # -0.0 and 0.0 sort in either order
    missing = len(values) - len(observed)
    # Missing values fill the outermost ranks of whichever side is being bounded.
    from_below, from_above = (_rank(len(values), share, alpha) - missing for share in (q, 1 - q))
    lower = observed[from_below - 1] if from_below > 0 else floor
    upper = observed[-from_above] if from_above > 0 else ceiling
    rank = max(math.ceil(round(q * len(observed), 9)), 1)
    estimate = observed[rank - 1] if len(observed) else math.nan
    return Interval(_finite(estimate), _finite(lower), _finite(upper), "order_statistic@1")


def quantile_difference(
    candidate: Floats, baseline: Floats, q: float, alpha: float, bounds: tuple[float | None, float | None]
) -> Interval:
    """Return the interval of the candidate's q-quantile minus the baseline's.

    Each quantile is bounded at half of alpha, so the interval holds however the two runs depend on each other.
    """
    new, old = (quantile(values, q, alpha / 2, bounds) for values in (candidate, baseline))
    return difference(new, old, "order_statistic_difference@1")


def difference(new: Interval, old: Interval, method: str) -> Interval:
    """Return the interval of `new` minus `old`, each of which must have been computed at half of alpha.

    A side is unbounded if either bound that it needs is. `method` is only the name that the result carries.
    """
    ends = ((new.estimate, old.estimate), (new.lower, old.upper), (new.upper, old.lower))
    estimate, lower, upper = (None if a is None or b is None else a - b for a, b in ends)
    return Interval(estimate, lower, upper, method)


def _rank(n: int, q: float, alpha: float) -> int:
    """Return the largest rank r for which P(Binomial(n, q) < r) <= alpha, or 0 if there is none."""
    return bisect_left(range(1, n + 1), True, key=lambda rank: float(betainc(n - rank + 1, rank, 1 - q)) > alpha)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def cluster_quantile(
    values: Floats,
    q: float,
    alpha: float,
    bounds: tuple[float | None, float | None],
    *,
    groups: Groups | None = None,
    cap: int | None = None,
) -> Interval:
    """Return the interval of the q-quantile of values that have replicates or clusters.

    The share of values at or below a point is a mean, so `mean` can bound it. The interval holds the points at which
    that share could be q. `values` has a row per case and a column per replicate. A side that the values cannot bound
    is taken from `bounds`, the possible range.
    """
    values = within(values, -math.inf if bounds[0] is None else bounds[0], math.inf if bounds[1] is None else bounds[1])
    missing = np.isnan(values)
    steps = np.unique(values[~missing]) + 0.0

    @cache
    def share(step: int) -> Interval:
        below = np.where(missing, np.nan, values <= steps[step])
        return mean(below, (0, 1), alpha, groups=groups, cap=cap)

    def first(has_reached: Callable[[Interval], bool]) -> float | None:
        step = bisect_left(range(len(steps)), True, key=lambda step: has_reached(share(step)))
        return float(steps[step]) if step < len(steps) else None

    estimate = first(lambda found: (found.estimate or 0) >= q - 1e-9)
    upper = first(lambda found: (found.lower or 0) >= q)
    none_below = mean(np.where(missing, np.nan, 0.0), (0, 1), alpha, groups=groups, cap=cap)
    lower = first(lambda found: (found.upper or 0) > q) if (none_below.upper or 0) <= q else None
    return Interval(
        estimate, bounds[0] if lower is None else lower, bounds[1] if upper is None else upper, "gaffke_quantile@1"
    )
