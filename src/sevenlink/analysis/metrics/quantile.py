"""`quantile`: such as the 95th percentile of latency."""

from typing import Any, ClassVar

from sevenlink import stats
from sevenlink.analysis.metrics.base import MetricKind
from sevenlink.analysis.metrics.mean import cap
from sevenlink.analysis.scores import Floats, Series
from sevenlink.stats.cluster_quantiles import cluster_quantile
from sevenlink.stats.quantiles import difference


class Quantile(MetricKind):
    cluster_note: ClassVar[str] = "Each cluster has the same weight."
    sizes_comparisons: ClassVar[bool] = False

    @property
    def share(self) -> float:
        assert self.metric.quantile is not None
        return self.metric.quantile

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        values = series.values
        if series.groups is not None or values.shape[1] > 1 or (baseline and baseline.values.shape[1] > 1):
            if series.version > 1:
                return self._over_clusters(series, alpha, baseline)
            advice = "Declare a `mean` metric with a `range`, or use a suite without group_id and replicates."
            raise stats.Refusal(
                "dependent_quantile", f"A quantile has no valid interval over clustered or replicated cases. {advice}"
            )
        if baseline:
            return stats.quantile_difference(values[:, 0], baseline.values[:, 0], self.share, alpha, series.bounds)
        return stats.quantile(values[:, 0], self.share, alpha, series.bounds)

    def _over_clusters(self, series: Series, alpha: float, baseline: Series | None) -> stats.Interval:
        def of(side: Series, level: float) -> stats.Interval:
            weighting: dict[str, Any] = {"groups": series.groups, "cap": cap(self.metric, series)}
            return cluster_quantile(side.values, self.share, level, series.bounds, **weighting)

        if baseline is None:
            return of(series, alpha)
        return difference(of(series, alpha / 2), of(baseline, alpha / 2), "gaffke_quantile_difference@1")

    def fewest_cases(self, alpha: float, *, has_maximum: bool) -> int | None:
        return stats.quantile_cases_needed(self.share if has_maximum else 1 - self.share, alpha)

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        share = 1 - self.share if sign > 0 else self.share
        return stats.cases_needed(share, float((sign * values >= sign * limit).mean()), alpha)
