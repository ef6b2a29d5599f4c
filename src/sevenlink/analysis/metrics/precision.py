"""NAME.precision: of the cases that were given a class, the share that has it."""

from typing import ClassVar

from sevenlink import stats
from sevenlink.analysis.metrics.of_classes import OfClasses
from sevenlink.analysis.scores import Series
from sevenlink.stats import classes


class Precision(OfClasses):
    counts_own_cases: ClassVar[bool] = False

    def series(self, source: Series) -> Series:
        """The cases that bear on the class. A missing prediction could have been any class, so it bears on each."""
        if (found := source.predictions) is None or self.of_class not in found.names:
            return source
        code = self.code(found)
        bears = ((found.predicted == code) | (found.predicted == classes.MISSING)).any(axis=1)
        return source.take((bears | (found.truth == code) if self.counts_own_cases else bears).nonzero()[0])

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        return classes.precision(found.truth, found.predicted, self.code(found), units, alpha)
