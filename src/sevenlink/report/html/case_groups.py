"""The parts of the HTML report that group cases: by outcome, by factor, by pattern and by how they changed."""

from collections.abc import Callable

from sevenlink.core.display import count
from sevenlink.records.record import Records
from sevenlink.report import words
from sevenlink.report.html.case_index import CaseIndex, Filter
from sevenlink.report.html.case_view import Link, Links, folded
from sevenlink.report.html.markup import KB, Child, Html, advice, el, fitting, join, left_out, listed, name, sentence
from sevenlink.summary import CaseChange, Factor, Pattern, Summary

_OPEN_CHANGES = 20  # a longer list of changed cases starts folded


def counts_html(index: CaseIndex, link: Link) -> Html:
    """Render a tile with the number of cases for each outcome and change. Each tile links to its cases."""
    choices = index.choices(Filter())
    tiles = [("cases", index.size, Filter())]
    tiles += [
        (value, number, Filter(**{field: value}))
        for field in ("outcome", "change")
        for value, number in choices[field].items()
    ]
    return el("div.tiles", (tile(word, number, link(to)) for word, number, to in tiles))


def tile(word: str, number: int, href: str | None) -> Html:
    """Render a large link that shows a number of cases with a word for them, such as "12 failed"."""
    return el(f"a.tile.is-{word}", el("b", f"{number:,}"), " ", word, href=href)


def factors_html(
    summary: Summary, index: CaseIndex, link: Link, examples: Callable[[Filter], Child] = lambda _: None
) -> Html | None:
    """Render the diagnosis: its factors (groups of problem cases with something in common), and then its assumptions.

    Factors are listed by kind, largest first, and those that are slices are left out. Each has a link to its cases, and
    whatever `examples` renders for its filter. Return None if the summary lists no assumptions.
    """
    factors = sorted((each for each in summary.factors if each.kind != "slice"), key=lambda each: -each.count)

    def row(factor: Factor) -> Html:
        wanted = index.of_factor(factor)
        number = el("a", el("b", count(factor.count, "case")), href=link(wanted))
        bar = el("rect", width=f"{factor.count / (factors[0].count or 1):.1%}", height=6, rx=2)
        basis = words.BASES.get(factor.basis or "")
        where = " in ", name(factor.criterion or "the suite"), basis and f"; {basis}"
        return el(
            "li",
            el("div", number, el("svg", bar, width="100%", height=6, aria_hidden="true")),
            el(
                "div",
                el("p", name(factor.factor, "b"), el("span.quiet", where)),
                (el("p.quiet", sentence(detail)) for detail in factor.details[:3]),
                examples(wanted),
            ),
        )

    groups = [
        (el("h3", title), listed(map(row, found), len(found), "smaller groups", 80 * KB, f"ul.factors.{kind}"))
        for kind, title in words.factor_titles(summary).items()
        if (found := [each for each in factors if each.kind == kind])
    ]
    items = (el("li", advice(each)) for each in summary.assumptions)
    assumed = listed(items, len(summary.assumptions), "more", 20 * KB, "ul.quiet")
    return assumed and join(groups or el("p", "No case failed, and none is missing."), el("h3", "Assumptions"), assumed)


def patterns_html(summary: Summary, links: Links) -> Child:
    """Render the files and settings that changed since the baseline, and the patterns among failed or worse cases.

    A pattern is something that many of those cases have in common. Each has an example and a link to its cases. The
    cases that fit no pattern follow, with an example per criterion. Return None if there is nothing to show.
    """

    def described(pattern: Pattern) -> Html:
        (title, counts), example = words.pattern_in_words(summary, pattern), pattern.example
        return el(
            "div",
            el("p", el("b", sentence(title)), el("span.quiet", " (", sentence(counts), ")")),
            el("p.ids", el("a", name(example.case_id), href=links.case(example.case_id))),
            (el("p.quiet", f"{label}: ", el("bdi", text)) for label, text in words.example_parts(example)),
        )

    def row(pattern: Pattern) -> Html:
        link = links.cases(Filter(criterion=pattern.criterion, factor=pattern.description or ""))
        return el("li", el("div", el("a", el("b", count(pattern.count, "case")), href=link)), described(pattern))

    patterns, rest, changed = summary.patterns, summary.in_no_pattern, words.what_changed(summary, most=50)
    if not (patterns or rest or changed):
        return None
    return join(
        el("p", el("b", "Changed: "), sentence(changed)) if changed else None,
        listed(map(row, patterns), len(patterns), "smaller patterns", 60 * KB, "ul.factors.pattern"),
        listed(map(described, rest), len(rest), "other criteria", 20 * KB),
    )


def case_changes(summary: Summary, records: Records, link: Callable[[str], str | None]) -> Child:
    """Render tables of the cases that broke, were fixed or are flaky, compared with the baseline.

    The summary holds only the first cases of each list, so the `case_changes` record is used if the run has one. `link`
    gives the URL of a case from its id. Return None if there are no such cases.
    """
    record = records.get("case_changes")
    lists = words.case_lists(summary.case_changes if record is None else [CaseChange(**row) for row in record.dicts()])

    def row(change: CaseChange) -> Html:
        cells = (el("td", passes) for passes in words.passes_of_rounds(change))
        return el("tr", el("th", el("a", name(change.case_id), href=link(change.case_id)), scope="row"), cells)

    def table(title: str, changes: list[CaseChange]) -> Html:
        rows, total = fitting(map(row, changes), 20 * KB), changes[0].count
        head = el("tr", el("th", "Case"), el("th", "Passes in this run"), el("th", "Passes in the baseline"))
        return folded(
            (name(changes[0].criterion), f": {title}", el("span.quiet", f" {count(total, 'case')}")),
            el("table", el("thead", head), el("tbody", rows)),
            left_out(total - len(rows), "cases"),
            is_open=total <= _OPEN_CHANGES,
        )

    return listed((table(*each) for each in lists), len(lists), "lists of cases", 150 * KB)
