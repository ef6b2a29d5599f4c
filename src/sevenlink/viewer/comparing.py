"""The viewer's pages that compare two runs and rank several runs.

They compute their figures as `compare` and `rank` do, but decide nothing and store nothing.
"""

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core import limits
from sevenlink.errors import ConfigError, RunIncomplete
from sevenlink.report import words
from sevenlink.report.html import case_groups, findings
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.markup import Child, advice, el, name, sentence, short
from sevenlink.report.html.plots import badge
from sevenlink.report.ranking import ranking_html
from sevenlink.summary import Summary
from sevenlink.viewer import urls
from sevenlink.viewer.layout import (
    Page,
    heading,
    hidden,
    notice,
    run_link,
    run_page,
    section,
    select,
    table,
    verdict_badge,
)
from sevenlink.viewer.visit import Visit

_OFFERED = 40


def ticked(visit: Visit) -> RedirectResponse:
    """Redirect to the page that compares the two runs whose checkboxes were ticked, with the older one as baseline.

    Raise ConfigError unless exactly two were ticked.
    """
    runs = visit.query.getlist("run")
    if len(runs) != 2:
        raise ConfigError("usage", f"Tick two runs to compare, not {len(runs)}.")
    newest_first = [each.run_id for each in api.registered_runs(store=visit.store, ids=runs, limit=2)[0]]
    return RedirectResponse(urls.compare(*(newest_first if len(newest_first) == 2 else runs)), 303)


def side_by_side(visit: Visit) -> Page | RedirectResponse:
    ours = visit.run.summary
    if visit.other is None:
        return run_page(visit, "Compare", "Compare", heading("Compare with another run"), _chooser(visit, ""))
    theirs = visit.other.summary
    if not visit.against:
        return RedirectResponse(urls.compare(ours.run_id, theirs.run_id), 303)
    return run_page(
        visit,
        "Compare",
        "Compare",
        heading("Two runs side by side", "A look, which decides nothing. To decide: ", el("code", "sevenlink compare")),
        _chooser(visit, theirs.run_id),
        el("div.sides", _side("Baseline", theirs), _side("This run", ours)),
        _changes(visit, theirs),
        _figures(theirs, ours),
    )


def _chooser(visit: Visit, chosen: str) -> Child:
    runs = api.registered_runs(store=visit.store, suite=visit.run.summary.suite, limit=_OFFERED)[0]
    options = {chosen: chosen} if chosen else {}
    for summary in (each.summary for each in runs if each.summary and each.run_id != visit.run_id):
        about = summary.run_id, summary.variant, words.moment(summary.started_at), words.verdict(summary)
        options[summary.run_id] = short(" · ".join(filter(None, (*about, summary.system_version))))
    if not options:
        return notice("The suite has no other run.")
    return el("form.fields", select("Baseline", "against", options, chosen), el("button", "Compare"))


def _side(role: str, summary: Summary) -> Child:
    version = summary.system_version and (" · version ", name(summary.system_version))
    return el(
        "article.card",
        el("h3", role, run_link(summary.run_id), el("span.verdict", verdict_badge(summary))),
        el("p", sentence(words.reason(summary))),
        el("p.quiet", name(summary.title), " · ", words.moment(summary.started_at), version),
    )


def _changes(visit: Visit, theirs: Summary) -> Child:
    if visit.run.without_cases:
        return notice("This run cannot be compared case by case. ", visit.run.without_cases)
    try:
        with visit.cases() as cases:
            counts, comparisons = cases.index.choices(Filter())["change"], cases.comparisons
    except RunIncomplete as error:
        return notice(error.message)
    tiles = (
        case_groups.tile(change, number, urls.cases(visit.run_id, Filter(change=change), against=theirs.run_id))
        for change, number in counts.items()
    )
    ours = visit.run.summary
    baseline = {} if ours.baseline == theirs.run_id else {"baseline": theirs.run_id, "baseline_name": None}
    compared = ours.model_copy(update={"comparisons": comparisons, **baseline})
    return section("Changes", el("div.tiles", tiles), findings.comparison(compared))


def _figures(*sides: Summary) -> Child:
    metrics = [
        {each.id: el("span.figures", words.figures(each)) for each in s.metrics if not each.slice} for s in sides
    ]
    rules = [{rule: badge(worst.state) for rule, (worst, *_) in words.by_rule(side).items()} for side in sides]
    return [
        section(f"{title}s", table([title, "Baseline", "This run"], rows))
        for title, (theirs, ours) in (("Metric", metrics), ("Rule", rules))
        if (rows := [(name(key), theirs.get(key, "none"), ours.get(key, "none")) for key in ours | theirs])
    ]


def ranking(visit: Visit) -> Page:
    """Show a ranking of runs by one metric.

    The runs are either those whose checkboxes were ticked, or the newest run of each variant of a suite. The query's
    `metric` chooses the metric. Each run's gate verdict is listed below. Raise ConfigError for fewer than two runs or
    too many.
    """
    suite = visit.query.get("suite")
    ticked = api.newest_of_variants(suite, store=visit.store) if suite else visit.query.getlist("run")
    if not 2 <= len(ticked) <= limits.SYSTEMS:
        raise ConfigError("usage", f"Tick from 2 to {limits.SYSTEMS} runs to rank, not {len(ticked)}.")
    # Only stored runs are accepted here. Given the names directly, `rank` would read a file or a URL too.
    ids = ticked if suite else [api.find_run(each, store=visit.store) for each in ticked]
    runs = [each.summary for each in api.registered_runs(store=visit.store, ids=ids, limit=len(ids))[0] if each.summary]
    metrics = {each.id: each.id for run in runs for each in run.metrics if each.slice is None}
    chosen = visit.query.get("metric") or None
    try:
        found = api.rank_complete(runs[::-1], store=visit.store, metric=chosen)
    except ConfigError as error:
        ranked, status = notice(advice(error.message)), 400
    else:
        ranked, status, chosen = ranking_html(found, {each: urls.run(each) for each in ids}), 200, found.metric
    menu = (
        select("Metric", "metric", metrics, chosen or ""),
        el("button", "Rank"),
        hidden(suite=suite) or [hidden(run=each) for each in ids],
    )
    content = heading("Ranking"), el("form.fields", menu), el("div.ranking", ranked), _gates(runs)
    return Page("Ranking", content, {run.suite: urls.suite(run.suite) for run in runs[:1]}.items(), status)


def _gates(runs: list[Summary]) -> Child:
    """Render each run's gate verdict, because the best run by one metric may still be blocked."""
    rows = (
        ((run_link(run.run_id), " ", name(run.title)), verdict_badge(run), sentence(short(words.reason(run), 300)))
        for run in runs
    )
    return section("Gates", table(["Run", "Outcome", "Reason"], rows))
