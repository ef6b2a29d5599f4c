"""Draws the report's graphics: icons, intervals, trends and reliability as SVG, and confusion matrices as tables.

Horizontal positions in SVG are percentages, so that a picture stretches while its text does not.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sevenlink.core.display import count
from sevenlink.records.metrics import PREDICTED
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report import words
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.case_view import Link, folded
from sevenlink.report.html.markup import KB, Child, Html, el, left_out, listed, name, sentence, short
from sevenlink.summary import Estimate, Summary

if TYPE_CHECKING:
    from sevenlink.stats.classes import Bin

_ICONS = {  # paths in a 16 by 16 box; the shape tells the states apart where colour cannot
    "PASS": "M3 8.5l3.5 3.5L13 4.5",
    "FAIL": "M4 4l8 8M12 4l-8 8",
    "INSUFFICIENT_EVIDENCE": "M5 5.5a3 3 0 1 1 4.5 2.6C8.5 8.7 8 9 8 10M8 13.5v.1",
    "MANUAL_REVIEW": "M8 2a2.5 2.5 0 1 0 .1 0M3 14c0-6 10-6 10 0",
    "SIGNED_OFF": "M2 14h12M3.5 11l.5-2.5L10.5 2l2 2L6 10.5z",
    "ALLOW": "M3 8.5l3.5 3.5L13 4.5",
    "WARN": "M8 1.5L15 14H1zM8 6.5V9M8 11.5v.1",
    "DIAGNOSIS": "M7 2a5 5 0 1 0 .1 0M10.5 10.5l4 4",
    "BLOCK": "M8 1.5a6.5 6.5 0 1 0 .1 0M5 8h6",
}
_BROKEN_LINK = "M7 4.5l1.5-1.5a3.2 3.2 0 0 1 4.5 4.5L11.5 9M9 11.5L7.5 13A3.2 3.2 0 0 1 3 8.5L4.5 7"

_DIAMOND = el("path.judged", d="M0-6l6 6-6 6-6-6z")
# The most classes for which a matrix is drawn.
_DRAWN = 100
# The number of mistakes to list. Ten times as many are listed if no matrix is drawn.
_COMMONEST = 10
# The most characters of a class name above a column. If any name is longer, the columns are numbered.
_HEAD = 6
# The shares of a row's total at which a cell gets a darker shade.
_SHADES = (0.05, 0.2, 0.5)
Counts = Counter[tuple[int, int]]

Point = dict[str, Any]

_CHARTS, _DATES = 6, 4


def icon(word: str, x: int | None = None, size: int = 16) -> Html:
    path = el("path", d=_ICONS.get(word, _BROKEN_LINK))
    return el("svg.icon", path, viewBox="0 0 16 16", x=x, width=size, height=size, aria_hidden="true")


def badge(word: str) -> Html:
    return el(f"span.badge.{word}", icon(word), word)


class Axis(NamedTuple):
    """The range of values that a plot covers, and the distance between its ticks."""

    start: float
    end: float
    step: float

    @classmethod
    def around(cls, results: Sequence[Estimate], marks: Iterable[float | None] = (), *, whole: bool = False) -> Self:
        """Return an axis that covers all the intervals and marks, without exceeding the metric's possible range.

        `marks` are further values to include, such as a rule's limits. The axis has a margin on each side, where the
        range allows. With `whole`, the axis covers all of the possible range.
        """
        floor, ceiling = next(((each.floor, each.ceiling) for each in results if each.method), (None, None))
        values = [*marks, *(value for each in results for value in (each.lower, each.estimate, each.upper))]
        known = [value for value in (*values, *(floor, ceiling) * whole) if value is not None and math.isfinite(value)]
        low, high = min(known, default=0), max(known, default=1)
        margin = max(high / 8 - low / 8, abs(high) * 1e-4, 1e-12) if high > low else abs(high) / 8 or 1
        start = low - margin if floor is None else min(max(low - margin, floor), low)
        end = high + margin if ceiling is None else max(min(high + margin, ceiling), high)
        rough = end / 6 - start / 6 or 1
        power = 10.0 ** math.floor(math.log10(rough)) if math.isfinite(rough) else 1e308
        step = next((power * factor for factor in (1, 2, 5) if power * factor >= rough * 0.999), power * 10)
        return cls(start, end, max(step, 1) if results and results[0].method == "count@1" else step)

    def share(self, value: float | None, default: float = 0) -> float:
        """Return a value's position on the axis, from 0 to 100.

        A value beyond the axis is placed at the nearer end. The value None stands for an unbounded end of an interval,
        and is placed at `default`.
        """
        width = self.end - self.start
        if value is None or not 0 < width < math.inf:
            return default
        return min(max((value - self.start) / width * 100, 0), 100)

    def ticks(self) -> list[tuple[float, str]]:
        if not math.isfinite(self.end - self.start):
            return []
        first, last = math.ceil(self.start / self.step - 1e-9), math.floor(self.end / self.step + 1e-9)
        return [(self.share(i * self.step), f"{i * self.step:g}") for i in range(first, last + 1)]


def _at(share: float) -> str:
    return f"{share:.4g}%"


def _across(kind: str, start: float, end: float, y: float) -> Html:
    return el(f"line.{kind}", x1=_at(start), x2=_at(end), y1=y, y2=y)


def _upright(kind: str, at: float, top: object, bottom: object) -> Html:
    return el(f"line.{kind}", x1=_at(at), x2=_at(at), y1=top, y2=bottom)


def _bounds_of_observed(result: Estimate) -> tuple[float | None, float | None] | None:
    """Return the (lower, upper) bounds that an interval has before it is widened for missing cases.

    A bound of None is an unbounded end. Return None for a count of failures, and if every case is missing.
    """
    if result.method == "count@1" or (result.missing and not result.observed):
        return None
    return (
        result.lower if result.observed_lower is None else result.observed_lower,
        result.upper if result.observed_upper is None else result.observed_upper,
    )


def _interval(result: Estimate, axis: Axis, y: int) -> Iterator[Html]:
    low, high = axis.share(result.lower), axis.share(result.upper, 100)
    if result.missing:
        yield _across("owed", low, high, y)
    if seen := _bounds_of_observed(result):
        yield _across("seen", max(axis.share(seen[0]), low), min(axis.share(seen[1], 100), high), y)
    for bound, at, arrow in ((result.lower, low, "M0-8l-11 8 11 8z"), (result.upper, high, "M0-8l11 8-11 8z")):
        if bound is None:
            yield el("svg", el("path.arrow", d=arrow), x=_at(at), y=y)
        else:
            yield _upright("cap", at, y - 7, y + 7)
    if result.estimate is not None:
        yield el("circle.dot", cx=_at(axis.share(result.estimate)), cy=y, r=4.5)


def _limits(axis: Axis, least: float | None, most: float | None, top: int, bottom: int) -> Iterator[Html]:
    """Yield SVG for a rule's minimum (`least`) and maximum (`most`): a line at each, and shading on its failing side.

    A limit of None is skipped. `top` and `bottom` are y coordinates.
    """
    for limit, edge in ((least, 0), (most, 100)):
        if limit is not None:
            start, end = sorted((edge, axis.share(limit)))
            yield el("rect.outside", x=_at(start), width=_at(end - start), y=top, height=bottom - top)
            yield _upright("limit", axis.share(limit), top, bottom)


def _ticks(axis: Axis, y: int) -> Iterator[Html]:
    for at, label in axis.ticks():
        yield _upright("grid", at, y, y + 4)
        yield el("text", label, x=_at(at), y=y + 16)


def _picture(height: int, label: str | None, *children: Child) -> Html:
    described = {"role": "img", "aria_label": label} if label else {"aria_hidden": "true"}
    return el("svg.plot", children, width="100%", height=height, stroke="currentColor", **described)


def scale(axis: Axis) -> Html:
    """Draw the labelled axis that a column of `row_plot` pictures shares."""
    return _picture(20, None, _across("grid", 0, 100, 1), _ticks(axis, 1))


def row_plot(
    result: Estimate, axis: Axis, least: float | None = None, most: float | None = None, guide: float | None = None
) -> Html | None:
    """Draw a result's interval as a small SVG for a table row, or return None if the result has no interval.

    `least` and `most` are a rule's limits, and `guide` is the value of a dotted reference line. Screen readers skip the
    picture, because the other cells give the same figures.
    """
    if not result.method:
        return None
    beside = None if guide is None else _upright("guide", axis.share(guide), 0, 28)
    track = _across("grid", 0, 100, 14)
    return _picture(28, None, _limits(axis, least, most, 0, 28), track, beside, _interval(result, axis, 14))


def rule_plot(result: Estimate, least: float | None, most: float | None, as_judged: float | None, label: str) -> Html:
    """Draw a large SVG of a rule's interval, with an axis and the rule's minimum (`least`) and maximum (`most`).

    A diamond marks `as_judged`, the estimate before correcting for a judge's errors. `label` is for screen readers.
    """
    axis = Axis.around([result], (least, most, as_judged))
    both = least is not None and most is not None
    captions = [
        el(f"text.named.{side if both else 'middle'}", f"{word} {limit:g}", x=_at(axis.share(limit)), y=12)
        for word, limit, side in (("min", least, "before"), ("max", most, "after"))
        if limit is not None
    ]
    judged = None if as_judged is None else el("svg", _DIAMOND, x=_at(axis.share(as_judged)), y=38)
    frame = _limits(axis, least, most, 18, 58), _across("grid", 0, 100, 58), _ticks(axis, 58)
    return _picture(78, label, frame, captions, _interval(result, axis, 38), judged)


def legend(level: str, *, missing: bool, judged: bool, limits: bool) -> Html:
    keys = [
        (True, el("circle.dot", cx="50%", cy=8, r=4.5), "estimate"),
        (True, _across("seen", 0, 100, 8), f"{level} interval"),
        (missing, _across("owed", 0, 100, 8), "the part of it that is owed to missing cases"),
        (judged, el("svg", _DIAMOND, x="50%", y=8), "as judged, before allowing for the judge's errors"),
        (limits, _limits(Axis(0, 1, 1), 0.8, None, 0, 16), "outside the limit"),
    ]
    return el(
        "p.legend",
        (
            el("span", el("svg.plot", mark, width=22, height=16, aria_hidden="true"), text)
            for wanted, mark, text in keys
            if wanted
        ),
    )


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
        marks += [_across("grid", 0, 100, float(height(share))), el("text.before", text, x=-6, y=height(share - 3))]
    marks += [_across("limit", 0, 100, float(height(axis.share(limit)))) for limit in limits]
    for i, (result, verdict, note) in enumerate(zip(results, verdicts, notes)):
        at = (i + 0.5) / len(results) * 100
        drawn = [el(f"svg.{verdict}", icon(verdict, x=-6, size=12), x=_at(at), y=140)]
        drawn += [el("text.date", text, x=_at(at), y=y) for text, y in zip(dates.get(i, ()), (167, 180))]
        if result:
            low, high = height(axis.share(result.lower)), height(axis.share(result.upper, 100))
            drawn.append(_upright("span", at, low, high))
            if result.estimate is not None:
                drawn.append(el("circle.dot", cx=_at(at), cy=height(axis.share(result.estimate)), r=3.5))
        marks.append(el("g", el("title", note), drawn))
    return _picture(184, label, marks)


# Reliability plots.


def reliability_html(summary: Summary, spec: Spec, records: Records) -> Child:
    """Render a reliability plot for each criterion that scores predicted probabilities.

    The plot shows, for each range of predicted probability, how often the prediction came true. Return None if there is
    no such criterion, or if the run has no verdict or no records.
    """
    criteria = [each for each in spec.criteria if each.forecasts]
    if not (criteria and summary.action and {"cases", "observe", "measure"} <= records.keys()):
        return None
    from sevenlink.analysis.infer import reliability_of
    from sevenlink.analysis.scores import Scores

    scores = Scores(spec, records)
    cards = (_reliability_card(each.name, reliability_of(scores, each.name)) for each in criteria)
    return listed(cards, len(criteria), "reliability plots", 100 * KB)


def _reliability_card(criterion: str, bins: Sequence["Bin"]) -> Html:
    def height(share: float | None) -> str:
        return f"{210 - (share or 0) * 200:.1f}"

    marks = [el("line.limit", x1=_at(0), x2=_at(100), y1=height(0), y2=height(1))]
    for share in (0, 0.25, 0.5, 0.75, 1):
        marks += [
            _across("grid", 0, 100, float(height(share))),
            el("text.date", f"{share:g}", x=_at(share * 100), y=228),
        ]
        marks.append(el("text.before", f"{share:g}", x=-6, y=height(share - 0.02)))
    for start, cases, predicted, found in bins:
        note = (
            f"{start:g} to {start + 0.1:g}: {count(cases, 'case')}, of which "
            f"{found.estimate:.3f} [{found.lower:.3f}, {found.upper:.3f}] came true"
        )
        dot = el("circle.dot", cx=_at(predicted * 100), cy=height(found.estimate), r=3.5)
        span = _upright("span", predicted * 100, height(found.lower), height(found.upper))
        marks.append(el("g", el("title", note), span, dot))
    about = (
        "Across is the predicted probability, and up the share of such cases that came true, with its interval. "
        "On the diagonal they agree. A case counts by its first replicate, and not if that gave no probability."
    )
    return el(
        "article.card",
        el("h3", name(criterion), el("span.quiet", f" {count(sum(each.cases for each in bins), 'case')}")),
        el("p.quiet", about),
        el("div.drawn", _picture(234, f"Reliability of {short(criterion)}", marks)),
    )


# Confusion matrices.


def confusion_html(summary: Summary, spec: Spec, records: Records, link: Link = lambda _: None) -> Child:
    """Render the commonest mistakes and the confusion matrix of each classification.

    A classification with over 100 classes gets more mistakes and no matrix. Return None if there is no classification,
    or if the run has no verdict or no records.
    """
    if not (spec.classifications and summary.action and {"cases", "measure"} <= records.keys()):
        return None
    from sevenlink.analysis.scores import Scores

    scores = Scores(spec, records)
    found = ((each.name, scores.series(each.name).predictions) for each in spec.classifications)
    cards = (_confusion_card(criterion, each.names, each.confusion(), link) for criterion, each in found if each)
    return listed(cards, len(spec.classifications), "confusion matrices", 300 * KB)


def _confusion_card(criterion: str, classes: list[str], counts: Counts, link: Link) -> Html:
    from sevenlink.stats.classes import MISSING, NO_CLASS

    names = dict(enumerate(classes)) | {NO_CLASS: "(no class)", MISSING: "(missing)"}
    mistakes = [(cell, n) for cell, n in counts.most_common() if cell[1] not in (cell[0], MISSING)]
    is_drawn = len(classes) <= _DRAWN
    shown = mistakes[: _COMMONEST if is_drawn else 10 * _COMMONEST]

    def row(truth: int, said: int, n: int) -> Html:
        href = link(Filter(criterion=criterion, factor=PREDICTED + names[said]))
        title = "The cases that were wrongly predicted as this"
        predicted = el("a", name(names[said]), href=href, title=title) if href else name(names[said])
        return el("tr", el("td.count", f"{n:,}"), el("td", name(names[truth])), el("td", predicted))

    rows = (row(*cell, n) for cell, n in shown)
    head = el("tr", el("th.count", "Outputs"), el("th", "Of the class"), el("th", "Were predicted as"))
    return el(
        "article.card",
        el("h3", name(criterion), el("span.quiet", f" {len(classes):,} classes, {count(counts.total(), 'output')}")),
        el("table.mistakes", el("caption", "Commonest mistakes"), el("thead", head), el("tbody", rows))
        if shown
        else None,
        _matrix(names, counts) if is_drawn else left_out(len(mistakes) - len(shown), "rarer kinds of mistake"),
    )


def _matrix(names: dict[int, str], counts: Counts) -> Child:
    rows, predicted = [code for code in names if code >= 0], {said for _, said in counts}
    columns = [code for code in names if code >= 0 or code in predicted]
    is_numbered = any(len(names[code]) > _HEAD for code in rows)

    def head(code: int) -> Html:
        text = str(code + 1) if is_numbered and code >= 0 else name(names[code])
        return el("th", text, scope="col", title=short(names[code]))

    def row(truth: int) -> Html:
        total = sum(counts[truth, said] for said in columns)
        label = el("th", name(names[truth]), el("span.quiet", f" {truth + 1}") if is_numbered else None, scope="row")
        return el("tr", label, (cell(truth, said, total) for said in columns))

    def cell(truth: int, said: int, total: int) -> Html:
        n = counts[truth, said]
        if not n:
            return el("td")
        shade = sum(n >= total * share for share in _SHADES)
        title = f"{short(names[truth], 60)} as {short(names[said], 60)}" if is_numbered and n > 1 else None
        return el(f"td.{'hit' if truth == said else 'miss'}.shade{shade}", f"{n:,}", title=title)

    table = el("table", el("thead", el("tr", el("td"), map(head, columns))), el("tbody", map(row, rows)))
    return (
        el("p.quiet", "A row is a true class, and a column a predicted one. Darker is a larger share of the row."),
        el("div.confusion", table, tabindex=0, role="region", aria_label="Confusion matrix"),
    )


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
