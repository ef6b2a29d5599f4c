"""Draws how a classifier errs: the reliability of its probabilities as SVG, and its confusion matrix as a table."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sevenlink.core.display import count
from sevenlink.records.metrics import PREDICTED
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.case_view import Link
from sevenlink.report.html.markup import KB, Child, Html, el, left_out, listed, name, short
from sevenlink.report.html.plots import across, picture, position, upright
from sevenlink.summary import Summary

if TYPE_CHECKING:
    from sevenlink.stats.classes import Bin

# The most classes for which a matrix is drawn.
_DRAWN = 100
# The number of mistakes to list. Ten times as many are listed if no matrix is drawn.
_COMMONEST = 10
# The most characters of a class name above a column. If any name is longer, the columns are numbered.
_HEAD = 6
# The shares of a row's total at which a cell gets a darker shade.
_SHADES = (0.05, 0.2, 0.5)
Counts = Counter[tuple[int, int]]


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

    marks = [el("line.limit", x1=position(0), x2=position(100), y1=height(0), y2=height(1))]
    for share in (0, 0.25, 0.5, 0.75, 1):
        marks += [
            across("grid", 0, 100, float(height(share))),
            el("text.date", f"{share:g}", x=position(share * 100), y=228),
        ]
        marks.append(el("text.before", f"{share:g}", x=-6, y=height(share - 0.02)))
    for start, cases, predicted, found in bins:
        note = (
            f"{start:g} to {start + 0.1:g}: {count(cases, 'case')}, of which "
            f"{found.estimate:.3f} [{found.lower:.3f}, {found.upper:.3f}] came true"
        )
        dot = el("circle.dot", cx=position(predicted * 100), cy=height(found.estimate), r=3.5)
        span = upright("span", predicted * 100, height(found.lower), height(found.upper))
        marks.append(el("g", el("title", note), span, dot))
    about = (
        "Across is the predicted probability, and up the share of such cases that came true, with its interval. "
        "On the diagonal they agree. A case counts by its first replicate, and not if that gave no probability."
    )
    return el(
        "article.card",
        el("h3", name(criterion), el("span.quiet", f" {count(sum(each.cases for each in bins), 'case')}")),
        el("p.quiet", about),
        el("div.drawn", picture(234, f"Reliability of {short(criterion)}", marks)),
    )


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
