"""Renders a diagnosis for an 80-column terminal.

It is either the diagnosis that every run stores, or the result of `sevenlink diagnose` with an intervention.
"""

import shlex
from collections.abc import Iterator, Sequence

from sevenlink.core.values import count
from sevenlink.report import words
from sevenlink.report.text.listings import stopped_notes
from sevenlink.report.text.screen import columns, fit, note_lines, wrap
from sevenlink.report.text.summary import account_lines, pattern_lines
from sevenlink.summary import Factor, MetricResult, Summary
from sevenlink.vocabulary import COUNTS, Status

_INDENT = " " * 9
_TITLES = {
    "failure": "Factors",
    "transcript": "In the transcripts of failed cases",
    "missing": "Counted apart",
    "unstable": "Across replicates",
    "slice": "Failures by slice",
}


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
            yield from (line for detail in each.details for line in wrap(detail, _INDENT))
            if each.case_ids:
                yield fit(
                    f"{_INDENT}cases: {', '.join(each.case_ids)}{', ...' if each.count > len(each.case_ids) else ''}"
                )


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
