"""NAME.macro_f1: the mean of the classes' F1 scores."""

from sevenlink import stats
from sevenlink.analysis.metrics.of_classes import OfClasses
from sevenlink.analysis.scores import Series
from sevenlink.stats import classes


class MacroF1(OfClasses):
    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        return classes.macro_f1(found.truth, found.predicted, found.fewest_classes, units, alpha)
