"""Computes intervals for a classifier: precision, recall and F1, the area under the ROC curve, and calibration.

`truth` has a class code per case. `predicted` has a row per case and a column per replicate, with the code of a class,
NO_CLASS or MISSING. A missing prediction counts as the worst possible one for a lower bound, and as right for an upper
bound.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, rel_entr

from sevenlink.stats.gaffke import lower_bound
from sevenlink.stats.interval import Floats, Groups, Interval
from sevenlink.stats.means import mean

NO_CLASS, MISSING = -1, -2

_AUROC_METHOD = "hoeffding_auroc@1"
_HALVINGS = 60


class Units(NamedTuple):
    """Assigns cases to independent units, which are single cases or clusters, and gives each case a weight.

    For each case, `codes` holds the number of its unit, and its weight is 1 / `full`. `full` is 1 without clusters, and
    otherwise the size of the case's cluster or the declared largest cluster size.
    """

    codes: Groups
    full: Floats
    are_clusters: bool

    @classmethod
    def of_cases(cls, cases: int) -> "Units":
        """Return the assignment in which each case is a unit of its own."""
        return cls(np.arange(cases), np.ones(cases), False)


def precision(truth: Groups, predicted: Groups, code: int, units: Units, alpha: float) -> Interval:
    """Return the interval of the share of predictions of the class `code` that are right."""
    return _share(truth == code, predicted, code, truth != code, units, alpha)


def recall(truth: Groups, predicted: Groups, code: int, units: Units, alpha: float) -> Interval:
    """Return the interval of the share of the cases of the class `code` that are predicted rightly."""
    return _share(truth == code, predicted, code, truth == code, units, alpha)


def f1(truth: Groups, predicted: Groups, code: int, units: Units, alpha: float) -> Interval:
    """Return the interval of one class's F1.

    The share J = TP / (TP + FP + FN) is bounded first, and F1 = 2J / (1 + J) rises with J.
    """
    found = _share(truth == code, predicted, code, np.ones(len(truth), bool), units, alpha)
    estimate, lower, upper = (
        None if j is None else 2 * j / (1 + j) for j in (found.estimate, found.lower, found.upper)
    )
    return Interval(estimate, lower, upper, found.method.replace("@", "_f1@"))


def _share(
    own: NDArray[np.bool_], predicted: Groups, code: int, counted: NDArray[np.bool_], units: Units, alpha: float
) -> Interval:
    """Return the interval of hits / (hits + errors) for the class `code`: its precision, recall or Jaccard index.

    `own` marks the cases that truly have the class. A hit is a right prediction for one of them. An error is a false
    negative or a false positive, and counts only on the cases that `counted` marks. A missing prediction counts as an
    error for the lower bound and as right for the upper.
    """
    trials = predicted.shape[1]
    said, missing = (predicted == code).sum(axis=1), (predicted == MISSING).sum(axis=1)
    full = np.ones(units.codes.max(initial=-1) + 1)
    full[units.codes] = units.full * trials
    hits, errors, may_hit, may_err = (
        np.bincount(units.codes, each, len(full))
        for each in (
            own * said,
            counted * np.where(own, trials - said - missing, said),
            own * missing,
            counted * missing,
        )
    )

    def least(part: Any, rest: Any) -> float:
        kept = part + rest > 0
        return lower_bound((part / full)[kept], ((part + rest) / full)[kept], alpha)

    seen = math.fsum((hits + errors) / full)
    return Interval(
        math.fsum(hits / full) / seen if seen else None,
        least(hits, errors + may_err),
        1 - least(errors, hits + may_hit),
        "gaffke_ratio@1" if units.are_clusters or trials > 1 else "clopper_pearson@1",
    )


def macro_mean(
    sides: tuple[Floats, Floats, Floats], floor: float, truth: Groups, classes: int, units: Units, alpha: float
) -> Interval:
    """Return the interval of a macro average: the mean value within each true class, averaged over the classes.

    The bounds come from Hoeffding's inequality, with the number of cases in each class treated as fixed. `sides` holds
    each case's observed, lowest possible and highest possible value, all between `floor` and 1. `classes` is the number
    of classes. A class with no case widens the interval, because its mean could be anything.
    """
    (observed, least, most), weights = sides, 1 / units.full
    there, codes = np.unique(truth, return_inverse=True)
    classes, seen = max(classes, len(there), 1), ~np.isnan(observed)
    shares, absent = weights / np.bincount(codes, weights)[codes] / classes, 1 - len(there) / classes
    squares = math.fsum(np.bincount(units.codes, shares) ** 2)
    slack = (1 - floor) * math.sqrt(math.log(1 / alpha) * squares / 2)
    sums, sizes = (np.bincount(codes[seen], (each * weights)[seen]) for each in (observed, 1))
    means = sums[sizes > 0] / sizes[sizes > 0]
    return Interval(
        math.fsum(means) / len(means) if len(means) else None,
        max(math.fsum(shares * least) + absent * floor - slack, floor),
        min(math.fsum(shares * most) + absent + slack, 1.0),
        "hoeffding_paired@1" if floor else "hoeffding@1",
    )


def macro_f1(truth: Groups, predicted: Groups, classes: int, units: Units, alpha: float) -> Interval:
    """Return an approximate interval for the mean F1 over classes.

    It is the interval of a rate, at the sample size that gives the jackknife's variance (Korn and Graubard, 1998).
    `classes` is the number of classes, and a class that no case has could have any F1.
    """
    method, there = "approximate_jackknife@1", np.unique(truth)
    if not len(there):
        return Interval(None, 0.0, 1.0, method)
    trials = predicted.shape[1]
    unit, weight, own = (np.repeat(each, trials) for each in (units.codes, 1 / units.full / trials, truth))
    own, said, missing = np.searchsorted(there, own), predicted.ravel(), predicted.ravel() == MISSING
    said = np.where(np.isin(said, there), np.searchsorted(there, said), NO_CLASS)
    seen, worst, best = (
        _Tally.of(unit[kept], own[kept], answers[kept], weight[kept], len(there))
        for kept, answers in ((~missing, said), (slice(None), said), (slice(None), np.where(missing, own, said)))
    )
    # A class with few cases can show no variance by luck, so the effective sample size is capped by the classes' sizes.
    most = 1 / math.fsum(np.bincount(unit, weight / np.bincount(own, weight)[own] / len(there)) ** 2)
    size = min(most, *(each.size for each in (seen, worst, best)))
    lower = _least_share(worst.mean - worst.harm(math.fsum(weight[missing])), size, alpha)
    upper = 1 - _least_share(1 - best.mean - max(-best.bias, 0), size, alpha)
    reached = len(there) / max(classes, len(there))
    return Interval(None if missing.all() else seen.mean, lower * reached, 1 - (1 - upper) * reached, method)


def _least_share(share: float, size: float, alpha: float) -> float:
    """Return the Clopper-Pearson lower bound of a `share` that was observed in a sample of `size`.

    Neither the size nor the count `share * size` needs to be a whole number.
    """
    return min(float(betaincinv(share * size, max(1 - share, 0) * size + 1, alpha)), share) if share > 0 else 0.0


class _Tally(NamedTuple):
    """The weighted counts from which macro F1 is computed.

    A class's F1 is `twice_hits / named`, where `named` counts how often the class is the truth plus how often it is the
    prediction.
    """

    twice_hits: Floats
    named: Floats
    variance: float  # of the mean F1, by leaving out each unit in turn
    bias: float

    @classmethod
    def of(cls, unit: Groups, truth: Groups, said: Groups, weight: Floats, classes: int) -> "_Tally":
        is_class = said >= 0
        keys = np.concatenate([unit * classes + truth, (unit * classes + said)[is_class]])
        cells, cell = np.unique(keys, return_inverse=True)
        hits, named = (
            np.bincount(cell, np.concatenate([each, each[is_class]])) for each in (weight * (truth == said), weight)
        )
        owner, code = np.divmod(cells, classes)
        all_hits, all_named = (np.bincount(code, each, classes).astype(np.float64) for each in (hits, named))
        whole, left = all_hits[code] / all_named[code], all_named[code] - named
        without = np.divide(all_hits[code] - hits, left, out=whole.copy(), where=left > 1e-9)
        shifts = np.bincount(np.unique(owner, return_inverse=True)[1], without - whole) / classes
        others = len(shifts) - 1
        variance, bias = (others * float(each()) if others > 0 else 0.0 for each in (shifts.var, shifts.mean))
        return cls(all_hits, all_named, variance, bias)

    @property
    def mean(self) -> float:
        known = self.named > 0
        return math.fsum(self.twice_hits[known] / self.named[known]) / max(int(known.sum()), 1)

    @property
    def size(self) -> float:
        """Return the effective sample size: the number of cases at which a plain rate has this mean and variance.

        The result is infinity if there is no variance or the mean is 1.
        """
        return self.mean * (1 - self.mean) / self.variance if self.variance > 1e-18 and self.mean < 1 else math.inf

    def harm(self, missing: float) -> float:
        """Return an upper bound on how far macro F1 falls if the missing predictions turn out to be false positives.

        `missing` is the total weight of the missing predictions. The bound covers the worst case, in which they predict
        the classes whose F1 would fall most. It holds because F1 is convex in the number of wrong predictions.
        """
        if_each_had_all = self.twice_hits / self.named - self.twice_hits / (self.named + missing)
        at_the_steepest = missing * float((self.twice_hits / self.named**2).max())
        return min(math.fsum(if_each_had_all), at_the_steepest) / len(self.named)


def _area(positives: Floats, negatives: Floats) -> float:
    """Return the area under the ROC curve: the share of (positive, negative) pairs in which the positive is higher.

    The arrays hold the values that were predicted for the truly positive and the truly negative cases. A tie counts as
    one half.
    """
    ordered, values = np.sort(negatives, axis=None), positives.ravel()
    twice = np.searchsorted(ordered, values, "left").sum() + np.searchsorted(ordered, values, "right").sum()
    return float(twice / (2 * values.size * ordered.size))


def _furthest(estimate: float, end: float, most: float) -> float:
    """Return the rate nearest to `end` whose Kullback-Leibler divergence from `estimate` is at most `most`.

    With an `end` of 0 this is a lower confidence bound, and with 1 an upper one.
    """
    near = estimate
    for _ in range(_HALVINGS):
        middle = (near + end) / 2
        is_within = rel_entr(estimate, middle) + rel_entr(1 - estimate, 1 - middle) <= most
        near, end = (middle, end) if is_within else (near, middle)
    return end


def auroc(positives: Floats, negatives: Floats, alpha: float) -> Interval:
    """Return the interval of the chance that a positive case gets a higher value than a negative one.

    Each array has a row per case and a column per replicate. The estimate is a two-sample U-statistic, so the bound of
    Hoeffding (1963, section 5b) holds with the number of cases of the smaller class. A missing value, which is NaN,
    loses all its pairs for the lower bound and wins them for the upper.
    """
    if not len(positives) or not len(negatives):
        return Interval(None, 0.0, 1.0, _AUROC_METHOD)

    def area_if(missing: float) -> float:
        return _area(
            np.where(np.isnan(positives), missing, positives), np.where(np.isnan(negatives), -missing, negatives)
        )

    seen = [each[~np.isnan(each)] for each in (positives, negatives)]
    estimate = _area(*seen) if all(map(len, seen)) else None
    most = math.log(1 / alpha) / min(len(positives), len(negatives))
    return Interval(
        estimate, _furthest(area_if(-np.inf), 0.0, most), _furthest(area_if(np.inf), 1.0, most), _AUROC_METHOD
    )


class Bin(NamedTuple):
    """One bin of a calibration table: the cases whose predicted probability is from `start` to `start` + 0.1.

    `came_true` is the interval of the share of these cases in which the predicted event happened.
    """

    start: float
    cases: int
    predicted: float  # their mean probability
    came_true: Interval


def reliability(predicted: Floats, is_true: NDArray[np.bool_], groups: Groups | None, alpha: float) -> Iterator[Bin]:
    """Yield a `Bin` for each tenth of predicted probability, which says how often its cases came true.

    For each case, `predicted` has a probability, `is_true` says whether the event happened, and `groups` gives its
    cluster. A tenth that has no case is left out.
    """
    tenths = np.minimum(predicted * 10, 9).astype(np.int64)
    for tenth in np.unique(tenths).tolist():
        within = tenths == tenth
        clusters = None if groups is None else groups[within]
        came_true = mean(is_true[within, None].astype(np.float64), (0, 1), alpha, binary=True, groups=clusters)
        centre = mean(predicted[within, None], (0, 1), alpha, groups=clusters).estimate
        assert centre is not None
        yield Bin(tenth / 10, int(within.sum()), centre, came_true)
