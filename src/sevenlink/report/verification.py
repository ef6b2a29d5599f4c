"""Verifications as lines for a terminal, and as CSV."""

import csv
import io
import re
from typing import TYPE_CHECKING

from sevenlink.core.values import clip, count, printable
from sevenlink.report.commits import commit_cell, filled_columns, version_cell
from sevenlink.report.text import wrap
from sevenlink.report.words import signoff

if TYPE_CHECKING:
    from sevenlink.evidence.verification import Audit, Verification

_CSV = (
    *("run_id", "suite", "kind", "started_at", "result", "reason", "message", "status", "action", "signature"),
    *("key_id", "signed_off_by", "signoff_reason", "not_recomputed", "notes", "bundle", "bundle_sha256"),
    *("system_version", "commit", "dirty"),
)
# What a spreadsheet would run as a formula, or turn into a number: a run id such as 123456e78901.
_NOT_TEXT = re.compile(r"\s*[=+\-@＝＋－＠']|\d+(e\d+)?$", re.IGNORECASE)
_SIGNATURES = {
    "valid": "valid, by the key {key_id:.16}",
    "unchecked": "NOT CHECKED; it claims the key {key_id:.16}. Give --public-key.",
    "unsigned": "none, so nothing shows who made this bundle",
}


def verification_lines(row: "Verification") -> list[str]:
    if row.result != "verified":
        return [f"NOT VERIFIED ({row.result})", row.message or ""]
    said = f"it is {row.status}" + (f", and its policy gave {row.action}" if row.action else "")
    return [
        *wrap(f"{row.suite} {row.kind} {row.run_id}: the evidence holds; {said}.", "VERIFIED  "),
        "",
        *wrap("; ".join(row.recomputed) or "nothing", "Recomputed:      "),
        *wrap("; ".join(row.not_recomputed) or "nothing", "Not recomputed:  "),
        *wrap(_SIGNATURES[row.signature or "unsigned"].format(key_id=row.key_id), "Signature:       "),
        *(line for each in row.signoffs for line in wrap(signoff(each), "Signed off by:   ")),
        *(line for note in row.notes for line in wrap(note, "Note:            ")),
        f"Bundle:          {row.bundle}",
    ]


def _outcome(row: "Verification") -> str:
    return (row.action or row.status or "-") + ("*" if row.signoffs else "")


def _explanation(row: "Verification") -> str:
    return (row.message or "").removeprefix(row.bundle or "").lstrip("/: ")


def audit_lines(audit: "Audit") -> list[str]:
    """What needs attention comes last, where it is seen."""
    if not audit.rows:
        return [f"{audit.store} has no run in that period."]
    table = [
        [
            row.run_id or "-",
            (row.started_at or "-")[:16].replace("T", " "),
            row.result,
            _outcome(row),
            row.signature or "-",
            clip(row.suite or "-", 15),
            version_cell(row.system_version),
            commit_cell(row.commit, row.dirty),
        ]
        for row in audit.rows
    ]
    header = ["run", "started (UTC)", "evidence", "outcome", "signature", "suite", "version", "commit"]
    lines = [*filled_columns([header, *table]), ""]
    for row in audit.rows:
        lines += [line for each in row.signoffs for line in wrap(signoff(each), f"* {row.run_id} signed off by ", "  ")]
        lines += [line for note in row.notes for line in wrap(note, f"Note on {row.run_id}: ", "  ")]
    for row in audit.problems:
        lines += [f"{row.result.upper()}  {row.bundle}", *wrap(_explanation(row), "  ")]
    if unchecked := sum(row.signature == "unchecked" for row in audit.rows):
        lines.append(f"Not checked without --public-key: {count(unchecked, 'signature')}.")
    return [*lines, tally(audit)]


def tally(audit: "Audit") -> str:
    found = ", ".join(f"{number:,} {result}" for result, number in audit.counts.items())
    return f"{count(len(audit.rows), 'run')}{': ' if found else ''}{found}."


def _cell(value: object) -> str:
    text = printable("; ".join(value) if isinstance(value, list) else str(value or ""))
    return "'" + text if _NOT_TEXT.match(text) else text


def csv_lines(audit: "Audit") -> list[str]:
    """Every cell is quoted, so that a spreadsheet which splits at semicolons finds no formula either."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(_CSV)
    for row in audit.rows:
        fields = row.model_dump() | {
            "signed_off_by": [each["by"] for each in row.signoffs],
            "signoff_reason": [each["reason"] for each in row.signoffs],
        }
        writer.writerow(_cell(fields[name]) for name in _CSV)
    return text.getvalue().split("\n")[:-1]
