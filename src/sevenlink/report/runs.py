"""The list of a store's runs, and a run's sign-off, as lines for a terminal."""

from typing import TYPE_CHECKING, Any

from sevenlink.core.values import titled
from sevenlink.report.commits import commit_cell, filled_columns, stopped_notes, version_cell
from sevenlink.report.text import wrap

if TYPE_CHECKING:
    from sevenlink.summary import Summary


def listing_lines(rows: list[dict[str, Any]], total: int, store_url: str) -> list[str]:
    if not rows:
        return [f"There are no runs in {store_url}."]
    cells = [
        [
            row["run_id"],
            (row["started_at"] or "")[:16].replace("T", " "),
            row["status"] or row["reason"],
            row["action"] or "-",
            version_cell(row["system_version"]),
            commit_cell(row["commit"], row["dirty"]),
            titled(row["suite"], row["variant"]) + (f" ({row['kind']})" if row["kind"] not in ("run", None) else ""),
        ]
        for row in rows
    ]
    more = [f"{total - len(rows):,} older ones are not shown; see --limit."] if total > len(rows) else []
    notes = [*stopped_notes(rows), *more]
    return filled_columns([["run", "started (UTC)", "status", "action", "version", "commit", "suite"], *cells]) + notes


def signoff_lines(summary: "Summary") -> list[str]:
    given = summary.signoffs[-1]
    signed = f"signed with the key {given['key_id']:.16}" if given["key_id"] else "unsigned"
    text = (
        f"Run {summary.run_id} of {summary.title} is signed off by {given['by']} ({signed}). "
        f"Its policy gave {given['action_before']}; `gate` gives {summary.action}, with the same decisions."
    )
    notes = [line for warning in summary.warnings for line in wrap(warning, "Note: ")]
    return [*wrap(text), *notes]
