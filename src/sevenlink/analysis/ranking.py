"""Ranks several systems by one metric, and says of each whether another is surely better on the same cases."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sevenlink import stats
from sevenlink.analysis.infer import Fields, estimate, series_for
from sevenlink.analysis.metric_kinds import kind_of
from sevenlink.analysis.scores import Floats, Indexes, Predictions, Scores, Series
from sevenlink.core.display import count
from sevenlink.core.values import as_text, digest, loads
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.metrics import Metric
from sevenlink.records.spec import Spec


class RankedSystem(NamedTuple):
    """One system in a ranking, with the scores from its run or from its file of results."""

    name: str
    run_id: str | None  # None for a file
    scores: Scores
    is_blocked: bool = False  # by its gate


def metric_to_rank(specs: Sequence[Spec], metric_id: str | None) -> Metric:
    """Return the metric to rank by, or raise ConfigError if a system lacks it or it cannot be ranked.

    `specs` has one spec for each system. Without `metric_id`, a default is chosen among the metrics that all systems
    have. The metrics that the first system's rules name are tried first, in order, and then the others. A usage figure,
    such as latency, is chosen only if there is nothing else. If the default cannot be ranked, as a class's precision
    cannot, the mean of its criterion is used.
    """
    known = [spec.all_metrics() for spec in specs]
    shared = {name: each for name, each in known[0].items() if all(name in other for other in known)}
    if not shared:
        raise ConfigError("no_such_metric", "the systems share no metric. Give their scores the same name.")
    if metric_id is None:
        gated = [shared[rule.metric] for rule in specs[0].policy.rules if rule.metric in shared]
        names = [each.id if each.form.compares_as_a_whole else each.source for each in (*gated, *shared.values())]
        candidates = [shared[name] for name in names if name in shared]
        return next((each for each in candidates if specs[0].criterion(each.source)), candidates[0])
    if metric_id not in shared:
        raise ConfigError(
            "no_such_metric", f"not every system has a metric {metric_id!r}. {nearest(metric_id, shared)}"
        )
    metric = shared[metric_id]
    if not metric.form.compares_as_a_whole:
        why = "a value for each class, and none for the whole" if metric.form.per_class else "no paired interval"
        others = ", ".join(
            name for name, each in shared.items() if each.source == metric.source and each.form.compares_as_a_whole
        )
        raise ConfigError("no_such_metric", f"{metric_id} cannot be ranked, since it has {why}. Choose from: {others}.")
    return metric


def ranked(systems: Sequence[RankedSystem], metric: Metric, alpha: float) -> tuple[list[Fields], list[str]]:
    """Return a row for each system, best first, and notes on what limits the comparison.

    A row has the metric's interval, and names the best system that is surely better (`beaten_by`), if there is one. For
    that comparison, alpha is divided by the number of other systems. Raise ConfigError if the systems cannot be
    compared on the metric.
    """
    notes = _check_alike(systems, metric)
    series = _on_the_same_cases(systems, metric, notes)
    rows = []
    for system, own in zip(systems, series):
        fields = estimate(metric, own, alpha)
        if fields.get("refusal"):
            raise ConfigError(fields["refusal"], f"{metric.id} cannot be ranked. {fields['note']}")
        rows.append({"name": system.name, "run_id": system.run_id, **fields})
    sign = -1 if systems[0].scores.spec.lower_is_better(metric) else 1
    order = sorted(range(len(rows)), key=lambda at: (rows[at]["estimate"] is None, -sign * (rows[at]["estimate"] or 0)))
    each_pair = alpha / max(len(rows) - 1, 1)
    for place, at in enumerate(order):
        better = (up for up in order[:place] if _is_surely_better(metric, series[up], series[at], sign, each_pair))
        winner = next(better, None)
        rows[at] |= {"could_be_best": winner is None, "beaten_by": None if winner is None else rows[winner]["name"]}
    return [rows[at] for at in order], notes


def _is_surely_better(metric: Metric, one: Series, other: Series, sign: int, alpha: float) -> bool:
    try:
        difference = kind_of(metric).interval(one, alpha, other)
    except stats.Refusal as refusal:
        raise ConfigError(refusal.reason, f"{metric.id} cannot be ranked. {refusal.message}") from None
    least = difference.lower if sign > 0 else difference.upper
    return least is not None and sign * least > 0


def _check_alike(systems: Sequence[RankedSystem], metric: Metric) -> list[str]:
    first, notes = systems[0], list[str]()
    ours = first.scores.spec.criterion(metric.source)
    for system in systems[1:]:
        spec = system.scores.spec
        theirs = spec.criterion(metric.source)
        scale = ("range", "lower_is_better", *(["pass_at"] if metric.form.of_passes else []))
        is_rescaled = any(getattr(ours, name, None) != getattr(theirs, name, None) for name in scale)
        if is_rescaled or spec.all_metrics()[metric.id] != metric:
            message = f"{metric.id} has another range, direction or definition in {system.name} than in {first.name}"
            raise ConfigError("metric_differs", f"{message}. Measure them with one suite.")
        if ours and theirs and ours.fingerprint != theirs.fingerprint:
            notes.append(f"{system.name} and {first.name} were measured by different evaluators.")
    if ours and ours.judge:
        notes.append(f"{metric.id} is as judged by a model, whose errors may favour one system.")
    return notes


def _on_the_same_cases(systems: Sequence[RankedSystem], metric: Metric, notes: list[str]) -> list[Series]:
    """Return each system's scores on one shared list of cases: all that are eligible for any of the systems.

    A case that a system lacks counts as missing for that system, and a sentence on that is appended to `notes`. Raise
    ConfigError if a system has no case in common with the first.
    """
    positions, size = _positions(systems)
    own = [each.scores.series(metric.source) for each in systems]
    holds = np.zeros((len(systems), size), bool)
    for held, at, series in zip(holds, positions, own):
        held[at] = series.eligible
    wanted = np.asarray(holds.any(axis=0))
    for system, held in zip(systems, holds):
        if not (held & holds[0]).any():
            message = f"{system.name} and {systems[0].name} have no case in common, by id, input and expected value"
            raise ConfigError("no_pairs", f"{message}. In a file, name the ids' column with --id.")
        if lacking := int((wanted & ~held).sum()):
            notes.append(f"{system.name} lacks {count(lacking, 'case')} that others have, which count as missing.")
    groups = _groups(own, positions, size)
    shared: dict[str, Any] = {"groups": groups, "predictions": _true_classes(own, positions, wanted, groups)}
    spread = (_spread(series, at, size)._replace(**shared).take(wanted) for series, at in zip(own, positions))
    return [series_for(metric, series) for series in spread]


def _true_classes(
    own: Sequence[Series], positions: Sequence[Indexes], wanted: NDArray[np.bool_], groups: Indexes | None
) -> Predictions | None:
    """Return `Predictions` that hold only each case's true class, or None if no system has a classification.

    The result has a row for each case in the combined list of all systems' cases. It needs no predicted classes,
    because a metric that can be ranked uses only scores and true classes.

    `own` holds each system's scores. `positions` says where each system's cases are in the combined list. `wanted`
    marks the cases that the ranking uses, and `groups` gives each case's cluster. Those two are used to count the
    wanted cases in each cluster.
    """
    found = [(series.predictions, at) for series, at in zip(own, positions) if series.predictions]
    if not found:
        return None
    names, truth = sorted({name for each, _ in found for name in each.names}), np.full(len(wanted), -1)
    for each, at in found:
        has_class = each.truth >= 0
        truth[at[has_class]] = np.array([names.index(name) for name in each.names], np.int64)[each.truth[has_class]]
    clusters = np.arange(len(wanted)) if groups is None else groups
    sizes = np.bincount(clusters, wanted).astype(np.int64)[clusters]
    fewest = max(each.fewest_classes for each, _ in found)
    return Predictions(names, truth, np.zeros((len(wanted), 0), np.int64), sizes, fewest)


def _spread(series: Series, at: Indexes, size: int) -> Series:
    """Return one system's scores moved to the rows `at` of `size` rows. The other rows are missing."""

    def grid(values: Floats) -> Floats:
        whole = np.full((size, values.shape[1]), np.nan)
        whole[at] = values
        return whole

    values, passed = grid(series.values), grid(series.passed)
    return series._replace(values=values, passed=passed, eligible=np.ones(size, bool), forecasts=None)


def _positions(systems: Sequence[RankedSystem]) -> tuple[list[Indexes], int]:
    """Give each distinct case of all systems an index, and return each system's indexes and the number of cases.

    Two cases are the same if they have the same id, input and expected value. An input or expected value that one of
    them lacks, as in a file of results, matches any.
    """
    known: dict[str, list[tuple[int, list[str | None]]]] = {}
    by_record: dict[str, Indexes] = {}
    size = 0
    for cases in {each.scores.records["cases"].sha256: each.scores.records["cases"] for each in systems}.values():
        found = []
        for case_id, *texts in cases.rows("case_id", "input", "expected"):
            content, forms = [_value_digest(text) for text in texts], known.setdefault(case_id, [])
            same = (form for form in forms if all(not a or not b or a == b for a, b in zip(form[1], content)))
            if (match := next(same, None)) is None:
                match = (size, content)
                forms.append(match)
                size += 1
            match[1][:] = [a or b for a, b in zip(match[1], content)]
            found.append(match[0])
        by_record[cases.sha256] = np.array(found, np.int64)
    return [by_record[each.scores.records["cases"].sha256] for each in systems], size


def _value_digest(text: str | None) -> str | None:
    """Return a digest by which to compare a JSON value, or None if the value is absent or null.

    Scalars are compared as text, because a spreadsheet holds every value as text.
    """
    if text is None or (value := loads(text)) is None:
        return None
    return digest(value if isinstance(value, dict | list) else as_text(value))


def _groups(own: Sequence[Series], positions: Sequence[Indexes], size: int) -> Indexes | None:
    """Return a cluster code for each of the `size` cases of all systems, or None if no system has clusters.

    Two cases share a cluster if they share one in any system. `own` holds each system's scores, and `positions` the
    index of each of its cases among all.
    """
    grouped = [(at, series.groups) for series, at in zip(own, positions) if series.groups is not None]
    if not grouped:
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    cases, firsts = [], []
    for at, groups in grouped:
        _, first, codes = np.unique(groups, return_index=True, return_inverse=True)
        cases.append(at)
        firsts.append(at[first][codes])
    ends = np.concatenate(cases), np.concatenate(firsts)
    links = coo_array((np.ones(len(ends[0])), ends), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


def expense(scores: Scores, alpha: float) -> Fields:
    """Return a system's mean cost per answer, and its median latency with an interval.

    Calls that ended in an error are left out of the cost, which is None unless every other call has one. The latency is
    None if no call has one.
    """
    cost, latency = scores.series("cost").values, scores.series("latency_ms")
    is_answered = scores.records["observe"].table("error_kind")["error_kind"].is_null().to_numpy(zero_copy_only=False)
    paid = cost.ravel()[is_answered]
    fields: Fields = {"cost": float(paid.mean()) if len(paid) and not np.isnan(paid).any() else None}
    median: Fields = {}
    if not np.isnan(latency.values).all():
        median = estimate(Metric(id="latency", type="quantile", source="latency_ms", quantile=0.5), latency, alpha)
    return fields | {
        "latency_ms": median.get("estimate"),
        "latency_lower": median.get("lower"),
        "latency_upper": median.get("upper"),
    }
