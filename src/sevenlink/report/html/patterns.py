"""The section of the HTML report on what changed, and on the patterns among the cases that failed or got worse."""

from sevenlink.report import words
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.case_view import Links
from sevenlink.report.html.markup import KB, Child, Html, el, join, listed, name, sentence
from sevenlink.summary import Pattern, Summary


def patterns_html(summary: Summary, links: Links) -> Child:
    """Render each pattern with a link to its cases and its example, below the list of changes."""

    def row(pattern: Pattern) -> Html:
        wanted, example = Filter(criterion=pattern.criterion, factor=pattern.description or ""), pattern.example
        title, counts = words.pattern_in_words(summary, pattern)
        return el(
            "li",
            el("div", el("a", el("b", f"{pattern.count:,}"), href=links.cases(wanted) if wanted.factor else None)),
            el(
                "div",
                el("p", el("b", sentence(title)), el("span.quiet", " ", sentence(counts))),
                el("p.ids", el("a", name(example.case_id), href=links.case(example.case_id))),
                (el("p.quiet", f"{label}: ", el("bdi", text)) for label, text in words.example_parts(example)),
            ),
        )

    shown, changed = [*summary.patterns, *summary.in_no_pattern], words.what_changed(summary, most=50)
    if not (shown or changed):
        return None
    return join(
        el("p", el("b", "Changed: "), sentence(changed)) if changed else None,
        listed(map(row, shown), len(shown), "smaller patterns", 80 * KB, "ul.factors.pattern"),
    )
