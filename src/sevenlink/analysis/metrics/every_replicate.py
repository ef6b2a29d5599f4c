"""`every_replicate`: pass^k, the chance that a case passes in each of k trials."""

from math import comb

import numpy as np

from sevenlink import stats
from sevenlink.analysis.metrics.mean import Mean
from sevenlink.analysis.scores import Series


class EveryReplicate(Mean):
    def chance(self, passes: int, trials: int, k: int) -> float:
        """Over all ways to draw k of a case's trials. It is unbiased for the chance in k new ones."""
        return comb(passes, k) / comb(trials, k)

    def series(self, source: Series) -> Series:
        """A case is missing unless its chance is the same whether its missing trials passed or failed."""
        trials = source.passed.shape[1]
        if (k := self.metric.k or trials) > trials:  # a baseline can have fewer
            unknown = np.full((len(source.passed), 1), np.nan)
            return source._replace(values=unknown, passed=unknown, bounds=(None, None))
        chances = np.array([self.chance(passes, trials, k) for passes in range(trials + 1)])
        least, most = chances[(source.passed == 1).sum(axis=1)], chances[(source.passed != 0).sum(axis=1)]
        values = np.where(least == most, least, np.nan)[:, None]
        passed = np.where(most < 1, 0.0, np.where(least == 1, 1.0, np.nan))[:, None]
        return source._replace(values=values, passed=passed, bounds=(0, 1), binary=k == trials)

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        if any(side is not None and side.bounds[0] is None for side in (series, baseline)):
            raise stats.Refusal("too_few_trials", f"A run has fewer than {self.metric.k} trials of each case (`k`).")
        return super().interval(series, alpha, baseline)
