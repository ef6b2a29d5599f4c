"""NAME.f1: the harmonic mean of a class's precision and recall."""

from typing import ClassVar

from sevenlink import stats
from sevenlink.analysis.metrics.precision import Precision
from sevenlink.analysis.scores import Series
from sevenlink.stats import classes


class F1(Precision):
    counts_own_cases: ClassVar[bool] = True

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        return classes.f1(found.truth, found.predicted, self.code(found), units, alpha)
