"""Write a run's cases as a dataset."""

from collections.abc import Iterator
from itertools import compress, islice
from pathlib import Path
from typing import Any

from sevenlink.analysis.scores import Scores
from sevenlink.api.stored_runs import open_run
from sevenlink.core.values import count, dumps, loads
from sevenlink.errors import ConfigError, RunIncomplete
from sevenlink.evidence.browse import troubled_cases
from sevenlink.records.record import Records
from sevenlink.store.objects import Store


def export_cases(reference: str, out: str, *, store: str | None = None, failures: bool = False) -> dict[str, Any]:
    summary, bundle = open_run(Store(store), reference)
    if not out.lower().endswith(".jsonl"):
        raise ConfigError("bad_name", f"{out}: cases are written as JSONL, so give it a name that ends in .jsonl")
    if bundle is None or not bundle.has("measure" if failures else "observe"):
        raise RunIncomplete("no_bundle", f"run {summary.run_id} is {summary.status}, and has no such cases")
    records, warnings = {name: bundle.record(name) for name in ("cases", "observe", "measure") if bundle.has(name)}, []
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
                written, without_input = (
                    written + 1,
                    without_input + (row.get("input") in (None, {"trace_id": row["id"]})),
                )
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write {out}: {error.strerror}. Name another file.") from None
    if without_input:
        warnings.append(f"No input was recorded for {count(without_input, 'case')}: fill those in, or delete them.")
    return {"run_id": summary.run_id, "file": out, "cases": written, "warnings": warnings}


def _rows(records: Records) -> Iterator[dict[str, Any]]:
    """The run's output is there to help whoever writes the expected value. No suite reads it unasked."""
    cases, observed = records["cases"], records["observe"]
    outputs = islice(observed.rows("output"), 0, None, len(observed) // len(cases))
    for (case_id, group_id, *texts), output in zip(
        cases.rows("case_id", "group_id", "input", "expected", "metadata"), outputs
    ):
        named = zip(("input", "expected", "metadata", "earlier_output"), (*texts, *output))
        row = {"id": case_id} | {name: loads(text) for name, text in named if text is not None}
        yield row | ({"group_id": group_id} if group_id else {})
