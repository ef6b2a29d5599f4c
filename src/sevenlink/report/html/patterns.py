"""The section of the HTML report on what changed, and on the patterns among the cases that failed or got worse."""

from sevenlink.core.values import count
from sevenlink.report import words
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.case_view import Links
from sevenlink.report.html.markup import KB, Child, Html, el, join, listed, name, sentence
from sevenlink.summary import Pattern, Summary


def patterns_html(summary: Summary, links: Links) -> Child:
    """Render each pattern with a link to its cases and its example, below the list of changes."""

    def described(pattern: Pattern) -> Html:
        (title, counts), example = words.pattern_in_words(summary, pattern), pattern.example
        return el(
            "div",
            el("p", el("b", sentence(title)), el("span.quiet", " (", sentence(counts), ")")),
            el("p.ids", el("a", name(example.case_id), href=links.case(example.case_id))),
            (el("p.quiet", f"{label}: ", el("bdi", text)) for label, text in words.example_parts(example)),
        )

    def row(pattern: Pattern) -> Html:
        link = links.cases(Filter(criterion=pattern.criterion, factor=pattern.description or ""))
        return el("li", el("div", el("a", el("b", count(pattern.count, "case")), href=link)), described(pattern))

    patterns, rest, changed = summary.patterns, summary.in_no_pattern, words.what_changed(summary, most=50)
    if not (patterns or rest or changed):
        return None
    return join(
        el("p", el("b", "Changed: "), sentence(changed)) if changed else None,
        listed(map(row, patterns), len(patterns), "smaller patterns", 60 * KB, "ul.factors.pattern"),
        listed(map(described, rest), len(rest), "other criteria", 20 * KB),
    )
