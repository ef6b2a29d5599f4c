"""The viewer's overviews: of all suites, of one suite's history, of one run, and of the store's audit.

An audit reads every bundle, so it runs in the background, and only once the page is opened.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from starlette.datastructures import QueryParams
from starlette.responses import Response

from sevenlink import api
from sevenlink.core.display import count
from sevenlink.core.values import timespan, timestamp
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.report import words
from sevenlink.report.html import page
from sevenlink.report.html.case_view import Links
from sevenlink.report.html.findings import counts_html, factors_html
from sevenlink.report.html.markup import Child, advice, el, name, sentence, short
from sevenlink.report.html.plots import badge, trend_html
from sevenlink.report.text.evidence import tally
from sevenlink.summary import Summary
from sevenlink.viewer import urls
from sevenlink.viewer.layout import (
    Page,
    Paging,
    decided_later,
    heading,
    hidden,
    notice,
    run_link,
    run_page,
    section,
    table,
    verdict_badge,
)
from sevenlink.viewer.visit import Viewer, Visit

if TYPE_CHECKING:
    from sevenlink.api.stored_runs import Registered
    from sevenlink.evidence.verification import Audit, Verification

# The number of runs in a page, and of metrics in a row.
_RUNS, _METRICS = 40, 2

_AUDITED_RUNS = 100
# A request waits _WAIT_S seconds for the audit, and then sends a page that reloads itself. An audit that finished more
# than _STALE_S seconds before the next request is run again.
_WAIT_S, _STALE_S = 3, 10


def all_suites(visit: Visit) -> Page:
    found = api.status(store=visit.store)
    others = set(api.suites_of_variants(store=visit.store)) - {row["suite"] for row in found["suites"]}
    cards = [*_status_cards(visit, found["suites"]), *map(_suite_of_variants, sorted(others))]
    nothing = notice("There are no runs here yet. To make one: ", el("code", "sevenlink run SUITE"))
    return Page("Suites", (heading("Suites", name(found["store"])), el("div.suites", cards) if cards else nothing))


def _status_cards(visit: Visit, rows: list[dict[str, Any]]) -> list[Child]:
    """Render a card for each suite, given the suites' rows from `api.status`."""
    ids = [row["run_id"] for row in rows]
    last = {each.run_id: each.summary for each in api.registered_runs(store=visit.store, ids=ids, limit=len(ids))[0]}
    later = api.later_decisions(ids, store=visit.store)
    return [_suite(row, last.get(key), [each for each in later if each.parent == key]) for key, row in zip(ids, rows)]


def _suite_of_variants(suite: str) -> Child:
    title = el("h3", el("a", name(suite), href=urls.suite(suite)))
    return el("article.card.suite", title, el("p.quiet", "Only its variants have run."))


def _suite(row: dict[str, Any], summary: Summary | None, later: list[Summary]) -> Child:
    verdict = row["action"] or row["status"]
    about = [
        None if row["age_s"] is None else f"{timespan(row['age_s'])} ago",
        row["system_version"] and f"version {short(row['system_version'])}",
        row["next_due"] and f"next due {words.moment(row['next_due'])}",
    ]
    return el(
        f"article.card.suite.{verdict}",
        el(
            "h3",
            el("a", name(row["suite"]), href=urls.suite(row["suite"])),
            el("span.tag.is-missing", "overdue") if row["overdue"] else None,
            el("span.verdict", verdict_badge(summary) if summary else badge(verdict)),
        ),
        el(
            "p",
            sentence(
                short(words.reason(summary), 300) if summary else f"The last attempt left no run: {row['reason']}"
            ),
        ),
        decided_later(later),
        el(
            "p.quiet",
            ("Last run ", run_link(row["run_id"]), " · ") if row["run_id"] else None,
            sentence(" · ".join(filter(None, about))),
        ),
    )


def history(visit: Visit) -> Page:
    total = api.registered_runs(store=visit.store, suite=visit.name, limit=0)[1]
    standing: list[Child] = []
    # A suite has no status if only its variants have run.
    with suppress(ConfigError):
        standing = _status_cards(visit, api.status(store=visit.store, suite=visit.name)["suites"])
    if not (total or standing):
        raise ConfigError("suite_not_found", f"The store has no run of a suite {visit.name!r}.")
    paging = Paging.of(visit, _RUNS, total)
    runs = api.registered_runs(store=visit.store, suite=visit.name, start=paging.start, limit=_RUNS)[0]
    ticked, variants = visit.query.getlist("run"), api.newest_of_variants(visit.name, store=visit.store)
    buttons = el(
        "p.buttons",
        el("button", "Compare two", formaction="/compare"),
        el("button", "Rank", formaction="/rank"),
        el("span.quiet", "the runs that are ticked"),
        el("a.button", f"Rank all {len(variants):,} variants", href=urls.with_query("/rank", suite=visit.name))
        if len(variants) > 1
        else None,
    )
    named: dict[str, str] = {}
    # A damaged baseline log is ignored here, because the audit reports it.
    with suppress(EvidenceError):
        named = {move["name"]: move["run_id"] for move in api.baseline_log(store=visit.store, suite=visit.name)[::-1]}
    rows = (
        _row(run, [baseline for baseline, run_id in named.items() if run_id == run.run_id], run.run_id in ticked)
        for run in runs
    )
    elsewhere = [each for each in ticked if all(each != run.run_id for run in runs)]
    listing = el(
        "form",
        buttons,
        el("p.quiet", f"Also ticked, on other pages: {count(len(elsewhere), 'run')}.") if elsewhere else None,
        table(["Run", "Outcome", "Started", "Version", "Metrics"], rows),
        (hidden(run=each) for each in elsewhere),
        hidden(name=visit.query.get("name")),
        paging.buttons(),
    )
    trend = _trend(runs) if paging.number == 1 else None
    content = (
        heading(name(visit.name), count(total, "run")),
        standing,
        section("Trend", trend) if trend else None,
        section("Runs", listing) if runs else None,
    )
    return Page(visit.name, content, [(visit.name, urls.suite(visit.name))])


def _row(run: "Registered", baselines: list[str], is_ticked: bool) -> list[Child]:
    tick = el(
        "input",
        type="checkbox",
        name="run",
        value=run.run_id,
        checked="" if is_ticked else None,
        aria_label=f"Choose run {run.run_id}",
    )
    kinds = [el("span.tag", each) for each in (run.kind, run.note) if each and each != "run"]
    if run.summary and run.summary.variant:
        kinds.append(el("span.tag", "variant ", name(run.summary.variant)))
    kinds += (el("span.tag", "baseline ", name(each)) for each in baselines)
    first = el("span.run", tick, run_link(run.run_id), kinds)
    if (summary := run.summary) is None:
        return [first, None, None, None, None]
    gated = {each.metric for each in summary.decisions}
    whole = sorted((each for each in summary.metrics if each.slice is None), key=lambda each: each.id not in gated)
    metrics = [el("div", name(each.id), " ", el("span.figures", words.figures(each))) for each in whole[:_METRICS]]
    return [
        first,
        verdict_badge(summary),
        el("span.figures", words.moment(summary.started_at)),
        summary.system_version and name(summary.system_version),
        metrics or summary.reason,
    ]


def _trend(runs: Sequence["Registered"]) -> Child:
    """Render charts of the metrics over `runs`, which are newest first, or return None if there is nothing to chart.

    Only ordinary runs and imports count, and not those of variants.
    """
    shown = [each.summary for each in runs if each.summary and each.kind in ("run", "import")]
    shown = [each for each in shown if not each.variant]
    points = [
        each.model_dump(exclude={"metrics", "factors", "comparisons"})
        | {"metrics": [metric.model_dump() for metric in each.metrics if metric.slice is None]}
        for each in reversed(shown)
    ]
    return trend_html(shown[0], points) if shown else None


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


def audit(visit: Visit) -> Page:
    """Show the result of verifying all evidence in the store, starting that audit in the background if needed.

    If the audit takes more than a few seconds, show a waiting page that reloads itself. Each request starts a new
    audit, except in these situations:

    - The last audit is still running.
    - The request asks for a particular `page` of the last audit's rows.
    - The last audit is recent, finished without an error, and has not been shown yet.
    """
    viewer, running = visit.viewer, visit.viewer.audit
    if running is None or (running.done() and "page" not in visit.query and _needs_new_audit(viewer, running)):
        running = viewer.audit = _start_audit(visit.store)
        viewer.is_audit_shown = False
    if not wait([running], _WAIT_S).done:
        waiting = "Checking the evidence of every run. This page will show the result, and the others still work."
        return Page("Audit", (heading("Audit"), notice(waiting)), refresh_s=1)
    viewer.is_audit_shown = True
    started, _, found = running.result()
    about = tally(found), f" As of {words.moment(timestamp(started))}. ", el("a", "Check again", href="/audit")
    return Page("Audit", (heading("Audit", about), _findings(found), _evidence(visit, found)))


def _needs_new_audit(viewer: Viewer, done: Future[Any]) -> bool:
    return bool(viewer.is_audit_shown or done.exception() or time.time() - done.result()[1] > _STALE_S)


def _start_audit(store: str | None) -> Future[Any]:
    result = Future[Any]()

    def check() -> None:
        try:
            started, found = time.time(), api.audit(store=store)
            result.set_result((started, time.time(), found))
        except Exception as error:
            result.set_exception(error)

    # The thread is a daemon, so that it does not delay Ctrl-C.
    threading.Thread(target=check, name="sevenlink-audit", daemon=True).start()
    return result


def _findings(found: "Audit") -> Child:
    def card(tone: str, kind: str, run_id: str | None, message: str) -> Child:
        return el(f"article.card.finding.{tone}", el("h3", kind, run_id and run_link(run_id)), el("p", advice(message)))

    cards = [card("FAIL", f"Evidence {row.result}", row.run_id, row.message or "") for row in found.problems]
    cards += [
        card("WARN", each.kind.replace("_", " ").capitalize(), each.run_id, each.message) for each in found.findings
    ]
    unsigned = "Signatures are not checked here. For that: ", el("code", "sevenlink audit --public-key FILE")
    return section("Findings", cards or el("p", "There are none."), el("p.quiet.after", unsigned))


def _evidence(visit: Visit, found: "Audit") -> Child:
    def cells(row: "Verification") -> list[Child]:
        outcome = row.action or row.status
        return [
            row.run_id and run_link(row.run_id),
            row.suite and name(row.suite),
            row.started_at and el("span.figures", words.moment(row.started_at)),
            (outcome and badge(outcome), (el("small", "signed off by ", name(each["by"])) for each in row.signoffs)),
            (
                el("span.tag.is-failed" if row.exit_code else "span.tag", row.result),
                (row.tombstone and el("small", sentence(words.removal(row.tombstone)))) or None,
            ),
            row.signature,
        ]

    paging = Paging.of(visit, _AUDITED_RUNS, len(found.rows))
    rows = map(cells, found.rows[paging.start : paging.end])
    listing = table(["Run", "Suite", "Started", "Outcome", "Evidence", "Signature"], rows)
    return section("Evidence", listing, paging.links("/audit")) if found.rows else None
