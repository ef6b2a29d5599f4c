"""Computes each metric's estimate, interval, method and counts, for the whole suite and for each slice."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sevenlink import stats
from sevenlink.analysis.metric_kinds import kind_of
from sevenlink.analysis.scores import Scores, Series
from sevenlink.analysis.selection import by_class
from sevenlink.records.metrics import Metric
from sevenlink.records.spec import Spec
from sevenlink.records.where import show_where
from sevenlink.stats.classes import Bin, reliability

Fields = dict[str, Any]
NO_BOUND_IN_ROUNDS = "This kind of metric has no bound for the suite's own cases, so its interval is about traffic."


def series_for(metric: Metric, series: Series) -> Series:
    """Convert raw scores to the values that a metric summarises, such as 1 and 0 for a pass rate."""
    return kind_of(metric).series(series)


def estimate(metric: Metric, series: Series, alpha: float, baseline: Series | None = None) -> Fields:
    """Return a metric's estimate and interval, with the counts of total, eligible, observed and missing cases.

    With `baseline`, the estimate and interval are for `series` minus `baseline`. Some fields are not always there:

    - `observed_lower` and `observed_upper`, if cases are missing: the interval without those cases.
    - `per_case`, if clusters have equal weight: the estimate when cases have equal weight instead.
    - `refusal` (a reason code) and `note`, in place of the estimate and interval, if no valid interval exists.
    """
    interval = kind_of(metric).interval
    total, eligible = len(series.values), series.eligible & (baseline.eligible if baseline else True)
    series, baseline = series.take(eligible).first(series.rounds), baseline.take(eligible) if baseline else None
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
        fields |= asdict(interval(series, alpha, baseline))
    except stats.Refusal as refusal:
        return fields | {"refusal": refusal.reason, "note": refusal.message}
    if fields["missing"] and fields["observed"]:
        seen = interval(series.take(complete), alpha, baseline.take(complete) if baseline else None)
        fields |= {"observed_lower": seen.lower, "observed_upper": seen.upper}
    if clustered and metric.weight == "group":
        fields["per_case"] = interval(series._replace(groups=None), alpha, baseline).estimate
        fields["note"] = kind_of(metric).cluster_note
    return fields


def with_notes(spec: Spec, metric: Metric, fields: Fields) -> Fields:
    """Return a metric's fields with caveats added to `note`.

    There is one caveat for each of these that is true:

    - The interval is approximate.
    - The run has `scope: suite`, but this kind of metric cannot use the extra rounds.
    - A model judge gave the scores.
    - A `where` filter limits the cases.
    """
    if metric.form.is_approximate:
        fields = fields | {"note": " ".join(filter(None, ["The interval is approximate.", fields.get("note")]))}
    if spec.rounds and not metric.form.in_rounds:
        fields = fields | {"note": " ".join(filter(None, [NO_BOUND_IN_ROUNDS, fields.get("note")]))}
    criterion = spec.criterion(metric.source)
    if criterion is None or not (criterion.judge or criterion.where):
        return fields
    judged = "As judged by a model." if criterion.judge else None
    limited = f"Only for cases where {show_where(criterion.where)}." if criterion.where else None
    return fields | {"note": " ".join(filter(None, [fields.get("note"), judged, limited]))}


def reliability_of(scores: Scores, criterion: str) -> list[Bin]:
    """Return a calibration table for a criterion's predicted probabilities, with a `Bin` for each tenth.

    The eligible cases are grouped by the probability in their first replicate, and each bin says how often its cases
    came true. A case without a probability is left out.
    """
    series = scores.series(criterion)
    assert series.forecasts
    is_true, said = series.forecasts.is_true, series.forecasts.probabilities[:, 0]
    known = series.eligible & ~np.isnan(said)
    groups = None if series.groups is None else series.groups[known]
    return list(reliability(said[known], is_true[known], groups, scores.spec.alpha))


def metrics(scores: Scores) -> list[Fields]:
    """Return the rows of the infer record: one for each metric on the whole suite and on each slice.

    A metric with a value for each class, such as precision, gets a row for each class instead.
    """
    spec, rows = scores.spec, []

    def row(metric: Metric, label: str | None, cases: Any) -> Fields:
        series = series_for(metric, scores.for_metric(metric).series(metric.source).take(cases))
        return {"id": metric.id, "slice": label, **with_notes(spec, metric, estimate(metric, series, spec.alpha))}

    for label, cases in scores.whole_and_slices():
        rows += [row(metric, label, cases) for metric in spec.all_metrics().values() if not metric.form.per_class]
    for metric in spec.all_metrics().values():
        if metric.form.per_class:
            rows += [row(part.metric, label, part.cases) for label, part in by_class(scores, metric).items()]
    return rows


def with_totals(scores: Scores, rows: list[Fields]) -> list[Fields]:
    """Return the metrics' `rows` with each `total` raised to include the cases that an early stop skipped.

    Those cases do not count as `eligible`. Without an early stop, the rows are returned unchanged.
    """
    if scores.whole is scores:
        return rows
    totals = {label: number_of(scores.whole, cases) for label, cases in scores.whole.whole_and_slices()}
    return [row | {"total": totals.get(row["slice"], row["total"])} for row in rows]


def number_of(scores: Scores, cases: Any) -> int:
    """Return how many of the run's cases the index `cases` selects."""
    return len(np.arange(scores.cases)[cases])
