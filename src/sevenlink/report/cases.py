"""The sections of the HTML report about single cases: the factors that group them, and the searchable lists."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sevenlink.core.values import count, printable
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report import words
from sevenlink.report.excerpts import Excerpt, Field, Selection, select
from sevenlink.report.markup import KB, Child, Html, advice, el, fitting, join, left_out, listed, name, sentence, short
from sevenlink.summary import Factor, Summary

_UNFOLDED, _IDS = 5, 8


class _List(NamedTuple):
    title: str
    meaning: str
    room: int
    command: str


_LISTS = {
    "failure": _List("Failed", "Measured, and found wrong.", 1200 * KB, "--failures --limit 0"),
    "missing": _List(
        "Missing", "Could not be measured. These are not failures, nor passes.", 600 * KB, "--missing --limit 0"
    ),
    "regressed": _List("Worse than the baseline", "The output is this run's.", 500 * KB, "--link compare --json"),
    "improved": _List("Better than the baseline", "The output is this run's.", 250 * KB, "--link compare --json"),
}
_BASES = {"intervention": "; rests on an intervention", "observation": "; rests only on what the run observed"}


class Cases:
    def __init__(self, summary: Summary, spec: Spec, records: Records) -> None:
        self.summary = summary
        self._factors = sorted((each for each in summary.factors if each.kind != "slice"), key=lambda each: -each.count)
        self._selected = select(summary, spec, records)
        self._cards = {
            kind: fitting((_card(kind, i, case) for i, case in enumerate(each.cases)), _LISTS[kind].room)
            for kind, each in self._selected.items()
        }
        self._anchors = {
            (kind, case.case_id): f"#{kind}-{i}"
            for kind, cards in self._cards.items()
            for i, case in enumerate(self._selected[kind].cases[: len(cards)])
        }

    def factors(self) -> Child:
        groups = []
        for kind, title in words.factor_titles(self.summary).items():
            if found := [each for each in self._factors if each.kind == kind]:
                rows = (self._factor(each, self._factors[0].count) for each in found)
                groups += [el("h3", title), listed(rows, len(found), "smaller groups", 80 * KB, f"ul.factors.{kind}")]
        assumptions = self.summary.assumptions
        assumed = listed(
            (el("li", advice(each)) for each in assumptions), len(assumptions), "more", 20 * KB, "ul.quiet"
        )
        nothing = el("p", "No case failed, and none is missing.")
        return assumed and (groups or nothing, el("h3", "Assumptions"), assumed)

    def _factor(self, factor: Factor, largest: int) -> Html:
        ids = [
            el("a", name(case), href=self._anchors.get((factor.kind, case)) or self._anchors.get(("failure", case)))
            for case in factor.case_ids[:_IDS]
        ]
        more = el("span", f"and {factor.count - len(ids):,} more") if factor.count > len(ids) else None
        bar = el("rect", width=f"{factor.count / (largest or 1):.1%}", height=6, rx=2)
        where = " in ", name(factor.criterion or "the suite"), _BASES.get(factor.basis or "")
        return el(
            "li",
            el("div", el("b", count(factor.count, "case")), el("svg", bar, width="100%", height=6, aria_hidden="true")),
            el(
                "div",
                el("p", el("b", name(factor.factor)), el("span.quiet", where)),
                (el("p.quiet", sentence(detail)) for detail in factor.details[:3]),
                el("p.ids", ids, more),
            ),
        )

    def lists(self) -> Child:
        if not (found := [self._list(kind, each) for kind, each in self._selected.items() if each.total]):
            return None
        box = el("input", type="search", id="search", placeholder="Id, input, output or reason", autocomplete="off")
        return el("label.search", "Search the cases on this page", box, hidden=""), found

    def _list(self, kind: str, selection: Selection) -> Html:
        about, cards = _LISTS[kind], self._cards[kind]
        rest = cards[_UNFOLDED:]
        command = f"The search does not cover them. For all: sevenlink inspect {self.summary.run_id} {about.command}"
        return el(
            f"div.cases.{kind}",
            el("h3", f"{about.title}: {count(selection.total, 'case')}", el("span.matches", role="status")),
            el("p.quiet", about.meaning),
            left_out(selection.total - len(cards), "of these cases", command),
            cards[:_UNFOLDED],
            el("details", el("summary", f"{len(rest):,} more"), rest) if rest else None,
            id=f"{kind}-cases",
        )


def _text(text: str) -> str:
    return (
        text if text.isprintable() else "\n".join(map(printable, text.expandtabs(4).replace("\r\n", "\n").split("\n")))
    )


def _value(fields: list[Field]) -> Iterator[Html]:
    """Each field of an object is on its own, so that each runs in its own direction."""
    for key, text, cut in fields:
        more = el("small", f"{cut:,} more characters are left out") if cut else None
        yield join(None if key is None else el("small", short(key)), el("pre", _text(text), dir="auto"), more)


def _verdict(verdict: dict[str, Any]) -> Html:
    score = f" score {verdict['score']:g}" if verdict.get("score") else None
    if "was" in verdict:
        score = f" (was {verdict['was']:g}, is {verdict['now']:g})"
    reason = verdict.get("reason") and verdict["reason"] != verdict.get("code")
    return el(
        "p.verdict",
        name(verdict["criterion"], "b") if verdict.get("criterion") else None,
        " ",
        name(verdict["code"], "code") if verdict.get("code") else None,
        score,
        " ",
        sentence(verdict["reason"]) if reason else None,
    )


def _card(kind: str, number: int, case: Excerpt) -> Html:
    about = [f"{key}: {text}" if key else text for key, text, _ in case.values["metadata"]]
    about = [*case.labels, *about]
    values = (
        el("div", el("dt", title), el("dd", _value(fields)))
        for title, fields in case.values.items()
        if fields and title != "metadata"
    )
    others = len(case.scores) - len(case.verdicts)
    return el(
        "article.case",
        el("h4", name(case.case_id), " ", el("span.quiet", sentence(short(" · ".join(about), 200))) if about else None),
        map(_verdict, case.verdicts),
        el("p.quiet", f"and {others:,} more of its criteria") if others > 0 else None,
        el("dl", values),
        case.transcript and el("details", el("summary", "Transcript"), case.transcript, open=None if number else ""),
        id=f"{kind}-{number}",
    )
