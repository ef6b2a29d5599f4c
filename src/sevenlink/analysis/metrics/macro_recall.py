"""NAME.macro_recall: the mean of the classes' recalls, also called balanced accuracy."""

from sevenlink import stats
from sevenlink.analysis.metrics.of_classes import OfClasses
from sevenlink.analysis.scores import Series
from sevenlink.stats import classes
from sevenlink.stats.means import per_case


class MacroRecall(OfClasses):
    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        sides = per_case(series.values, (0, 1))
        if baseline:
            old, old_least, old_most = per_case(baseline.values, (0, 1))
            sides = (sides[0] - old, sides[1] - old_most, sides[2] - old_least)
        return classes.macro_mean(sides, -1 if baseline else 0, found.truth, found.fewest_classes, units, alpha)
