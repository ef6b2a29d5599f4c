"""Write what a store holds to files for other people: a bundle, a dataset, a report or a table of runs."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from io import BytesIO
from itertools import compress, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.analysis.scores import Scores, troubled_cases
from sevenlink.api.listing import listed_entries
from sevenlink.api.stored_runs import later_decisions, open_run, stored_baseline
from sevenlink.core.display import count
from sevenlink.core.values import dumps, loads, timestamp
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete, SevenlinkError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import Withheld, redacted_bag
from sevenlink.evidence.signoffs import with_signoffs
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report.text.evidence import spreadsheet_lines
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Folder, Store, empty_folder, stamped
from sevenlink.verify.sandbox import Sandbox
from sevenlink.vocabulary import COUNTS

_text, _number, _count = pa.string(), pa.float64(), pa.int64()
_OF_RUN = {
    **dict.fromkeys(("run_id", "suite", "kind", "variant"), _text),
    "started_at": pa.timestamp("ms", "UTC"),
    **dict.fromkeys(("system_version", "commit"), _text),
    "dirty": pa.bool_(),
    **dict.fromkeys(("status", "action"), _text),
    "exit_code": _count,
    "confidence_level": _number,
}
_OF_METRIC = {
    **dict.fromkeys(("metric", "slice"), _text),
    **dict.fromkeys(("estimate", "lower", "upper"), _number),
    "method": _text,
    **dict.fromkeys(COUNTS, _count),
}
_COLUMNS = pa.schema(_OF_RUN | _OF_METRIC)


def export(reference: str, out: str, *, store: str | None = None, content: bool = True) -> dict[str, Any]:
    """Verify a run's evidence bundle, copy it into `out`, a new or empty folder, and return a description of the copy.

    If `content` is false, write the redacted copy, which leaves out the inputs, outputs and ids of cases. Raise
    EvidenceError if the bundle does not verify. Raise an error too if the run left no bundle, or if content is asked
    for that has been removed.
    """
    target = empty_folder(out)
    summary, bundle = open_run(Store(store), reference)
    if bundle is None:
        raise RunIncomplete("no_bundle", f"run {summary.run_id} is {summary.status} and left no bundle")
    if content and isinstance(bundle, Withheld):
        raise bundle.damaged(
            "", "the content of this run was removed. Export the rest with --no-content", "content_withheld"
        )
    with Sandbox() as sandbox:
        found = sandbox.examine(bundle)
        if found.reason:
            raise EvidenceError(
                found.reason, f"nothing was exported, since the evidence does not verify. {found.message}"
            )
        files = bundle.bag() if content else redacted_bag(bundle)
        for name in sorted(files, key=lambda name: name == TAG_MANIFEST):
            target.write(name, files[name].open())
        if not content:
            found = sandbox.examine(Bundle(out))
            if found.reason:
                raise EvidenceError(found.reason, f"the export does not verify. {found.message}")
    shown = found.model_dump(include={"run_id", "suite", "signature", "key_id", "withheld", "slice_values"})
    return shown | {"out": target.url(), "content": content, "files": len(files)}


def export_cases(reference: str, out: str, *, store: str | None = None, failures: bool = False) -> dict[str, Any]:
    """Write a run's cases, or with `failures` only its failed cases, as a dataset to the new JSONL file `out`.

    Each row also has the run's output under `earlier_output`. Return the run's id, the file, the number of cases
    written and any warnings.
    """
    summary, bundle = open_run(Store(store), reference)
    if not out.lower().endswith(".jsonl"):
        raise ConfigError("bad_name", f"{out}: cases are written as JSONL, so give it a name that ends in .jsonl")
    if bundle is None or not bundle.has("measure" if failures else "observe"):
        raise RunIncomplete("no_bundle", f"run {summary.run_id} is {summary.status}, and has no such cases")
    records, warnings = bundle.records("cases", "observe", "measure", "labelled"), []
    rows, written, without_input = _rows(records), 0, 0
    if failures:
        scores = Scores(bundle.spec(), records)
        failed, missing = troubled_cases(scores, "failure"), troubled_cases(scores, "missing")
        rows = compress(rows, failed)
        if left_out := int((missing & ~failed).sum()):
            warnings.append(f"Left out: {count(left_out, 'missing case')}. A missing case is no failure.")
    try:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        with open(out, "x", encoding="utf-8") as file:
            for row in rows:
                file.write(dumps(row) + "\n")
                written += 1
                without_input += row.get("input") in (None, {"trace_id": row["id"]})
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write {out}: {error.strerror}. Name another file.") from None
    if without_input:
        warnings.append(f"No input was recorded for {count(without_input, 'case')}: fill those in, or delete them.")
    return {"run_id": summary.run_id, "file": out, "cases": written, "warnings": warnings}


def _rows(records: Records) -> Iterator[dict[str, Any]]:
    """Yield each case as a row of a dataset, with the output of its first replicate under `earlier_output`.

    That output helps whoever writes the expected value, and no suite reads it by default.
    """
    cases, observed = records["cases"], records["observe"]
    outputs = islice(observed.rows("output"), 0, None, len(observed) // len(cases))
    for (case_id, group_id, *texts), output in zip(
        cases.rows("case_id", "group_id", "input", "expected", "metadata"), outputs
    ):
        named = zip(("input", "expected", "metadata", "earlier_output"), (*texts, *output))
        row = {"id": case_id} | {name: loads(text) for name, text in named if text is not None}
        yield row | ({"group_id": group_id} if group_id else {})


def html_report(reference: str, *, store: str | None = None) -> tuple[str, bytes]:
    """Return the run's id and its HTML report."""
    from sevenlink.report.html.page import page

    opened = Store(store)
    summary, bundle = open_run(opened, reference)
    if bundle is None:
        return summary.run_id, page(summary, Spec(), {}, {}, [])
    trend = with_signoffs(opened, bundle.document("trend"))
    later, baseline = later_decisions([summary.run_id], store=store), None
    with suppress(SevenlinkError):  # the baseline's records may be damaged
        theirs = stored_baseline(summary, store=store)
        if theirs and not isinstance(bundle, Withheld):
            baseline = theirs.records("cases", "observe", "transcript") or None
    provenance = bundle.statement()["predicate"]
    html = page(summary, bundle.spec(), bundle.records(), provenance, trend, later=later, baseline=baseline)
    return summary.run_id, html


def export_runs(
    file: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    all_kinds: bool = False,
    limit: int | None = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Write the stored runs to a Parquet or CSV file, with a row per run, metric and slice.

    A run without metrics has one row. Runs are selected as in `list_runs`. Return the file's name and the numbers of
    runs and rows.
    """
    folder, name = os.path.split(file)
    if not name.lower().endswith((".parquet", ".csv")):
        raise ConfigError("bad_name", f"{file}: give the table a name that ends in .parquet or .csv")
    opened = Store(store)
    entries = listed_entries(opened, suite, variant, all_kinds=all_kinds)[: limit or None]
    with ThreadPoolExecutor(1 if opened.is_local else 16) as pool:
        rows = [row for of_run in pool.map(partial(_metric_rows, opened), entries) for row in of_run]
    try:
        Folder(folder or ".").write(name, _csv(rows) if name.lower().endswith(".csv") else _parquet(rows))
    except EvidenceError as error:
        raise ConfigError("cannot_write", error.message) from None
    return {"file": file, "runs": len(entries), "rows": len(rows)}


def _metric_rows(store: Store, entry: register.Entry) -> list[dict[str, Any]]:
    try:
        summary = register.read(store, entry)["summary"]
    except EvidenceError as error:
        if error.reason != "damaged":
            raise
        summary = {"run_id": entry.id, "suite": entry.suite, "kind": entry.kind}
    run = {name: summary.get(name) for name in _OF_RUN} | {"started_at": timestamp(stamped(entry.stamp))}
    metrics = [each | {"metric": each["id"]} for each in summary.get("metrics", ())] or [{}]
    return [run | {name: metric.get(name) for name in _OF_METRIC} for metric in metrics]


def _csv(rows: list[dict[str, Any]]) -> bytes:
    return "".join(f"{line}\n" for line in spreadsheet_lines(_COLUMNS.names, rows)).encode()


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    timed, sink = [row | {"started_at": datetime.fromisoformat(row["started_at"])} for row in rows], BytesIO()
    pq.write_table(pa.Table.from_pylist(timed, _COLUMNS), sink)
    return sink.getvalue()
