"""Chooses the cases that the HTML report holds, and reads them a few at a time."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.analysis.scores import Indexes
from sevenlink.core.values import count, digest
from sevenlink.report import words
from sevenlink.report.html.case_index import CHANGES, OUTCOMES, CaseIndex, Filter
from sevenlink.report.html.case_reading import Case, read_cases
from sevenlink.report.html.case_search import QUOTES
from sevenlink.report.html.case_values import glimpse_html
from sevenlink.report.html.case_view import case_html
from sevenlink.report.html.judges import disagreements
from sevenlink.report.html.markup import KB, Child, Html, el, name, short
from sevenlink.summary import Summary

# Chooses the cases that the HTML report holds, and reads them a few at a time.


T = TypeVar("T")

EXAMPLES = 5  # of each factor

_MOST = {"failed": 500, "missing": 300, "worse": 200}  # cases of each kind
_OTHERS = 100
_ROW_GROUPS = 4  # so much of a record's text is in memory at once
_GOLDEN = np.uint32(2**32 * (5**0.5 - 1) / 2)  # of a full turn, at which these numbers wrap round


def chosen(summary: Summary, index: CaseIndex) -> list[int]:
    """Positions, in the order in which they get room: what the page names, what went wrong, and then the rest."""
    named = [each.case_ids[:EXAMPLES] for each in summary.factors if each.kind != "slice"]
    named += [[each["case_id"] for each in own[:_OTHERS]] for own in disagreements(index.records).values()]
    examples = index.positions_of(pa.array(_in_turn(named)[: _MOST["failed"]], pa.string())).drop_null()
    filters = {each: Filter(change=each) for each in CHANGES} | {each: Filter(outcome=each) for each in OUTCOMES}
    kinds = {kind: _spread(index.positions(each), _MOST.get(kind, _OTHERS)) for kind, each in filters.items()}
    few = _in_turn(each[:EXAMPLES] for each in kinds.values())
    troubled = _in_turn(kinds[kind] for kind in _MOST)
    return list(dict.fromkeys([*examples.to_pylist(), *few, *troubled, *_in_turn(kinds.values())]))


def _in_turn(groups: Iterable[list[T]]) -> list[T]:
    """One of each group, then another of each."""
    return list(dict.fromkeys(each for turn in zip_longest(*groups) for each in turn if each is not None))


def _spread(positions: Indexes, most: int) -> list[int]:
    """However few of these are taken from the start, they cover the dataset, which may be sorted by slice."""
    turns = np.arange(len(positions), dtype=np.uint32) * _GOLDEN
    first = np.argpartition(turns, most)[:most] if most < len(turns) else np.arange(len(turns))
    return list(positions[first[np.argsort(turns[first])]].tolist())


def in_portions(index: CaseIndex, positions: list[int]) -> Iterator[Case]:
    """A row group has a limit in bytes, so the more a record has, the fewer cases are read at once."""
    groups = max(pq.ParquetFile(record.open()).num_row_groups for record in index.records.values())
    size = max(_ROW_GROUPS * index.size // (groups or 1), 1)
    for start in range(0, len(positions), size):
        yield from read_cases(index, positions[start : start + size])


# The cases of the HTML report: as many as fit, each whole and with an address, under filters that count them all.
#
# Which case meets which filter is worked out here. The page's script only hides the others.


_ROOM, _ROOM_OF_ONE = 2000 * KB, 150 * KB
_CHARACTERS = (100_000, 5000, 300)  # of each value: the first limit under which the case fits its room
_OPTIONS, _KEY = 500, 60  # in a menu, and the characters of one
_FIRST = ("worse", "failed", "missing", "untried", "better")


class _Option(NamedTuple):
    number: int
    label: str
    total: int


class _Row(NamedTuple):
    case_id: str
    place: tuple[int, int]
    html: Html


def _key(wanted: Filter) -> str:
    """A filter in an address. It is the same in every run that has such cases."""
    text = ":".join(filter(None, wanted))
    return text if len(text) <= _KEY else f"{text[: _KEY // 2]}~{digest(text)[:8]}"


def _anchor(case_id: str) -> str:
    return f"cases/{quote(case_id, safe='', errors='surrogatepass')}"


class Cases:
    def __init__(self, summary: Summary, index: CaseIndex) -> None:
        self._summary, self._index = summary, index
        positions = chosen(summary, index)
        self._menus: dict[str, dict[Filter, _Option]] = {}
        self._met: dict[int, list[int]] = {position: [] for position in positions}  # the options that each case meets
        self._add_menu("show", self._groups(), positions)
        self._add_menu("slice", ((Filter(slice=each), words.slice_name(each)) for each in index.slices), positions)
        self._rows: dict[int, _Row] = {}
        self._tag_link = cache(self.link)  # most cases have the same few tags
        room = _ROOM
        for case in in_portions(index, positions):
            if (row := self._row(case)) is None:
                continue
            if (room := room - len(row.html.encode())) < 0:
                break
            self._rows[case.position] = row
        self._ids = {row.case_id for row in self._rows.values()}

    def _groups(self) -> Iterator[tuple[Filter, str]]:
        kinds = [*(Filter(outcome=each) for each in OUTCOMES), *(Filter(change=each) for each in CHANGES)]
        yield from ((each, each.outcome or each.change) for each in kinds)
        for _, criterion, factor, _ in self._index.groups:
            yield Filter(criterion=criterion, factor=factor), f"{factor} in {criterion}"
        for criterion in self._index.criteria:
            for each in kinds if len(self._index.criteria) > 1 else ():
                yield each._replace(criterion=criterion), f"{each.outcome or each.change} in {criterion}"

    def _add_menu(self, menu: str, filters: Iterator[tuple[Filter, str]], positions: list[int]) -> None:
        first = sum(map(len, self._menus.values()))
        options = self._menus[menu] = {}
        for wanted, label in filters:
            if len(options) == _OPTIONS:
                break
            if wanted not in options and (mask := self._index.mask(wanted)).any():
                number = first + len(options)
                options[wanted] = _Option(number, label, int(np.count_nonzero(mask)))
                for at in np.flatnonzero(mask[positions]):
                    self._met[positions[at]].append(number)

    def link(self, wanted: Filter) -> str | None:
        """The address of the cases that meet a filter, if the menus offer it."""
        if [wanted.criterion] == self._index.criteria and not wanted.factor:
            wanted = wanted._replace(criterion="")
        parts = {"show": wanted._replace(slice=""), "slice": Filter(slice=wanted.slice)}
        parts = {menu: part for menu, part in parts.items() if any(part)}
        if any(part not in self._menus[menu] for menu, part in parts.items()):
            return None
        query = {menu: _key(part) for menu, part in parts.items()}
        return f"#cases?{urlencode(query, safe=':', errors='replace')}"

    def case_link(self, case_id: str) -> str | None:
        return f"#{_anchor(case_id)}" if case_id in self._ids else None

    def examples(self, wanted: Filter) -> Child:
        """Only cases that are on the page, so that each leads to one."""
        mask = self._index.mask(wanted)
        ids = [row.case_id for position, row in self._rows.items() if mask[position]][:EXAMPLES]
        links = (el("a", name(each), href=self.case_link(each)) for each in ids)
        more = int(np.count_nonzero(mask)) - len(ids)
        rest = el("span", f"and {more:,} more" if ids else "None of them is on this page.") if more else None
        return el("p.ids", links, rest)

    def _row(self, case: Case) -> _Row | None:
        kinds = [*case.outcomes, *dict.fromkeys(case.changes.values())]
        anchor = _anchor(case.case_id)
        title = el("a.permalink", "Link to this case", href=f"#{anchor}")
        for most in _CHARACTERS:
            whole = case_html(case, link=self._tag_link, title=title, most=most, id=anchor)
            if len(whole.encode()) <= _ROOM_OF_ONE:
                break
        else:
            return None
        line = el(
            "summary",
            name(case.case_id, "bdi.id"),
            (el(f"span.tag.is-{each}", each) for each in kinds),
            el("span.glimpse", glimpse_html(case.input, 120)),
        )
        html = el("details.case", line, whole, data_meets=" ".join(map(str, self._met[case.position])))
        rank = next((at for at, kind in enumerate(_FIRST) if kind in kinds), len(_FIRST))
        return _Row(case.case_id, (rank, case.position), html)

    def section(self) -> Child:
        if not self._index.size:
            return None
        rows = [each.html for each in sorted(self._rows.values(), key=lambda row: row.place)]
        search = el("input", type="search", name="search", dir="auto", autocomplete="off", data_quotes=QUOTES)
        menus = (self._menu(menu) for menu, options in self._menus.items() if options)
        return (
            self._left_out(),
            self._unreached(),
            el("div.filters", menus, el("label", "Search", search), role="search", hidden=""),
            el("p.matches", role="status"),
            el("div.case-rows", rows),
            el("button.more", type="button", hidden=""),
        )

    def _menu(self, menu: str) -> Html:
        anything = "all cases" if menu == "show" else "any"
        options: list[tuple[str, str, int, int | None]] = [("", anything, self._index.size, None)]
        options += [(_key(wanted), each.label, each.total, each.number) for wanted, each in self._menus[menu].items()]
        items = (
            el("option", f"\u2068{short(label, _KEY)}\u2069 ({total:,})", value=key, data_total=total, data_number=at)
            for key, label, total, at in options
        )
        return el("label", menu.title(), el("select", items, name=menu))

    def _unreached(self) -> Child:
        if (whole := self._index.records.get("all_cases")) is None:
            return None
        unreached = len(whole) - self._index.size
        return el("p.left-out", f"The run stopped early: {unreached:,} more cases were not reached, and are not here.")

    def _left_out(self) -> Child:
        run_id, size, here = self._summary.run_id, self._index.size, list(self._rows)
        if len(here) == size:
            that_was_reached = " that the run reached" * ("all_cases" in self._index.records)
            return el("p.quiet", f"Every case{that_was_reached} is on this page. Open one to see it whole.")
        parts = []
        for outcome in OUTCOMES:
            mask = self._index.mask(Filter(outcome=outcome))
            if absent := np.count_nonzero(mask) - np.count_nonzero(mask[here]):
                parts.append(f"{absent:,} {outcome}")
        return el(
            "p.left-out",
            f"Left out of this page: {size - len(here):,} of {count(size, 'case')} ({', '.join(parts)}). ",
            "The search does not cover them. For all of them: ",
            el("code", "sevenlink view"),
            " or ",
            el("code", f"sevenlink inspect {run_id} --case ID"),
        )
