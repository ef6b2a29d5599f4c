"""Renders a run's summary for an 80-column terminal."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sevenlink.core.display import clip, count, printable, show_number
from sevenlink.core.values import shared_start
from sevenlink.records.metrics import EACH_CLASS
from sevenlink.report import words
from sevenlink.report.text.screen import WIDTH, columns, fit, named_rows, note_lines, wrap
from sevenlink.summary import CaseChange, Comparison, Decision, Example, MetricResult, Pattern, Summary
from sevenlink.vocabulary import COUNTS, State, Status

_BAR, _NAME = 30, 22
# The height of the one-screen summary in lines, and the number of rules that it draws.
_SCREEN, _LEADING_RULES = 24, 2
# The short summary lists only this many slices, factors and classes. `inspect` shows them all.
_SLICES, _FACTORS, _CLASSES = 4, 3, 5

_CLASS_METRICS = ("precision", "recall", "f1")


def summary_lines(summary: Summary, *, whole: bool = False) -> list[str]:
    """Return a run's summary as terminal lines. With `whole`, everything is shown.

    Otherwise long lists are shortened, and a run with a baseline and a rule that did not pass gets a one-screen
    summary, unless it is a comparison, an import or a later decision. An incomplete run shows why it ended, in place of
    results.
    """
    lines = [f"{summary.title}  {summary.kind} {summary.run_id}  {summary.status}"]
    if summary.status != Status.COMPLETE:
        lines += ["", *wrap(words.reason(summary)), *wrap(words.NO_VERDICT)]
    elif not whole and _is_reviewed(summary):
        return _review(summary, lines[0])
    else:
        for section in (
            _metrics(summary, whole),
            _comparisons(summary, whole),
            _rules(summary, whole),
            _factors(summary, whole),
        ):
            shown = list(section)
            if shown:
                lines += ["", *shown]
        every = [*summary.patterns, *summary.in_no_pattern]
        lines += _verdict(summary, 50 if whole else 5)
        lines += pattern_lines(summary, every if whole else words.leading_patterns(summary, _FACTORS))
    return [*lines, *_advice(summary), "", *account_lines(summary)]


def _is_reviewed(summary: Summary) -> bool:
    """Return whether a run gets the one-screen summary that is meant for reviewing a change.

    This is so for an ordinary run of a suite that has a baseline and a rule that did not pass. Other kinds, such as the
    results of `compare`, `gate` and `import`, always get the tables.
    """
    is_unmet = any(each.state != State.PASS for each in summary.decisions)
    return is_unmet and bool(summary.baseline) and summary.kind == "run"


def _review(summary: Summary, title: str) -> list[str]:
    """Return a one-screen summary of a run that has a baseline and an unmet rule.

    `title` starts its first line. It says the same as the opening of the Markdown report. If the lines would not fit on
    the screen, each example is shortened to one line.
    """
    above = wrap(f"{title}  against {summary.baseline_name or summary.baseline}", "", "  ")
    rules = [
        line
        for each in words.leading_decisions(summary, _LEADING_RULES)
        for line in _rule(each, words.slashed_counts(each))
    ]
    legend = f"{'/'.join(COUNTS)}; " if rules else ""
    above += [*rules, *_judges(summary), f"  ({legend}the rest: sevenlink inspect {summary.run_id})"]
    broken = [each for each in summary.case_changes if each.kind == "broke"]
    above += [fit(line) for line in _moved_in_rounds(broken)][:1]
    above += [*_factor_lines(summary, "missing", "missing", whole=False), *_verdict(summary, 5)]
    below = [*_advice(summary), *account_lines(summary)]
    patterns = words.leading_patterns(summary, _FACTORS)
    is_tight = len([*above, *pattern_lines(summary, patterns), *below]) > _SCREEN
    return [*above, *pattern_lines(summary, patterns, is_tight=is_tight), *below]


def _verdict(summary: Summary, changes: int) -> list[str]:
    verdict = wrap(words.reason(summary), f"{words.verdict(summary)}  ")
    return ["", *verdict, *wrap(words.what_changed(summary, changes), "Changed: ")]


def _advice(summary: Summary) -> Iterator[str]:
    yield from (line for signoff in words.signoffs(summary) for line in wrap(signoff, "", "  "))
    yield from (line for text in words.next_steps(summary) for line in wrap(text, "Next: "))
    yield from note_lines(summary.warnings)


def _table(title: str, results: Sequence[MetricResult], summary: Summary, whole: bool) -> Iterator[str]:
    rows = [[title, f"estimate [{words.level(summary)}]", "/".join(COUNTS)]]
    notes, hidden = [], 0
    for result in (each for each in results if each.slice is None):
        slices = [each for each in results if each.id == result.id and each.slice]
        rising = sorted(slices, key=lambda each: each.estimate or 0)
        shown = slices if whole or len(slices) <= _SLICES else rising[: _SLICES // 2] + rising[-_SLICES // 2 :]
        hidden += len(slices) - len(shown)
        for each in (result, *shown):
            name = f"  {words.slice_name(each.slice)}" if each.slice else each.id
            rows.append(
                [
                    name if whole or not each.slice else clip(name, _NAME),
                    words.figures(each),
                    words.slashed_counts(each),
                ]
            )
        note = words.remark(result)
        if note:
            notes += wrap(note, f"  {result.id}: ", "    ")
    yield from (columns(rows) if whole else named_rows(rows, _NAME)) + notes
    if hidden:
        yield f"  (the lowest and highest slices; {hidden} more with: sevenlink inspect {summary.run_id})"


def _metrics(summary: Summary, whole: bool) -> Iterator[str]:
    yield from _table("metric", summary.metrics, summary, whole)
    yield from _judges(summary)
    yield from _class_lines(summary, whole=whole)


def _judges(summary: Summary) -> Iterator[str]:
    for measures in words.judges(summary).values():
        yield from wrap(f"{words.judge_in_words(measures[0])} {words.both_orders(measures)}".strip(), "  ", "    ")


def _class_lines(summary: Summary, *, whole: bool) -> Iterator[str]:
    """Yield the lines of a table for each classification, with the precision, recall and F1 of each class.

    Unless `whole` is true, only the five classes with the lowest F1 are shown.
    """
    found: dict[str, dict[str, dict[str, MetricResult]]] = defaultdict(lambda: defaultdict(dict))
    for each in summary.metrics:
        if each.slice and each.slice.startswith(f"{EACH_CLASS}="):
            criterion, _, kind = each.id.rpartition(".")
            found[criterion][each.slice.partition("=")[2]][kind] = each
    for criterion, classes in found.items():
        shown = list(classes)
        hidden = 0 if whole else max(len(classes) - _CLASSES, 0)
        if hidden:
            estimates = {name: classes[name]["f1"].estimate for name in shown}
            shown = sorted(shown, key=lambda name: (estimates[name] is None, estimates[name]))[:_CLASSES]
        rows = [[f"  {name}", *(words.figures(classes[name][kind]) for kind in _CLASS_METRICS)] for name in shown]
        yield from ["", *named_rows([[f"{criterion} by class", *_CLASS_METRICS], *rows])]
        if hidden:
            yield f"  (the lowest by f1; {hidden:,} more with: sevenlink inspect {summary.run_id})"


def _comparisons(summary: Summary, whole: bool) -> Iterator[str]:
    if not summary.comparisons:
        return
    yield from _table(
        f"minus {summary.baseline}", [each for each in summary.comparisons if whole or not each.slice], summary, whole
    )
    first = summary.comparisons[0]
    if summary.baseline_name:
        yield f"  baseline: {words.baseline(summary)}"
    if whole or first.added or first.removed or first.changed:
        yield f"  unpaired cases: {first.added} added, {first.removed} removed, {first.changed} changed"
    for each in summary.comparisons:
        if each.slice is None and each.method:
            yield from wrap(words.change_in_words(each), "  ", "    ")
            for listed in _cases_that_moved(summary, each):
                yield listed if whole else fit(listed)


def _moved_in_rounds(changes: Sequence[CaseChange]) -> Iterator[str]:
    for title, cases in words.case_lists(changes):
        named = ("{} {} (was {})".format(each.case_id, *words.passes_of_rounds(each)) for each in cases)
        yield f"    {title} ({cases[0].count:,}): {', '.join(named)}"


def _cases_that_moved(summary: Summary, change: Comparison) -> Iterator[str]:
    lists = list(_moved_in_rounds([each for each in summary.case_changes if each.criterion == change.id]))
    yield from lists
    for word, ids, total in (("better", change.improved, change.wins), ("worse", change.regressed, change.losses)):
        if ids and not lists:
            yield f"    {word} ({total}): {', '.join(ids)}"


def _severity(decision: Decision) -> tuple[bool, bool, float]:
    room = -(decision.estimate or 0) if decision.min is None else decision.estimate or 0
    return decision.state == State.PASS, decision.state != State.FAIL, room


def _rules(summary: Summary, whole: bool) -> Iterator[str]:
    for rule in dict.fromkeys(decision.rule for decision in summary.decisions):
        decisions = [each for each in summary.decisions if each.rule == rule]
        worst_first = sorted(decisions, key=_severity)
        shown = decisions if whole or len(decisions) <= 2 else worst_first[:2]
        for each in shown:
            yield from _rule(each)
        if len(shown) < len(decisions):
            yield f"  other slices: {words.tally(worst_first[2:])}"


def _rule(decision: Decision, counts: str = "") -> Iterator[str]:
    asked = words.demand(decision).replace("≥", ">=").replace("≤", "<=")  # any terminal can show these
    yield from wrap(f"{words.rule_name(decision)}: {asked}", f"{decision.state}  ", "  ")
    if decision.kind == "max_failures":
        yield from wrap(f"{decision.message}  {counts}", "  ")
    elif decision.method and (decision.min is not None or decision.max is not None):
        judged = f"  as judged {show_number(decision.as_judged)}" if decision.as_judged is not None else ""
        drawn = f"  {bar(decision)}  {words.figures(decision)}{judged}"
        line = f"{drawn}  {counts}".rstrip()
        yield from [line] if len(line) <= WIDTH else [drawn, *wrap(counts, "  ")]


def bar(decision: Decision) -> str:
    """Draw a rule's interval as `[==o==]` and its limits as `|`. The widening for missing cases is drawn as `~`.

    The `o` is the estimate, and `<` or `>` replaces the bracket at an unbounded end.
    """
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
        yield from _factor_lines(summary, kind, title, whole=whole)
    if whole:
        yield from (line for text in summary.assumptions for line in wrap(text, "Assumed: "))


def _factor_lines(summary: Summary, kind: str, title: str, *, whole: bool) -> Iterator[str]:
    factors = words.largest_factors(summary, kind)
    for each in factors[: None if whole else _FACTORS]:
        yield fit(words.with_cases(f"{title} {each.count:,} {each.criterion}, {each.factor}", ", ".join(each.case_ids)))
        yield from (fit(f"    {detail}") for detail in each.details if whole)
    if not whole and len(factors) > _FACTORS:
        yield f"{title}: {count(len(factors) - _FACTORS, 'smaller group')} with: sevenlink inspect {summary.run_id}"


def pattern_lines(summary: Summary, patterns: Sequence[Pattern], *, is_tight: bool = False) -> Iterator[str]:
    for pattern in patterns:
        title, counts = words.pattern_in_words(summary, pattern)
        yield from wrap(f"{title} ({counts})", "- ")
        if is_tight:
            yield from _example_in_a_line(pattern.example)
        else:
            yield from (fit(f"    {label:<7}{text}") for label, text in words.example_parts(pattern.example))


def _example_in_a_line(example: Example) -> list[str]:
    """Return a list of one line that shows an example case, or an empty list if the example has nothing to show.

    The line has the outputs before and after a change, or else the input and the output. If the texts are too long and
    start with the same words, those words are left out so that the difference is visible.
    """
    parts, room = dict(words.example_parts(example)[-2:]), (WIDTH - 20) // 2
    texts = list(parts.values())
    if len(texts) == 2 and texts[0] != texts[1] and max(map(len, texts)) > room:
        alike = shared_start(*texts)
        start = texts[0].rfind(" ", 0, max(alike - 4, 0)) + 1  # a word before the first difference
        texts = ["..." * (start > 0) + each[start:] for each in texts]
    shown = (f"{label} {clip(printable(text), room)}" for label, text in zip(parts, texts))
    return [f"    {'  '.join(shown)}"] if parts else []


def account_lines(summary: Summary) -> Iterator[str]:
    """Yield a summary's closing lines: the calls made, why any were not reused, the tokens and the bundle's path."""
    yield from wrap(words.calls_by_party(summary), "Calls: ")
    for why in summary.called_again:
        yield from wrap(why, "Reuse: ")
    if summary.usage:
        yield from wrap(words.tokens(summary), "Tokens: ")
    if summary.bundle:
        yield f"Bundle: {summary.bundle.removeprefix(os.path.join(os.getcwd(), ''))}"
