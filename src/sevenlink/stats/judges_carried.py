"""Rates and differences that allow for a judge's errors, where those were measured on other outputs."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from sevenlink.stats.interval import Floats, Groups, Interval
from sevenlink.stats.means import clusters
from sevenlink.stats.melding import Tally, chance_not_positive, crossing, shared_spread

CARRIED, CORRECTED_DIFFERENCE = "judge_carried@1", "judge_corrected_difference@1"
FOR_DIFFERENCE, FOR_EACH_HIT_RATE = 0.8, 0.1  # shares of alpha


class Verdicts(NamedTuple):
    """A judge's verdicts (1, 0 or NaN), with a row for each case or labelled output and a column for each replicate."""

    values: Floats
    groups: Groups | None = None
    cap: int | None = None

    def tally(self, missing: float, among: Floats | float = 1.0) -> Tally:
        """The pass rate of the rows where `among` is 1, with this value for a missing verdict."""
        codes, full = clusters(np.arange(len(self.values)) if self.groups is None else self.groups, self.cap)
        passed = np.nan_to_num(self.values, nan=missing).mean(axis=1)
        columns = (passed * among, np.ones(len(passed)) * among)
        totals, sizes = (np.bincount(codes, column, len(full)) / full for column in columns)
        return Tally(totals, sizes)

    def opposite(self) -> "Verdicts":
        return self._replace(values=1 - self.values)


class Carried:
    """The judge passes q = p s + (1 - p) f, where s and f are its pass rates on people's passes and failures."""

    def __init__(self, run: Verdicts, labelled: Verdicts, labels: Floats) -> None:
        self._s, self._f = labelled.tally(1.0, labels), labelled.tally(1.0, 1 - labels)
        self._doubts = (run.tally(0.0).low(), self._s.up(), self._f.up())
        self._nodes = [each.nodes() for each in self._doubts]

    def evidence(self, p: float) -> float:
        """The chance that people's rate is at most p. It is larger where s and f move together by cluster."""
        chance = chance_not_positive(self._doubts, self._nodes, (1, -p, p - 1))
        spread = shared_spread([p * self._s.influence(), (1 - p) * self._f.influence()], self._doubts[0].deviation ** 2)
        return float(ndtr(ndtri(min(chance, 1.0)) / spread))

    def lower(self, alpha: float) -> float | None:
        """None if the judge surely passes more than any rate of good outputs could explain."""
        if self.evidence(0.0) > alpha:
            return 0.0
        steps = pairwise(np.linspace(0, 1, 9).tolist())
        return next((crossing(self.evidence, alpha, *step) for step in steps if self.evidence(step[1]) > alpha), None)


def carried(run: Verdicts, labelled: Verdicts, labels: Floats, alpha: float) -> tuple[float | None, float | None]:
    """Bounds on people's pass rate. A side is None where the measured errors cannot explain the judge's rate."""
    failing = Carried(run.opposite(), labelled.opposite(), 1 - labels).lower(alpha)
    return Carried(run, labelled, labels).lower(alpha), None if failing is None else 1 - failing


def corrected_difference(judged: Interval, hit_pass: Interval, hit_fail: Interval) -> Interval:
    """A judge shrinks a difference by J = s - f, which is at most 1. Bound the arguments at their shares of alpha."""
    least = (hit_pass.lower or 0.0) + (hit_fail.lower or 0.0) - 1
    shrinkage = (hit_pass.estimate or 0.0) + (hit_fail.estimate or 0.0) - 1
    estimate = None if judged.estimate is None or shrinkage <= 0 else min(max(judged.estimate / shrinkage, -1.0), 1.0)
    if least <= 0 or judged.lower is None or judged.upper is None:  # not even the sign is sure
        return Interval(estimate, -1.0, 1.0, CORRECTED_DIFFERENCE)
    lower, upper = min(judged.lower, judged.lower / least), max(judged.upper, judged.upper / least)
    return Interval(estimate, max(lower, -1.0), min(upper, 1.0), CORRECTED_DIFFERENCE)
