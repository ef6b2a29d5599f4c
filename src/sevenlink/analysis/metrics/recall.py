"""NAME.recall: of a class's cases, the share that was given that class."""

from sevenlink import stats
from sevenlink.analysis.metrics.of_classes import OfClasses
from sevenlink.analysis.scores import Series
from sevenlink.stats import classes


class Recall(OfClasses):
    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        """The series has only the class's own cases, so a change is that of a pass rate."""
        found, units = self.read(series, baseline)
        code = self.code(found)
        if baseline:
            return super().interval(series, alpha, baseline)
        return classes.recall(found.truth, found.predicted, code, units, alpha)
