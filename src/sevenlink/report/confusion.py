"""The confusion matrix of each classification, for the report and the viewer."""

from collections import Counter

from sevenlink.core.values import count
from sevenlink.records.classes import PREDICTED
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report.case_index import Filter
from sevenlink.report.case_view import Link
from sevenlink.report.markup import KB, Child, Html, el, left_out, listed, name, short
from sevenlink.summary import Summary

_DRAWN = 100  # classes in a matrix
_COMMONEST = 10  # mistakes in the list; ten times as many where it stands for the matrix
_HEAD = 6  # characters of a name above a column; if one is longer, the columns go by number
_SHADES = (0.05, 0.2, 0.5)  # of a row
Counts = Counter[tuple[int, int]]


def confusion_html(summary: Summary, spec: Spec, records: Records, link: Link = lambda _: None) -> Child:
    if not (spec.classifications and summary.action and {"cases", "measure"} <= records.keys()):
        return None
    from sevenlink.analysis.scores import Scores

    scores = Scores(spec, records)
    found = ((each.name, scores.series(each.name).predictions) for each in spec.classifications)
    cards = (_card(criterion, each.names, each.confusion(), link) for criterion, each in found if each)
    return listed(cards, len(spec.classifications), "confusion matrices", 300 * KB)


def _card(criterion: str, classes: list[str], counts: Counts, link: Link) -> Html:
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
        if not (n := counts[truth, said]):
            return el("td")
        shade = sum(n >= total * share for share in _SHADES)
        title = f"{short(names[truth], 60)} as {short(names[said], 60)}" if is_numbered and n > 1 else None
        return el(f"td.{'hit' if truth == said else 'miss'}.shade{shade}", f"{n:,}", title=title)

    table = el("table", el("thead", el("tr", el("td"), map(head, columns))), el("tbody", map(row, rows)))
    return (
        el("p.quiet", "A row is a true class, and a column a predicted one. Darker is a larger share of the row."),
        el("div.confusion", table, tabindex=0, role="region", aria_label="Confusion matrix"),
    )
