"""A pass/fail judge measured against people, and the pass rate that allows for its errors."""

import math
from dataclasses import dataclass

import numpy as np

from sevenlink.stats.gaffke import lower_bound
from sevenlink.stats.interval import Floats, Groups, Interval
from sevenlink.stats.means import clusters, mean, paired, rate


@dataclass(frozen=True)
class Agreement:
    """The intervals respect clusters. `kappa` and `per_case_agreement` count every observed verdict once."""

    agreement: Interval
    hit_pass: Interval  # the judge passes what people passed
    hit_fail: Interval  # the judge fails what people failed
    bias: Interval  # the judge's pass rate minus people's
    kappa: float | None
    per_case_agreement: float | None


def agreement(
    labels: Floats, verdicts: Floats, alpha: float, groups: Groups | None = None, *, cap: int | None = None
) -> Agreement:
    """Compare a judge's verdicts (1, 0 or NaN) with people's labels (1 or 0) of the same outputs.

    With `groups`, a verdict may lie between, as a mean of two orders does.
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
    """The rate of agreement on the outputs where `among` is 1.

    An output keeps the weight that it has in the overall pass rate. Only then does q = p s + (1 - p) f hold, which
    `judge_adjusted` solves for p; it fails for a mean of the clusters' own hit rates.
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
    """The pass rate p that people would give. Bound each argument at a third of alpha.

    q is the judge's pass rate, s its pass rate on outputs that people passed, and f on those that people failed.
    q = p s + (1 - p) f rises with s and with f, so each side holds even if the judge is worse than chance.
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
