"""The viewer's overview of one run, as a page or as a file to save."""

from dataclasses import replace

from starlette.datastructures import QueryParams
from starlette.responses import Response

from sevenlink import api
from sevenlink.report import words
from sevenlink.report.html import page
from sevenlink.report.html.case_groups import counts_html, factors_html
from sevenlink.report.html.case_view import Links
from sevenlink.report.html.markup import el
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, decided_later, notice, run_link, run_page, section
from sevenlink.viewer.visit import Visit


def overview(visit: Visit) -> Page:
    """Show a run's verdict and the sections of its report. Each count of cases links to the list of those cases."""
    # The overview is of the run's own decision, whichever run the other tabs compare it with.
    asked, visit = visit, replace(visit, query=QueryParams())
    run, summary = visit.run, visit.run.summary
    origins = run.provenance(), run.trend()
    if run.without_cases:
        counts = notice("This run has no cases to show. ", run.without_cases)
        header, sections = page.overview(summary, run.spec(), {}, *origins, factors=None)
    else:
        with visit.cases() as cases:
            index = cases.index
            links = Links(
                lambda to: urls.cases(visit.run_id, to) if index.knows(to) else None,
                lambda case_id: None if index.position(case_id) is None else urls.case(visit.run_id, case_id),
            )
            counts, factors = counts_html(index, links.cases), factors_html(summary, index, links.cases)
            header, sections = page.overview(summary, index.spec, index.records, *origins, factors=factors, links=links)
    related = [
        el("span", "Baseline ", run_link(visit.other.summary.run_id)) if visit.other else None,
        el("span", "Made from ", run_link(summary.parent)) if summary.parent else None,
        None if run.without_cases else el("a", "Save as one file", href=f"{urls.run(visit.run_id)}/report.html"),
    ]
    later = decided_later(api.later_decisions([visit.run_id], store=visit.store))
    content = later, header, counts, el("p.related.quiet", related), (section(*each) for each in sections.items())
    return run_page(asked, "Overview", words.verdict(summary), content)


def report_file(visit: Visit) -> Response:
    run_id, html = api.html_report(visit.path["run"], store=visit.store)
    return Response(html, 200, {"Content-Disposition": f'attachment; filename="{run_id}.html"'}, "text/html")
