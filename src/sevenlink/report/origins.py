"""The sections of the HTML report on where a run comes from: earlier runs, the chain and its provenance."""

from collections.abc import Iterator
from typing import Any

from sevenlink.core.values import as_text, count
from sevenlink.report import words
from sevenlink.report.markup import KB, Child, Html, el, facts, listed, name, sentence, short
from sevenlink.report.plots import badge, trend_plot
from sevenlink.summary import Estimate, Summary
from sevenlink.vocabulary import LINKS

Point = dict[str, Any]

_CHARTS = 6
_PURPOSES = {
    "observe": "the system's outputs",
    "measure": "a score per case",
    "infer": "the intervals",
    "diagnose": "failures by factor",
    "decide": "a state per rule",
    "recommend": "the next step",
    "bundle": "the evidence",
}


def trend(summary: Summary, points: list[Point]) -> Child:
    drawable = (each for point in reversed(points) for each in point["metrics"] if each["method"])
    names = list(dict.fromkeys(each["id"] for each in drawable))
    if len(points) < 2 or not names or summary.kind == "diagnosis":
        return None
    gated = {each.metric for each in summary.decisions}
    names.sort(key=lambda metric: metric not in gated)
    caution = (
        f"The suite's last {count(len(points), 'run')}, oldest first, each with its action; a broken link is a run "
        "with no verdict. A line across is this run's limit. Cases and evaluators may differ between runs, "
        "so only a comparison tests a change."
    )
    charts = (_chart(summary, points, metric) for metric in names[:_CHARTS])
    return el("p.quiet", caution), listed(charts, len(names), "metrics' trends", 150 * KB, "div.charts")


def _chart(summary: Summary, points: list[Point], metric: str) -> Html:
    found = [next((Estimate(**each) for each in point["metrics"] if each["id"] == metric), None) for point in points]
    results = [each if each and each.method else None for each in found]
    figures = [words.figures(each) if each else "no result" for each in found]
    limits = [
        limit
        for each in summary.decisions
        if (each.metric, each.kind, each.slice, each.as_judged) == (metric, "threshold", None, None)
        for limit in (each.min, each.max)
        if limit is not None
    ]
    verdicts = [point["action"] or point["status"] for point in points]
    notes = [f"{words.moment(p['started_at'])}, {word}: {shown}" for p, word, shown in zip(points, verdicts, figures)]
    rows = [
        el(
            "li",
            badge(verdict),
            (" ", el("b", shown), " "),
            el("small", words.counts_in_words(result) if result else None),
            el("small", f"{words.moment(point['started_at'])} · {point['run_id']}", _version(point)),
        )
        for point, verdict, result, shown in zip(points, verdicts, found, figures)
    ]
    plot = trend_plot(results, verdicts, notes, limits[:4], f"{short(metric)} by run; the figures follow")
    return el(
        "div",
        el("h3", name(metric)),
        el("div.drawn", plot),
        el("details", el("summary", "Figures, newest first"), el("ul.runs", reversed(rows))),
    )


def _version(point: Point) -> Child:
    return (" · version ", name(point["system_version"])) if point["system_version"] else None


def chain(summary: Summary, provenance: dict[str, Any]) -> Child:
    links = {each.link: each for each in summary.links}
    makers = {node["link"]: node["made_by"] for node in provenance.get("nodes", [])}
    items = []
    for link in links if summary.kind == "diagnosis" else LINKS:
        if (made := links.get(link)) is None:
            state, how = "absent", ["no record"]
        elif made.cached:
            state, how = "reused", ["reused", f"from {short(makers[link])}" if link in makers else ""]
        else:
            state, how = "made", ["made in this run"]
        key = made and f"key {short(made.key[:12])}"
        notes = (el("small", each) for each in (_PURPOSES.get(link), *how[1:], key) if each)
        items.append(el(f"li.{state}", el("b", link.replace("_", " ")), el("span", how[0]), notes))
    return el("ol.chain", items), facts(_provenance(summary, provenance))


def _pairs(values: dict[str, Any] | None) -> Child:
    shown = (f"{key.replace('_', ' ')} {as_text(value)}" for key, value in (values or {}).items() if value is not None)
    return sentence(", ".join(shown))


def _provenance(summary: Summary, provenance: dict[str, Any]) -> Iterator[tuple[str, Child]]:
    yield "Run", sentence(f"{summary.run_id} ({summary.kind}), {summary.status}, exit code {summary.exit_code}")
    yield "Started", summary.started_at
    yield "Finished", summary.finished_at
    yield "Made from run", summary.parent
    yield "Baseline", summary.baseline and name(summary.baseline)
    yield "System", _pairs({"version": summary.system_version, "fingerprint": summary.system_fingerprint})
    yield "Oldest reused output", summary.oldest_reused
    yield "Tokens", sentence(words.tokens(summary))
    yield "Source", _pairs(provenance.get("source"))
    yield "Baseline's source", _pairs(provenance.get("baseline_source"))
    if git := provenance.get("git"):
        yield "Git commit", sentence((git["commit"] or "none yet") + ", with uncommitted changes" * git["dirty"])
    yield "Seeds", _pairs(provenance.get("seeds"))
    yield "Prefect", _pairs(provenance.get("prefect"))
    yield "Packages", _pairs(provenance.get("packages"))
    yield "Bundle", summary.bundle and sentence(summary.bundle)
    check = "This page is a view. To recompute its figures from the bundle: ", el("code", "sevenlink verify BUNDLE_URL")
    yield "Check", check if provenance else "This run left no bundle."
