"""The viewer's pages for cases: a run's filtered list of cases, and a single case in full."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sevenlink.core.display import count
from sevenlink.errors import ConfigError
from sevenlink.report import words
from sevenlink.report.html.case_index import OUTCOMES, CaseIndex, Filter
from sevenlink.report.html.case_reading import Glimpse, read_cases, read_glimpses
from sevenlink.report.html.case_values import glimpse_html
from sevenlink.report.html.case_view import case_html
from sevenlink.report.html.markup import Child, Html, el, name, short
from sevenlink.viewer import urls
from sevenlink.viewer.layout import (
    Page,
    Paging,
    heading,
    hidden,
    notice,
    pager,
    run_link,
    run_page,
    select,
    verdict_badge,
)
from sevenlink.viewer.visit import Visit
from sevenlink.vocabulary import Status

# The number of cases in a page, and the most characters of a value in a row.
_CASES, _CHARACTERS = 50, 220


def case_list(visit: Visit) -> Page:
    if visit.run.without_cases:
        return run_page(visit, "Cases", "Cases", heading("Cases"), notice(visit.run.without_cases))
    wanted = visit.wanted
    with visit.cases() as cases:
        index = cases.index
        positions, choices = index.positions(wanted), index.choices(wanted)
        paging = Paging.of(visit, _CASES, len(positions))
        rows = [_row(visit, each) for each in read_glimpses(index, positions[paging.start : paging.end], wanted)]
        filters = _filters(visit, index, choices)
    everything = urls.cases(visit.run_id, against=visit.against)
    meaning = el("span.quiet", OUTCOMES.get(wanted.outcome))
    found = el(
        "p.found",
        el("b", count(len(positions), "case")),
        (f" of {index.size:,}. ", meaning, " ", el("a", "Show all", href=everything)) if any(wanted) else None,
        role="status",
    )
    listing = el("ol.case-list", rows) if rows else notice("No case meets all of these filters.")
    pages = paging.links(urls.cases(visit.run_id, wanted, against=visit.against))
    page = run_page(visit, "Cases", "Cases", heading("Cases", _about(visit)), filters, found, listing, pages)
    return page._replace(afterwards=lambda: visit.viewer.prepare_search(cases))


def _about(visit: Visit) -> Iterator[Child]:
    summary = visit.run.summary
    yield verdict_badge(summary), " ", words.moment(summary.started_at)
    if visit.other and summary.status == Status.COMPLETE:
        yield " · better and worse are against ", run_link(visit.other.summary.run_id)
    if summary.stopped_early:
        yield " · the run stopped early, and these are the cases that it reached"


def _filters(visit: Visit, index: CaseIndex, choices: dict[str, dict[str, int]]) -> Html:
    """Render the form that filters a list of cases. Each choice shows the number of cases that it would list.

    `choices` holds those numbers, as `CaseIndex.choices` returns them.
    """
    wanted = visit.wanted

    def chips(field: str, anything: str) -> Child:
        counts = {"": index.count(wanted._replace(**{field: ""})), **choices[field]}
        links = (
            el(
                f"a.chip.is-{value or 'any'}",
                value or anything,
                " ",
                el("b", f"{number:,}"),
                href=urls.cases(visit.run_id, wanted._replace(**{field: value}), against=visit.against),
                aria_current="true" if value == getattr(wanted, field) else None,
            )
            for value, number in counts.items()
        )
        return el("div.chips", links, role="group", aria_label=field) if choices[field] else None

    def menu(field: str) -> Child:
        chosen = getattr(wanted, field)
        counts = {chosen: 0} | choices[field] if chosen and chosen not in choices[field] else choices[field]
        options = {value: f"\u2068{short(words.slice_name(value), 60)}\u2069 ({n:,})" for value, n in counts.items()}
        return select(field.title(), field, {"": "Any", **options}, chosen) if options else None

    box = el(
        "input", type="search", name="search", value=wanted.search, dir="auto", data_key="/", placeholder="Any text"
    )
    return el(
        "form.case-filters",
        el("div.chip-groups", chips("outcome", "all"), chips("change", "moved or not")),
        el(
            "div.fields",
            el("label.field.wide", el("span", "Search"), box),
            map(menu, ("criterion", "factor", "slice")),
            el("button", "Filter"),
        ),
        hidden(outcome=wanted.outcome, change=wanted.change, against=visit.against),
        role="search",
    )


def _start_of(title: str, value: Any) -> Child:
    return None if value is None else el("div", el("small", title), el("p", glimpse_html(value, _CHARACTERS)))


def _row(visit: Visit, case: Glimpse) -> Html:
    address = urls.case(visit.run_id, case.case_id, visit.wanted, against=visit.against)
    return el(
        "li",
        el(
            "div.which",
            el("a.id", name(case.case_id), href=address),
            el("p.tags", (el(f"span.tag.is-{each}", each) for each in case.tags)),
        ),
        _start_of("Input", case.input),
        _start_of("Expected", case.expected),
        _start_of("Error", case.error) if case.error else _start_of("Output", case.output),
    )


def one_case(visit: Visit) -> Page:
    wanted, run_id = visit.wanted, visit.run_id
    with visit.cases() as cases:
        index = cases.index
        position = index.position(visit.name)
        if position is None:
            raise ConfigError("no_such_case", f"Run {run_id} has no case {short(visit.name)!r}.")
        baseline = visit.baseline_records(cases)
        (case,), listed = read_cases(index, [position], baseline), index.positions(wanted)
        at, after = (int(np.searchsorted(listed, position, side)) for side in ("left", "right"))
        neighbours = [index.scores.named([listed[i]])[0] if 0 <= i < len(listed) else None for i in (at - 1, after)]
    before, following = (each and urls.case(run_id, each, wanted, against=visit.against) for each in neighbours)
    back = urls.cases(run_id, wanted, against=visit.against, page=at // _CASES and at // _CASES + 1)
    where = f"{after:,} of {len(listed):,}" if after > at else "Not among the"
    steps = pager(before, el("a", where, " filtered cases" if any(wanted) else " cases", href=back), following)

    def link(to: Filter) -> str:
        return urls.cases(run_id, to, against=visit.against)

    is_unknown = visit.run.summary.baseline and not baseline and not any(each.baseline for each in case.observations)
    return run_page(
        visit,
        "Cases",
        case.case_id,
        steps,
        case_html(case, title=el("h1", name(case.case_id)), link=link),
        notice("The baseline's outputs are not in this store, so only its scores are shown.") if is_unknown else None,
    )
