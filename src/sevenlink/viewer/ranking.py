"""Several runs, ranked as `rank` ranks them."""

from sevenlink import api
from sevenlink.core import limits
from sevenlink.errors import ConfigError
from sevenlink.report import words
from sevenlink.report.markup import Child, advice, el, name, sentence, short
from sevenlink.report.ranking import ranking_html
from sevenlink.summary import Summary
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, heading, hidden, notice, run_link, section, select, table, verdict_badge
from sevenlink.viewer.visit import Visit


def ranking(visit: Visit) -> Page:
    if not 2 <= len(ticked := visit.query.getlist("run")) <= limits.SYSTEMS:
        raise ConfigError("usage", f"Tick from 2 to {limits.SYSTEMS} runs to rank, not {len(ticked)}.")
    ids = [api.find_run(each, store=visit.store) for each in ticked]  # `rank` would read a file or a URL too
    runs = [each.summary for each in api.registered_runs(store=visit.store, ids=ids, limit=len(ids))[0] if each.summary]
    metrics = {each.id: each.id for run in runs for each in run.metrics if each.slice is None}
    chosen = visit.query.get("metric") or None
    try:
        found = api.rank(ids, store=visit.store, metric=chosen)
    except ConfigError as error:
        ranked, status = notice(advice(error.message)), 400
    else:
        ranked, status, chosen = ranking_html(found, {each: urls.run(each) for each in ids}), 200, found.metric
    menu = select("Metric", "metric", metrics, chosen or ""), el("button", "Rank"), (hidden(run=each) for each in ids)
    content = heading("Ranking"), el("form.fields", menu), el("div.ranking", ranked), _gates(runs)
    return Page("Ranking", content, {run.suite: urls.suite(run.suite) for run in runs[:1]}.items(), status)


def _gates(runs: list[Summary]) -> Child:
    """The best by one metric may still be blocked."""
    rows = (
        ((run_link(run.run_id), " ", name(run.title)), verdict_badge(run), sentence(short(words.reason(run), 300)))
        for run in runs
    )
    return section("Gates", table(["Run", "Outcome", "Reason"], rows))
