"""Finds the redacted copies that still show values of the cases, as those of earlier releases do."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.analysis.facts import NO_VALUE, class_name, slice_value
from sevenlink.errors import EvidenceError
from sevenlink.evidence.aliases import CROWD, is_alias, named_values, readable_values
from sevenlink.evidence.redacted_copy import PREFIX, REDACTED_SPEC
from sevenlink.records.record import CaseAttribute, Record
from sevenlink.records.spec import Spec
from sevenlink.records.where import Value, matching
from sevenlink.retention.removal import StoredRun

CASES, _REDACTED_CASES = "data/cases.parquet", f"{PREFIX}cases.parquet"
UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError, EvidenceError)  # the search reports such a file


def shown_fields(run: StoredRun) -> list[str]:
    """Return the fields of the cases whose values a run's redacted copy shows."""
    with suppress(*UNREADABLE):
        if _REDACTED_CASES in run.files:
            return sorted(readable_values(_spec(run), _cases(run, PREFIX)))
    return []


class _Telling(NamedTuple):
    """The values in one redacted copy by which a case could be known."""

    named: set[tuple[str, Value]]  # each path and value in a `where`
    rare: list[tuple[CaseAttribute, set[str]]]  # each slice and class, with its values that few cases have


class Revealing:
    """The redacted copies that could still identify a case that is being erased.

    `paths` has a table of each copy that shows a value which the case shares with fewer than `CROWD` cases. The case's
    values are read from any run of the suite that still has them, since a run without content has no ids.

    If no run has them, `unknown` lists the runs without content whose copies show such a value of some case.
    """

    def __init__(self, case_id: str, runs: list[StoredRun]) -> None:
        telling = [(run, values) for run in runs if any(values := _telling(run))]
        self.paths: set[str] = set()
        is_found = False
        for suite, cases, row in _rows_of(case_id, runs) if telling else ():
            is_found = True
            theirs = (run for run, values in telling if run.suite == suite and _has_one(cases, row, values))
            with suppress(*UNREADABLE):
                self.paths.update(f"{run.path}/{_REDACTED_CASES}" for run in theirs)
        self.unknown = [] if is_found else [run for run, _ in telling if CASES not in run.files]


def _telling(run: StoredRun) -> _Telling:
    with suppress(*UNREADABLE):
        if _REDACTED_CASES in run.files:
            spec, cases = _spec(run), _cases(run, PREFIX)
            # A class is derived without its `where`, which may have aliases.
            pairs = [
                (class_name(each), class_name(each.model_copy(update={"where": {}}))) for each in spec.classifications
            ]
            pairs += [(slice_value(path), slice_value(path)) for path in spec.slices]
            rare = [(derived, _rare_values(stored, cases)) for stored, derived in pairs]
            return _Telling(named_values(spec), [each for each in rare if each[1]])
    return _Telling(set(), [])


def _rare_values(attribute: CaseAttribute, cases: Record) -> set[str]:
    counted = attribute.of(cases).drop_null().value_counts().to_pylist()
    return {each["values"] for each in counted if each["counts"] < CROWD and not is_alias(each["values"])} - {NO_VALUE}


def _rows_of(case_id: str, runs: list[StoredRun]) -> Iterator[tuple[str, Record, int]]:
    """Yield the suite, the cases and the case's row, for each different dataset of these runs that has the case."""
    seen = set()
    for run in (run for run in runs if CASES in run.files):
        with suppress(*UNREADABLE):
            cases = _cases(run, "data/")
            row = pc.index(cases.table("case_id")["case_id"], case_id).as_py()
            if row >= 0 and (run.suite, cases.sha256) not in seen:
                seen.add((run.suite, cases.sha256))
                yield run.suite, cases, row


def _has_one(cases: Record, row: int, values: _Telling) -> bool:
    """Return whether the case in `row` has one of the rare values, or a named value that few of `cases` have."""
    matches = (list(matching({path: (value,)}, cases)) for path, value in values.named)
    is_named = any(has_it[row] and sum(has_it) < CROWD for has_it in matches)
    return is_named or any(attribute.of(cases)[row].as_py() in rare for attribute, rare in values.rare)


def _spec(run: StoredRun) -> Spec:
    name = REDACTED_SPEC if REDACTED_SPEC in run.files else "data/spec.json"
    return Spec.model_validate(run.store.read_json(f"{run.path}/{name}"))


def _cases(run: StoredRun, prefix: str) -> Record:
    """Return all of a run's cases, including those that it did not reach, from the file with this prefix."""
    name = "all_cases" if f"{prefix}all_cases.parquet" in run.files else "cases"
    return Record(run.store.fetch(f"{run.path}/{prefix}{name}.parquet"))
