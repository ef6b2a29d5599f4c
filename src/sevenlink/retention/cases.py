"""Tells which case an id means, and which redacted copies could still name that case's person."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sevenlink.errors import ConfigError
from sevenlink.evidence.redacted_copy import PREFIX
from sevenlink.retention.removal import StoredRun

_CASES, _REDACTED_CASES = "data/cases.parquet", f"{PREFIX}cases.parquet"
_UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError)  # the search reports such a file
_CROWD = 5  # a slice value or class that this many cases share describes none of them alone


def refuse_ambiguous(case_id: str, runs: Iterable[StoredRun]) -> None:
    """Refuse an id that several suites give to cases with different inputs."""
    inputs: dict[str, set[str]] = defaultdict(set)
    for run in (run for run in runs if _CASES in run.files):
        with suppress(*_UNREADABLE), run.store.fetch(f"{run.path}/{_CASES}") as file:
            rows = pq.read_table(file, columns=["input"], filters=[("case_id", "=", case_id)])
            for given in rows["input"].to_pylist():
                inputs[run.suite].update([] if given in (None, "null") else [given])
    if len(inputs) > 1 and not set.intersection(*inputs.values()):
        raise ConfigError(
            "ambiguous_case",
            f"nothing was erased, since that id names different cases in the suites {', '.join(sorted(inputs))}. "
            "Name one with --suite.",
        )


def revealing_copies(case_id: str, runs: list[StoredRun]) -> set[str]:
    """Return the paths of the redacted tables that hold a slice value or class which few cases share with this one.

    A run whose content is gone has no ids, so it counts if it holds such a value from another run of its suite.
    """
    rare: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by suite: the columns and values
    found = set()
    for run in sorted((run for run in runs if _REDACTED_CASES in run.files), key=lambda run: _CASES not in run.files):
        with suppress(*_UNREADABLE):
            values = _readable_values(run)
            if _CASES in run.files:
                own = _rare_values(run, case_id, values) if values else set()
                rare[run.suite] |= own
            else:
                own = {
                    (name, value) for name, value in rare[run.suite] if name in values and _count(values[name], value)
                }
            if own:
                found.add(f"{run.path}/{_REDACTED_CASES}")
    return found


def _readable_values(run: StoredRun) -> dict[str, Any]:
    with run.store.fetch(f"{run.path}/{_REDACTED_CASES}") as file:
        table = pq.read_table(file)
    return {name: table[name] for name in table.column_names if name.startswith(("fact:slice ", "fact:class "))}


def _rare_values(run: StoredRun, case_id: str, values: dict[str, Any]) -> set[tuple[str, str]]:
    with run.store.fetch(f"{run.path}/{_CASES}") as file:
        row = pc.index(pq.read_table(file, columns=["case_id"])["case_id"], case_id).as_py()
    own = ((name, column[row].as_py()) for name, column in values.items() if row >= 0)
    return {(name, value) for name, value in own if value and _count(values[name], value) < _CROWD}


def _count(column: Any, value: str) -> int:
    return len(column.filter(pc.equal(column, value)))
