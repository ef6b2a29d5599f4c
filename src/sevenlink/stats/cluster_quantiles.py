"""Quantiles over replicates and clusters: the share of values at or below t is a mean, so bound it, and invert."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np

from sevenlink.stats.interval import Floats, Groups, Interval, within
from sevenlink.stats.means import mean


def cluster_quantile(
    values: Floats,
    q: float,
    alpha: float,
    bounds: tuple[float | None, float | None],
    *,
    groups: Groups | None = None,
    cap: int | None = None,
) -> Interval:
    """`values` has a row per case and a column per replicate. Cases and clusters are weighted as in `mean`."""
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
