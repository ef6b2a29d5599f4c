"""The counts of a run's cases and its factors, each as a link to its cases. For the report and the viewer."""

from collections.abc import Callable

from sevenlink.core.values import count
from sevenlink.report import words
from sevenlink.report.case_index import CaseIndex, Filter
from sevenlink.report.case_view import Link
from sevenlink.report.markup import KB, Child, Html, advice, el, join, listed, name, sentence
from sevenlink.summary import Factor, Summary

_BASES = {"intervention": "; rests on an intervention", "observation": "; rests only on what the run observed"}


def counts_html(index: CaseIndex, link: Link) -> Html:
    choices = index.choices(Filter())
    tiles = [("cases", index.size, Filter())]
    tiles += [
        (value, number, Filter(**{field: value}))
        for field in ("outcome", "change")
        for value, number in choices[field].items()
    ]
    links = (el(f"a.tile.is-{word}", el("b", f"{number:,}"), " ", word, href=link(to)) for word, number, to in tiles)
    return el("div.tiles", links)


def factors_html(
    summary: Summary, index: CaseIndex, link: Link, examples: Callable[[Filter], Child] = lambda _: None
) -> Html | None:
    factors = sorted((each for each in summary.factors if each.kind != "slice"), key=lambda each: -each.count)

    def row(factor: Factor) -> Html:
        wanted = index.of_factor(factor)
        number = el("a", el("b", count(factor.count, "case")), href=link(wanted))
        bar = el("rect", width=f"{factor.count / (factors[0].count or 1):.1%}", height=6, rx=2)
        where = " in ", name(factor.criterion or "the suite"), _BASES.get(factor.basis or "")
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
