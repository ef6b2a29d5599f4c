"""Reads a stored run: it opens the run's bundle, and looks up rows and cases for `inspect` and the reports."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sevenlink.analysis.scores import Scores, floats
from sevenlink.core.values import loads
from sevenlink.errors import ConfigError, EvidenceError, Untrusted, nearest
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import Withheld
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.summary import Summary

_RELEASE = {"status", "action", "system_version", "commit", "dirty", "overrides", "version_is_commit"}

Row = dict[str, Any]

# The columns of records that hold JSON text.
JSON_COLUMNS = ("input", "expected", "metadata", "recorded", "output", "stages", "messages")


def bundle_at(store: Store, path: str, *, is_withheld: bool = False) -> Bundle:
    return (Withheld if is_withheld else Bundle)(f"{store.location}/{path}")


def require_recorded(bundle: Bundle, record: dict[str, Any]) -> None:
    if record.get("bundle_sha256") != bundle.sha256:
        raise bundle.damaged(TAG_MANIFEST, "this is not the bundle that the run recorded; it has been rewritten")


def open_bundle(store: Store, entry: register.Entry) -> Bundle:
    """Open a finished run's bundle, or its redacted copy if the content was removed.

    Raises if the bundle has expired, or is not the one that the run recorded. If the store was opened with trusted
    keys, this raises Untrusted unless one of those keys signed the run.
    """
    record = register.read(store, entry)
    if record.get("removed") == "expired":
        raise EvidenceError(
            "bundle_expired", f"the bundle of run {entry.id} was removed on purpose. Run the suite again"
        )
    bundle = bundle_at(store, entry.bundle, is_withheld="removed" in record)
    require_recorded(bundle, record)
    if store.trust:
        store.trust.used.add(_signer(store, entry, record, bundle))
    return bundle


def _signer(store: Store, entry: register.Entry, record: dict[str, Any], bundle: Bundle) -> str:
    """Return the id of the trusted key that signed a run, or raise Untrusted.

    Untrusted is also raised if the bundle's files, or the run's record in the register (the store's list of runs),
    differ from what was signed. The register is not signed, so a copy of an old run could otherwise pass for a new run,
    or for a run of another release.
    """
    assert store.trust
    try:
        key_id = bundle.signer(store.trust.public)
    except EvidenceError as error:
        if error.reason not in ("unsigned", "bad_signature"):
            raise
        advice = "Run it again with a key, or trust its signer's public key"
        raise Untrusted(error.reason, f"no trusted key signed run {entry.id}. {advice}") from None
    if not bundle.is_as_stated():
        raise Untrusted("bad_signature", f"the files of run {entry.id} are not those that were signed")
    summary, recorded = bundle.summary().model_dump(), Summary.model_validate(record["summary"]).model_dump()
    named = (summary["run_id"], summary["kind"], slug(summary["suite"]), slug(summary["variant"] or ""))
    drift_s = datetime.fromisoformat(summary["started_at"]).timestamp() - stamped(entry.stamp)
    fields = _RELEASE if "removed" in record else summary.keys() - {"bundle"}
    is_same = all(summary[name] == recorded[name] for name in fields)
    if not is_same or named != (entry.id, entry.kind, entry.suite, entry.variant) or abs(drift_s) > 0.002:
        raise Untrusted("bad_signature", f"the register's record of run {entry.id} is not what was signed")
    return str(key_id)


def _decoded(table: Any) -> Iterator[Row]:
    for row in table.to_pylist():
        yield row | {name: loads(row[name]) for name in JSON_COLUMNS if row.get(name) is not None}


def link_rows(record: Record, limit: int | None) -> tuple[list[Row], int]:
    """Return a record's first `limit` rows (all if None) with their JSON decoded, and the total number of rows."""
    rows = (row for batch in record.batches() for row in _decoded(batch.slice(0, limit)))
    return list(islice(rows, limit)), len(record)


def case(records: Records, case_id: str) -> Row:
    """Return one case's row, with lists of its outputs (`observe`), scores (`measure`) and any `transcript` rows.

    Raises ConfigError if the run has no such case.
    """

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
    """Return these `columns` of a record's rows at the positions `rows`, in that order, with their JSON decoded.

    Each row is passed through `reshape`. Only the Parquet row groups that hold the rows are read, one at a time.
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
    """Return for each case whether any of its scores failed (`kind` "failure") or is missing (`kind` "missing")."""
    return np.asarray(troubles(scores, kind).any(axis=(0, 2)))


def troubles(scores: Scores, kind: str) -> NDArray[np.bool_]:
    """Return a mask, by criterion, case and replicate, of the failed or the missing scores.

    `kind` is "failure" or "missing". If the run ended before scoring, the mask has a single criterion, in which the
    system's errors count as missing.
    """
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
    """Return rows for the first `limit` failed or missing scores (all if None), and the total number of such scores.

    `kind` is "failure" or "missing". Each row also has the case's input and expected value, and the output. If the run
    ended before scoring, the system's errors are returned as the missing scores.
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
