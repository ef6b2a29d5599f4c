"""Finds which cases of a run meet a filter.

Every count of cases in a page comes from this module, so a count always agrees with the list that it links to.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.analysis.scores import Indexes, Scores, floats
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report.html.case_search import Search
from sevenlink.summary import Factor

Mask = NDArray[np.bool_]

# The outcomes that a case can have, each with its explanation. A case can be both failed and missing, by different
# criteria or replicates. It is then counted under both.
OUTCOMES = {
    "failed": "Measured, and found wrong.",
    "missing": "Could not be measured. These are not failures, nor passes.",
    "untried": "The run ended before these were tried.",
    "passed": "Measured in full, and found right.",
    "scored": "Measured in full, on a scale that has no pass mark.",
    "unscored": "The system answered, and the run ended before that was scored.",
    "measured": "Scored before the run ended. A run with no verdict says nothing of them, good or bad.",
    "excluded": "The suite does not score these.",
}

# Each kind of change, with the column of the compare record that lists its cases.
CHANGES = {"worse": "regressed", "better": "improved"}


class Filter(NamedTuple):
    """The conditions that a case must all meet to be selected. An empty field sets no condition.

    - `outcome` is a key of OUTCOMES, such as "failed".
    - `factor` names a group of cases from the diagnosis.
    - `change` is "better" or "worse" than the baseline.
    - `search` holds words that the case must contain.
    - `criterion` makes `outcome`, `factor` and `change` refer to that criterion alone. If `outcome` is empty, it also
      leaves out the cases that the criterion excludes.
    """

    outcome: str = ""
    criterion: str = ""
    factor: str = ""
    slice: str = ""  # path=value
    change: str = ""
    search: str = ""


class Group(NamedTuple):
    """A group of cases that the diagnosis found to have something in common, such as a reason for failing.

    The group is a row of the diagnose record or the patterns record. `factor` names what the cases have in common.
    """

    kind: str
    criterion: str
    factor: str
    # The positions of the cases, in ascending order.
    cases: Indexes

    def has(self, position: int) -> bool:
        at = self.cases.searchsorted(position)
        return bool(at < len(self.cases) and self.cases[at] == position)


class CaseIndex:
    """Filters and counts the cases of one run.

    A case's position is its row number in the cases record. Each record is read when it is first needed. `has_verdict`
    is false for a run that did not complete, in which no case counts as passed or failed.
    """

    def __init__(self, spec: Spec, records: Records, *, has_verdict: bool = True) -> None:
        self.has_verdict = has_verdict
        self.spec, self.records, self.scores = spec, records, Scores(spec, records)
        self.size, self.search = self.scores.cases, Search(records)
        self.replicates = len(records["observe"]) // self.size if self.size and "observe" in records else 0
        is_measured = self.size and "measure" in records
        self.criteria = [criterion.name for criterion in spec.criteria] if is_measured else []
        self._last_search = ("", self._all(True))

    def positions(self, wanted: Filter) -> Indexes:
        return np.flatnonzero(self.mask(wanted))

    def count(self, wanted: Filter) -> int:
        return int(np.count_nonzero(self.mask(wanted)))

    def position(self, case_id: str) -> int | None:
        found: int = pc.index(self.scores.ids, case_id).as_py()
        return None if found < 0 else found

    def positions_of(self, ids: Any) -> Any:
        """Return the row number in the cases record of each case id, or null where the run has no such case.

        The argument and the result are Arrow arrays. For speed, only the given ids are hashed, and not all ids of the
        run.
        """
        named = pc.indices_nonzero(pc.is_in(self.scores.ids, ids)).cast(pa.int64())
        return named.take(pc.index_in(ids, self.scores.ids.take(named)))

    def knows(self, wanted: Filter) -> bool:
        """Return whether the run has the criterion, slice, factor and comparison that the filter refers to.

        A page links to a filter only if so. For example, the result is False if the filter names a usage metric such as
        cost as its criterion, or a class of a classification as its slice.
        """
        has_slice = not wanted.slice or wanted.slice in self.slices
        has_factor = not wanted.factor or wanted.factor in self._factors(wanted.criterion)
        has_change = bool(self._moved) or not wanted.change
        return wanted.criterion in ("", *self.criteria) and has_slice and has_factor and has_change

    def of_factor(self, factor: Factor) -> Filter:
        """Return the filter that selects exactly the cases that a factor of the summary counts.

        For a factor that is a slice, those are the slice's failed cases.
        """
        if factor.kind == "slice":
            return Filter("failed", factor.criterion or "", slice=factor.factor)
        return Filter(criterion=factor.criterion or "", factor=self._factor_name(factor.kind, factor.factor))

    def mask(self, wanted: Filter) -> Mask:
        """Return a boolean per case that says whether it meets the filter. An unknown filter value matches no case."""
        if wanted.criterion not in self._outcomes:
            return self._all(False)
        outcomes, found = self._outcomes[wanted.criterion], self._searched(wanted.search).copy()
        if wanted.outcome:
            found &= outcomes.get(wanted.outcome, False)
        elif wanted.criterion:
            found &= ~outcomes["excluded"]
        if wanted.factor:
            found &= self._mask_of(self._factors(wanted.criterion).get(wanted.factor))
        if wanted.slice:
            found &= self._mask_of(self.slices.get(wanted.slice))
        if wanted.change:
            found &= self._changes(wanted.criterion).get(wanted.change, False)
        return found

    def choices(self, wanted: Filter) -> dict[str, dict[str, int]]:
        """Return the options of the filter menus, as {field: {value: number of cases}}, for every field but `search`.

        Each number counts the cases that would match `wanted` with that one field changed to that value.
        """

        def each(field: str, values: list[str]) -> dict[str, int]:
            return {value: self.count(wanted._replace(**{field: value})) for value in values}

        def within(others: Mask, groups: Mapping[str, Indexes]) -> dict[str, int]:
            return {value: int(np.count_nonzero(others[cases])) for value, cases in groups.items()}

        outcomes = [name for name in OUTCOMES if any(of[name].any() for of in self._outcomes.values())]
        return {
            "outcome": each("outcome", outcomes),
            "criterion": each("criterion", self.criteria),
            "factor": within(self.mask(wanted._replace(factor="")), self._factors(wanted.criterion)),
            "slice": within(self.mask(wanted._replace(slice="")), self.slices),
            "change": each("change", list(CHANGES) if self._moved else []),
        }

    def outcomes_of(self, position: int, criterion: str = "") -> list[str]:
        return [name for name in OUTCOMES if self._outcomes[criterion][name][position]]

    def changes_of(self, position: int, criterion: str = "") -> list[str]:
        moved = [each for name, each in self._moved.items() if criterion in ("", name)]
        return [change for change in CHANGES if any(each[change][position] for each in moved)]

    def replicate_to_show(self, position: int, wanted: Filter) -> int:
        """Return the index of the replicate (repeated attempt) of a case that a list of cases should show.

        This is the first replicate that failed, or else the first that could not be scored, or else 0. If `wanted` asks
        for missing cases, a replicate that could not be scored is preferred to one that failed. If `wanted` names a
        criterion, only the scores of that criterion are looked at.
        """
        named = [self.scores.outcomes(name) for name in self.criteria if wanted.criterion in ("", name)]
        failed = [each.passed[position] == 0 for each in named]
        missing = [np.isnan(each.values[position]) & each.eligible[position] for each in named]
        kinds = (missing, failed) if wanted.outcome == "missing" else (failed, missing)
        return next((int(some.argmax()) for kind in kinds if (some := np.any(kind, axis=0)).any()), 0)

    def factors_of(self, position: int) -> list[Filter]:
        own = (each for each in self.groups if each.has(position))
        return [Filter(criterion=each.criterion, factor=each.factor) for each in own]

    def slices_of(self, position: int) -> list[str]:
        return [labels[position] for labels in self._slice_labels if labels[position] is not None]

    @cached_property
    def _slice_labels(self) -> list[Any]:
        """Return an array for each field that the suite slices by, holding each case's slice label or None."""
        found = [np.full(self.size, None) for _ in self.spec.slices]
        for labels, path in zip(found, self.spec.slices):
            for label, cases in self.scores.slices(path).items():
                labels[cases] = label
        return found

    @cached_property
    def slices(self) -> dict[str, Indexes]:
        paths = self.spec.slices if self.size else ()
        return {label: cases for path in paths for label, cases in self.scores.slices(path).items()}

    @cached_property
    def groups(self) -> list[Group]:
        """Return the diagnosis's factors and patterns as groups of cases, under their display names, largest first.

        Factors that are slices are left out.
        """
        named = [each._replace(factor=self._factor_name(each.kind, each.factor)) for each in self._diagnosed]
        return sorted(named, key=lambda each: -len(each.cases))

    @cached_property
    def _diagnosed(self) -> list[Group]:
        if "diagnose" not in self.records:
            return []
        table = self.records["diagnose"].table("kind", "criterion", "factor", "case_ids")
        table = table.filter(pc.is_in(table["kind"], pa.array(["failure", "missing", "unstable", "transcript"])))
        rows = zip(table.drop_columns("case_ids").to_pylist(), self._positions_of_lists(table["case_ids"]))
        factors = [Group(row["kind"], row["criterion"] or "", row["factor"], cases) for row, cases in rows]
        if "patterns" not in self.records:
            return factors
        table = self.records["patterns"].table("criterion", "description", "case_ids")
        rows = zip(table.drop_columns("case_ids").to_pylist(), self._positions_of_lists(table["case_ids"]))
        patterns = [Group("pattern", row["criterion"], row["description"], cases) for row, cases in rows]
        return factors + [each for each in patterns if each.factor]

    def _factor_name(self, kind: str, factor: str) -> str:
        """Return a factor's display name, adding its kind if a factor of failed cases has the same name.

        For example, OTHER can name both a group of failed cases and a group of missing cases.
        """
        is_shared = kind != "failure" and any(
            (each.kind, each.factor) == ("failure", factor) for each in self._diagnosed
        )
        return f"{factor} ({kind})" if is_shared else factor

    def _factors(self, criterion: str) -> dict[str, Indexes]:
        found: dict[str, Indexes] = {}
        for _, own, factor, cases in self.groups:
            if criterion in ("", own):
                found[factor] = np.union1d(found[factor], cases) if factor in found else cases
        return found

    def _positions_of_lists(self, lists: Any) -> list[Indexes]:
        """Convert each list of case ids to a sorted array of positions, leaving out unknown ids."""
        found = self.positions_of(pc.list_flatten(lists)).fill_null(-1).to_numpy()
        ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
        return [np.sort(each[each >= 0]) for each in np.split(found, ends)[:-1]]

    @cached_property
    def _moved(self) -> dict[str, dict[str, Mask]]:
        """Return {criterion: {"better": mask, "worse": mask}}. The masks mark the cases that differ from the baseline.

        Metrics such as latency and cost are left out, because they change in every case. For a pairwise criterion, the
        masks come from the judge's verdicts. For other criteria they come from the `compare` record, so those criteria
        are absent if the run has no baseline or is a diagnosis.
        """
        moved = {}
        if "compare" in self.records and "intervention" not in self.records:
            table = self.records["compare"].table("id", "slice", *CHANGES.values())
            table = table.filter(table["slice"].is_null())
            for name, *sides in zip(
                table["id"].to_pylist(), *(self._positions_of_lists(table[c]) for c in CHANGES.values())
            ):
                if name in self.criteria:
                    moved[name] = dict(zip(CHANGES, map(self._mask_of, sides)))
        for criterion in self.spec.criteria if self.criteria else ():
            if criterion.is_pairwise:
                share = self.scores.verdicts(criterion.name).values.mean(axis=1)
                moved[criterion.name] = {"worse": share < 0.5, "better": share > 0.5}
        return moved

    def _changes(self, criterion: str) -> dict[str, Mask]:
        moved = [each for name, each in self._moved.items() if criterion in ("", name)]
        return {change: np.logical_or.reduce([self._all(False), *(of[change] for of in moved)]) for change in CHANGES}

    @cached_property
    def _outcomes(self) -> dict[str, dict[str, Mask]]:
        """Return {criterion: {outcome: mask of the cases that have that outcome}}.

        The key "" stands for all criteria together. Under that key, a case is "failed" if it failed any criterion, and
        "missing" if it is missing in any. It is "passed" if it passed some criterion and is neither failed nor missing.
        A run without scores has only the key "".
        """
        none = dict.fromkeys(OUTCOMES, self._all(False))
        if not self.criteria:
            return {"": none | dict(self._outcomes_before_scoring())}
        sort = self._outcomes_if_complete if self.has_verdict else self._outcomes_if_interrupted
        own = {name: none | dict(sort(name)) for name in self.criteria}
        some = {outcome: np.logical_or.reduce([each[outcome] for each in own.values()]) for outcome in OUTCOMES}
        some["untried"] &= ~some["missing"]
        some["measured"] &= ~(some["missing"] | some["untried"])
        troubled = some["failed"] | some["missing"]
        some["passed"] &= ~troubled
        some["scored"] &= ~(troubled | some["passed"])
        some["excluded"] &= ~(troubled | some["passed"] | some["scored"] | some["untried"] | some["measured"])
        return {"": some, **own}

    def _outcomes_if_complete(self, criterion: str) -> Iterator[tuple[str, Mask]]:
        series = self.scores.outcomes(criterion)
        failed, missing = series.has_failed, ~series.complete & series.eligible
        passed = np.asarray((series.passed == 1).all(axis=1)) & ~missing
        yield from (("failed", failed), ("missing", missing), ("passed", passed), ("excluded", ~series.eligible))
        yield "scored", series.eligible & ~(failed | missing | passed)

    def _outcomes_if_interrupted(self, criterion: str) -> Iterator[tuple[str, Mask]]:
        """Yield each outcome with a mask of its cases, for a run that ended while it was scoring outputs.

        Such a run has no verdict, so no case counts as failed or passed. Under `criterion`, an eligible case is
        "missing" if an error cost it a score, else "untried" if a score was never attempted, and else "measured". The
        other cases are "excluded".
        """
        series, declared = self.scores.series(criterion), self.spec.criteria[self.criteria.index(criterion)]
        codes = self.scores.measured(declared, "code")["code"]
        skipped = floats(pc.is_in(codes, pa.array(["system_not_run", "evaluator_not_run"]))).reshape(self.size, -1)
        missing = series.eligible & (np.isnan(series.values) & (skipped == 0)).any(axis=1)
        yield from (("missing", missing), ("untried", series.eligible & ~series.complete & ~missing))
        yield from (("measured", series.eligible & series.complete), ("excluded", ~series.eligible))

    def _outcomes_before_scoring(self) -> Iterator[tuple[str, Mask]]:
        """Yield each outcome with a mask of its cases, for a run that ended before it scored any output.

        A case is "missing" if a call to the system had an error, else "untried" if a call was never made, and else
        "unscored".
        """
        if not self.replicates:
            yield "untried", self._all(True)
            return
        kinds = self.records["observe"].table("error_kind")["error_kind"]
        skipped = floats(pc.equal(kinds, "not_run")).reshape(self.size, -1)  # NaN where there is no error
        missing = np.asarray((skipped == 0).any(axis=1))
        untried = np.asarray((skipped == 1).any(axis=1)) & ~missing
        yield from (("missing", missing), ("untried", untried), ("unscored", ~(missing | untried)))

    def _searched(self, query: str) -> Mask:
        if not query:
            return self._all(True)
        if self._last_search[0] != query:
            self._last_search = query, self.search.matches(query)
        return self._last_search[1]

    def _all(self, value: bool) -> Mask:
        return np.full(self.size, value)

    def _mask_of(self, cases: Indexes | None) -> Mask:
        found = self._all(False)
        if cases is not None:
            found[cases] = True
        return found
