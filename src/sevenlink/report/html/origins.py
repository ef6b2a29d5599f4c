"""The sections of the HTML report on where a run comes from: earlier runs, the chain and its provenance."""

import math
from collections.abc import Iterator
from typing import Any

from sevenlink.core.values import as_text, count
from sevenlink.report import words
from sevenlink.report.html.markup import KB, Child, Html, definition_list, el, listed, name, sentence, short
from sevenlink.report.html.plots import badge, trend_plot
from sevenlink.summary import Estimate, Summary
from sevenlink.vocabulary import LINKS

Point = dict[str, Any]

_CHARTS, _DATES = 6, 4
# The prefixes of those parts of a fingerprint that stand for files.
_CODE = ("file ", "declared file ", "code in ")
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
    """Render a chart for each metric over the suite's recent runs. `points` has an entry per run, oldest first."""
    drawable = (each for point in reversed(points) for each in point["metrics"] if each["method"])
    names = list(dict.fromkeys(each["id"] for each in drawable))
    if len(points) < 2 or not names or summary.kind == "diagnosis":
        return None
    gated = {each.metric for each in summary.decisions}
    names.sort(key=lambda metric: metric not in gated)
    caution = (
        f"The suite's last {count(len(points), 'run')}, oldest first, each with its action and times in UTC. A pen "
        "is a sign-off, and a broken link a run with no verdict. A line across is this run's limit. "
        "Cases and evaluators may differ between runs, so only a comparison tests a change."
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
    notes = [
        f"{words.moment(point['started_at'])}, {word}{_remarks(summary, point)}: {shown}"
        for point, word, shown in zip(points, verdicts, figures)
    ]
    rows = [
        el(
            "li",
            badge(verdict),
            (sentence(_remarks(summary, point)), " ", el("b", shown), " "),
            el("small", words.counts_in_words(result) if result else None),
            el("small", f"{words.moment(point['started_at'])} · {point['run_id']}", _version(point)),
        )
        for point, verdict, result, shown in zip(points, verdicts, found, figures)
    ]
    marks = ["SIGNED_OFF" if _is_signed_off(point) else word for point, word in zip(points, verdicts)]
    dated = range(len(points) - 1, -1, -math.ceil(len(points) / _DATES))
    dates = {at: (points[at]["started_at"][:10], points[at]["started_at"][11:16]) for at in dated}
    plot = trend_plot(results, marks, notes, limits[:4], f"{short(metric)} by run; the figures follow", dates)
    return el(
        "div",
        el("h3", name(metric)),
        el("div.drawn", plot),
        el("details", el("summary", "Figures, newest first"), el("ul.runs", reversed(rows))),
    )


def _is_signed_off(point: Point) -> bool:
    return bool(point.get("signoffs")) and point["action"] != "ALLOW"


def _remarks(summary: Summary, point: Point) -> str:
    named = f" {short(summary.baseline_name)}" if summary.baseline_name else ""
    signed = ", signed off" if _is_signed_off(point) else ""
    return signed + (f", the baseline{named}" if point["run_id"] == summary.baseline else "")


def _version(point: Point) -> Child:
    return (" · version ", name(point["system_version"])) if point["system_version"] else None


def chain(summary: Summary, provenance: dict[str, Any]) -> Child:
    """Render the Chain section: whether each link was computed or reused, and the run's provenance."""
    links = {each.link: each for each in summary.links}
    makers = {node["link"]: node["made_by"] for node in provenance.get("nodes", [])}
    items = []
    for link in links if summary.kind == "diagnosis" else LINKS:
        made = links.get(link)
        if made is None:
            state, how = "absent", ["no record"]
        elif made.cached:
            state, how = "reused", ["reused", f"from {short(makers[link])}" if link in makers else ""]
        else:
            state, how = "made", ["made in this run"]
        key = made and f"key {short(made.key[:12])}"
        notes = (el("small", each) for each in (_PURPOSES.get(link), *how[1:], key) if each)
        items.append(el(f"li.{state}", el("b", link.replace("_", " ")), el("span", how[0]), notes))
    return el("ol.chain", items), definition_list(_provenance(summary, provenance))


def _pairs(values: dict[str, Any] | None) -> Child:
    shown = (f"{key.replace('_', ' ')} {as_text(value)}" for key, value in (values or {}).items() if value is not None)
    return sentence(", ".join(shown))


def _files(node: dict[str, Any]) -> Child:
    """Render a list of the source files that a link's cache key covers, and the files that were read while it ran."""
    config, read = node["config"], node["facts"].get("read", {})
    stages = [*config.values(), *config.get("evaluators", ()), *read.values()]
    parts = {part: value for stage in stages if isinstance(stage, dict) for part, value in stage.items()}
    files = sorted((part.removeprefix(kind), parts[part]) for part in parts for kind in _CODE if part.startswith(kind))
    items = (el("li", name(path), " ", el("span.quiet", short(str(value)[:12]))) for path, value in files)
    return listed(items, len(files), "files", 20 * KB, "ul.files")


def _provenance(summary: Summary, provenance: dict[str, Any]) -> Iterator[tuple[str, Child]]:
    yield "Run", sentence(f"{summary.run_id} ({summary.kind}), {summary.status}, {words.exit_code(summary)}")
    yield "Started", summary.started_at
    yield "Finished", summary.finished_at
    yield "Made from run", summary.parent
    yield "Baseline", summary.baseline and name(words.baseline(summary))
    yield "System", _pairs({"version": summary.system_version, "fingerprint": summary.system_fingerprint})
    for node in provenance.get("nodes", []):
        if node["link"] in ("observe", "measure"):
            yield "The system's files" if node["link"] == "observe" else "The evaluators' files", _files(node)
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
    yield "Check", check if provenance else "There is no bundle to check: the run left none, or it was removed."
