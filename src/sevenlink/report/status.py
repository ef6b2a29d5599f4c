"""How each suite stands, as lines for a terminal."""

from typing import Any

from sevenlink.core.values import clip, timespan
from sevenlink.report.commits import stopped_notes
from sevenlink.report.text import columns, wrap
from sevenlink.vocabulary import Status


def status_lines(found: dict[str, Any]) -> list[str]:
    rows = found["suites"]
    texts = [*filter(None, map(_trouble, rows)), *stopped_notes(rows), *found["warnings"]]
    notes = [line for text in texts for line in wrap(text)]
    if not rows:
        return [f"There are no runs in {found['store']}.", *notes]
    table = columns([["suite", "outcome", "age", "version", "next due (UTC)"], *map(_cells, rows)])
    return [*table, "", *notes] if notes else table


def _cells(row: dict[str, Any]) -> list[str]:
    due = (row["next_due"] or "-")[:16].replace("T", " ")
    return [
        clip(row["suite"], 22),
        row["action"] or row["status"] or "-",
        "-" if row["age_s"] is None else timespan(row["age_s"]),
        clip(row["system_version"] or "-", 12),
        f"{due} OVERDUE" if row["overdue"] else due,
    ]


def _trouble(row: dict[str, Any]) -> str | None:
    if row["status"] not in (None, Status.COMPLETE, Status.RUNNING):
        advice = f" See: sevenlink inspect {row['run_id']}" if row["run_id"] else " It left no run in the store."
        return f"{row['suite']}: the last attempt did not complete ({row['reason']}).{advice}"
    if row["overdue"]:
        return f"{row['suite']}: a run is overdue. Check that a worker, or `serve`, is running."
    return None
