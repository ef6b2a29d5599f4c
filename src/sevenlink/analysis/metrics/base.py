"""What every kind of metric provides."""

from typing import ClassVar

from sevenlink import stats
from sevenlink.analysis.scores import Floats, Series
from sevenlink.records.metrics import Metric


class MetricKind:
    cluster_note: ClassVar[str] = "The estimate is the mean of cluster means."
    sizes_comparisons: ClassVar[bool] = True  # `units_needed` also holds for differences from a baseline

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def series(self, source: Series) -> Series:
        """The values that it sums up."""
        return source._replace(bounds=self.metric.range, binary=False) if self.metric.range else source

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        """For eligible cases. With a baseline, it is for the difference. It may raise a `stats.Refusal`."""
        raise NotImplementedError

    def fewest_cases(self, alpha: float, *, has_maximum: bool) -> int | None:
        """Below how many cases no rule can pass, if that does not depend on the rule's limit."""
        return None

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        """For 80% power, given a value per unit. `sign` is 1 where the limit is a minimum, and -1 for a maximum."""
        raise NotImplementedError
