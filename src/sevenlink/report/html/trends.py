"""Draws the charts of a suite's metrics over its recent runs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sevenlink.core.display import count
from sevenlink.report import words
from sevenlink.report.html.case_view import folded
from sevenlink.report.html.markup import KB, Child, Html, el, listed, name, sentence, short
from sevenlink.report.html.plots import Axis, across, badge, icon, picture, position, upright
from sevenlink.summary import Estimate, Summary

Point = dict[str, Any]

_CHARTS, _DATES = 6, 4


def trend_plot(
    results: Sequence[Estimate | None],
    verdicts: Sequence[str],
    notes: Sequence[str],
    limits: Sequence[float],
    label: str,
    dates: Mapping[int, tuple[str, str]],
) -> Html:
    """Draw an SVG with one interval per run, oldest first. A run with no result leaves a gap, never a zero.

    Each run has an icon for its entry in `verdicts`, and its entry in `notes` as a tooltip. `limits` are drawn as
    horizontal lines, and `label` is for screen readers. `dates` maps the index of some runs to the day and time to
    print below them.
    """
    axis = Axis.around([each for each in results if each], limits)

    def height(share: float) -> str:
        return f"{130 - share * 1.2:.1f}"

    marks = []
    for share, text in axis.ticks():
        marks += [across("grid", 0, 100, float(height(share))), el("text.before", text, x=-6, y=height(share - 3))]
    marks += [across("limit", 0, 100, float(height(axis.share(limit)))) for limit in limits]
    for i, (result, verdict, note) in enumerate(zip(results, verdicts, notes)):
        at = (i + 0.5) / len(results) * 100
        drawn = [el(f"svg.{verdict}", icon(verdict, x=-6, size=12), x=position(at), y=140)]
        drawn += [el("text.date", text, x=position(at), y=y) for text, y in zip(dates.get(i, ()), (167, 180))]
        if result:
            low, high = height(axis.share(result.lower)), height(axis.share(result.upper, 100))
            drawn.append(upright("span", at, low, high))
            if result.estimate is not None:
                drawn.append(el("circle.dot", cx=position(at), cy=height(axis.share(result.estimate)), r=3.5))
        marks.append(el("g", el("title", note), drawn))
    return picture(184, label, marks)


def trend_html(summary: Summary, points: list[Point]) -> Child:
    """Render charts of up to six metrics over the suite's recent runs, starting with the metrics that have rules.

    `points` has an entry per run, oldest first. Return None for a diagnosis, for fewer than two runs, or if no metric
    has an interval.
    """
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
        folded("Figures, newest first", el("ul.runs", reversed(rows))),
    )


def _is_signed_off(point: Point) -> bool:
    return bool(point.get("signoffs")) and point["action"] != "ALLOW"


def _remarks(summary: Summary, point: Point) -> str:
    named = f" {short(summary.baseline_name)}" if summary.baseline_name else ""
    signed = ", signed off" if _is_signed_off(point) else ""
    return signed + (f", the baseline{named}" if point["run_id"] == summary.baseline else "")


def _version(point: Point) -> Child:
    return (" · version ", name(point["system_version"])) if point["system_version"] else None
