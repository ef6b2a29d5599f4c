"""The viewer's audit page.

An audit reads every bundle, so it runs in the background, and only once the page is opened.
"""

import threading
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core.values import timestamp
from sevenlink.report import words
from sevenlink.report.html.markup import Child, advice, el, name
from sevenlink.report.html.plots import badge
from sevenlink.report.text.evidence import tally
from sevenlink.viewer.layout import Page, Paging, heading, notice, run_link, section, table
from sevenlink.viewer.visit import Visit

if TYPE_CHECKING:
    from sevenlink.evidence.verification import Audit, Verification

_RUNS = 100
# After this many seconds a visit starts a new audit, unless the visit only moves to another page of results.
_FRESH_S = 60


def audit(visit: Visit) -> Page | RedirectResponse:
    viewer = visit.viewer
    is_old = viewer.audit_shown_at and time.time() - viewer.audit_shown_at > _FRESH_S and "page" not in visit.query
    if viewer.audit is None or is_old or ("again" in visit.query and viewer.audit.done()):
        viewer.audit, viewer.audit_shown_at = _started(visit.store), None
    if "again" in visit.query:
        return RedirectResponse("/audit", 303)
    running = viewer.audit
    if not running.done():
        waiting = notice(
            "Checking the evidence of every run. This page will show the result, and the others still work."
        )
        return Page("Audit", (heading("Audit"), waiting), refresh_s=2)
    if running.exception():
        viewer.audit = None  # the next visit tries again
    started_at, found = running.result()
    viewer.audit_shown_at = viewer.audit_shown_at or time.time()
    about = tally(found), f" As of {words.moment(started_at)}. ", el("a", "Check again", href="/audit?again")
    return Page("Audit", (heading("Audit", about), _findings(found), _evidence(visit, found)))


def _started(store: str | None) -> Future[Any]:
    result = Future[Any]()

    def check() -> None:
        try:
            result.set_result((timestamp(time.time()), api.audit(store=store)))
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
            el("span.tag.is-failed" if row.exit_code else "span.tag", row.result),
            row.signature,
        ]

    paging = Paging.of(visit, _RUNS, len(found.rows))
    rows = map(cells, found.rows[paging.start : paging.end])
    listing = table(["Run", "Suite", "Started", "Outcome", "Evidence", "Signature"], rows)
    return section("Evidence", listing, paging.links("/audit")) if found.rows else None
