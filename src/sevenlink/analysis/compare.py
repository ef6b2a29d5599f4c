"""Compares a candidate run with its baseline, case by case."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sevenlink.analysis.facts import CONTENT
from sevenlink.analysis.infer import Fields, estimate, series_for, with_notes
from sevenlink.analysis.scores import NO_CASES, Floats, Indexes, Scores, Series, floats
from sevenlink.records.metrics import DERIVED_KINDS, Metric
from sevenlink.records.record import Record

# A case has changed if its share of passes moved by a quarter, so one failure among many rounds does not count.
_LEAST_CHANGE = 0.249  # just under a quarter, to allow for rounding
_BEYOND_FLAKY = 2 / 3  # a case whose share of passes moved this far has changed, even if both sides are flaky


def baseline_record(baseline: Scores, sources: set[str]) -> Record:
    """Return a record of the baseline run's values for each case, to be stored with the candidate run.

    `sources` names the criteria and usage figures, such as latency, to include. Each row also has a digest of its
    case's input and expected value, by which cases are paired.
    """
    ids, contents = baseline.ids.to_pylist(), CONTENT.of(baseline.records["cases"]).to_pylist()

    def lists(grid: Floats) -> list[list[float | None]]:
        return [[None if value != value else value for value in row] for row in grid.tolist()]

    def rows() -> Iterator[tuple[Any, ...]]:
        for source in sorted(sources):
            series = baseline.series(source)
            yield from zip(
                [source] * len(ids), ids, contents, series.eligible.tolist(), lists(series.values), lists(series.passed)
            )

    return Record.write("baseline", rows())


class Pairs:
    """Pairs the candidate's cases with the baseline's.

    Two cases pair if they have the same id, input and expected value. A case is "edited" if its input or expected value
    changed since the baseline. An edited case that passes is treated like a newly added case. An edited case that does
    not pass stays in the comparison, with a missing baseline score. So editing a case cannot hide a loss.

    Older runs have `Baseline.pairing` 1, which leaves every edited case out of the comparison.

    `record` names the record that holds the other run's scores. It is "baseline", or "anchor" for the first run in the
    chain of baselines.
    """

    def __init__(self, scores: Scores, record: str = "baseline") -> None:
        self.scores, self._record, self._table = scores, record, scores.records[record].table()
        self.allows_added = bool(scores.spec.baseline and scores.spec.baseline.pairing > 1)
        self._sources = set(pc.unique(self._table["source"]).to_pylist())

    @cached_property
    def _matching(self) -> tuple[Indexes, dict[str, int]]:
        """Return each candidate case's row in the baseline, and the counts of added, removed and changed cases.

        The row is -1 if the case was added, or if its input or expected value changed. After an early stop, the counts
        still cover the whole dataset.
        """
        theirs = self._table.slice(0, len(self._table) // max(len(self._sources), 1))
        at = pc.index_in(self.scores.ids, theirs["case_id"].combine_chunks())
        ours = CONTENT.of(self.scores.records["cases"])
        same = floats(pc.equal(theirs["content"].combine_chunks().take(at), ours))
        added, changed = int(np.isnan(same).sum()), int((same == 0).sum())
        rows = np.where(same == 1, floats(at), -1).astype(np.int64)
        if self.scores.whole is not self.scores:  # skipped cases are neither unpaired nor removed
            return rows, Pairs(self.scores.whole, self._record)._matching[1]
        return rows, {"added": added, "removed": len(theirs) - (len(same) - added), "changed": changed}

    def _rows_of(self, metric: Metric) -> Any:
        return self._table.filter(pc.equal(self._table["source"], metric.source))

    def is_added(self, cases: Any) -> Any:
        """Return, for each of these cases, whether the baseline has no case with its id."""
        return floats(pc.is_in(self.scores.ids, self._table["case_id"].combine_chunks()))[cases] == 0

    def edited_and_failing(self, source: str) -> Indexes:
        """Return the indexes of the cases that were edited since the baseline and do not pass the criterion `source`.

        If ids are derived from inputs, editing an input also changes the id. The edit then looks like one removed case
        and one added case. So added cases that do not pass count as edited too, but no more of them than there are
        removed cases.

        The result is empty if `source` is a usage figure, such as latency. It is also empty for older runs, whose
        `Baseline.pairing` is 1.
        """
        spec, counts = self.scores.spec, self._matching[1]
        is_edited = counts["changed"] or (counts["removed"] and spec.baseline and spec.baseline.has_ids_from_inputs)
        if not (self.allows_added and is_edited and spec.criterion(source)):
            return NO_CASES
        series, is_added = self.scores.series(source), self.is_added(slice(None))
        is_failing = (self._matching[0] < 0) & series.eligible & ~(series.passed == 1).all(axis=1)
        renamed = counts["removed"] if spec.baseline and spec.baseline.has_ids_from_inputs else 0
        return np.append(np.flatnonzero(is_failing & ~is_added), np.flatnonzero(is_failing & is_added)[:renamed])

    def sides(self, metric: Metric, cases: Any) -> tuple[Series, Series, Indexes] | None:
        """Return the candidate's scores, the baseline's scores and the case indexes, for the paired cases of `cases`.

        `cases` indexes the run's cases. Under `scope: suite`, both sides are cut to the rounds that both have. An
        edited case that does not pass now is included, with its baseline score missing. The result is None if the
        baseline did not measure the metric's criterion or usage figure.
        """
        if metric.source not in self._sources:
            return None
        rows, chosen = self._matching[0], np.arange(self.scores.cases)[cases]
        chosen = chosen[(rows[chosen] >= 0) | np.isin(chosen, self.edited_and_failing(metric.source))]
        table = self._rows_of(metric)
        values, passed = (_grid(table, name) for name in ("values", "passed"))
        # A case without a partner has the row -1, so a last row is added that is eligible and missing.
        values, passed = (np.vstack([grid, np.full(grid.shape[1], np.nan)]) for grid in (values, passed))
        eligible = np.append(floats(table["eligible"]) == 1, True)
        scores = self.scores.for_metric(metric)
        ours = scores.series(metric.source)
        theirs = ours._replace(values=values, passed=passed, eligible=eligible, groups=None, predictions=None).first(
            scores.columns
        )
        if ours.rounds:  # a round counts only if both sides have it
            shared = min(ours.rounds, values.shape[1], (scores.spec.baseline and scores.spec.baseline.rounds) or np.inf)
            ours, theirs = (side.first(int(shared))._replace(rounds=int(shared)) for side in (ours, theirs))
        return series_for(metric, ours.take(chosen)), series_for(metric, theirs.take(rows[chosen])), chosen

    def with_lost_cases(self, metric: Metric, cases: Any) -> tuple[Series, Series] | None:
        """Return the candidate's and the baseline's paired scores, each with extra rows for the lost cases.

        A lost case is one that the baseline has and the candidate does not. Its candidate score is missing. `cases`
        limits only the paired cases. Every lost case is included, because its slice is unknown.

        The result is None if the baseline did not measure the metric. It is also None for a metric such as F1 or AUROC,
        which needs predicted classes or probabilities.
        """
        sides = self.sides(metric, cases)
        if sides is None or metric.type in DERIVED_KINDS:
            return None
        table = self._rows_of(metric)
        is_lost = (floats(table["eligible"]) == 1) & (floats(pc.is_in(table["case_id"], self.scores.whole.ids)) == 0)
        values, passed = (_grid(table, name)[is_lost] for name in ("values", "passed"))
        scores = self.scores.for_metric(metric)
        like = scores.series(metric.source).take(NO_CASES)._replace(eligible=np.ones(len(values), bool), groups=None)
        unknown = np.full((len(values), like.values.shape[1]), np.nan)
        ours = like._replace(values=unknown, passed=unknown)
        theirs = like._replace(values=values, passed=passed).first(scores.columns)
        return _joined(sides[0], series_for(metric, ours)), _joined(sides[1], series_for(metric, theirs))

    def unpaired(self, metric: Metric, cases: Any) -> tuple[int, int]:
        """Return two counts: the eligible cases that have no partner in the baseline, and all eligible cases.

        Only the cases in `cases` are counted. A case is eligible if the metric applies to it. Its partner must be
        eligible too. For example, (3, 50) means that 3 of 50 eligible cases cannot be compared.
        """
        eligible, sides = int(self.scores.series(metric.source).eligible[cases].sum()), self.sides(metric, cases)
        return eligible - (int((sides[0].eligible & sides[1].eligible).sum()) if sides else 0), eligible

    def classes_without_pairs(self, metric: Metric, cases: Any) -> int:
        """Count the classes among `cases` in which no case has an eligible partner in the baseline."""
        found, sides = self.scores.series(metric.source).predictions, self.sides(metric, cases)
        assert found
        paired = found.truth[sides[2][sides[1].eligible]].tolist() if sides else []
        return len(set(found.truth[cases].tolist()) - {-1, *paired})

    def lacking(self, metric: Metric, cases: Indexes) -> int:
        """Count the given cases that have no eligible match in the baseline.

        No score of the candidate is read, so this also works for cases that an early stop skipped.
        """
        rows = self._matching[0][cases]
        eligible = floats(self._rows_of(metric)["eligible"]) == 1
        return len(rows) - int(eligible[rows[rows >= 0]].sum())

    def compare(self, metric: Metric, cases: Any, alpha: float) -> Fields:
        """Return a metric's difference, candidate minus baseline, over `cases`, as the fields of a compare row.

        They hold the interval, the ids of the cases that improved and regressed, the counts of added, removed and
        changed cases, and whether the evaluator changed. If the baseline lacks the metric or has another range for it,
        `refusal` and `note` replace the interval and the ids.
        """
        spec = self.scores.spec
        ours = spec.criterion(metric.source)
        theirs = next((c for c in spec.baseline.criteria if c.name == metric.source), None) if spec.baseline else None
        decisive = ["fingerprint", "range", "where", *(["pass_at", "lower_is_better"] if metric.form.of_passes else [])]
        changed = bool(ours and theirs and any(getattr(ours, name) != getattr(theirs, name) for name in decisive))
        changed = changed and not (spec.baseline and spec.baseline.is_scored_alike)
        fields: Fields = {
            **self._matching[1],
            "lower_is_better": spec.lower_is_better(metric),
            "evaluator_changed": changed,
        }
        if (sides := self.sides(metric, cases)) is None:
            note = (
                f"The baseline did not measure {metric.source}. Run its system with this suite, "
                "and make that the baseline."
            )
            return fields | {"refusal": "not_in_baseline", "note": note}
        if ours and theirs and ours.range != theirs.range:
            note = (
                f"{metric.source} has another range in the baseline. Run its system with this suite, "
                "and make that the baseline."
            )
            return fields | {"refusal": "range_differs", "note": note}
        candidate, baseline, chosen = sides
        gain = differences(candidate, baseline) * (-1 if fields["lower_is_better"] else 1)
        improved, regressed = (self.scores.named(chosen[flipped]) for flipped in (gain > 1e-12, gain < -1e-12))
        fields |= {"wins": len(improved), "losses": len(regressed), "improved": improved, "regressed": regressed}
        fields = with_notes(spec, metric, fields | estimate(metric, candidate, alpha, baseline))
        if changed:
            fields["note"] = " ".join(filter(None, ["The two runs' evaluators differ.", fields.get("note")]))
        return fields


def _grid(table: Any, column: str) -> Floats:
    return floats(pc.list_flatten(table[column])).reshape(len(table), -1)


def _joined(first: Series, more: Series) -> Series:
    """Return the scores of `first` followed by those of `more`. Each case of `more` is a cluster of its own."""
    more, groups = more.first(first.values.shape[1]), first.groups
    if groups is not None:
        groups = np.append(groups, groups.max(initial=0) + 1 + np.arange(len(more.values)))
    return first._replace(
        values=np.vstack([first.values, more.values]),
        passed=np.vstack([first.passed, more.passed]),
        eligible=np.append(first.eligible, more.eligible),
        groups=groups,
        predictions=None,
        forecasts=None,
    )


def differences(candidate: Series, baseline: Series) -> Floats:
    """Return each case's mean score in the candidate minus that in the baseline, or NaN if a replicate is missing."""
    return np.asarray(candidate.values.mean(axis=1) - baseline.values.mean(axis=1))


def comparisons(scores: Scores) -> list[Fields]:
    """Return the rows of the compare record, for each comparable metric on the whole suite and on each slice.

    Metrics with a value for each class, and those of a pairwise judge, are left out.
    """
    pairs = Pairs(scores)
    return [
        {"id": metric.id, "slice": label, **pairs.compare(metric, cases, scores.spec.alpha)}
        for label, cases in scores.whole_and_slices()
        for metric in scores.spec.all_metrics().values()
        if metric.form.compares_as_a_whole
        if not any(each.is_pairwise and each.name == metric.source for each in scores.spec.criteria)
    ]


def case_changes(scores: Scores) -> Iterator[Fields]:
    """Yield the rows of the case_changes record: the cases that broke, were fixed or are flaky since the baseline.

    Each case has a pass rate in each run: its passes divided by its calls that got a score.

    - "flaky": the case has both passes and failures in each run, and its pass rate moved by less than 2/3.
    - "broke": the case is not flaky, and its pass rate fell by at least 1/4.
    - "fixed": the case is not flaky, and its pass rate rose by at least 1/4.

    Within each kind, the largest change comes first. Criteria of pairwise judges are left out.
    """
    pairs, metrics = Pairs(scores), scores.spec.all_metrics()
    for criterion in scores.spec.criteria:
        sides = None if criterion.is_pairwise else pairs.sides(metrics[criterion.name], slice(None))
        if sides is None:
            continue
        ours, theirs, chosen = sides
        passes, old_passes = ((side.passed == 1).sum(axis=1) for side in (ours, theirs))
        rounds, old_rounds = ((~np.isnan(side.passed)).sum(axis=1) for side in (ours, theirs))
        with np.errstate(invalid="ignore"):
            share, old_share = passes / rounds, old_passes / old_rounds
        change = share - old_share
        is_flaky = (share % 1 > 0) & (old_share % 1 > 0) & (abs(change) < _BEYOND_FLAKY)
        has_moved = (abs(change) >= _LEAST_CHANGE) & ~is_flaky
        lists = {"broke": has_moved & (change < 0), "fixed": has_moved & (change > 0), "flaky": is_flaky}
        for kind, is_listed in lists.items():
            rows = np.flatnonzero(is_listed)
            rows = rows[np.argsort(-abs(change[rows]), kind="stable")]
            for row, case_id in zip(rows, scores.named(chosen[rows])):
                yield {
                    "criterion": criterion.name,
                    "kind": kind,
                    "case_id": case_id,
                    "passes": int(passes[row]),
                    "rounds": int(rounds[row]),
                    "baseline_passes": int(old_passes[row]),
                    "baseline_rounds": int(old_rounds[row]),
                    "count": len(rows),
                }
