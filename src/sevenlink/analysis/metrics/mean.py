"""`mean`: a rate, or the mean of scores on a range."""

import numpy as np

from sevenlink import stats
from sevenlink.analysis.metrics.base import MetricKind
from sevenlink.analysis.scores import Floats, Series
from sevenlink.records.metrics import Metric


def cap(metric: Metric, series: Series) -> int | None:
    if metric.weight == "group" or series.groups is None:
        return None
    if metric.max_group_size is None:
        raise stats.Refusal(
            "no_cluster_cap",
            "Weighting by case needs a cap. Declare `max_group_size`, the most cases that a cluster could have.",
        )
    return metric.max_group_size


class Mean(MetricKind):
    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        floor, ceiling = series.bounds
        if floor is None or ceiling is None:
            advice = "Declare `range: [lowest, highest]`, or have the evaluator return True or False."
            raise stats.Refusal("no_range", f"A mean has no valid interval without a range. {advice}")
        bounds, most = (floor, ceiling), cap(self.metric, series)
        if baseline:
            return stats.paired(series.values, baseline.values, bounds, alpha, groups=series.groups, cap=most)
        return stats.mean(series.values, bounds, alpha, binary=series.binary, groups=series.groups, cap=most)

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        """A maximum is a minimum of the mirrored data."""
        if is_rate:
            return stats.cases_needed((sign < 0) + sign * limit, (sign < 0) + sign * float(values.mean()), alpha)
        mirrored = bounds if sign > 0 else (-bounds[1], -bounds[0])
        return stats.units_needed(np.sort(sign * values), mirrored, sign * limit, alpha)
