"""The viewer's page that shows the audit of the store.

An audit reads every bundle, so it runs in the background, and only once the page is opened.
"""

import threading
import time
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

from sevenlink import api
from sevenlink.core.values import timestamp
from sevenlink.report import words
from sevenlink.report.html.markup import Child, advice, el, name, sentence
from sevenlink.report.html.plots import badge
from sevenlink.report.text.evidence import tally
from sevenlink.viewer.layout import Page, Paging, heading, notice, run_link, section, table
from sevenlink.viewer.visit import Viewer, Visit

if TYPE_CHECKING:
    from sevenlink.evidence.verification import Audit, Verification


_AUDITED_RUNS = 100
# A request waits _WAIT_S seconds for the audit, and then sends a page that reloads itself. An audit that finished more
# than _STALE_S seconds before the next request is run again.
_WAIT_S, _STALE_S = 3, 10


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
