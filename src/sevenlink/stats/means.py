"""Computes intervals for pass rates, bounded means and paired differences, over cases, replicates and clusters.

`values` has a row per eligible case and a column per replicate. A lower bound puts each missing value at the worst that
it could have been and an upper bound at the best, so both hold whatever made it go missing.
"""

import math

import numpy as np
from scipy.special import betaincinv

from sevenlink.stats.gaffke import lower_bound
from sevenlink.stats.interval import Floats, Groups, Interval, Refusal, within


def rate(passes: int, missing: int, eligible: int, alpha: float) -> Interval:
    """Return the Clopper-Pearson interval for a pass rate over `eligible` cases, of which `missing` have no result.

    The estimate leaves the missing cases out. They count as failures for the lower bound and as passes for the upper.
    """
    observed = eligible - missing

    def least(count: int) -> float:
        return float(betaincinv(count, eligible - count + 1, alpha)) if count else 0.0

    estimate = float(passes / observed) if observed else None
    return Interval(estimate, least(passes), 1 - least(observed - passes), "clopper_pearson@1")


def mean(
    values: Floats,
    bounds: tuple[float, float],
    alpha: float,
    *,
    binary: bool = False,
    groups: Groups | None = None,
    cap: int | None = None,
) -> Interval:
    """Return the interval of the mean score, or raise `Refusal` if a score is outside `bounds`.

    `values` has a row per case and a column per replicate, with NaN where a score is missing. The method is Gaffke's,
    or Clopper-Pearson for `binary` (0 or 1) scores without replicates or clusters. `groups` gives each case's cluster.
    Clusters have equal weight, unless a `cap` on their size is declared; then cases have equal weight.
    """
    values = within(values, *bounds)
    if binary and values.shape[1] == 1 and groups is None:
        return rate(int((values == 1).sum()), int(np.isnan(values).sum()), len(values), alpha)
    return _interval(*per_case(values, bounds), bounds, alpha, groups, cap, "gaffke")


def paired(
    candidate: Floats,
    baseline: Floats,
    bounds: tuple[float, float],
    alpha: float,
    *,
    groups: Groups | None = None,
    cap: int | None = None,
) -> Interval:
    """Return the interval of the mean of candidate minus baseline, for two runs' scores of the same cases.

    A missing score could be anything within `bounds`, so it widens the interval; the other run's score for that case
    still counts. `groups` (clusters) and `cap` (their largest size) weight the cases as in `mean`.
    """
    new, new_least, new_most = per_case(within(candidate, *bounds), bounds)
    old, old_least, old_most = per_case(within(baseline, *bounds), bounds)
    span = bounds[1] - bounds[0]
    return _interval(
        new - old, new_least - old_most, new_most - old_least, (-span, span), alpha, groups, cap, "gaffke_paired"
    )


def clusters(groups: Groups, cap: int | None) -> tuple[Groups, Floats]:
    """Return each case's cluster, renumbered from 0, and for each cluster the number by which to divide its total.

    That number is the cluster's own size, or `cap`, the declared largest size, if it is given. Raise `Refusal` if a
    cluster is larger than `cap`.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if cap is None:
        return codes, sizes.astype(np.float64)
    largest = sizes.max(initial=0)
    if largest > cap:
        raise Refusal(
            "cluster_above_cap",
            f"A cluster has {largest} cases, above the declared cap of {cap}. Declare the largest size that a cluster "
            "could ever have, or let each cluster count once.",
        )
    return codes, np.full(len(sizes), float(cap))


def per_case(values: Floats, bounds: tuple[float, float]) -> tuple[Floats, Floats, Floats]:
    """Return three arrays: each case's mean over its observed replicates, and its lowest and highest possible mean.

    The first is NaN if none was observed. The other two put missing replicates at the ends of `bounds`.
    """
    missing = np.isnan(values)
    with np.errstate(invalid="ignore"):
        observed = np.nansum(values, axis=1) / (~missing).sum(axis=1)
    least, most = (np.where(missing, bound, values).mean(axis=1) for bound in bounds)
    return observed, least, most


def cluster_totals(values: Floats, codes: Groups) -> Floats:
    """Return the sum of the values in each cluster. `codes` gives each value's cluster, numbered from 0.

    The values are added in sorted order, so the order of the cases cannot change the rounding.
    """
    order = np.argsort(values)
    return np.bincount(codes[order], values[order]).astype(np.float64)


def observed_units(values: Floats, groups: Groups | None) -> Floats:
    """Return the values that are not missing or, with `groups`, each cluster's mean of them."""
    seen = ~np.isnan(values)
    if groups is None:
        return values[seen]
    codes, sizes = clusters(groups[seen], None)
    return cluster_totals(values[seen], codes) / sizes


def mean_of_units(observed: Floats, groups: Groups | None, bounds: tuple[float, float]) -> float | None:
    """Return the mean of the observed cases or, with `groups`, the mean of their clusters' means.

    `observed` has a value for each case, or NaN. The mean is clipped to `bounds`. The result is None if no case was
    observed.
    """
    observed = observed_units(observed, groups)
    if not len(observed):
        return None
    return float(min(max(math.fsum(observed) / len(observed), bounds[0]), bounds[1]))


def _interval(
    observed: Floats,
    least: Floats,
    most: Floats,
    bounds: tuple[float, float],
    alpha: float,
    groups: Groups | None,
    cap: int | None,
    method: str,
) -> Interval:
    """Return Gaffke's interval of a mean, given each case's observed, lowest possible and highest possible value.

    `bounds` is the range of the values. `groups` (clusters) and `cap` (their largest size) weight the cases as in
    `mean`. `method` is the start of the method's name in the result.
    """
    floor, ceiling = bounds
    span = ceiling - floor
    # Each side is a lower bound on the distance from one end of the range.
    sides = [np.clip(distance / span, 0, 1) for distance in (least - floor, ceiling - most)]
    sizes = np.ones(len(least))
    if groups is not None:
        codes, full = clusters(groups, cap)
        sides, sizes = [cluster_totals(side, codes) / full for side in sides], np.bincount(codes) / full
        method += "_cluster" if cap is None else "_cluster_by_case"
    above, below = (span * lower_bound(side, sizes, alpha) for side in sides)
    estimate = mean_of_units(observed, groups if cap is None else None, bounds)
    return Interval(estimate, float(floor + above), float(ceiling - below), f"{method}@1")
