"""Computes Gaffke's lower confidence bound on the mean of non-negative values.

Unit i has a total S_i over a size M_i, and one extra unit has the total 0 and the largest size allowed, 1. With
independent Exp(1) weights E_i, the bound is the alpha-quantile of sum(E_i S_i) / sum(E_i M_i). That is the mu at which
K(mu) = P(sum(E_i l_i) <= 0) equals alpha, where l_i = S_i - mu M_i. For a plain mean every size is 1.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, expit, logit, ndtri

from sevenlink.stats.interval import Floats

_RECURSION_STEPS = 10_000  # beyond this, Fourier inversion is quicker
_FOURIER_STEPS = 2**18  # reached only when two or three terms dwarf the rest; the tail cut off is then below 1e-9


def lower_bound(totals: Floats, sizes: Floats, alpha: float) -> float:
    """Return Gaffke's lower confidence bound on E[total] / E[size], for 0 <= total <= size <= 1.

    The arrays have an entry for each independent case or cluster. If every size is 1, this bounds the mean of `totals`.
    """
    if not (totals > 0).any():
        return 0.0
    # Sorting and merging equal units is what makes every later sum independent of the order of the cases.
    if (sizes == 1).all():
        totals, counts = np.unique(np.append(totals, 0.0), return_counts=True)
        sizes = np.ones_like(totals)
        if len(totals) == 2:
            return float(totals[1] * betaincinv(counts[1], counts[0], alpha))
    else:
        units, counts = np.unique(np.append((totals + 1j * sizes)[sizes > 0], 1j), return_counts=True)
        totals, sizes = units.real, units.imag
    top = (totals / sizes).max()
    totals, weights = totals / top, counts.astype(np.float64)

    # The normal quantile of K is nearly linear in logit(mu), so the secant method needs few steps there.
    def excess(position: float) -> float:
        chance = chance_not_positive(totals - expit(position) * sizes, weights)
        return float(ndtri(min(max(chance, 1e-300), 1 - 1e-16)) - ndtri(alpha))

    size = (weights * sizes).sum()
    centre = (weights * totals).sum() / size
    spread = math.sqrt((weights * (totals - centre * sizes) ** 2).sum()) / (size * centre * (1 - centre))
    return float(top * expit(_root(excess, logit(centre) + ndtri(alpha) * spread, 1 / spread)))


def _root(function: Callable[[float], float], x: float, slope: float) -> float:
    """Return where an increasing function crosses zero, searching between -100 and 36.

    The secant method starts from the guess `x` and the estimated `slope`. Bisection takes over when a step would leave
    the bracket, and after 20 steps.
    """
    low, high = -100.0, 36.0
    y = function(x)
    for step in range(100):
        if abs(y) < 1e-9:
            return x
        low, high = (x, high) if y < 0 else (low, x)
        if high - low < 1e-12:
            break
        following = x - y / slope if slope > 0 and step < 20 else math.nan
        if not low < following < high:
            following = (low + high) / 2
        value = function(following)
        x, y, slope = following, value, (value - y) / (following - x)
    return low


def chance_not_positive(terms: Floats, weights: Floats) -> float:
    """Return the chance that the sum of the terms, each times an independent Exp(1) variable, is at most zero.

    `weights` says how many times each of `terms` occurs. Gaffke's bound is the mean at which this chance equals alpha.
    """
    gains, losses = terms > 0, terms < 0
    if not gains.any() or not losses.any():
        return float(not gains.any())
    if weights[gains].sum() * weights[losses].sum() > _RECURSION_STEPS:
        return _by_fourier(terms, weights)
    return _by_recursion(*(np.repeat(abs(terms[side]), weights[side].astype(int)).tolist() for side in (gains, losses)))


def _by_recursion(gains: list[float], losses: list[float]) -> float:
    """Return the chance that the gains sum to less than the losses, if each is multiplied by its own Exp(1) variable.

    The result is exact, by dynamic programming over both lists. Each step is a convex combination, so it is numerically
    stable.
    """
    row = [0.0] * len(gains)
    for loss in losses:
        chance = 1.0
        row = [chance := (loss * chance + gain * before) / (loss + gain) for gain, before in zip(gains, row)]
    return row[-1]


def saddle_point(terms: Floats, weights: Floats, tolerance: float) -> tuple[float, Floats, float]:
    """Find the saddle point c < 0 of the cumulant generating function of a sum of terms times Exp(1) variables.

    `weights` says how many times each term l occurs, and the sum of all terms must be positive. Return c, the tilted
    terms q = l / (1 - c l), and the function's value at c. The tilted terms sum to zero, within `tolerance` standard
    deviations.
    """
    low, high, c = 1 / terms.min(), 0.0, 0.0
    for _ in range(200):
        tilted = terms / (1 - c * terms)
        drift, variance = (weights * tilted).sum(), (weights * tilted**2).sum()
        if abs(drift) <= tolerance * math.sqrt(variance):
            break
        low, high = (low, c) if drift > 0 else (c, high)
        newton = c - drift / variance
        c = newton if low < newton < high else (low + high) / 2
    return c, tilted, -(weights * np.log1p(-c * terms)).sum()


def _by_fourier(terms: Floats, weights: Floats) -> float:
    """Return the chance that the sum of the terms, each times an independent Exp(1) variable, is at most zero.

    `weights` says how many times each term occurs. The method is Fourier inversion: the characteristic function is
    integrated by the trapezoid rule, on a line through the saddle point.
    """
    deviation = math.sqrt((weights * terms**2).sum())
    drift = (weights * terms).sum() / deviation
    if drift < -8:
        return 1.0  # to within 1e-3, and far above any alpha
    if drift > 0.5:
        c, tilted, cumulant = saddle_point(terms, weights, 0.05)
    else:  # the saddle point is too near the pole at zero; any line to the left of the pole gives the same integral
        c = -0.5 / deviation
        tilted, cumulant = terms / (1 - c * terms), -(weights * np.log1p(-c * terms)).sum()
    if cumulant < -700:
        return 0.0

    # The terms are rescaled by the largest tilted term, so that no power overflows.
    scale = abs(tilted).max()
    c, tilted = c * scale, tilted / scale
    step, squares = min(-c, 1.0) / 6, tilted**2
    end = 8 / math.sqrt((weights * squares).sum())
    while end < step * _FOURIER_STEPS and (weights * np.log1p(end**2 * squares)).sum() < 56:
        end *= 1.5
    t: Floats = step * np.arange(1, int(end / step) + 2, dtype=np.float64)
    integrand = np.exp(_log_characteristic(t, tilted, weights)) / (c + 1j * t)
    return float(-step / math.pi * math.exp(cumulant) * (0.5 / c + integrand.real.sum()))


def _log_characteristic(t: Floats, terms: Floats, weights: Floats) -> NDArray[np.complex128]:
    """Return, at each t, the log of the characteristic function of a sum of terms times Exp(1) variables.

    That is -sum(w ln(1 - i t l)), where the term l occurs w times. Small terms are summed by a power series, which
    keeps the cost linear.
    """
    small = abs(terms) * t[-1] <= 0.25
    reach, power = terms[small] * t[-1], weights[small]
    series = [0.0]
    for order in range(1, 21):
        power *= reach
        series.append(power.sum() / order)
    result = np.polyval(series[::-1], 1j * t / t[-1]).astype(np.complex128)
    large, counts = terms[~small, None], weights[~small, None]
    block = 1 + 2**18 // len(t)
    for start in range(0, len(large), block):
        angle, count = large[start : start + block] * t, counts[start : start + block]
        result += 1j * (count * np.arctan(angle)).sum(axis=0) - (count * np.log1p(angle**2)).sum(axis=0) / 2
    return result
