"""Draws intervals and the icons of states as SVG, with the axes and shapes that the other plots share.

Horizontal positions in SVG are percentages, so that a picture stretches while its text does not.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from sevenlink.report.html.markup import Child, Html, el
from sevenlink.summary import Estimate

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


def position(share: float) -> str:
    return f"{share:.4g}%"


def across(kind: str, start: float, end: float, y: float) -> Html:
    return el(f"line.{kind}", x1=position(start), x2=position(end), y1=y, y2=y)


def upright(kind: str, at: float, top: object, bottom: object) -> Html:
    return el(f"line.{kind}", x1=position(at), x2=position(at), y1=top, y2=bottom)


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
        yield across("owed", low, high, y)
    if seen := _bounds_of_observed(result):
        yield across("seen", max(axis.share(seen[0]), low), min(axis.share(seen[1], 100), high), y)
    for bound, at, arrow in ((result.lower, low, "M0-8l-11 8 11 8z"), (result.upper, high, "M0-8l11 8-11 8z")):
        if bound is None:
            yield el("svg", el("path.arrow", d=arrow), x=position(at), y=y)
        else:
            yield upright("cap", at, y - 7, y + 7)
    if result.estimate is not None:
        yield el("circle.dot", cx=position(axis.share(result.estimate)), cy=y, r=4.5)


def _limits(axis: Axis, least: float | None, most: float | None, top: int, bottom: int) -> Iterator[Html]:
    """Yield SVG for a rule's minimum (`least`) and maximum (`most`): a line at each, and shading on its failing side.

    A limit of None is skipped. `top` and `bottom` are y coordinates.
    """
    for limit, edge in ((least, 0), (most, 100)):
        if limit is not None:
            start, end = sorted((edge, axis.share(limit)))
            yield el("rect.outside", x=position(start), width=position(end - start), y=top, height=bottom - top)
            yield upright("limit", axis.share(limit), top, bottom)


def _ticks(axis: Axis, y: int) -> Iterator[Html]:
    for at, label in axis.ticks():
        yield upright("grid", at, y, y + 4)
        yield el("text", label, x=position(at), y=y + 16)


def picture(height: int, label: str | None, *children: Child) -> Html:
    described = {"role": "img", "aria_label": label} if label else {"aria_hidden": "true"}
    return el("svg.plot", children, width="100%", height=height, stroke="currentColor", **described)


def scale(axis: Axis) -> Html:
    """Draw the labelled axis that a column of `row_plot` pictures shares."""
    return picture(20, None, across("grid", 0, 100, 1), _ticks(axis, 1))


def row_plot(
    result: Estimate, axis: Axis, least: float | None = None, most: float | None = None, guide: float | None = None
) -> Html | None:
    """Draw a result's interval as a small SVG for a table row, or return None if the result has no interval.

    `least` and `most` are a rule's limits, and `guide` is the value of a dotted reference line. Screen readers skip the
    picture, because the other cells give the same figures.
    """
    if not result.method:
        return None
    beside = None if guide is None else upright("guide", axis.share(guide), 0, 28)
    track = across("grid", 0, 100, 14)
    return picture(28, None, _limits(axis, least, most, 0, 28), track, beside, _interval(result, axis, 14))


def rule_plot(result: Estimate, least: float | None, most: float | None, as_judged: float | None, label: str) -> Html:
    """Draw a large SVG of a rule's interval, with an axis and the rule's minimum (`least`) and maximum (`most`).

    A diamond marks `as_judged`, the estimate before correcting for a judge's errors. `label` is for screen readers.
    """
    axis = Axis.around([result], (least, most, as_judged))
    both = least is not None and most is not None
    captions = [
        el(f"text.named.{side if both else 'middle'}", f"{word} {limit:g}", x=position(axis.share(limit)), y=12)
        for word, limit, side in (("min", least, "before"), ("max", most, "after"))
        if limit is not None
    ]
    judged = None if as_judged is None else el("svg", _DIAMOND, x=position(axis.share(as_judged)), y=38)
    frame = _limits(axis, least, most, 18, 58), across("grid", 0, 100, 58), _ticks(axis, 58)
    return picture(78, label, frame, captions, _interval(result, axis, 38), judged)


def legend(level: str, *, missing: bool, judged: bool, limits: bool) -> Html:
    keys = [
        (True, el("circle.dot", cx="50%", cy=8, r=4.5), "estimate"),
        (True, across("seen", 0, 100, 8), f"{level} interval"),
        (missing, across("owed", 0, 100, 8), "the part of it that is owed to missing cases"),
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
