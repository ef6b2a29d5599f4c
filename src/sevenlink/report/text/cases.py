"""Renders cases for a terminal: their rows, their transcripts, and what a diagnosis found in the failed ones.

It is either the diagnosis that every run stores, or the result of `sevenlink diagnose` with an intervention.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from sevenlink.core.display import clip, count
from sevenlink.core.transcript import Faults, Transcript, faults_in, steps
from sevenlink.core.values import as_text
from sevenlink.report import words
from sevenlink.report.text.listings import stopped_notes
from sevenlink.report.text.screen import columns, fit, note_lines, wrap
from sevenlink.report.text.summary import account_lines, pattern_lines
from sevenlink.summary import Factor, MetricResult, Summary
from sevenlink.vocabulary import COUNTS, Status

_INDENT = 12
# The most characters that are shown of one value.
_SHOWN = 1500

_DETAIL_INDENT = " " * 9
_TITLES = {
    "failure": "Factors",
    "transcript": "In the transcripts of failed cases",
    "missing": "Counted apart",
    "unstable": "Across replicates",
    "slice": "Failures by slice",
}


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


def diagnosis_lines(summary: Summary, criteria: Sequence[str] = (), testable: Sequence[str] = ()) -> list[str]:
    """Return a diagnosis, which groups failed cases by what they have in common, as terminal lines.

    The other arguments apply only to the summary of an ordinary run. `criteria` are the criteria to show. If one that
    has failures is in `testable`, the lines end by suggesting `diagnose --intervention gold-context` for it.
    """
    if summary.kind != "diagnosis":
        return list(_stored(summary, criteria, testable))
    lines = [f"{summary.suite}  diagnosis {summary.run_id} of run {summary.parent}  {summary.status}", ""]
    lines += wrap(summary.headline or "The diagnosis has not finished.")
    if summary.status == Status.COMPLETE:
        lines += [*_factors(summary.factors), *_recovery(summary), "", *_assumptions(summary)]
    else:
        lines.append("There are no factors.")
    lines += [line for step in summary.recommendation for line in _next(step.text)]
    lines += note_lines(summary.warnings)
    return [*lines, "", *account_lines(summary)]


def _stored(summary: Summary, criteria: Sequence[str], testable: Sequence[str]) -> Iterator[str]:
    yield f"{summary.suite}  stored diagnosis of {summary.kind} {summary.run_id}"
    yield from stopped_notes([summary.model_dump(include={"run_id", "stopped_early", "rounds"})])
    for name in criteria:
        factors = [each for each in summary.factors if each.criterion == name]
        yield ""
        yield f"{name}: {count(sum(each.count for each in factors if each.kind == 'failure'), 'case')} failed"
        yield from filter(None, _factors(factors))
        patterns = [each for each in (*summary.patterns, *summary.in_no_pattern) if each.criterion == name]
        yield from pattern_lines(summary, patterns)
    if summary.changes:
        yield from ("", *wrap(words.what_changed(summary, 50), "Changed: "))
    yield ""
    yield from _assumptions(summary)
    failing = [each.criterion for each in summary.factors if each.kind == "failure" and each.criterion in criteria]
    failing = [name for name in failing if name in testable]
    if failing:
        flags = f"--criterion {shlex.quote(failing[0] or '')} --intervention gold-context"
        yield from _next(f"Tell retrieval from generation: sevenlink diagnose {summary.run_id} {flags}")


def _factors(factors: list[Factor]) -> Iterator[str]:
    for kind, title in _TITLES.items():
        shown = [each for each in factors if each.kind == kind]
        if not shown:
            continue
        yield from ("", title)
        for each in shown:
            basis = f"  ({words.BASES[each.basis]})" if each.basis else ""
            yield fit(f"{each.count:>7,}  {each.factor}{basis}")
            yield from (line for detail in each.details for line in wrap(detail, _DETAIL_INDENT))
            if each.case_ids:
                more = ", ..." if each.count > len(each.case_ids) else ""
                yield fit(f"{_DETAIL_INDENT}cases: {', '.join(each.case_ids)}{more}")


def _recovery(summary: Summary) -> Iterator[str]:
    if not summary.comparisons:
        return

    def row(name: str, result: MetricResult) -> list[str]:
        return [name, words.figures(result), words.slashed_counts(result)]

    (recovery,) = summary.comparisons
    head = ["", f"passes [{words.level(summary)}]", "/".join(COUNTS)]
    yield from ("", "Recovery against the control, paired, for the selected cases only")
    yield from columns([head, *(row(each.id, each) for each in summary.metrics), row("recovery", recovery)])
    clusters = f" There are {count(recovery.units or 0, 'cluster')}." if recovery.unit == "cluster" else ""
    yield from wrap((recovery.note or "") + clusters, "  ")


def _assumptions(summary: Summary) -> Iterator[str]:
    if summary.assumptions:
        yield "Assumptions"
    yield from (line for text in summary.assumptions for line in wrap(text, "  - "))


def _next(text: str) -> list[str]:
    """Return a piece of advice as wrapped lines that start with "Next:".

    Everything from the first `sevenlink` command onwards gets a line of its own, however long, so that it can be
    copied.
    """
    advice, program, arguments = text.partition(" sevenlink ")
    return wrap(advice, "Next: ") + ([f"     {program}{arguments}"] if program else [])
