"""The viewer's pages about suites: the list of all suites, and the history of one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sevenlink import api
from sevenlink.core.display import count
from sevenlink.core.values import timespan
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.report import words
from sevenlink.report.html.markup import Child, el, name, sentence, short
from sevenlink.report.html.plots import badge
from sevenlink.report.html.trends import trend_html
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
    section,
    table,
    verdict_badge,
)
from sevenlink.viewer.visit import Visit

if TYPE_CHECKING:
    from sevenlink.api.stored_runs import Registered

# The number of runs in a page, and of metrics in a row.
_RUNS, _METRICS = 40, 2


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
