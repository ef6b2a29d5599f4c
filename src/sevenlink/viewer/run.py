"""A run's overview: the report's answer and sections, with each count of cases as a link to them."""

from starlette.responses import Response

from sevenlink import api
from sevenlink.core.values import count
from sevenlink.report import page as report
from sevenlink.report import words
from sevenlink.report.case_index import CaseIndex, Filter
from sevenlink.report.markup import Child, Html, el, name, sentence
from sevenlink.summary import Factor
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, notice, run_link, run_page, section
from sevenlink.viewer.visit import Visit


def overview(visit: Visit) -> Page:
    run, summary = visit.run, visit.run.summary
    origins = run.provenance(), run.document("trend") or []
    if run.without_cases:
        counts = notice("This run has no cases to show. ", run.without_cases)
        header, sections = report.overview(summary, run.spec(), {}, *origins, factors=None)
    else:
        with visit.cases() as cases:
            index = cases.index
            counts, factors = _counts(visit.run_id, index), _factors(visit, index)
            header, sections = report.overview(summary, index.spec, index.records, *origins, factors=factors)
    related = [
        el("span", "Baseline ", run_link(visit.other.summary.run_id)) if visit.other else None,
        el("span", "Made from ", run_link(summary.parent)) if summary.parent else None,
        None if run.without_cases else el("a", "Save as one file", href=f"{urls.run(visit.run_id)}/report.html"),
    ]
    content = header, counts, el("p.related.quiet", related), (section(*each) for each in sections.items())
    return run_page(visit, "Overview", words.verdict(summary), content)


def report_file(visit: Visit) -> Response:
    run_id, html = api.html_report(visit.path["run"], store=visit.store)
    return Response(html, 200, {"Content-Disposition": f'attachment; filename="{run_id}.html"'}, "text/html")


def _counts(run_id: str, index: CaseIndex) -> Html:
    choices = index.choices(Filter())
    tiles = [("cases", index.size, Filter())]
    tiles += [
        (value, n, Filter(**{field: value})) for field in ("outcome", "change") for value, n in choices[field].items()
    ]
    return el(
        "div.tiles",
        (el(f"a.tile.is-{word}", el("b", f"{n:,}"), " ", word, href=urls.cases(run_id, to)) for word, n, to in tiles),
    )


def _factors(visit: Visit, index: CaseIndex) -> Child:
    summary = visit.run.summary
    factors = sorted((each for each in summary.factors if each.kind != "slice"), key=lambda each: -each.count)

    def row(factor: Factor) -> Child:
        link = el("a", el("b", count(factor.count, "case")), href=urls.cases(visit.run_id, index.of_factor(factor)))
        bar = el("rect", width=f"{factor.count / (factors[0].count or 1):.1%}", height=6, rx=2)
        basis = f"; rests on {factor.basis}" if factor.basis else None
        return el(
            "li",
            el("div", link, el("svg", bar, width="100%", height=6, aria_hidden="true")),
            el(
                "div",
                el(
                    "p",
                    name(factor.factor, "b"),
                    el("span.quiet", " in ", name(factor.criterion or "the suite"), basis),
                ),
                (el("p.quiet", sentence(detail)) for detail in factor.details[:3]),
            ),
        )

    groups = [
        (el("h3", title), el(f"ul.factors.{kind}", map(row, found)))
        for kind, title in words.factor_titles(summary).items()
        if (found := [each for each in factors if each.kind == kind])
    ]
    assumed = el("ul.quiet", (el("li", sentence(each)) for each in summary.assumptions))
    return groups and (groups, el("details", el("summary", "Assumptions"), assumed))
