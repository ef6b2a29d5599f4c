"""Write the metrics of a store's runs as one table, from the register alone."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.core.values import timestamp
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.report.text.evidence import spreadsheet_lines
from sevenlink.store import register
from sevenlink.store.objects import Folder, Store, slug, stamped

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
    **dict.fromkeys(("total", "eligible", "observed", "missing"), _count),
}
_COLUMNS = pa.schema(_OF_RUN | _OF_METRIC)


def export_runs(
    file: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    all_kinds: bool = False,
    limit: int | None = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Write a Parquet or CSV table with a row per run, metric and slice. A run without metrics has one row."""
    folder, name = os.path.split(file)
    if not name.lower().endswith((".parquet", ".csv")):
        raise ConfigError("bad_name", f"{file}: give the table a name that ends in .parquet or .csv")
    opened = Store(store)
    entries = [each for each in register.entries(opened, suite, None) if all_kinds or each.kind in register.PRIMARY]
    entries = [each for each in entries if variant is None or each.variant == slug(variant)][: limit or None]
    with ThreadPoolExecutor(1 if opened.is_local else 16) as pool:
        rows = [row for of_run in pool.map(partial(_rows, opened), entries) for row in of_run]
    try:
        Folder(folder or ".").write(name, _csv(rows) if name.lower().endswith(".csv") else _parquet(rows))
    except EvidenceError as error:
        raise ConfigError("cannot_write", error.message) from None
    return {"file": file, "runs": len(entries), "rows": len(rows)}


def _rows(store: Store, entry: register.Entry) -> list[dict[str, Any]]:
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
