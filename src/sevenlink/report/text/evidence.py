"""Renders verifications, audits, exports and removals of evidence for a terminal, and audits as CSV."""

import csv
import io
import re
from collections import Counter
from typing import TYPE_CHECKING, Any

from sevenlink.core.display import clip, count, first_few, printable, titled, to_the_minute
from sevenlink.core.values import STARTS_LIKE_A_FORMULA
from sevenlink.report.text.listings import commit_cell, filled_columns, stopped_notes, version_cell
from sevenlink.report.text.screen import columns, wrap
from sevenlink.report.words import signoff

if TYPE_CHECKING:
    from sevenlink.evidence.verification import Audit, Verification


_CSV = (
    *("run_id", "suite", "kind", "started_at", "result", "reason", "message", "status", "action", "signature"),
    *("key_id", "signed_off_by", "signoff_reason", "not_recomputed", "notes", "bundle", "bundle_sha256"),
    *("system_version", "commit", "dirty", "policy_sha256", "findings", "variant", "stopped_early"),
    "rounds",
)
_SHOWN_VALUES = 20
# Matches text that a spreadsheet would run as a formula or turn into a number, such as the run id 123456e78901.
_NOT_TEXT = re.compile(rf"{STARTS_LIKE_A_FORMULA}|\d+(e\d+)?$", re.IGNORECASE)
_SIGNATURES = {
    "valid": "valid, by the key {key_id:.16}",
    "unchecked": "NOT CHECKED; it claims the key {key_id:.16}. Give --public-key.",
    "unsigned": "none, so nothing shows who made this bundle",
}

_REMOVED_PARTS = {"expired": "bundle", "withheld": "content"}


def verification_lines(row: "Verification") -> list[str]:
    if row.result not in ("verified", "withheld"):
        return [f"NOT VERIFIED ({row.result})", row.message or ""]
    said = f"it is {row.status}" + (f", and its policy gave {row.action}" if row.action else "")
    what = f"{titled(row.suite or '', row.variant)} {row.kind} {row.run_id or row.system_version}"
    return [
        *wrap(f"{what}: the evidence holds; {said}.", "VERIFIED  "),
        *stopped_notes([dict(row)]),
        "",
        *wrap("; ".join(row.recomputed) or "nothing", "Recomputed:      "),
        *wrap("; ".join(row.not_recomputed) or "nothing", "Not recomputed:  "),
        *withheld_lines(row.withheld, row.slice_values),
        *wrap(_SIGNATURES[row.signature or "unsigned"].format(key_id=row.key_id), "Signature:       "),
        *(line for each in row.signoffs for line in wrap(signoff(each), "Signed off by:   ")),
        *(wrap(_removal(row.tombstone), "Removed:         ") if row.tombstone else ()),
        *(line for note in row.notes for line in wrap(note, "Note:            ")),
        f"Bundle:          {row.bundle}",
    ]


def withheld_lines(withheld: list[str], slice_values: dict[str, list[str]]) -> list[str]:
    if not withheld:
        return []
    remain = [f"{path}: {_first_values(values)}" for path, values in slice_values.items()]
    return [*wrap("; ".join(withheld), "Withheld:        "), *wrap("; ".join(remain) or "none", "Slice values:    ")]


def _first_values(values: list[str]) -> str:
    return first_few([clip(each, 40) for each in values], _SHOWN_VALUES)


def _removal(tombstone: dict[str, Any]) -> str:
    by = f" by {tombstone['by']}" if tombstone["by"] else ""
    why = f": {tombstone['reason']}" if tombstone["reason"] else ""
    return f"`{tombstone['command']}` on {tombstone['at'][:10]}{by} (signature {tombstone['signature']}){why}"


def _release_lines(audit: "Audit") -> list[str]:
    if not audit.decisions:
        return wrap(
            f"No run of version {audit.system_version} was decided on rules and has evidence that holds.", "NOT GATED  "
        )
    lines = [f"GATED  version {audit.system_version}"]
    for row in audit.decisions:
        signed = f"{row.signature}, key {row.key_id[:16]}" if row.key_id else row.signature or "removed with the bundle"
        policy = " ".join(filter(None, ["policy", (row.policy_sha256 or "")[:12], f"({', '.join(row.rules)})"]))
        who = titled(row.suite or "", row.variant)
        people = "".join(f"; signed off by {each['by']}" for each in row.signoffs)
        lines += wrap(f"{who} gave {row.action} under {policy}; signature {signed}{people}", f"  {row.run_id}: ")
    return lines


def _outcome(row: "Verification") -> str:
    return (row.action or row.status or "-") + ("*" if row.signoffs else "")


def _explanation(row: "Verification") -> str:
    message, bundle = row.message or "", row.bundle or ""
    return message.removeprefix(bundle).lstrip("/: ") if message.startswith(bundle) else message


def audit_lines(audit: "Audit") -> list[str]:
    """Return an audit of a store's evidence as terminal lines: a table of runs, notes, problems and then totals.

    The audit of one system version also says whether that version went through the release gate.
    """
    if not audit.rows:
        nothing = [f"{audit.store} has no run in that period."]
        return nothing if audit.system_version is None else [*_finding_lines(audit), *_release_lines(audit)]
    table = [
        [
            row.run_id or "-",
            to_the_minute(row.started_at or "-"),
            row.result,
            _outcome(row),
            row.signature or "-",
            clip(row.suite or "-", 15),
            version_cell(row.system_version),
            commit_cell(row.commit, row.dirty),
            row.variant or "-",
        ]
        for row in audit.rows
    ]
    header = ["run", "started (UTC)", "evidence", "outcome", "signature", "suite", "version", "commit", "variant"]
    lines = [*filled_columns([header, *table]), "", *stopped_notes(map(dict, audit.rows))]
    for row in audit.rows:
        lines += [line for each in row.signoffs for line in wrap(signoff(each), f"* {row.run_id} signed off by ", "  ")]
        lines += [line for note in row.notes for line in wrap(note, f"Note on {row.run_id or 'the release'}: ", "  ")]
    removals = Counter(_removal(row.tombstone) for row in audit.rows if row.tombstone)
    lines += [
        line for text, runs in removals.items() for line in wrap(text, f"Removed from {count(runs, 'run')}: ", "  ")
    ]
    lines += _finding_lines(audit)
    for row in audit.problems:
        lines += [f"{row.result.upper()}  {row.bundle}", *wrap(_explanation(row), "  ")]
    unchecked = sum(row.signature == "unchecked" for row in audit.rows)
    if unchecked:
        lines.append(f"Not checked without --public-key: {count(unchecked, 'signature')}.")
    return [*lines, *(_release_lines(audit) if audit.system_version is not None else ()), tally(audit)]


def _finding_lines(audit: "Audit") -> list[str]:
    return [line for each in audit.findings for line in wrap(each.message, f"FINDING {each.kind}: ", "  ")]


def tally(audit: "Audit") -> str:
    found = ", ".join(f"{number:,} {result}" for result, number in audit.counts.items())
    findings = f" {count(len(audit.findings), 'finding')}." if audit.findings else ""
    releases = sum(row.kind == "release" for row in audit.rows)
    checked = count(len(audit.rows) - releases, "run") + " and the release" * releases
    return f"{checked}{': ' if found else ''}{found}.{findings}"


def _as_text(value: object) -> str:
    return "; ".join(value) if isinstance(value, list) else str(value or "")


def _cell(value: str) -> str:
    text = printable(value)
    return "'" + text if _NOT_TEXT.match(text) else text


def spreadsheet_lines(names: list[str], rows: list[dict[str, Any]]) -> list[str]:
    """Return rows as lines of CSV, after a header of the column `names`.

    Numbers are left unquoted. Text gets a leading apostrophe if a spreadsheet would run it as a formula or read it as a
    number.
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(row[name]) if isinstance(row[name], str) else row[name] for name in names] for row in rows)
    return text.getvalue().split("\n")[:-1]


def csv_lines(audit: "Audit") -> list[str]:
    """Return an audit as lines of CSV: a header, a row per run, and a row per finding about a run that is not listed.

    Every cell is quoted, so that even a spreadsheet that splits at semicolons cannot take part of one for a formula.
    """
    rows: list[dict[str, Any]] = []
    for row in audit.rows:
        fields = row.model_dump() | {
            "findings": [each.kind for each in audit.findings if each.run_id == row.run_id],
            "stopped_early": row.stopped_early and "{cases} of {of}".format(**row.stopped_early),
            "signed_off_by": [each["by"] for each in row.signoffs],
            "signoff_reason": [each["reason"] for each in row.signoffs],
        }
        rows.append(fields)
    listed = {row.run_id for row in audit.rows}
    for gone in (each for each in audit.findings if each.run_id not in listed):
        rows.append({"run_id": gone.run_id, "result": "absent", "message": gone.message, "findings": gone.kind})
    return spreadsheet_lines(list(_CSV), [{name: _as_text(row.get(name)) for name in _CSV} for row in rows])


# Exports and removals.


def export_lines(exported: dict[str, Any]) -> list[str]:
    what = "with all its inputs and outputs" if exported["content"] else "without content"
    return [
        f"Exported run {exported['run_id']}, {what}, to {exported['out']}",
        *withheld_lines(exported["withheld"], exported["slice_values"]),
    ]


def removal_lines(removal: dict[str, Any], notes: list[str], steps: list[str]) -> list[str]:
    runs, others = removal["runs"], removal["other_files"]
    table = [
        [
            run["run_id"],
            to_the_minute(run["started_at"]),
            _REMOVED_PARTS[run["removed"]],
            clip(run["suite"], 30),
        ]
        for run in runs
    ]
    lines = [*columns([["run", "started (UTC)", "removes", "suite"], *table]), ""] if runs else []
    lines += [line for each in removal["kept"] for line in wrap(f"{each['reason']}.", f"Kept {each['run_id']}: ", "  ")]
    for label, texts in (("Note: ", notes), ("Next: ", steps), ("NOT ERASED: ", removal["unresolved"])):
        lines += [line for text in texts for line in wrap(text, label, "  ")]
    if not (runs or others):
        return [*lines, "There is nothing to remove."]
    parts = [f"{sum(run['bytes'] for run in runs) / 1e6:,.1f} MB of {count(len(runs), 'run')}"]
    parts += [f"{count(number, 'file')} in {folder}/" for folder, number in others.items()]
    said = ", ".join(parts)
    return [*lines, *wrap(f"Would remove {said}. Add --yes to do it." if removal["dry_run"] else f"Removed {said}.")]
