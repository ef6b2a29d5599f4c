"""Reads a run's scores, labels, slices and classes into arrays, with a row per case and a column per replicate."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.analysis.facts import (
    WRONG_TOKEN,
    came_true,
    class_name,
    class_token,
    numbers_first,
    predicted_probability,
    slice_value,
)
from sevenlink.records.metrics import TRANSCRIPT_SOURCES, Metric
from sevenlink.records.record import Record, Records, present
from sevenlink.records.spec import Criterion, Spec

_OVERRULED: dict[float, dict[str, Any]] = {
    1.0: {"status": "observed", "code": None, "reason": "People passed this output."},
    0.0: {"status": "observed", "code": "LABELLED_FAIL", "reason": "People failed this output."},
}
_UNSETTLED: dict[str, Any] = {
    "status": "missing",
    "code": "labels_unsettled",
    "reason": "People disagree on this output.",
}

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
NO_CASES: Indexes = np.zeros(0, np.int64)
Codes = NDArray[np.int64]


class Labelled(NamedTuple):
    """People's labels of this run's outputs for one criterion, as arrays with an entry for each labelled output."""

    slots: NDArray[np.int64]  # its row in the observe record
    passed: NDArray[np.float64]  # NaN where people disagree
    scores: NDArray[np.float64]  # NaN where they gave no grade
    is_newest: NDArray[np.bool_]  # whether it was labelled for the run that was labelled last
    contents: Any

    @classmethod
    def of(cls, record: Record | None, criterion: str, ids: Any, replicates: int) -> "Labelled | None":
        if record is None:
            return None
        table = record.table().filter((pc.field("criterion") == criterion) & (pc.field("replicate") < replicates))
        if not len(table):
            return None
        slots = floats(pc.index_in(table["case_id"], ids)) * replicates + floats(table["replicate"])
        labels, grades, is_newest = (floats(table[name]) for name in ("label", "score", "is_newest"))
        return cls(slots.astype(np.int64), labels, grades, is_newest == 1, table["content"].combine_chunks())

    def overrulings(self, verdicts: NDArray[np.float64]) -> dict[int, dict[str, Any]]:
        """Return the status, code and reason to show for each output whose label differs from the judge's verdict.

        `verdicts` holds the judge's verdicts on all outputs of the run. An output on which people disagree is included,
        as missing. The keys are row numbers in the observe record.
        """
        differs = self.passed != verdicts.ravel()[self.slots]
        pairs = zip(self.slots[differs].tolist(), self.passed[differs].tolist())
        return {slot: _OVERRULED.get(passed, _UNSETTLED) for slot, passed in pairs}


class Classes(NamedTuple):
    """The classes that occur among the eligible cases of the whole dataset. A class's code is its index in `names`."""

    names: list[str]
    tokens: Any  # an Arrow array of what `class_token` gives for each

    @classmethod
    def of(cls, criterion: Criterion, cases: Record) -> "Classes":
        named = class_name(criterion).of(cases)
        names = sorted(named.drop_null().unique().to_pylist(), key=numbers_first)
        return cls(names, class_token(criterion).of(cases).take(pc.index_in(pa.array(names, pa.string()), named)))

    def codes(self, tokens: Any) -> Codes:
        """Return the index in `names` of each token's class ("predicted=CLASS"), or -1 for an unknown class."""
        return np.asarray(pc.index_in(tokens, self.tokens).fill_null(-1).to_numpy(), np.int64)


class Predictions(NamedTuple):
    """The true and predicted classes of a classification, with a row per case, in the codes of `stats.classes`."""

    names: list[str]
    truth: Codes
    predicted: Codes
    cluster_sizes: Codes  # the eligible cases of each case's cluster
    fewest_classes: int  # how many classes a mean over classes must allow for: all, if cases were skipped

    def take(self, cases: Any) -> "Predictions":
        return self._replace(
            truth=self.truth[cases], predicted=self.predicted[cases], cluster_sizes=self.cluster_sizes[cases]
        )

    def confusion(self) -> Counter[tuple[int, int]]:
        """Count the outputs for each pair of true and predicted class codes.

        Cases that are not eligible are left out.
        """
        eligible = self.take(self.truth >= 0)
        return Counter(
            zip(eligible.truth.repeat(self.predicted.shape[1]).tolist(), eligible.predicted.ravel().tolist())
        )


class Forecasts(NamedTuple):
    """The true outcome of each case, and the probability that each of its outputs predicted, or NaN for none."""

    is_true: NDArray[np.bool_]
    probabilities: Floats

    def take(self, cases: Any, columns: int | None = None) -> "Forecasts":
        return Forecasts(self.is_true[cases], self.probabilities[cases, :columns])


class Series(NamedTuple):
    """The values of one criterion or usage figure, with a row per case and a column per replicate.

    NaN marks a missing value. `passed` holds 1 for a pass and 0 for a failure, `eligible` marks the cases that the
    criterion applies to, `groups` gives each case's cluster, and `bounds` is the possible range of the values.
    """

    values: Floats
    passed: Floats
    eligible: NDArray[np.bool_]
    groups: Indexes | None
    bounds: tuple[float | None, float | None]
    binary: bool
    version: int = 2  # of the link that reads it
    predictions: Predictions | None = None  # of a classification
    rounds: int | None = None  # with `scope: suite`, how many of its columns are new draws
    forecasts: Forecasts | None = None  # of a probability

    def first(self, columns: int | None) -> "Series":
        """Return these scores cut to the first `columns` replicates of each case, or all if `columns` is None."""
        found = self.predictions
        return self._replace(
            values=self.values[:, :columns],
            passed=self.passed[:, :columns],
            predictions=found and found._replace(predicted=found.predicted[:, :columns]),
            forecasts=self.forecasts and self.forecasts.take(slice(None), columns),
        )

    def take(self, cases: Any) -> "Series":
        groups = None if self.groups is None else self.groups[cases]
        predictions = self.predictions and self.predictions.take(cases)
        return self._replace(
            values=self.values[cases],
            passed=self.passed[cases],
            eligible=self.eligible[cases],
            groups=groups,
            predictions=predictions,
            forecasts=self.forecasts and self.forecasts.take(cases),
        )

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Return, for each case, whether every replicate was observed."""
        return np.asarray(~np.isnan(self.values).any(axis=1))

    @property
    def missing(self) -> NDArray[np.bool_]:
        """Return, for each case and replicate, whether the case is eligible and the value was not observed."""
        return np.asarray(np.isnan(self.values) & self.eligible[:, None])

    @property
    def has_failed(self) -> NDArray[np.bool_]:
        """Return, for each case, whether any replicate failed."""
        return np.asarray((self.passed == 0).any(axis=1))


def floats(column: Any) -> Floats:
    return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))


def cluster_codes(column: Any) -> Indexes | None:
    """Return a cluster code for each row of a group_id column, or None if no row has a group.

    A row without a group is a cluster of its own.
    """
    if column.null_count == len(column):
        return None
    codes = floats(column.combine_chunks().dictionary_encode().indices)
    return np.where(np.isnan(codes), len(codes) + np.arange(len(codes)), codes).astype(np.int64)


def failing_scores(criterion: Criterion) -> str | None:
    """Return a phrase such as "below 4" for the scores that fail, or None if the criterion has no pass mark."""
    mark = criterion.pass_mark
    return None if mark is None else f"{'above' if criterion.lower_is_better else 'below'} {mark:g}"


def passes(criterion: Criterion, values: Floats) -> Floats:
    """Return 1 where a score reaches the criterion's pass mark, 0 where it does not, and NaN where it is missing.

    If the criterion has no mark, the scores are returned unchanged.
    """
    if criterion.pass_mark is None:
        return values
    return np.where(np.isnan(values), np.nan, criterion.reaches_mark(values))


def usual_spellings(values: Any) -> dict[str, str]:
    """Map each text of an Arrow array, in Unicode's composed form, to its most common spelling in any letter case."""
    counted = sorted(values.value_counts().to_pylist(), key=lambda each: (-each["counts"], each["values"]))
    texts, usual = (unicodedata.normalize("NFC", each["values"]) for each in counted), dict[str, str]()
    return {text: usual.setdefault(text.casefold(), text) for text in texts}


class Scores:
    """Reads a run's records as arrays for the analysis.

    `version` is the version of the link that reads them; `verify` passes the version that a bundle names.
    """

    def __init__(self, spec: Spec, records: Records, version: int = 3) -> None:
        self.spec, self.records, self.version = spec, records, version
        self.cases = len(records["cases"])
        self.columns: int | None = None  # how many replicates are read, if not all
        self._whole: Scores | None = None
        if "all_cases" in records:
            given = present(cases=records["all_cases"], baseline=records.get("baseline"), anchor=records.get("anchor"))
            self._whole = Scores(spec, given, version)
        self._series: dict[str, Series] = {}
        self._labelled: dict[str, Labelled | None] = {}
        self._slices: dict[str, dict[str, Indexes]] = {}
        self._classes: dict[str, tuple[Classes, Indexes]] = {}

    @cached_property
    def ids(self) -> Any:
        return self.records["cases"].table("case_id")["case_id"].combine_chunks()

    @cached_property
    def groups(self) -> Indexes | None:
        codes = cluster_codes(self.records["cases"].table("group_id")["group_id"])
        if codes is None and self.whole is not self and self.whole.groups is not None:
            return np.arange(self.cases)
        return codes

    @property
    def whole(self) -> "Scores":
        """Return a view of the whole dataset, including the cases that an early stop skipped.

        That view has the cases, the baseline and the anchor, and none of this run's scores. If the run did not stop
        early, return this object itself.
        """
        return self._whole or self

    def _without_intervals(self, spec: Spec) -> "Scores":
        """Return a new `Scores` with `spec` and the same records, less the intervals already computed.

        Those are the infer and compare records, which would be out of date for other scores or another spec.
        """
        records = {name: record for name, record in self.records.items() if name not in ("infer", "compare")}
        view = Scores(spec, records, self.version)
        view.columns = self.columns
        return view

    @cached_property
    def about_traffic(self) -> "Scores":
        """Return the scores of only the suite's usual replicates, without the extra rounds that `scope: suite` added.

        An interval about future traffic needs a number of replicates that was fixed in advance. The number of extra
        rounds depends on the results, so those rounds would make the interval invalid. If the run has no rounds, return
        `self`.
        """
        if self.spec.rounds is None:
            return self
        view = self._without_intervals(self.spec.model_copy(update={"rounds": None}))
        view.columns = columns = self.spec.rounds.replicates
        if "sample" in self.records:
            rows = (row for row in self.records["sample"].dicts() if row["replicate"] < columns)
            view.records = {**view.records, "sample": Record.of("sample", rows)}
        return view

    def for_metric(self, metric: Metric) -> "Scores":
        """Return this object if the metric can use all rounds of `scope: suite`, else a view without extra rounds."""
        return self if metric.form.in_rounds else self.about_traffic

    def supposing(self, source: str, value: float) -> "Scores":
        """Return the scores as they would be if every missing value of one criterion or usage figure were `value`."""
        series, criterion, view = self.series(source), self.spec.criterion(source), self._without_intervals(self.spec)
        values = np.where(series.missing, value, series.values)
        passed = passes(criterion, values) if criterion else series.passed
        if criterion and series.binary:
            passed = 1 - values if criterion.lower_is_better else values
        view._series[source] = series._replace(values=values, passed=passed)
        return view

    def with_drawn_labels(self) -> "Scores":
        """Return the same scores, but with judges validated only on the labels that a random sample drew."""
        drawn = Record.of("validation", (row for row in self.records["validation"].dicts() if row["drawn"]))
        view = Scores(self.spec, {**self.records, "validation": drawn}, self.version)
        view.columns = self.columns
        return view

    def named(self, cases: Any) -> list[str]:
        """Return the ids of the cases at these indexes."""
        return list(self.ids.take(cases).to_pylist())

    def slices(self, path: str) -> dict[str, Indexes]:
        """Return the indexes of the cases in each slice of this path, keyed by `path=value`.

        After an early stop, a slice that the run did not reach is included, with no cases.
        """
        if path not in self._slices:
            encoded = slice_value(path).of(self.records["cases"]).dictionary_encode()
            codes, labels = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
            if self.version > 1:  # an accented letter has two Unicode forms, and macOS writes the decomposed one
                labels = [unicodedata.normalize("NFC", label) for label in labels]
                if path in self.spec.caseless_slices:
                    usual = usual_spellings(slice_value(path).of(self.whole.records["cases"]))
                    labels = [usual[label] for label in labels]
                codes = np.array([labels.index(label) for label in labels], np.int64)[codes]
            self._slices[path] = {
                f"{path}={label}": np.flatnonzero(codes == labels.index(label)) for label in sorted(labels)
            }
            if self._whole:
                self._slices[path] = dict.fromkeys(self._whole.slices(path), NO_CASES) | self._slices[path]
        return self._slices[path]

    def classes(self, criterion: Criterion) -> tuple[Classes, Indexes]:
        """Return the classes of the whole dataset, and each case's true class code (-1 if the case is not eligible)."""
        if criterion.name not in self._classes:
            known, tokens = Classes.of(criterion, self.whole.records["cases"]), class_token(criterion)
            self._classes[criterion.name] = known, known.codes(tokens.of(self.records["cases"]))
        return self._classes[criterion.name]

    def whole_and_slices(self) -> Iterator[tuple[str | None, Any]]:
        yield None, slice(None)
        for path in self.spec.slices:
            yield from self.slices(path).items()

    def measured(self, criterion: Criterion, *columns: str) -> Any:
        """Return these columns of a criterion's rows in the measure record."""
        size = len(self.records["measure"]) // len(self.spec.criteria)
        return self.records["measure"].part(self.spec.criteria.index(criterion) * size, size, *columns)

    def series(self, source: str) -> Series:
        """Return each case's values for `source`, which names a criterion or a usage figure such as latency or cost."""
        if source not in self._series:
            criterion = self.spec.criterion(source)
            found = self._scores(criterion) if criterion else self._usage(source)
            predictions = self._predictions(criterion, found) if criterion and criterion.classes else None
            found = found._replace(version=self.version, predictions=predictions, rounds=self._rounds_of(criterion))
            if criterion and criterion.forecasts and "observe" in self.records:
                is_true = floats(came_true(criterion.forecasts).of(self.records["cases"])) == 1
                said = self._grid(predicted_probability(criterion.forecasts).of(self.records["observe"]))
                found = found._replace(forecasts=Forecasts(is_true, said))
            self._series[source] = found.first(self.columns)
        return self._series[source]

    def _rounds_of(self, criterion: Criterion | None) -> int | None:
        rounds, baseline = self.spec.rounds, self.spec.baseline
        if rounds and baseline and criterion and criterion.is_pairwise:  # further rounds would reuse baseline outputs
            return min(rounds.made, baseline.rounds or 1)
        return rounds.made if rounds else None

    def labelled(self, source: str) -> Labelled | None:
        """Return people's labels of this run's outputs for a criterion, or None if there are none."""
        if "labelled" not in self.records:
            return None
        if source not in self._labelled:
            replicates = self.series(source).values.shape[1]
            self._labelled[source] = Labelled.of(self.records["labelled"], source, self.ids, replicates)
        return self._labelled[source]

    def verdicts(self, source: str) -> Series:
        """Return a criterion's scores with people's labels in place of its judge's verdicts, where there are any.

        `source` names the criterion. An output on which people disagree becomes missing. On a graded criterion, a label
        without a grade changes whether the output passed, and leaves the judge's score.
        """
        series, labelled, criterion = self.series(source), self.labelled(source), self.spec.criterion(source)
        if labelled is None or criterion is None:
            return series
        values, passed = series.values.copy(), series.passed.copy()
        passed.flat[labelled.slots] = labelled.passed
        if series.binary:
            values.flat[labelled.slots] = 1 - labelled.passed if criterion.lower_is_better else labelled.passed
        else:  # a pass or fail without a grade leaves the judge's score
            is_replaced = ~np.isnan(labelled.scores) | np.isnan(labelled.passed)
            values.flat[labelled.slots[is_replaced]] = labelled.scores[is_replaced]
        return series._replace(values=values, passed=passed)

    def outcomes(self, source: str) -> Series:
        """Return a criterion's scores for listing which cases failed and which passed.

        People's labels replace a judge's verdicts. Some graded criteria have nothing that says which scores pass (see
        `Spec.unmarked`). For those, only the worst score fails and only the best score passes. On a scale of 1 to 5,
        for example, 1 fails, 5 passes, and `passed` is NaN for 2, 3 and 4.
        """
        series = self.verdicts(source)
        if source not in self.spec.unmarked:
            return series
        is_between, labelled = ~np.isin(series.values, np.array(series.bounds)), self.labelled(source)
        if labelled:  # a person may have passed or failed it without a grade
            is_between.flat[labelled.slots[np.isnan(labelled.scores)]] = False
        return series._replace(passed=np.where(is_between, np.nan, series.passed))

    def overrulings(self, source: str) -> dict[int, dict[str, Any]]:
        """Return the status, code and reason to show for each output whose label differs from the judge's verdict.

        `source` names the criterion. An output on which people disagree is included, as missing. The keys are row
        numbers in the observe record.
        """
        labelled = self.labelled(source)
        return labelled.overrulings(self.series(source).passed) if labelled else {}

    def _predictions(self, criterion: Criterion, series: Series) -> Predictions:
        from sevenlink.stats.classes import MISSING  # only a classification needs SciPy here

        (known, truth), size = self.classes(criterion), series.values.size
        wrong = WRONG_TOKEN.of(self.records["measure"]).slice(self.spec.criteria.index(criterion) * size, size)
        predicted = np.where(series.values == 1, truth[:, None], known.codes(wrong).reshape(self.cases, -1))
        predicted[series.missing] = MISSING
        groups = np.arange(self.cases) if self.groups is None else self.groups
        sizes = np.bincount(groups, series.eligible).astype(np.int64)[groups]
        return Predictions(known.names, truth, predicted, sizes, len(known.names) if self._whole else 0)

    def _grid(self, column: Any) -> Floats:
        return floats(column).reshape(self.cases, -1)

    def _scores(self, criterion: Criterion) -> Series:
        table = self.measured(criterion, "status", "score", "passed")
        values, passed = self._grid(table["score"]), self._grid(table["passed"])
        eligible = self._grid(pc.not_equal(table["status"], "excluded"))[:, 0] == 1
        binary = criterion.range is None and bool((np.isnan(values) == np.isnan(passed)).all())
        if binary:  # where lower is better, True marks what is unwanted
            return Series(
                values, 1 - passed if criterion.lower_is_better else passed, eligible, self.groups, (0, 1), True
            )
        if criterion.pass_mark is not None:
            passed = passes(criterion, values)
        if criterion.range is None and self.version > 2:
            # Where scores are numbers without a range, a plain failure (such as a failed assertion) counts as a failure
            # with no value, because its 0 or 1 could be mistaken for a good score.
            is_failure = self._grid(table["passed"]) == criterion.lower_is_better
            values, passed = np.where(is_failure, np.nan, values), np.where(is_failure, 0.0, passed)
        return Series(values, passed, eligible, self.groups, criterion.range or (None, None), False)

    def _usage(self, source: str) -> Series:
        name = source.removeprefix("judge_")
        columns = ("input_tokens", "output_tokens") if name == "tokens" else (name,)
        if source in TRANSCRIPT_SOURCES:
            tables = [self.records["transcript"].table(source)] if "transcript" in self.records else []
            unknown = (self._grid(self.records["observe"].table("error_kind")["error_kind"].is_valid()) == 1) | (
                not tables
            )
        elif name == source:
            tables = [self.records["observe"].table("error_kind", *columns)]
            unknown = self._grid(tables[0]["error_kind"].is_valid()) == 1
        else:
            tables = [
                self.measured(criterion, "status", *columns) for criterion in self.spec.criteria if criterion.judge
            ]
            unknown = np.full((self.cases, len(self.records["observe"]) // self.cases), not tables)
        values = np.where(unknown, np.nan, 0.0)
        for table in tables:
            unjudged = self._grid(pc.equal(table["status"], "excluded")) == 1 if name != source else False
            values += np.where(unjudged, 0, sum(self._grid(table[column]) for column in columns))
        return Series(values, np.full_like(values, np.nan), np.ones(self.cases, bool), self.groups, (0, None), False)


def troubled_cases(scores: Scores, kind: str) -> NDArray[np.bool_]:
    """Return for each case whether any of its scores failed (`kind` "failure") or is missing (`kind` "missing")."""
    return np.asarray(troubles(scores, kind).any(axis=(0, 2)))


def troubles(scores: Scores, kind: str) -> NDArray[np.bool_]:
    """Return a mask, by criterion, case and replicate, of the failed or the missing scores.

    `kind` is "failure" or "missing". If the run ended before scoring, the mask has a single criterion, in which the
    system's errors count as missing.
    """
    if "measure" in scores.records:
        series = (scores.outcomes(criterion.name) for criterion in scores.spec.criteria)
        return np.stack([each.passed == 0 if kind == "failure" else each.missing for each in series])
    # The run ended in observe, so the system's errors stand in for all criteria.
    errors = floats(pc.not_equal(scores.records["observe"].table("error_kind")["error_kind"], "not_run")) == 1
    return np.reshape(errors & (kind == "missing"), (1, scores.cases, -1))
