"""Metrics: each one's estimate, interval, method and counts, for the whole suite and for each slice."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sevenlink import stats
from sevenlink.analysis.scores import Scores, Series
from sevenlink.records.spec import Metric, Spec

Fields = dict[str, Any]


def series_for(metric: Metric, series: Series) -> Series:
    """The values that a metric sums up."""
    if metric.type == "every_replicate":  # one observed failure settles a case, whatever else is missing
        settled = np.where((series.passed == 0).any(axis=1), 0.0, series.passed.min(axis=1))[:, None]
        return series._replace(values=settled, passed=settled, bounds=(0, 1), binary=True)
    return series._replace(bounds=metric.range, binary=False) if metric.range else series


def cap(metric: Metric, series: Series) -> int | None:
    if metric.weight == "group" or series.groups is None:
        return None
    if metric.max_group_size is None:
        raise stats.Refusal(
            "no_cluster_cap",
            "Weighting by case needs a cap. Declare `max_group_size`, the most cases that a cluster could have.",
        )
    return metric.max_group_size


def interval(metric: Metric, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
    """The one place that chooses a method, for eligible cases. With a baseline, it is for the difference."""
    values, (floor, ceiling) = series.values, series.bounds
    if metric.quantile is not None:
        if series.groups is not None or values.shape[1] > 1 or (baseline and baseline.values.shape[1] > 1):
            advice = "Declare a `mean` metric with a `range`, or use a suite without group_id and replicates."
            raise stats.Refusal(
                "dependent_quantile", f"A quantile has no valid interval over clustered or replicated cases. {advice}"
            )
        if baseline:
            return stats.quantile_difference(values[:, 0], baseline.values[:, 0], metric.quantile, alpha, series.bounds)
        return stats.quantile(values[:, 0], metric.quantile, alpha, series.bounds)
    if floor is None or ceiling is None:
        advice = "Declare `range: [lowest, highest]`, or have the evaluator return True or False."
        raise stats.Refusal("no_range", f"A mean has no valid interval without a range. {advice}")
    if baseline:
        return stats.paired(
            values, baseline.values, (floor, ceiling), alpha, groups=series.groups, cap=cap(metric, series)
        )
    return stats.mean(
        values, (floor, ceiling), alpha, binary=series.binary, groups=series.groups, cap=cap(metric, series)
    )


def estimate(metric: Metric, series: Series, alpha: float, baseline: Series | None = None) -> Fields:
    """An interval with its four counts, or the counts with a refusal."""
    total, eligible = len(series.values), series.eligible & (baseline.eligible if baseline else True)
    series, baseline = series.take(eligible), baseline.take(eligible) if baseline else None
    complete = series.complete & (baseline.complete if baseline else True)
    (floor, ceiling), clustered = series.bounds, series.groups is not None
    if baseline:
        floor, ceiling = (None, None) if floor is None or ceiling is None else (floor - ceiling, ceiling - floor)
    fields: Fields = {
        "total": total,
        "eligible": len(complete),
        "observed": int(complete.sum()),
        "missing": int((~complete).sum()),
        "unit": "cluster" if clustered else "case",
        "units": len(complete) if series.groups is None else len(np.unique(series.groups)),
        "floor": floor,
        "ceiling": ceiling,
    }
    try:
        fields |= asdict(interval(metric, series, alpha, baseline))
    except stats.Refusal as refusal:
        return fields | {"refusal": refusal.reason, "note": refusal.message}
    if fields["missing"] and fields["observed"]:
        seen = interval(metric, series.take(complete), alpha, baseline.take(complete) if baseline else None)
        fields |= {"observed_lower": seen.lower, "observed_upper": seen.upper}
    if clustered and metric.weight == "group":
        fields["per_case"] = interval(metric, series._replace(groups=None), alpha, baseline).estimate
        fields["note"] = "The estimate is the mean of cluster means."
    return fields


def as_judged(spec: Spec, metric: Metric, fields: Fields) -> Fields:
    if (criterion := spec.criterion(metric.source)) and criterion.judge:
        return fields | {"note": " ".join(filter(None, [fields.get("note"), "As judged by a model."]))}
    return fields


def metrics(scores: Scores) -> list[Fields]:
    spec, rows = scores.spec, []
    for label, cases in scores.whole_and_slices():
        for metric in spec.all_metrics().values():
            series = series_for(metric, scores.series(metric.source).take(cases))
            rows.append(
                {"id": metric.id, "slice": label, **as_judged(spec, metric, estimate(metric, series, spec.alpha))}
            )
    return rows
