"""Renders single cases for a terminal: their rows in a record, their transcripts, and the cases of `sevenlink try`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from sevenlink.core.transcript import Faults, Transcript, faults_in, steps
from sevenlink.core.values import as_text, clip, count
from sevenlink.report.text.screen import note_lines, wrap

_INDENT = 12
# The most characters that are shown of one value.
_SHOWN = 1500


def record_lines(rows: list[dict[str, Any]], total: int = 0, width: int | None = 200) -> list[str]:
    """Return the rows of a record as terminal lines, with a paragraph per row and a line per column that is not None.

    Values are cut to `width` characters, unless that is None. If `total` exceeds the number of rows, a last line says
    how many of them are shown.
    """
    lines: list[str] = []
    for row in rows:
        for name, value in row.items():
            if value is not None:
                text = str(value) if isinstance(value, datetime) else as_text(value)
                lines.append(f"{name:<14} {clip(text, width) if width else text}")
        lines.append("")
    return [*lines, f"{len(rows):,} of {total:,} are shown; see --limit."] if total > len(rows) else lines[:-1]


def transcript_lines(transcript: Transcript, faults: Faults, *, is_whole: bool = False) -> Iterator[str]:
    for kind, label, text, wrong, _ in steps(transcript, faults):
        if kind == "system" and not is_whole and (len(text) > 64 or "\n" in text):
            text = f"{clip(' '.join(text.split()), 40)} ({len(text):,} characters; see --json)"
        first, *rest = text.splitlines() or [""]
        yield f"{'>>' if wrong else '':<3}{label:<11} {first}"
        yield from (f"{'':<15}{line}" for line in rest)
        yield from (f">> {'at fault':<11} {each}" for each in wrong)


def case_transcript_lines(case: Mapping[str, Any]) -> Iterator[str]:
    """Yield the transcript of each replicate as terminal lines, for a case returned by `api.case_details`."""
    for row in case.get("transcript", ()):
        if row["messages"]:
            faults = faults_in(score for score in case["measure"] if score["replicate"] == row["replicate"])
            yield from ("", f"Transcript of replicate {row['replicate']}", *transcript_lines(row["messages"], faults))


def tried_lines(found: dict[str, Any]) -> list[str]:
    rows = found["cases"]
    cases = sum(row["replicate"] == 0 for row in rows)
    lines = [f"{found['suite']}  trying {cases:,} of {count(found['of'], 'case')}"]
    number = 0
    for row in rows:
        number += row["replicate"] == 0
        lines += ["", *_case(row, row.get("case_id", f"case {number}"))]
    lines += ["", *(_tally(found) if rows else ["No case failed in that run."])]
    lines += note_lines(found["warnings"])
    return lines + (wrap(found["message"], "Stopped: ") if found["message"] else [])


def _case(row: dict[str, Any], name: str) -> Iterator[str]:
    last = row["previous"]
    since = last and ("the last try" if last["from"] == "try" else f"run {last['from']}")
    about = [
        f"replicate {row['replicate']}" if row["replicate"] else None,
        "no earlier output" if last is None else f"changed since {since}" if row["changed"] else f"same as in {since}",
        "from the cache" if row["reused"] else None,
    ]
    yield f"{name}  ({', '.join(filter(None, about))})"
    if "input" in row:
        yield from _value("input", row["input"])
        for message in row["prompt"] or ():
            yield from _value("prompt", f"[{message['role']}] {as_text(message.get('content'))}")
        if row["expected"] is not None:
            yield from _value("expected", row["expected"])
        yield from _value("error", row["error"]) if row["error_kind"] else _value("output", row["output"])
        if row["changed"]:
            yield from _value("was", last["output"])
    earlier = {each["criterion"]: _tried_verdict(each) for each in last["verdicts"]} if last else {}
    for each in row["verdicts"]:
        verdict = _tried_verdict(each)
        was = f" (was {earlier[each['criterion']]})" if earlier.get(each["criterion"], verdict) != verdict else ""
        why = f": {each['reason']}" if each.get("reason") and not row["error_kind"] else ""
        yield from _value(verdict, f"{each['criterion']}{was}{why}")


def _tried_verdict(verdict: dict[str, Any]) -> str:
    is_number = verdict["score"] is not None and verdict["score"] != verdict["passed"]
    return f"{verdict['verdict']} {verdict['score']:.4g}" if is_number else str(verdict["verdict"])


def _value(label: str, value: Any) -> Iterator[str]:
    """Yield a value as indented lines, with the label before the first. The middle of a very long value is cut out.

    The value's line breaks are kept, since they are part of what the user is editing.
    """
    text = as_text(value)
    if len(text) > _SHOWN:
        half = _SHOWN // 2
        text = f"{text[:half]}\n[{len(text) - _SHOWN:,} more characters; --json has them]\n{text[-half:]}"
    for number, line in enumerate(text.split("\n")):
        yield f"  {'' if number else label}".ljust(_INDENT - 1) + f" {line}".rstrip()


def _tally(found: dict[str, Any]) -> Iterator[str]:
    rows = found["cases"]
    for place, first in enumerate(rows[0]["verdicts"]):
        verdicts = Counter(row["verdicts"][place]["verdict"] for row in rows)
        yield from wrap(
            ", ".join(f"{times:,} {verdict}" for verdict, times in verdicts.most_common()), f"{first['criterion']}: "
        )
    calls = "; ".join(
        f"{party} " + ", ".join(f"{number:,} {how}" for how, number in each.items())
        for party, each in found["calls"].items()
    )
    yield f"{count(sum(bool(row['changed']) for row in rows), 'output')} changed. Nothing was decided."
    yield from wrap(calls, "Calls: ")
