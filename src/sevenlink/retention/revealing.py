"""Finds the redacted copies that still show a value by which a case or a person could be known."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sevenlink.analysis.facts import slice_value
from sevenlink.errors import EvidenceError
from sevenlink.evidence.aliases import CROWD, could_name_a_person, is_alias, rare_values
from sevenlink.evidence.redacted_copy import PREFIX, REDACTED_SPEC
from sevenlink.records.record import Record
from sevenlink.records.spec import Spec
from sevenlink.records.where import Value, matching
from sevenlink.retention.removal import StoredRun

CASES, _REDACTED_CASES = "data/cases.parquet", f"{PREFIX}cases.parquet"
UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError, EvidenceError)  # the search reports such a file


def revealing_copies(case_id: str, runs: list[StoredRun]) -> set[str]:
    """Return the path of a table in each redacted copy that could still identify the case that is being erased.

    A redacted copy has no inputs or outputs, but it keeps each case's class. One without aliases also keeps all slice
    values, and the values that a `where` names. Such a value is rare if fewer than `CROWD` cases have it. A copy counts
    if it keeps a rare value of the erased case.

    If a run's content was removed earlier, the case cannot be found in that run by its id. So a copy also counts if it
    keeps one of the rare values that the case has in other runs of the suite.
    """
    runs = [run for run in runs if _REDACTED_CASES in run.files]
    return {f"{run.path}/{_REDACTED_CASES}" for run in (*_with_rare_slice(case_id, runs), *_naming(case_id, runs))}


def _with_rare_slice(case_id: str, runs: list[StoredRun]) -> Iterator[StoredRun]:
    """Yield the runs whose redacted copy has a slice value or a class that the case shares with few others."""
    rare: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by suite: the columns and values
    for run in sorted(runs, key=lambda run: CASES not in run.files):
        with suppress(*UNREADABLE):
            values, sought = _readable_values(run), rare[run.suite]
            if CASES in run.files:
                sought = _rare_values(run, case_id, values) if values else set()
                rare[run.suite] |= sought
            if any(name in values and _count(values[name], value) for name, value in sought):
                yield run


def _naming(case_id: str, runs: list[StoredRun]) -> list[StoredRun]:
    """Return the runs in which a `where` names a value that the case shares with few others, in a run of that suite."""
    named = {run.path: _named_values(run) for run in runs}
    unsettled: dict[str, set[tuple[str, Value]]] = defaultdict(set)  # by suite: the values not found to be rare
    for run in runs:
        unsettled[run.suite] |= named[run.path]
    for run in (run for run in runs if unsettled[run.suite] and CASES in run.files):
        with suppress(*UNREADABLE):
            cases = Record(run.store.fetch(f"{run.path}/data/{_dataset(run)}"))
            row = pc.index(cases.table("case_id")["case_id"], case_id).as_py()
            for path, value in list(unsettled[run.suite]) if row >= 0 else ():
                has_it = list(matching({path: (value,)}, cases))
                if has_it[row] and sum(has_it) < CROWD:
                    unsettled[run.suite].remove((path, value))
    return [run for run in runs if named[run.path] - unsettled[run.suite]]


def _named_values(run: StoredRun) -> set[tuple[str, Value]]:
    """Return the paths and values in the `where` filters of a run's rules and evaluators, unless it has aliases."""
    if REDACTED_SPEC in run.files:
        return set()
    with suppress(*UNREADABLE):
        spec = Spec.model_validate(run.store.read_json(f"{run.path}/data/spec.json"))
        filters = [each.where for each in spec.criteria] + [each.where for each in spec.policy.rules]
        named = ((path, value) for where in filters for path, values in where.items() for value in values)
        return {each for each in named if could_name_a_person(each[1])}
    return set()


def _dataset(run: StoredRun) -> str:
    """Return the name of the file with all of a run's cases, including those that it did not reach."""
    return "all_cases.parquet" if f"{PREFIX}all_cases.parquet" in run.files else "cases.parquet"


def _readable_values(run: StoredRun) -> dict[str, Any]:
    with run.store.fetch(f"{run.path}/{PREFIX}{_dataset(run)}") as file:
        table = pq.read_table(file)
    return {name: table[name] for name in table.column_names if name.startswith(("fact:slice ", "fact:class "))}


def _rare_values(run: StoredRun, case_id: str, values: dict[str, Any]) -> set[tuple[str, str]]:
    """Return the columns of `values` in which a case has a rare value, each with that value, and not its alias."""
    cases = Record(run.store.fetch(f"{run.path}/data/{_dataset(run)}"))
    row = pc.index(cases.table("case_id")["case_id"], case_id).as_py()
    own = ((name, column[row].as_py()) for name, column in values.items() if row >= 0)
    return {
        (name, slice_value(name.partition(" ")[2]).of(cases)[row].as_py() if is_alias(value) else value)
        for name, value in own
        if value and _count(values[name], value) < CROWD
    }


def still_shown(runs: Iterable[StoredRun]) -> list[str]:
    """Return a sentence on each of these runs whose redacted copy shows values that today's copies have aliases for."""
    advice = "To remove those, use `erase --text`, or `expire` without --content."
    return [
        f"An earlier release made the redacted copy of run {run.id}, which shows values of {', '.join(paths)}. {advice}"
        for run in runs
        if (paths := _readable_paths(run))
    ]


def _readable_paths(run: StoredRun) -> list[str]:
    """Return the paths at which a run's redacted copy shows a value that a `where` names, or a rare slice value."""
    if REDACTED_SPEC in run.files:
        return []
    paths = {path for path, _ in _named_values(run)}
    with suppress(*UNREADABLE):
        for name, values in _readable_values(run).items():
            if name.startswith("fact:slice ") and rare_values(values, ignores_case=True):
                paths.add(name.partition(" ")[2])
    return sorted(paths)


def _count(column: Any, value: str) -> int:
    return len(column.filter(pc.equal(column, value)))
