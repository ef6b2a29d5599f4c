"""`quantile`: such as the 95th percentile of latency."""

from typing import ClassVar

from sevenlink import stats
from sevenlink.analysis.metrics.base import MetricKind
from sevenlink.analysis.scores import Floats, Series


class Quantile(MetricKind):
    sizes_comparisons: ClassVar[bool] = False

    @property
    def share(self) -> float:
        assert self.metric.quantile is not None
        return self.metric.quantile

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        values = series.values
        if series.groups is not None or values.shape[1] > 1 or (baseline and baseline.values.shape[1] > 1):
            advice = "Declare a `mean` metric with a `range`, or use a suite without group_id and replicates."
            raise stats.Refusal(
                "dependent_quantile", f"A quantile has no valid interval over clustered or replicated cases. {advice}"
            )
        if baseline:
            return stats.quantile_difference(values[:, 0], baseline.values[:, 0], self.share, alpha, series.bounds)
        return stats.quantile(values[:, 0], self.share, alpha, series.bounds)

    def fewest_cases(self, alpha: float, *, has_maximum: bool) -> int | None:
        return stats.quantile_cases_needed(self.share if has_maximum else 1 - self.share, alpha)

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        share = 1 - self.share if sign > 0 else self.share
        return stats.cases_needed(share, float((sign * values >= sign * limit).mean()), alpha)
