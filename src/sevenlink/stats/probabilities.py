"""Bounds the area under the ROC curve, and the share of true outcomes at each level of predicted probability."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from sevenlink.stats.interval import Floats, Groups, Interval
from sevenlink.stats.means import mean

_METHOD = "hoeffding_auroc@1"
_HALVINGS = 60


def _area(positives: Floats, negatives: Floats) -> float:
    """Return the share of pairs in which the positive is higher, with a tie as one half."""
    ordered, values = np.sort(negatives, axis=None), positives.ravel()
    twice = np.searchsorted(ordered, values, "left").sum() + np.searchsorted(ordered, values, "right").sum()
    return float(twice / (2 * values.size * ordered.size))


def _furthest(estimate: float, end: float, most: float) -> float:
    """Return the rate furthest towards `end` whose Bernoulli divergence from the estimate is at most `most`."""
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
        return Interval(None, 0.0, 1.0, _METHOD)

    def area_if(missing: float) -> float:
        return _area(
            np.where(np.isnan(positives), missing, positives), np.where(np.isnan(negatives), -missing, negatives)
        )

    seen = [each[~np.isnan(each)] for each in (positives, negatives)]
    estimate = _area(*seen) if all(map(len, seen)) else None
    most = math.log(1 / alpha) / min(len(positives), len(negatives))
    return Interval(estimate, _furthest(area_if(-np.inf), 0.0, most), _furthest(area_if(np.inf), 1.0, most), _METHOD)


class Bin(NamedTuple):
    """The cases whose predicted probability lies in one tenth of the scale."""

    start: float
    cases: int
    predicted: float  # their mean probability
    came_true: Interval


def reliability(predicted: Floats, is_true: NDArray[np.bool_], groups: Groups | None, alpha: float) -> Iterator[Bin]:
    """Yield each tenth of the scale that has a case. `predicted` has one probability for each case."""
    tenths = np.minimum(predicted * 10, 9).astype(np.int64)
    for tenth in np.unique(tenths).tolist():
        within = tenths == tenth
        clusters = None if groups is None else groups[within]
        came_true = mean(is_true[within, None].astype(np.float64), (0, 1), alpha, binary=True, groups=clusters)
        centre = mean(predicted[within, None], (0, 1), alpha, groups=clusters).estimate
        assert centre is not None
        yield Bin(tenth / 10, int(within.sum()), centre, came_true)
