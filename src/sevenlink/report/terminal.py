"""A run, a plan or a record as lines for an 80-column terminal."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sevenlink.core.figures import show_estimate, show_number
from sevenlink.core.values import as_text, clip, count, titled
from sevenlink.report import words
from sevenlink.report.classes import class_lines
from sevenlink.report.text import columns, fit, named_rows, wrap
from sevenlink.summary import Comparison, Decision, Estimate, MetricResult, Summary
from sevenlink.vocabulary import State, Status

_BAR, _NAME = 30, 22
_SLICES, _FACTORS = 4, 3  # on one screen; `inspect` shows them all


def summary_lines(summary: Summary, *, whole: bool = False) -> list[str]:
    lines = [f"{summary.title}  {summary.kind} {summary.run_id}  {summary.status}"]
    if summary.status == Status.COMPLETE:
        for section in (
            _metrics(summary, whole),
            _comparisons(summary, whole),
            _rules(summary, whole),
            _factors(summary, whole),
        ):
            lines += ["", *shown] if (shown := list(section)) else []
        lines += ["", *wrap(summary.headline or "", f"{summary.action}  ")]
    else:
        lines += ["", *wrap(summary.message or "The run has not finished."), "There are no metrics and no decisions."]
    for signoff in summary.signoffs:
        lines += wrap(f"{signoff['by']}: {signoff['reason']}", "Signed off by ", "  ")
    lines += [line for step in summary.recommendation for line in wrap(step.text, "Next: ")]
    lines += [line for warning in summary.warnings for line in wrap(warning, "Note: ")]
    return [*lines, "", *account_lines(summary)]


def _figures(result: Estimate) -> str:
    return show_estimate(result.estimate, result.lower, result.upper) if result.method else "no interval"


def _counts(result: Estimate) -> str:
    return f"{result.total}/{result.eligible}/{result.observed}/{result.missing}" if result.total is not None else ""


def _table(title: str, results: Sequence[MetricResult], summary: Summary, whole: bool) -> Iterator[str]:
    rows, notes, hidden = (
        [
            [
                title,
                f"estimate [{summary.confidence_level or 0:.1%}]".replace(".0%", "%"),
                "total/eligible/observed/missing",
            ]
        ],
        [],
        0,
    )
    for result in (each for each in results if each.slice is None):
        slices = [each for each in results if each.id == result.id and each.slice]
        rising = sorted(slices, key=lambda each: each.estimate or 0)
        shown = slices if whole or len(slices) <= _SLICES else rising[: _SLICES // 2] + rising[-_SLICES // 2 :]
        hidden += len(slices) - len(shown)
        for each in (result, *shown):
            name = f"  {each.slice.removeprefix('metadata.')}" if each.slice else each.id
            rows.append([name if whole or not each.slice else clip(name, _NAME), _figures(each), _counts(each)])
        per_case = f" There are {count(result.units or 0, 'cluster')}; per case it is {show_number(result.per_case)}."
        if note := (result.note or "") + per_case * (result.per_case is not None):
            notes += wrap(note, f"  {result.id}: ", "    ")
    yield from (columns(rows) if whole else named_rows(rows, _NAME)) + notes
    if hidden:
        yield f"  (the lowest and highest slices; {hidden} more with: sevenlink inspect {summary.run_id})"


def _metrics(summary: Summary, whole: bool) -> Iterator[str]:
    yield from _table("metric", summary.metrics, summary, whole)
    for criterion in dict.fromkeys(row.criterion for row in summary.judges):
        first = next(row for row in summary.judges if row.criterion == criterion)
        found = (
            f", agreement {show_estimate(first.estimate, first.lower, first.upper)} on {count(first.labels, 'label')}"
        )
        yield from wrap(
            f"judge {first.state.replace('_', ' ')}{found * bool(first.labels)}", f"  {criterion}: ", "    "
        )
        if orders := words.both_orders(words.judges(summary)[criterion]):
            yield from wrap(orders, "    ", "    ")
    yield from class_lines(summary, whole=whole)


def _comparisons(summary: Summary, whole: bool) -> Iterator[str]:
    if not summary.comparisons:
        return
    yield from _table(
        f"minus {summary.baseline}", [each for each in summary.comparisons if whole or not each.slice], summary, whole
    )
    first = summary.comparisons[0]
    yield f"  unpaired cases: {first.added} added, {first.removed} removed, {first.changed} changed"
    for each in summary.comparisons:
        if each.slice is None and each.method:
            yield from wrap(change_in_words(each), "  ", "    ")
            for word, ids, total in (("better", each.improved, each.wins), ("worse", each.regressed, each.losses)):
                if ids:
                    listed = f"    {word} ({total}): {', '.join(ids)}"
                    yield listed if whole else fit(listed)


def change_in_words(change: Comparison) -> str:
    """Whether the change is real, in a sentence."""
    if change.lower is not None and change.lower > 0:
        better = not change.lower_is_better
    elif change.upper is not None and change.upper < 0:
        better = change.lower_is_better
    else:
        return f"{change.id} shows no real change on this evidence: the interval includes zero."
    return f"{change.id} is {'better' if better else 'worse'}, and the change is real: the interval excludes zero."


def _severity(decision: Decision) -> tuple[bool, bool, float]:
    room = -(decision.estimate or 0) if decision.min is None else decision.estimate or 0
    return decision.state == State.PASS, decision.state != State.FAIL, room


def _rules(summary: Summary, whole: bool) -> Iterator[str]:
    for rule in dict.fromkeys(decision.rule for decision in summary.decisions):
        decisions = [each for each in summary.decisions if each.rule == rule]
        worst_first = sorted(decisions, key=_severity)
        shown = decisions if whole or len(decisions) <= 2 else worst_first[:2]
        for each in shown:
            limits = " and ".join(
                f"{sign} {limit:g}" for sign, limit in ((">=", each.min), ("<=", each.max)) if limit is not None
            )
            subject = {"threshold": "{}", "max_failures": "failures of {}"}.get(each.kind, "change in {}").format(
                each.metric
            )
            asked = f": {subject} {limits.replace('=', '') if each.kind == 'superiority' else limits}" if limits else ""
            yield from wrap(f"{each.rule}{f' ({each.slice})' if each.slice else ''}{asked}", f"{each.state}  ", "  ")
            if each.kind == "max_failures":
                yield from wrap(each.message, "  ")
            elif each.method and limits:
                judged = f"  as judged {show_number(each.as_judged)}" if each.as_judged is not None else ""
                yield f"  {bar(each)}  {_figures(each)}{judged}"
        if len(shown) < len(decisions):
            others = [each.state for each in worst_first[2:]]
            yield f"  other slices: {', '.join(f'{others.count(state)} {state}' for state in dict.fromkeys(others))}"


def bar(decision: Decision) -> str:
    """The interval `[==o==]` and the limits `|` on one axis. What is owed to missing cases is drawn `~`."""
    limits = [limit for limit in (decision.min, decision.max) if limit is not None]
    points = [*limits, *(value for value in (decision.lower, decision.estimate, decision.upper) if value is not None)]
    margin = (max(points) - min(points)) / 6 or 1
    start, end = min(points) - margin, max(points) + margin

    def at(value: float | None, default: int) -> int:
        return default if value is None else round((value - start) / (end - start) * (_BAR - 1))

    low, high = at(decision.lower, 0), at(decision.upper, _BAR - 1)
    seen = range(at(decision.observed_lower, low), at(decision.observed_upper, high) + 1)
    cells = ["-" if not low <= i <= high else "=" if i in seen else "~" for i in range(_BAR)]
    if decision.estimate is not None:
        cells[at(decision.estimate, 0)] = "o"
    cells[low], cells[high] = "<" if decision.lower is None else "[", ">" if decision.upper is None else "]"
    for limit in limits:
        i = at(limit, 0)
        if i in (low, high):  # keep the bracket, and put the limit on its true side
            bound = decision.lower if i == low else decision.upper
            i += -1 if bound is not None and (limit <= bound if i == low else limit < bound) else 1
        cells[min(i, _BAR - 1)] = "|"
    return "".join(cells)


def _factors(summary: Summary, whole: bool) -> Iterator[str]:
    for kind, title in (
        ("failure", "failed"),
        ("transcript", "seen in failed"),
        ("missing", "missing"),
        ("unstable", "unstable"),
        *([("slice", "failed in")] if whole else []),
    ):
        factors = sorted((each for each in summary.factors if each.kind == kind), key=lambda each: -each.count)
        for each in factors[: None if whole else _FACTORS]:
            yield fit(f"{title} {each.count:,} {each.criterion}, {each.factor}: {', '.join(each.case_ids)}")
            yield from (fit(f"    {detail}") for detail in each.details if whole)
        if not whole and len(factors) > _FACTORS:
            yield f"{title}: {count(len(factors) - _FACTORS, 'smaller group')} with: sevenlink inspect {summary.run_id}"
    if whole:
        yield from (line for text in summary.assumptions for line in wrap(text, "Assumed: "))


def account_lines(summary: Summary) -> Iterator[str]:
    calls = [
        f"{name} {each.made:,} made, {each.reused:,} reused" + (f", {each.checked:,} checked" if each.checked else "")
        for name, each in summary.calls.items()
        if each.made or each.reused
    ]
    yield from wrap("; ".join(filter(None, [*calls, words.reuse_in_words(summary)])), "Calls: ")
    for why in summary.called_again:
        yield from wrap(why, "Reuse: ")
    for party, usage in summary.usage.items():
        money = [(f" (cost {amount:.4g})" if amount else "") for amount in (usage.cost, usage.saved_cost)]
        used = f"{usage.input_tokens:,} in, {usage.output_tokens:,} out{money[0]}"
        yield from wrap(f"{party} {used}; the cache saved {usage.saved_tokens:,}{money[1]}", "Tokens: ")
    if summary.bundle:
        import os

        yield f"Bundle: {summary.bundle.removeprefix(os.path.join(os.getcwd(), ''))}"


def plan_lines(plan: dict[str, Any]) -> list[str]:
    lines = [f"{titled(plan['suite'], plan['variant'])}  {count(plan['cases'], 'case')}", ""]
    for link in plan["links"]:
        why = "; ".join(link["why"][:6]) + (f"; and {len(link['why']) - 6} more" if len(link["why"]) > 6 else "")
        lines += wrap("cached" if link["cached"] else f"would run: {why}", link["link"].ljust(11))
    system, evaluators = plan["calls"]["system"], plan["calls"]["evaluators"]
    bound = "up to " if system["made"] else ""
    calls = (
        f"{system['made']:,} to the system ({system['reused']:,} reused), {bound}{evaluators['made']:,} to evaluators"
    )
    lines += ["", *wrap(calls, "Calls: ")]
    lines += [line for rule in plan["rules"] for line in wrap(rule["text"], f"Rule {rule['rule']}: ", "  ")]
    lines += [line for warning in plan["warnings"] for line in wrap(warning, "Note: ")]
    return [*lines, "", *wrap(plan["coverage"])]


def record_lines(rows: list[dict[str, Any]], total: int = 0, width: int | None = 200) -> list[str]:
    """A paragraph per row."""
    lines: list[str] = []
    for row in rows:
        for name, value in row.items():
            if value is not None:
                text = str(value) if isinstance(value, datetime) else as_text(value)
                lines.append(f"{name:<14} {clip(text, width) if width else text}")
        lines.append("")
    return [*lines, f"{len(rows):,} of {total:,} are shown; see --limit."] if total > len(rows) else lines[:-1]
