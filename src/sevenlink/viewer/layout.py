"""The frame that surrounds every page of the viewer, and small HTML parts that several pages share."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from sevenlink.report import words
from sevenlink.report.html.markup import Child, Html, el, join, name, short
from sevenlink.report.html.page import later_decisions
from sevenlink.report.html.plots import badge
from sevenlink.summary import Summary
from sevenlink.viewer import urls
from sevenlink.viewer.visit import Visit


class Page(NamedTuple):
    """What a request handler returns: a page's title, content, breadcrumbs (`trail`) and HTTP status.

    With `refresh_s`, the page reloads itself after that many seconds. `afterwards` is called once it has been sent.
    """

    title: str
    content: Child
    trail: Iterable[tuple[str, str]] = ()  # the pages above it: name and address
    status: int = 200
    refresh_s: int | None = None
    afterwards: Callable[[], None] | None = None  # work for when the page has been sent


def document(page: Page, *, read_only: bool) -> str:
    head = el(
        "head",
        el("meta", charset="utf-8"),
        el("meta", name="viewport", content="width=device-width, initial-scale=1"),
        el("meta", http_equiv="refresh", content=page.refresh_s) if page.refresh_s else None,
        el("title", f"{short(page.title)} · Sevenlink"),
        el("link", rel="icon", href="data:,"),
        el("link", rel="stylesheet", href="/static/viewer.css"),
        el("script", src="/static/viewer.js", defer=""),
    )
    bar = el(
        "header.site-bar",
        el("a.skip", "Skip to the content", href="#content"),
        el("a.brand", "Sevenlink", href="/"),
        (el("a.trail", name(text), href=address) for text, address in page.trail),
        el("span.site-end", el("span.tag", "read-only") if read_only else None, el("a", "Audit", href="/audit")),
    )
    return f"<!doctype html>\n{el('html', head, el('body', bar, el('main', page.content, id='content')), lang='en')}\n"


def run_page(visit: Visit, tab: str, title: str, *content: Child, status: int = 200) -> Page:
    """Return a page about a run, with the run's tab bar on top and `tab` marked as the current tab."""
    summary, run_id = visit.run.summary, visit.run_id
    tabs = {"Overview": urls.run(run_id), "Cases": urls.cases(run_id), "Compare": urls.compare(run_id)}
    tabs |= {f"Label {each}": urls.labels(run_id, each) for each in judges_of(visit)}
    tabs = {text: urls.with_query(to, against=visit.against) for text, to in tabs.items()}
    links = (el("a", name(text), href=to, aria_current="page" if text == tab else None) for text, to in tabs.items())
    trail = [(summary.suite, urls.suite(summary.suite)), (run_id, urls.run(run_id))]
    return Page(f"{title} · {summary.title}", (el("nav.tabs", links, aria_label="This run"), content), trail, status)


def judges_of(visit: Visit) -> list[str]:
    """Return the names of the run's criteria that a model judge scored, whose outputs people can label.

    The list is empty if the run has no verdict, or if its cases cannot be shown.
    """
    can_label = visit.run.summary.action and not visit.run.without_cases
    return [each.name for each in visit.run.spec().criteria if each.judge] if can_label else []


def verdict_badge(summary: Summary) -> Html:
    """Render a run's verdict as a badge, with a tag for each caveat, such as a sign-off or a lack of rules."""
    caveats = {
        "signed off": summary.signoffs,
        "policy after the data": summary.policy_after_data,
        "these cases, not traffic": summary.rounds,
        "no rules": summary.action and not summary.decisions,
    }
    return join(
        badge(words.verdict(summary)), [(" ", el("span.tag", text)) for text, holds in caveats.items() if holds]
    )


def run_link(run_id: str) -> Html:
    return el("a.id", run_id, href=urls.run(run_id))


def decided_later(later: list[Summary]) -> Child:
    return later_decisions(later, run_link)


def heading(title: Child, *about: Child) -> Html:
    return el("div.heading", el("h1", title), el("p.quiet", about) if any(about) else None)


def section(title: str, *content: Child) -> Html:
    return el("section", el("h2", title), content, id=title.lower().replace(" ", "-"))


def notice(*content: Child) -> Html:
    return el("p.notice", content)


def table(columns: Iterable[str], rows: Iterable[Iterable[Child]]) -> Html:
    """Render a table. On a narrow screen, each row is shown as a card."""
    titles = list(columns)
    head = el("tr", (el("th", each, scope="col") for each in titles))
    body = (el("tr", (el("td", cell, data_title=title) for title, cell in zip(titles, row))) for row in rows)
    return el("table.listing", el("thead", head), el("tbody", body))


def select(title: str, field: str, options: Mapping[str, str], chosen: str) -> Html:
    items = (
        el("option", text, value=value, selected="" if value == chosen else None) for value, text in options.items()
    )
    return el("label.field", el("span", title), el("select", items, name=field))


def hidden(**fields: object) -> Child:
    return [el("input", type="hidden", name=field, value=value) for field, value in fields.items() if value]


def keyed(selector: str, text: Child, key: str, **attributes: object) -> Html:
    """Render a link or a button that has `key` as its keyboard shortcut."""
    return el(selector, text, el("kbd", key, aria_hidden="true"), data_key=key, aria_keyshortcuts=key, **attributes)


def pager(before: str | None, where: Child, after: str | None) -> Html:
    return el(
        "div.pager",
        keyed("a.button", "Previous", "k", href=before, rel="prev"),
        el("span.quiet", where),
        keyed("a.button", "Next", "j", href=after, rel="next"),
    )


class Paging(NamedTuple):
    """The current page of a long list: its number from 1, the items per page, and the total number of items."""

    number: int
    size: int
    total: int

    @classmethod
    def of(cls, visit: Visit, size: int, total: int) -> "Paging":
        """Return the page that the request asks for. A number beyond the last page gives the last page.

        `size` is the number of items per page, and `total` the number of all items.
        """
        return cls(max(min(visit.number("page"), -(-total // size)), 1), size, total)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    @property
    def _range(self) -> str:
        return f"{self.start + 1:,} to {self.end:,} of {self.total:,}"

    def links(self, address: str) -> Html | None:
        """Render the Previous and Next links, given the URL of the first page.

        Return None if there is only one page.
        """
        if self.total <= self.size:
            return None
        before = urls.with_query(address, page=self.number - 1) if self.number > 1 else None
        after = urls.with_query(address, page=self.number + 1) if self.end < self.total else None
        return pager(before, self._range, after)

    def buttons(self) -> Html | None:
        """Render Previous and Next as submit buttons, or return None if there is only one page.

        Unlike links, they send their form, so that ticked checkboxes stay ticked on the next page.
        """
        if self.total <= self.size:
            return None
        before = keyed(
            "button", "Previous", "k", name="page", value=self.number - 1, disabled=None if self.start else ""
        )
        is_last = self.end == self.total
        after = keyed("button", "Next", "j", name="page", value=self.number + 1, disabled="" if is_last else None)
        return el("div.pager", before, el("span.quiet", self._range), after)
