"""Renders a run as GitHub-flavoured Markdown, for a pull request, a CI job's page or a Prefect artifact."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from sevenlink.core.display import clip, count, printable
from sevenlink.report import words
from sevenlink.summary import MetricResult, Pattern, Summary
from sevenlink.vocabulary import COUNTS, Status

_BYTES = 60_000  # a comment on GitHub holds 65,536 characters
_ROWS, _ITEMS, _IDS = 30, 10, 5
# How many rules, patterns and next steps are shown above the collapsed part of the report.
_NUMBERS, _PATTERNS, _STEPS = 2, 3, 2
_NAME, _EXCERPT, _SENTENCE = 80, 100, 600

_MARKS = {
    "ALLOW": "✅",
    "PASS": "✅",
    "WARN": "⚠️",
    "BLOCK": "⛔",
    "FAIL": "❌",
    "INSUFFICIENT_EVIDENCE": "❔",
    "MANUAL_REVIEW": "✋",
    "DIAGNOSIS": "🔎",
}
_FOLD = "<details><summary>Rules, metrics and cases</summary>"
_OUTAGE = "🔌"
_COUNTS = " / ".join(COUNTS).capitalize()

_SYNTAX = re.compile(r"[\\`*\[\]<>~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
# GitHub makes mentions, links and emoji of these even when they are escaped, but not inside code.
_LIVE = re.compile(r"(?<!\S)(\S*(?:@|#\d|://|www\.|GH-\d|:[\w+-]+:)\S*)", re.IGNORECASE)


def markdown(summary: Summary) -> str:
    blocks = list(_opening(summary))
    if summary.status == Status.COMPLETE:
        rest = [
            *_rules(summary),
            *_metrics(summary),
            *_comparisons(summary),
            *_factors(summary),
            *_rest_of_opening(summary),
        ]
        if summary.kind != "diagnosis":
            return fitted([*blocks, _FOLD, *rest], f"</details>\n\n{_footer(summary)}")
        blocks += rest
    return fitted(blocks, _footer(summary))


def mark(action: str | None) -> str:
    return _MARKS.get(action or "", _OUTAGE)


def fitted(blocks: list[str], footer: str = "") -> str:
    """Join the first Markdown blocks that fit in a GitHub comment, a note if any were left out, and the footer."""
    sizes = accumulate(len(block.encode()) + 2 for block in blocks)
    fitting = len(list(takewhile(lambda size: size + len(footer.encode()) < _BYTES, sizes)))
    cut = ["The rest is too long for this page; the bundle's report has more."] if fitting < len(blocks) else []
    return "\n\n".join([*blocks[:fitting], *cut, footer]).rstrip() + "\n"


def error_markdown(reason: str, message: str) -> str:
    """Return the Markdown report for a command that ended before there was a run to report."""
    return f"## {_OUTAGE} Sevenlink has no result ({code(reason)})\n\n{prose(message)}\n\n{words.NO_VERDICT}\n"


def _escaped(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", text)


def code(text: str, length: int = _NAME) -> str:
    """Format text as a Markdown code span, cut to `length` characters. Backticks in the text cannot end the span.

    A `<code>` tag would not do, because GitHub turns addresses inside that tag into links.
    """
    text = clip(printable(text), length) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def prose(text: str) -> str:
    """Return a sentence as one line of escaped Markdown, with its commands and settings as code. A long one is cut."""
    pieces: list[str] = []
    for part, is_code in words.code_apart(printable(clip(" ".join(text.split()), _SENTENCE))):
        piece = code(part, _SENTENCE) if is_code else _verbatim(part)
        touches = pieces and pieces[-1].endswith("`") and piece.startswith("`")  # two spans would read as one fence
        pieces.append(f" {piece}" if touches else piece)
    return "".join(pieces)


def _verbatim(text: str) -> str:
    """Escape text so that Markdown shows it as it is, and GitHub makes no links, mentions or emoji of it."""
    pieces = _LIVE.split(printable(text))
    return "".join(code(piece, _SENTENCE) if i % 2 else _escaped(piece) for i, piece in enumerate(pieces))


def _list(items: Sequence[str]) -> Iterator[str]:
    more = [f"and {len(items) - _ITEMS:,} more"] if len(items) > _ITEMS else []
    if items:
        yield "\n".join(f"- {item}" for item in [*items[:_ITEMS], *more])


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = ([cell.replace("|", "\\|") for cell in row] for row in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _ids(ids: Sequence[str], total: int) -> str:
    return ", ".join(code(each, 40) for each in ids[:_IDS]) + (", ..." if ids and total > _IDS else "")


def _opening(summary: Summary) -> Iterator[str]:
    verdict = words.verdict(summary)
    signed = " (signed off)" if summary.signoffs else ""
    yield f"## {mark(verdict)} {verdict}{signed}: {code(summary.title)}"
    yield prose(words.reason(summary))
    if summary.status != Status.COMPLETE:
        yield words.NO_VERDICT
    yield from _list([*map(prose, words.signoffs(summary)), *_numbers(summary)])
    if changed := words.what_changed(summary, quoted=code):
        yield f"**Changed:** {changed}"
    yield from _patterns(summary, words.leading_patterns(summary, _PATTERNS))
    yield from _list([f"**Next:** {prose(text)}" for text in words.next_steps(summary)[:_STEPS]])
    yield from _list([f"**Note:** {prose(warning)}" for warning in summary.warnings])


def _numbers(summary: Summary) -> list[str]:
    return [
        f"{_MARKS[each.state]} {code(words.rule_name(each))}: **{words.figures(each)}**. "
        f"It asks for {prose(words.demand(each))}."
        + (f" Cases: {words.counts_in_words(each)}." if each.missing else "")
        for each in words.leading_decisions(summary, _NUMBERS)
    ]


def _patterns(summary: Summary, patterns: Sequence[Pattern]) -> Iterator[str]:
    def item(pattern: Pattern) -> str:
        title, counts = words.pattern_in_words(summary, pattern)
        parts = [f"{label} {code(text, _EXCERPT)}" for label, text in words.example_parts(pattern.example)]
        example = f"\n  - {code(pattern.example.case_id, 40)}: {', '.join(parts)}" if parts else ""
        return f"**{_verbatim(title)}** ({prose(counts)}){example}"

    yield from _list([item(each) for each in patterns])


def _rest_of_opening(summary: Summary) -> Iterator[str]:
    """Yield Markdown blocks for the patterns, changes and next steps that did not fit in the report's opening lines."""
    leading = words.leading_patterns(summary, _PATTERNS)
    others = [each for each in (*summary.patterns, *summary.in_no_pattern) if each not in leading]
    if others:
        yield from ("**Other patterns**", *_patterns(summary, others))
    if words.what_changed(summary, _ROWS) != words.what_changed(summary):
        yield f"**All changes:** {words.what_changed(summary, _ROWS, code)}"
    yield from _list([f"**Then:** {prose(text)}" for text in words.next_steps(summary)[_STEPS:]])


def _rules(summary: Summary) -> Iterator[str]:
    decisions = words.worst_first(summary)
    if not decisions:
        return
    rows = [
        [
            f"{_MARKS[each.state]} {each.state}" + " (does not block)" * words.is_let_through(summary, each),
            code(words.rule_name(each)),
            prose(words.demand(each)),
            words.figures(each) + (" allowing for the judge's errors" if each.as_judged is not None else ""),
            " / ".join(words.counts(each)),
        ]
        for each in decisions[:_ROWS]
    ]
    yield table(["State", "Rule", "Asks for", f"Estimate [{words.level(summary)} interval]", _COUNTS], rows)
    if rest := decisions[_ROWS:]:
        yield f"Not shown: {words.tally(rest)}."


def _results(summary: Summary, title: str, results: Sequence[MetricResult]) -> Iterator[str]:
    rows = [
        [
            code(each.id) + (f" {code(words.slice_name(each.slice))}" if each.slice else ""),
            words.figures(each),
            " / ".join(words.counts(each)),
        ]
        for each in results[:_ROWS]
    ]
    yield table([title, f"Estimate [{words.level(summary)} interval]", _COUNTS], rows)
    if len(results) > _ROWS:
        yield f"Not shown: {count(len(results) - _ROWS, 'more row')}."


def _metrics(summary: Summary) -> Iterator[str]:
    whole = [each for each in summary.metrics if each.slice is None]
    if whole:
        yield from _results(summary, "Metric", whole)
    remarks = [f"{code(each.id)}: {prose(words.remark(each))}" for each in whole if words.remark(each)]
    yield from _list(remarks)
    judges = (f"{words.judge_in_words(rows[0])} {words.both_orders(rows)}" for rows in words.judges(summary).values())
    yield from _list([prose(text.strip()) for text in judges])
    slices = [each for each in summary.metrics if each.slice]
    if slices:
        if len(slices) > _ROWS:
            slices.sort(key=lambda each: each.estimate or 0)
        title = "Slices" + (", lowest first" if len(slices) > _ROWS else "")
        yield "\n\n".join([f"<details><summary>{title}</summary>", *_results(summary, "Slice", slices), "</details>"])


def _comparisons(summary: Summary) -> Iterator[str]:
    changes = [each for each in summary.comparisons if each.slice is None]
    if not changes:
        return
    if summary.kind == "diagnosis":
        yield from _results(summary, "Recovery (treatment minus control)", changes)
        return
    yield from _results(summary, f"Change from {code(summary.baseline or 'the baseline')}", changes)
    items = []
    for each in changes:
        flips = [
            words.with_cases(f" {word} ({total:,})", _ids(ids, total)) + "." * (not ids or total <= _IDS)
            for word, ids, total in (("Worse", each.regressed, each.losses), ("Better", each.improved, each.wins))
            if total
        ]
        sentences = [words.change_in_words(each) if each.method else f"{each.id}:", words.remark(each)]
        items.append(prose(" ".join(sentences)) + "".join(_case_lists(summary, each.id) or flips))
    yield from _list(items)
    first = changes[0]
    if first.added or first.removed or first.changed:
        yield words.unpaired(first)


def _case_lists(summary: Summary, criterion: str) -> list[str]:
    sentences = []
    for title, cases in words.case_lists([each for each in summary.case_changes if each.criterion == criterion]):
        named = ["{} {} (was {})".format(code(each.case_id, 40), *words.passes_of_rounds(each)) for each in cases]
        more = ", ..." * (cases[0].count > _ITEMS)
        sentences.append(f" {title.capitalize()} ({cases[0].count:,}): {', '.join(named[:_ITEMS])}{more}.")
    return sentences


def _factors(summary: Summary) -> Iterator[str]:
    for kind, title in words.factor_titles(summary).items():
        factors = words.largest_factors(summary, kind)
        if factors:
            yield f"**{title}**"
            yield from _list(
                [
                    words.with_cases(
                        f"{each.count:,} {code(each.criterion or '')} {code(each.factor)}",
                        _ids(each.case_ids, each.count),
                    )
                    for each in factors
                ]
            )
    if summary.kind in ("diagnosis", "import"):
        yield "**Assumptions**"
        yield from _list([prose(text) for text in summary.assumptions])


def _footer(summary: Summary) -> str:
    version = f", system version {code(summary.system_version)}" if summary.system_version else ""
    bundle = f" Bundle: {code(summary.bundle, _SENTENCE)}" if summary.bundle else ""
    account = prose(words.calls(summary) + (f" Tokens: {words.tokens(summary)}." if summary.usage else ""))
    return f"Sevenlink {summary.kind} `{summary.run_id}`{version}, {words.exit_code(summary)}. {account}{bundle}"
