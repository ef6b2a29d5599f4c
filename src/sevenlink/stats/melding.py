"""Computes bounds that rest on several rates, by combining their confidence distributions as if independent.

The method is called melding, and follows Fay, Proschan and Brittain, "Combining one-sample confidence procedures for
inference in the two-sample case" (Biometrics 71, 2015). There is no general proof that these bounds hold their level;
benchmarks/judges.py measures it.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, ndtr

from sevenlink.stats.interval import Floats

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(32)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_LEVELS = np.clip(ndtr(_NODES), 1e-15, 1 - 1e-15)
_GRID_WEIGHTS = np.outer(_WEIGHTS, _WEIGHTS)


class UncertainRate(NamedTuple):
    """A distribution that expresses the uncertainty about a rate (a confidence distribution).

    It is `start + scale * Beta(a, b)`, or exactly `start` if the scale is 0.
    """

    a: float = 1.0
    b: float = 1.0
    scale: float = 0.0
    start: float = 0.0

    @property
    def mean(self) -> float:
        return self.start + self.scale * self.a / (self.a + self.b)

    @property
    def deviation(self) -> float:
        total = self.a + self.b
        return abs(self.scale) * math.sqrt(self.a * self.b / (total + 1)) / total

    def complement(self) -> "UncertainRate":
        return UncertainRate(self.b, self.a, self.scale, 1 - self.start - self.scale)

    def nodes(self) -> Floats:
        """Return 32 quantiles of the distribution, at the levels that Gauss-Hermite quadrature uses to integrate it."""
        return np.asarray(self.start + self.scale * betaincinv(self.a, self.b, _LEVELS))

    def chance_at_most(self, factor: Floats | float, limit: Floats) -> Floats:
        """Return the probability that `factor` times the rate is at most `limit`."""
        slope, room = np.broadcast_arrays(factor * self.scale, limit - factor * self.start)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            below = betainc(self.a, self.b, np.clip(room / slope, 0, 1))
        return np.where(slope == 0, room >= 0, np.where(slope > 0, below, 1 - below))


def with_moments(mean: float, variance: float, third: float) -> UncertainRate:
    """Return the Beta distribution on [0, scale] that has this mean, variance and third central moment.

    If no scale up to 1 fits, the scale is 1 and only the mean and variance are matched, which makes a lower bound more
    cautious. If the mean or the variance is 0, the result is the constant `mean`.
    """
    if mean <= 0 or variance <= 1e-24:
        return UncertainRate(start=mean)
    divisor = 2 * variance**2 - third * mean
    scale = (third * (variance - mean**2) + 4 * variance**2 * mean) / divisor if divisor > 0 else 1.0
    if not mean + variance / mean < scale < 1:
        scale = 1.0
    total = max(mean * (scale - mean) / variance - 1, 1e-9)
    return UncertainRate(total * mean / scale, total * (1 - mean / scale), scale)


class Tally(NamedTuple):
    """The counts from which a rate is estimated: a total (such as of passes) and a size for each case or cluster.

    `unseen` is the size of one imaginary worst-case unit that is added when a bound is computed: all failures for the
    lower bound, and all passes for the upper.
    """

    totals: Floats
    sizes: Floats
    unseen: float = 1.0

    @property
    def rate(self) -> float | None:
        size = math.fsum(self.sizes)
        return math.fsum(self.totals) / size if size else None

    def low(self) -> UncertainRate:
        """Return the confidence distribution for the rate's lower bound.

        The distribution matches the first three moments of Gaffke's weighted mean. For k passes out of n, it is exactly
        Beta(k, n-k+1).
        """
        totals, sizes = np.append(self.totals, 0.0), np.append(self.sizes, self.unseen)
        size = sizes.sum()
        mean, typical = totals.sum() / size, (sizes**2).sum() / size
        terms = totals - mean * sizes
        squares, second = terms * terms, size * (size + typical)
        return with_moments(mean, squares.sum() / second, 2 * (squares * terms).sum() / (second * (size + 2 * typical)))

    def up(self) -> UncertainRate:
        """Return the confidence distribution for the rate's upper bound."""
        return self._replace(totals=self.sizes - self.totals).low().complement()

    def influence(self) -> Floats:
        """Return, for each case or cluster, how far it moves the estimated rate up or down. The values sum to zero."""
        size = self.sizes.sum() or 1.0
        return np.asarray((self.totals - self.totals.sum() / size * self.sizes) / size)


def shared_spread(influences: Sequence[Floats], apart: float = 0.0) -> float:
    """Return the factor (at least 1) by which shared clusters increase the standard deviation of a sum of rates.

    Each of `influences` says how far each cluster moves one rate. `apart` is any further variance that is independent
    of these rates.
    """
    alone = apart + sum(float((each**2).sum()) for each in influences)
    together = apart + float((np.sum(influences, axis=0) ** 2).sum())
    return math.sqrt(max(together / alone, 1.0)) if alone > 1e-24 else 1.0


class Mixture:
    """The distribution of Q X + (1 - Q) Y, the mean of two uncertain rates X and Y, weighted by an uncertain share Q.

    `low` and `up` are the distributions for the lower and upper bound of Q. The mixture serves for a lower bound, so at
    each quantile Q comes from whichever of the two makes the result smaller.
    """

    def __init__(self, low: UncertainRate, up: UncertainRate, x: UncertainRate, y: UncertainRate) -> None:
        self.low, self.up, self.x, self.y = low, up, x, y
        share = (low.mean + up.mean) / 2
        spreads = {
            "x": share * x.deviation,
            "y": (1 - share) * y.deviation,
            "q": abs(x.mean - y.mean) * max(low.deviation, up.deviation),
        }
        self._widest = max(spreads, key=spreads.__getitem__)
        self._x, self._y = x.nodes(), y.nodes()
        self._low, self._up = low.nodes()[:, None], up.nodes()[:, None]

    def chance_at_most(self, limit: float) -> float:
        """Return the probability that the mixture is at most `limit`.

        Of the share and the two rates, the one that adds the most uncertainty is integrated exactly, and the other two
        by quadrature. That keeps the integrand smooth.
        """
        if self._widest == "q":
            gap, room = self._x[:, None] - self._y, limit - self._y
            chances = np.where(gap > 0, self.low.chance_at_most(gap, room), self.up.chance_at_most(gap, room))
        elif self._widest == "x":  # the sum is the smaller of two, so it is within the limit if either is
            ends = [self.x.chance_at_most(q, limit - (1 - q) * self._y) for q in (self._low, self._up)]
            chances = np.maximum(*ends)
        else:
            ends = [self.y.chance_at_most(1 - q, limit - q * self._x) for q in (self._low, self._up)]
            chances = np.maximum(*ends)
        return float((_GRID_WEIGHTS * chances).sum())

    def as_one_rate(self) -> UncertainRate:
        """Approximate the mixture by a Beta with the same first three moments, for use as a term of another mixture."""
        gap = self._x[:, None] - self._y
        values = self._y + np.minimum(self._low[:, :, None] * gap, self._up[:, :, None] * gap)
        weights = _WEIGHTS[:, None, None] * _GRID_WEIGHTS
        mean = float((weights * values).sum())
        squares = weights * (values - mean) ** 2
        return with_moments(mean, float(squares.sum()), float((squares * (values - mean)).sum()))


def chance_not_positive(rates: Sequence[UncertainRate], nodes: Sequence[Floats], factors: Sequence[float]) -> float:
    """Return the probability that the sum of three independent rates, each times its factor, is at most zero.

    `nodes` holds the result of each rate's `nodes()`, the points for numerical integration.
    """
    i, j, widest = sorted(range(3), key=lambda k: abs(factors[k]) * rates[k].deviation)
    room = -(factors[i] * nodes[i][:, None] + factors[j] * nodes[j])
    return float((_GRID_WEIGHTS * rates[widest].chance_at_most(factors[widest], room)).sum())


def crossing(chance: Callable[[float], float], level: float, low: float, high: float) -> float:
    """Return the last point from `low` to `high` at which the rising function `chance` is at most `level`.

    It is found by bisection, to nine decimals. The result is `low` if there is no such point.
    """
    if chance(low) > level:
        return low
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (low, middle) if chance(middle) > level else (middle, high)
    return low
