"""The sections of the HTML report that show intervals: rules, metrics, slices, changes and judges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from sevenlink.core.display import count, show_number
from sevenlink.report import words
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.case_view import Link, folded
from sevenlink.report.html.markup import (
    KB,
    Child,
    Html,
    advice,
    el,
    fitting,
    join,
    left_out,
    listed,
    name,
    sentence,
    short,
)
from sevenlink.report.html.plots import Axis, badge, legend, row_plot, rule_plot, scale
from sevenlink.summary import Comparison, Decision, Estimate, JudgeMeasure, MetricResult, Summary
from sevenlink.vocabulary import COUNTS

Result = TypeVar("Result", bound=MetricResult)

# The budget of slice rows that all the metrics or rules of one section share.
_ROWS = 150
_OPEN = 12  # a longer table of slices starts folded
_MEASURES = {
    "agreement": "Agrees with the labels",
    "hit_pass": "Passes what is labelled a pass",
    "hit_fail": "Fails what is labelled a failure",
}
_MEASURES_WITHOUT_PLOT = {
    "bias": "Bias (its pass rate minus the labels')",
    "kappa": "Cohen's kappa",
    "consistency": "Consistency (the same verdict in both orders)",
    "first_both_times": "Picks the first shown both times",
    "position_bias": "Position bias (towards the first shown)",
}


def _legend(summary: Summary, results: Sequence[Estimate], *, judged: bool = False, limits: bool = False) -> Child:
    drawn = [each for each in results if each.method]
    missing = any(each.missing for each in drawn)
    return legend(words.level(summary), missing=missing, judged=judged, limits=limits) if drawn else None


def _figures(result: Estimate) -> Html:
    estimate, bracket, interval = words.figures(result).partition(" [")
    return el("span.figures", el("b", estimate), bracket, interval)


def _row(label: Child, result: Estimate, plot: Child) -> Html:
    cells = [el("td.count", value) for value in words.counts(result)]
    if result.missing:
        cells[-1] = el("td.count", el("b", words.counts(result)[-1]))
    return el("tr", el("th", label, scope="row"), el("td.drawn", plot), el("td", _figures(result)), cells)


def _table(title: str, rows: Iterable[Html], axis: Axis | None = None) -> Html:
    head = el("tr", el("th", title), el("td"), el("th", "Estimate"), (el("th.count", each) for each in COUNTS))
    foot = axis and el("tfoot", el("tr", el("td"), el("td.drawn", scale(axis)), el("td", colspan=5)))
    return el("table.intervals", el("thead", head), el("tbody", rows), foot)


def _counts(result: Estimate) -> Html:
    return el("p.quiet", " · ".join(filter(None, [words.counts_in_words(result), result.method])))


def _folded(title: Child, rows: int, *body: Child) -> Html:
    return folded(title, body, is_open=rows <= _OPEN)


def _slice(label: str | None, link: Link) -> Html:
    return el("a", name(words.slice_name(label or "")), href=link(Filter(slice=label or "")))


def rules(summary: Summary, link: Link = lambda _: None) -> Child:
    """Render the Rules section, with a card for each rule's decision. Return None if the run decided no rule."""
    found = words.by_rule(summary)
    if not found:
        return None
    most = max(_ROWS // (sum(len(each) > 1 for each in found.values()) or 1), 3)
    # The first step is left out, because it is shown at the top of the page.
    steps = {step.rule: step.text for step in summary.recommendation[1:]}

    def card(decisions: list[Decision]) -> Html:
        worst = decisions[0]
        # A rule with `where` covers one subset of the cases. It is not decided for each slice.
        is_limited = (worst.slice or "").startswith("where ")
        asks = el("span.quiet", "asks for ", sentence(words.demand(worst)))
        lenient = el("span.quiet", "(does not block)") if words.is_let_through(summary, worst) else None
        return el(
            f"article.card.{worst.state}",
            el(
                "h3", name(words.rule_name(worst) if is_limited else worst.rule), " ", asks, lenient, badge(worst.state)
            ),
            _sliced_rule(decisions, most, link) if worst.slice and not is_limited else _rule(worst),
            el("p.next", el("b", "Next "), advice(steps[worst.rule])) if worst.rule in steps else None,
        )

    judged = any(each.as_judged is not None and not each.slice for each in summary.decisions)
    return (
        el("p.quiet", "A rule passes when its whole interval is within the limit, and fails when none of it is."),
        _legend(summary, summary.decisions, judged=judged, limits=True),
        listed(map(card, found.values()), len(found), "rules", 400 * KB),
    )


def _rule(decision: Decision) -> Child:
    plot = None
    if decision.method:
        label = short(f"{words.figures(decision)} against {words.demand(decision)}", 300)
        judged = decision.as_judged is not None and el("span.quiet", f" as judged: {show_number(decision.as_judged)}")
        drawn = rule_plot(decision, decision.min, decision.max, decision.as_judged, label)
        plot = el("p.large", _figures(decision), judged or None), el("div.drawn", drawn)
    return plot, el("p", advice(decision.message)), _counts(decision)


def _sliced_rule(decisions: list[Decision], most: int, link: Link) -> Child:
    worst, shown = decisions[0], decisions[:most]
    axis = Axis.around(shown, (worst.min, worst.max))
    rows = [
        _row(
            (_slice(each.slice, link), badge(each.state)),
            each,
            el(f"div.{each.state}", row_plot(each, axis, each.min, each.max)),
        )
        for each in shown
    ]
    widened = " The side on which a slice could fail is widened, so that one of many does not fail by chance."
    judged = " The intervals allow for the judge's errors." * any(each.as_judged is not None for each in shown)
    return (
        el("p", name(words.slice_name(worst.slice or "")), ": ", advice(worst.message)),
        _folded(
            f"{count(len(decisions), 'slice')}: {words.tally(decisions)}",
            len(rows),
            _table("Slice", rows, axis),
            left_out(len(decisions) - len(rows), f"slices ({words.tally(decisions[most:])})"),
            el("p.quiet", widened * (len(decisions) > 1 and worst.kind != "max_failures"), judged),
        ),
    )


def metrics(summary: Summary) -> Child:
    """Render the Metrics section, a table of the metrics over all cases, or return None if there are no metrics."""
    whole = [each for each in summary.metrics if each.slice is None]
    if not whole:
        return None

    def row(result: MetricResult) -> Html:
        axis = Axis.around([result], whole=True)
        label = name(result.id), el("small", result.method)
        remark = words.remark(result)
        return join(
            _row(label, result, (row_plot(result, axis), scale(axis)) if result.method else None),
            el("tr.remark", el("td", advice(remark), colspan=7)) if remark else None,
        )

    rows = fitting(map(row, whole), 200 * KB)
    meaning = (
        "Eligible cases are all but those that the suite excludes; each is observed or missing. The estimate is of "
        "the observed ones, and the interval allows for the missing ones to have gone either way."
    )
    key = None if summary.decisions else _legend(summary, whole)
    return key, _table("Metric", rows), left_out(len(whole) - len(rows), "metrics"), el("p.quiet", meaning)


def _slices_by_metric(results: Iterable[Result]) -> dict[str, list[Result]]:
    found = defaultdict(list)
    for each in results:
        if each.slice:
            found[each.id].append(each)
    return {metric: rows for metric, rows in found.items() if any(each.method for each in rows)}


def _slice_table(
    results: Sequence[MetricResult], most: int, guide: float | None, lower_is_better: bool, link: Link
) -> Child:
    """Render a table of the `most` slices with the worst estimates of one metric, and a note that counts the rest.

    Each row's plot has a dotted reference line at the value `guide`, unless that is None. `results` has a result per
    slice, and those without an estimate come first. `link` gives the URL of a slice's cases.
    """
    sign = -1 if lower_is_better else 1
    shown = sorted(results, key=lambda each: (each.estimate is not None, sign * (each.estimate or 0)))[:most]
    axis = Axis.around(shown, [guide])
    rows = (_row(_slice(each.slice, link), each, row_plot(each, axis, guide=guide)) for each in shown)
    return _table("Slice", rows, axis), left_out(len(results) - len(shown), "slices with better estimates")


def slices(summary: Summary, lower_is_better: set[str], link: Link) -> Child:
    """Render the Slices section, with a table for each metric that has slices. Return None if there is none.

    A metric is left out if none of its slices has an interval. `lower_is_better` holds the ids of the metrics whose
    highest values are the worst, and so are listed first.
    """
    found = _slices_by_metric(summary.metrics)
    if not found:
        return None
    most, overall = max(_ROWS // len(found), 3), {each.id: each for each in summary.metrics if each.slice is None}
    tables = (
        _folded(
            (name(metric), el("span.quiet", f" {count(len(results), 'slice')}")),
            len(results) if i < 3 else _OPEN + 1,
            _slice_table(
                results, most, overall[metric].estimate if metric in overall else None, metric in lower_is_better, link
            ),
        )
        for i, (metric, results) in enumerate(found.items())
    )
    caution = (
        "Worst estimate first; the dotted line is the estimate for the whole suite. These intervals are not "
        "adjusted for their number, so among many slices a few will look unusual by chance."
    )
    return el("p.quiet", caution), listed(tables, len(found), "metrics' slices", 350 * KB)


def comparison(summary: Summary, link: Link = lambda _: None) -> Child:
    """Render the change of each metric against the baseline, or return None if the run has no comparison.

    A metric's card includes its change in each slice. For a diagnosis, render instead the pass rate with the
    intervention minus the pass rate without it.
    """
    changes = [each for each in summary.comparisons if each.slice is None]
    if not changes:
        return None
    if summary.kind == "diagnosis":
        meaning = (
            "The pass rate with the intervention (treatment) minus that with nothing changed (control), case by case."
        )
        recovery = _change(changes[0], [], 0, link, is_recovery=True)
        return el("p.quiet", meaning, " It covers only the cases that failed in the run."), recovery
    found, first = _slices_by_metric(summary.comparisons), changes[0]
    most = max(_ROWS // len(changes), 3)
    cards = (_change(each, found.get(each.id, []), most, link) for each in changes)
    baseline = name(words.baseline(summary), "b")
    unpaired = f" {words.unpaired(first)}"
    return (
        el("p.quiet", "This run minus ", baseline, ", case by case. The dotted line is no change.", unpaired),
        listed(cards, len(changes), "comparisons", 400 * KB),
    )


def _change(
    change: Comparison, sliced: Sequence[Comparison], most: int, link: Link, *, is_recovery: bool = False
) -> Html:
    def body() -> Iterator[Child]:
        if change.method:
            axis = Axis.around([change], [0])
            sides = {"better": count(change.wins or 0, "case"), "worse": f"{change.losses or 0:,}"}
            better, worse = (
                el("a", f"{number} {side}", href=link(Filter(criterion=change.id, change=side)))
                for side, number in sides.items()
            )
            flips = el("span.quiet", " ", better, ", ", worse)
            yield el("p.large", _figures(change), flips)
            yield el("div.drawn", row_plot(change, axis, guide=0), scale(axis))
        # Among cases that were selected for failing, a gain does not show that the system is better.
        verdict = words.change_in_words(change) if change.method and not is_recovery else ""
        yield el("p", advice(f"{verdict} {words.remark(change)}"))
        yield _counts(change)
        if sliced:
            table = _slice_table(sliced, most, 0, change.lower_is_better, link)
            yield folded(count(len(sliced), "slice"), table)

    direction = el("span.quiet", f" {'lower' if change.lower_is_better else 'higher'} is better")
    return el("article.card", el("h3", name(change.id), direction), body())


def judges(summary: Summary, details: Mapping[str, Child] | None = None) -> Child:
    """Render a card for each judge. `details` holds, by criterion, extra content to put after the judge's figures."""
    found = words.judges(summary)
    cards = (el("article.card.judge", _judge(each), (details or {}).get(key)) for key, each in found.items())
    return listed(cards, len(found), "judges", 400 * KB)


def _judge(measures: list[JudgeMeasure]) -> Html:
    first, axis = measures[0], Axis(0, 1, 0.2)
    title = el("h3", name(first.criterion), el("span.quiet", f" {words.JUDGE_STATES[first.state]}"))
    if not first.labels:
        return join(title, el("p", "Nothing is known of how often this judge is right. ", words.both_orders(measures)))
    rows = []
    for each in measures:
        result = Estimate(estimate=each.estimate, lower=each.lower, upper=each.upper, method=each.method)
        bar = None if each.bar is None else el("small", f"must be at least {each.bar:g}")
        shown = _figures(result) if each.method else show_number(each.estimate)
        plot = row_plot(result, axis, each.bar) if each.measure in _MEASURES else None
        label = (_MEASURES | _MEASURES_WITHOUT_PLOT).get(each.measure, each.measure.replace("_", " ").capitalize())
        rows.append(el("tr", el("th", label, bar, scope="row"), el("td.drawn", plot), el("td", shown)))
    rows.insert(len(_MEASURES), el("tr.scale", el("td"), el("td.drawn", scale(axis)), el("td")))
    labels = (
        f"{count(first.labels, 'labelled output')}, with {first.missing:,} missing (no verdict, unsettled or tuned on)."
    )
    return join(
        title,
        el("table.intervals", el("tbody", rows)),
        el("p.quiet", labels, words.chosen_labels(first)),
    )
