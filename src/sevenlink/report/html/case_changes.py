"""Renders the cases that broke, were fixed or are flaky on both sides, each with its passes out of its rounds."""

from collections.abc import Callable

from sevenlink.core.values import count
from sevenlink.records.record import Records
from sevenlink.report import words
from sevenlink.report.html.markup import KB, Child, Html, el, fitting, left_out, listed, name
from sevenlink.summary import CaseChange, Summary

_OPEN = 20  # a longer list starts folded


def case_changes(summary: Summary, records: Records, link: Callable[[str], str | None]) -> Child:
    """Render a table for each list. The summary has only the start of each, so the record serves where there is one."""
    record = records.get("case_changes")
    lists = words.case_lists(summary.case_changes if record is None else [CaseChange(**row) for row in record.dicts()])

    def row(change: CaseChange) -> Html:
        cells = (el("td", passes) for passes in words.passes_of_rounds(change))
        return el("tr", el("th", el("a", name(change.case_id), href=link(change.case_id)), scope="row"), cells)

    def table(title: str, changes: list[CaseChange]) -> Html:
        rows, total = fitting(map(row, changes), 20 * KB), changes[0].count
        head = el("tr", el("th", "Case"), el("th", "Passes in this run"), el("th", "Passes in the baseline"))
        return el(
            "details",
            el("summary", name(changes[0].criterion), f": {title}", el("span.quiet", f" {count(total, 'case')}")),
            el("table", el("thead", head), el("tbody", rows)),
            left_out(total - len(rows), "cases"),
            open="" if total <= _OPEN else None,
        )

    return listed((table(*each) for each in lists), len(lists), "lists of cases", 150 * KB)
