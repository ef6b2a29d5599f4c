"""Looks up rows and cases in a run's records, for `inspect` and reports."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sevenlink.analysis.scores import Scores, floats
from sevenlink.core.values import loads
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec

Row = dict[str, Any]

_JSON = ("input", "expected", "metadata", "recorded", "output", "stages", "messages")


def _decoded(table: Any) -> Iterator[Row]:
    for row in table.to_pylist():
        yield row | {name: loads(row[name]) for name in _JSON if row.get(name) is not None}


def link_rows(record: Record, limit: int | None) -> tuple[list[Row], int]:
    """Return the first `limit` rows of a record with their JSON decoded, and the total number of rows."""
    rows = (row for batch in record.batches() for row in _decoded(batch.slice(0, limit)))
    return list(islice(rows, limit)), len(record)


def case(records: Records, case_id: str) -> Row:
    """Return one case's row, with its observations, its scores and any transcripts."""

    def about(name: str) -> list[Row]:
        batches = records[name].batches() if name in records else ()
        return [row for batch in batches for row in _decoded(batch.filter(pc.equal(batch["case_id"], case_id)))]

    if not (found := about("cases")):
        known = (row[0] for row in islice(records["cases"].rows("case_id"), 10_000))
        raise ConfigError("no_such_case", f"the run has no case {case_id!r}. {nearest(case_id, known)}")
    names = ("observe", "measure", "transcript") if "transcript" in records else ("observe", "measure")
    return found[0] | {name: about(name) for name in names}


def take(
    record: Record, rows: Sequence[int], columns: Sequence[str], reshape: Callable[[Row], Row] = dict
) -> list[Row]:
    """Return the rows at these positions, in the order given.

    Only the row groups that hold them are read, one at a time.
    """
    wanted, found, start = sorted(set(rows)), list[Row](), 0
    parquet = pq.ParquetFile(record.open(), pre_buffer=False)
    for group in range(parquet.num_row_groups):
        end = start + parquet.metadata.row_group(group).num_rows
        if here := [row - start for row in wanted[len(found) : bisect_left(wanted, end)]]:
            found += map(reshape, _decoded(parquet.read_row_group(group, list(columns), use_threads=False).take(here)))
        start = end
    return [found[bisect_left(wanted, row)] for row in rows]


def troubled_cases(scores: Scores, kind: str) -> NDArray[np.bool_]:
    """Return for each case whether any of its scores is of this `kind`: "failure" or "missing"."""
    return np.asarray(troubles(scores, kind).any(axis=(0, 2)))


def troubles(scores: Scores, kind: str) -> NDArray[np.bool_]:
    """Return for each criterion, case and replicate whether the score is of this `kind`: "failure" or "missing"."""
    if "measure" in scores.records:
        series = (scores.outcomes(criterion.name) for criterion in scores.spec.criteria)
        return np.stack(
            [
                each.passed == 0 if kind == "failure" else np.isnan(each.values) & each.eligible[:, None]
                for each in series
            ]
        )
    # The run ended in observe, so the system's errors stand in for all criteria.
    errors = floats(pc.not_equal(scores.records["observe"].table("error_kind")["error_kind"], "not_run")) == 1
    return np.reshape(errors & (kind == "missing"), (1, scores.cases, -1))


def troubled(records: Records, spec: Spec, kind: str, limit: int | None) -> tuple[list[Row], int]:
    """Return the first `limit` scores of this `kind` ("failure" or "missing"), and the total number of such scores.

    Each score comes with its case and output.
    """
    if "observe" not in records or not (slots := len(records["observe"])):
        return [], 0
    scores = Scores(spec, records)
    found = np.flatnonzero(troubles(scores, kind))
    first = found[np.argsort(found % slots, kind="stable")][:limit].tolist()
    if "measure" in records:
        rows = take(records["measure"], first, ("case_id", "replicate", "criterion", "score", "code", "reason"))
        overrulings = {each.name: scores.overrulings(each.name) for each in spec.criteria}
        for row, number in zip(rows, first):
            overruling = overrulings[row["criterion"]].get(number % slots, row)
            row.update(code=overruling["code"], reason=overruling["reason"])
    else:
        rows = take(records["observe"], first, ("case_id", "replicate", "error_kind", "error"), _as_unmeasured)
    at, replicates = [row % slots for row in first], slots // len(records["cases"])
    cases = take(records["cases"], [slot // replicates for slot in at], ("input", "expected"))
    outputs = take(records["observe"], at, ("output",))
    return [row | given | output for row, given, output in zip(rows, cases, outputs)], len(found)


def _as_unmeasured(observation: Row) -> Row:
    slot = {name: observation[name] for name in ("case_id", "replicate")}
    return slot | {"code": f"system_{observation['error_kind']}", "reason": observation["error"]}
