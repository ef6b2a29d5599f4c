"""Measures a judge's agreement with people and its drift, and bounds rates and differences allowing for its errors."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from sevenlink.stats.gaffke import lower_bound
from sevenlink.stats.interval import Floats, Groups, Interval
from sevenlink.stats.means import clusters, mean, paired, rate
from sevenlink.stats.melding import Tally, chance_not_positive, crossing, shared_spread

CARRIED, CORRECTED_DIFFERENCE = "judge_carried@1", "judge_corrected_difference@1"
FOR_DIFFERENCE, FOR_EACH_HIT_RATE = 0.8, 0.1  # how the arguments of `corrected_difference` share alpha
_DRIFT_LEVEL = 0.002  # the significance level of each of the three one-sided tests in `has_drifted`
_STEPS = 4  # a verdict is a multiple of a quarter: a pairwise judge's is the mean of two orders


@dataclass(frozen=True)
class Agreement:
    """The measures of how well a judge agrees with people.

    The intervals allow for clusters, while `kappa` and `per_case_agreement` count every observed verdict once.
    """

    agreement: Interval
    hit_pass: Interval  # the judge passes what people passed
    hit_fail: Interval  # the judge fails what people failed
    bias: Interval  # the judge's pass rate minus people's
    kappa: float | None
    per_case_agreement: float | None


def agreement(
    labels: Floats, verdicts: Floats, alpha: float, groups: Groups | None = None, *, cap: int | None = None
) -> Agreement:
    """Return how well a judge's verdicts (1, 0 or NaN) agree with people's labels (1 or 0) of the same outputs.

    `groups` gives each output's cluster, and `cap` the declared largest cluster size. With `groups`, a verdict may lie
    between 0 and 1, as when a pairwise judge's verdicts in both orders are averaged.
    """
    labels, verdicts = np.asarray(labels, dtype=np.float64), np.asarray(verdicts, dtype=np.float64)
    agrees = 1 - abs(labels - verdicts)
    seen = ~np.isnan(verdicts)
    per_case = kappa = None
    if seen.any():
        per_case, people, judge = (float(column[seen].mean()) for column in (agrees, labels, verdicts))
        chance = people * judge + (1 - people) * (1 - judge)
        kappa = (per_case - chance) / (1 - chance) if chance < 1 else None
    return Agreement(
        agreement=mean(agrees[:, None], (0, 1), alpha, binary=True, groups=groups, cap=cap),
        hit_pass=_hit_rate(agrees, labels, alpha, groups, cap),
        hit_fail=_hit_rate(agrees, 1 - labels, alpha, groups, cap),
        bias=paired(verdicts[:, None], labels[:, None], (0, 1), alpha, groups=groups, cap=cap),
        kappa=kappa,
        per_case_agreement=per_case,
    )


def _hit_rate(agrees: Floats, among: Floats, alpha: float, groups: Groups | None, cap: int | None) -> Interval:
    """Return the interval of the rate at which the judge agrees with people, on the outputs where `among` is 1.

    `agrees` is 1 where it agrees, 0 where it does not, and NaN where it gave no verdict, which widens the interval.
    `groups` gives the clusters and `cap` their declared largest size. With clusters, each output has the same weight as
    in the overall pass rate. `judge_adjusted` needs that weighting; its formula would not hold for a mean of each
    cluster's own rate of agreement.
    """
    hit, miss = among * np.nan_to_num(agrees), among * np.nan_to_num(1 - agrees)
    if groups is None:
        return rate(int(hit.sum()), int((among - hit - miss).sum()), int(among.sum()), alpha)
    codes, full = clusters(groups, cap)
    hits, misses, sizes = (np.bincount(codes, column) / full for column in (hit, miss, among))
    observed = math.fsum(hits) + math.fsum(misses)
    return Interval(
        math.fsum(hits) / observed if observed else None,
        lower_bound(hits, sizes, alpha),
        1 - lower_bound(misses, sizes, alpha),
        "gaffke_cluster_ratio@1" if cap is None else "gaffke_cluster_by_case@1",
    )


def judge_adjusted(q: Interval, s: Interval, f: Interval) -> Interval:
    """Return the interval of the pass rate p that people would give, by correcting the judge's rate for its errors.

    q is the judge's pass rate, s its pass rate on outputs that people passed, and f on those that people failed. Each
    must be bounded at a third of alpha. In q = p s + (1 - p) f, q rises with s and with f, so each bound holds even if
    the judge is worse than chance. A side that cannot be solved for, because s is not above f there, is 0 or 1.
    """

    def solve(judged: float | None, on_passes: float | None, on_failures: float | None) -> float | None:
        if judged is None or on_passes is None or on_failures is None or on_passes <= on_failures:
            return None
        return min(max((judged - on_failures) / (on_passes - on_failures), 0.0), 1.0)

    lower, upper = solve(q.lower, s.upper, f.upper), solve(q.upper, s.lower, f.lower)
    return Interval(
        solve(q.estimate, s.estimate, f.estimate),
        0.0 if lower is None else lower,
        1.0 if upper is None else upper,
        "judge_adjusted@1",
    )


# Rates and differences that allow for a judge's errors, where those were measured on other outputs.


class Verdicts(NamedTuple):
    """A judge's verdicts (1, 0 or NaN), with a row for each case or labelled output and a column for each replicate."""

    values: Floats
    groups: Groups | None = None
    cap: int | None = None

    def tally(self, missing: float, among: Floats | float = 1.0) -> Tally:
        """Return a `Tally` of the judge's pass rate, with each cluster's number of passes and number of rows.

        Only the rows where `among` is 1 count. A row's replicates are averaged, and a missing verdict counts as the
        value `missing`. Both numbers are divided by the cluster's size, or by `cap` if there is one.
        """
        codes, full = clusters(np.arange(len(self.values)) if self.groups is None else self.groups, self.cap)
        passed = np.nan_to_num(self.values, nan=missing).mean(axis=1)
        columns = (passed * among, np.ones(len(passed)) * among)
        totals, sizes = (np.bincount(codes, column, len(full)) / full for column in columns)
        return Tally(totals, sizes)

    def opposite(self) -> "Verdicts":
        return self._replace(values=1 - self.values)


class Carried:
    """Computes a lower bound on the pass rate p that people would give a run, from a judge's verdicts on that run.

    The judge's error rates are carried over from other outputs, which people labelled: they are assumed to be the same
    in this run. The judge's pass rate is q = p s + (1 - p) f, where s and f are its pass rates on people's passes and
    failures. The bound is the smallest p at which P(low(q) <= p up(s) + (1 - p) up(f)) exceeds alpha, where `low` and
    `up` are those of `Tally`. In each of the three rates, a missing verdict takes the value that lowers the bound.
    """

    def __init__(self, run: Verdicts, labelled: Verdicts, labels: Floats) -> None:
        self._s, self._f = labelled.tally(1.0, labels), labelled.tally(1.0, 1 - labels)
        self._rates = (run.tally(0.0).low(), self._s.up(), self._f.up())
        self._nodes = [each.nodes() for each in self._rates]

    def evidence(self, p: float) -> float:
        """Return the p-value of the hypothesis that people would pass at most the share `p` of the run's outputs.

        It is adjusted for correlation between the judge's two error rates, which are measured on the same clusters.
        """
        chance = chance_not_positive(self._rates, self._nodes, (1, -p, p - 1))
        spread = shared_spread([p * self._s.influence(), (1 - p) * self._f.influence()], self._rates[0].deviation ** 2)
        return float(ndtr(ndtri(min(chance, 1.0)) / spread))

    def lower(self, alpha: float) -> float | None:
        """Return the lower bound on people's pass rate.

        The result is None if the judge surely passes more outputs than any true rate could explain.
        """
        if self.evidence(0.0) > alpha:
            return 0.0
        steps = pairwise(np.linspace(0, 1, 9).tolist())
        return next((crossing(self.evidence, alpha, *step) for step in steps if self.evidence(step[1]) > alpha), None)


def carried(run: Verdicts, labelled: Verdicts, labels: Floats, alpha: float) -> tuple[float | None, float | None]:
    """Return the lower and upper bound on the pass rate that people would give a run which only a judge scored.

    `run` holds the judge's verdicts on the run. The judge's error rates come from its verdicts on other outputs
    (`labelled`) and people's `labels` of those. A bound is None if no true pass rate fits the judge's rate and errors.
    """
    failing = Carried(run.opposite(), labelled.opposite(), 1 - labels).lower(alpha)
    return Carried(run, labelled, labels).lower(alpha), None if failing is None else 1 - failing


def corrected_difference(judged: Interval, hit_pass: Interval, hit_fail: Interval) -> Interval:
    """Return the interval of the true difference between two systems, given the difference that a judge measured.

    `hit_pass` is how often the judge passes an output that people passed. `hit_fail` is how often it fails an output
    that people failed. The judge's errors shrink a true difference by the factor hit_pass + hit_fail - 1. With two
    rates of 0.9, for example, a true difference of 0.10 is measured as 0.08.

    So the estimate is divided by the factor. A negative lower bound or a positive upper bound is divided by the
    factor's lower bound, which widens the interval. Any other bound is kept. If the factor's lower bound is not
    positive, the interval is [-1, 1]. The caller must split alpha among the three arguments.
    """
    least = (hit_pass.lower or 0.0) + (hit_fail.lower or 0.0) - 1
    shrinkage = (hit_pass.estimate or 0.0) + (hit_fail.estimate or 0.0) - 1
    estimate = None if judged.estimate is None or shrinkage <= 0 else min(max(judged.estimate / shrinkage, -1.0), 1.0)
    if least <= 0 or judged.lower is None or judged.upper is None:  # not even the sign is sure
        return Interval(estimate, -1.0, 1.0, CORRECTED_DIFFERENCE)
    lower, upper = min(judged.lower, judged.lower / least), max(judged.upper, judged.upper / least)
    return Interval(estimate, max(lower, -1.0), min(upper, 1.0), CORRECTED_DIFFERENCE)


def has_drifted(labels: Floats, earlier: Floats, again: Floats) -> bool:
    """Return whether a judge's verdicts on the same labelled outputs have changed significantly since `earlier`.

    `again` holds the new verdicts, with a column for each time that the judge was asked again. Three exact permutation
    tests, each at the level 0.002, ask whether the earlier verdicts passed more, passed less, or agreed more with
    people's `labels`. One significant test is enough. An output that lacks any verdict is left out.
    """
    verdicts = np.column_stack([earlier, again])
    is_whole = ~np.isnan(verdicts).any(axis=1)
    verdicts, labels = verdicts[is_whole], labels[is_whole]
    agreeing = 1 - abs(verdicts - labels[:, None])
    return any(_permutation_p_value(values) <= _DRIFT_LEVEL for values in (verdicts, 1 - verdicts, agreeing))


def _permutation_p_value(values: Floats) -> float:
    """Return the chance that one value taken at random from each row sums to at least the first column's sum."""
    steps = np.rint(values * _STEPS).astype(np.int64)
    chances = (np.bincount(row, minlength=_STEPS + 1) / len(row) for row in steps)
    return float(reduce(np.convolve, chances, np.ones(1))[steps[:, 0].sum() :].sum())
