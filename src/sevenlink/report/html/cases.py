"""The Cases section of the HTML report: chooses which cases to include, reads them in batches and renders them."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.analysis.scores import Indexes
from sevenlink.core.display import count
from sevenlink.core.values import digest
from sevenlink.records.record import Records
from sevenlink.report import words
from sevenlink.report.html.case_index import CHANGES, OUTCOMES, CaseIndex, Filter
from sevenlink.report.html.case_reading import Case, read_cases
from sevenlink.report.html.case_search import QUOTES
from sevenlink.report.html.case_values import glimpse_html
from sevenlink.report.html.case_view import case_html
from sevenlink.report.html.judges import disagreements
from sevenlink.report.html.markup import KB, Child, Html, el, name, short
from sevenlink.summary import Summary

T = TypeVar("T")

# The number of example cases shown for each factor.
EXAMPLES = 5

# The most cases of each kind to include. Any other kind gets _OTHERS.
_MOST = {"worse": 1000, "failed": 500, "missing": 300}
_OTHERS = 100
# About this many Parquet row groups of a record are in memory at once.
_ROW_GROUPS = 4
# The golden ratio as a fraction of 2**32, where uint32 wraps round. Its multiples are evenly spread.
_GOLDEN = np.uint32(2**32 * (5**0.5 - 1) / 2)

_ROOM, _ROOM_OF_ONE = 2000 * KB, 150 * KB
# Limits on the characters of each value. The first limit under which a case fits in _ROOM_OF_ONE is used.
_CHARACTERS = (100_000, 5000, 300)
# The most options in a menu, and the most characters in an option.
_OPTIONS, _KEY = 500, 60
_FIRST = ("worse", "failed", "missing", "untried", "better")


def chosen(summary: Summary, index: CaseIndex) -> list[int]:
    """Return the row numbers of the cases to include in the report, most important first.

    The cases come in this order, and each group has a limit:

    - cases that the page mentions by id;
    - a few examples of every outcome and change;
    - cases that got worse;
    - cases that failed or are missing;
    - other cases, such as passed ones, but only if all worse, failed and missing cases fitted within their limits.
    """
    named = [[each.example.case_id, *each.case_ids[:EXAMPLES]] for each in (*summary.patterns, *summary.in_no_pattern)]
    named += [each.case_ids[:EXAMPLES] for each in summary.factors if each.kind != "slice"]
    named += [[each["case_id"] for each in own[:_OTHERS]] for own in disagreements(index.records).values()]
    examples = index.positions_of(pa.array(_interleaved(named)[: _MOST["failed"]], pa.string())).drop_null()
    filters = {each: Filter(change=each) for each in CHANGES} | {each: Filter(outcome=each) for each in OUTCOMES}
    kinds = {kind: _spread(index.positions(each), _MOST.get(kind, _OTHERS)) for kind, each in filters.items()}
    few = _interleaved(each[:EXAMPLES] for each in kinds.values())
    troubled = _interleaved(kinds[kind] for kind in _MOST)
    is_all_trouble_in = all(index.count(filters[kind]) <= most for kind, most in _MOST.items())
    rest = _interleaved(kinds.values()) if is_all_trouble_in else []
    return list(dict.fromkeys([*examples.to_pylist(), *few, *kinds["worse"], *troubled, *rest]))


def _interleaved(groups: Iterable[list[T]]) -> list[T]:
    """Interleave the groups, taking one item from each in turn, and drop duplicates."""
    return list(dict.fromkeys(each for turn in zip_longest(*groups) for each in turn if each is not None))


def _spread(positions: Indexes, most: int) -> list[int]:
    """Pick up to `most` positions, ordered so that any prefix of them is spread over the whole dataset.

    Taking the first positions would not do, because the dataset may be sorted by slice.
    """
    turns = np.arange(len(positions), dtype=np.uint32) * _GOLDEN
    first = np.argpartition(turns, most)[:most] if most < len(turns) else np.arange(len(turns))
    return list(positions[first[np.argsort(turns[first])]].tolist())


def in_portions(index: CaseIndex, positions: list[int], baseline: Records | None = None) -> Iterator[Case]:
    """Yield the cases at the given positions, reading them in batches to limit memory.

    `baseline` holds the baseline run's records, as for `read_cases`. A Parquet row group is limited in bytes, so more
    row groups mean larger cases, and fewer are read at once.
    """
    groups = max(pq.ParquetFile(record.open()).num_row_groups for record in index.records.values())
    size = max(_ROW_GROUPS * index.size // (groups or 1), 1)
    for start in range(0, len(positions), size):
        yield from read_cases(index, positions[start : start + size], baseline)


class _Option(NamedTuple):
    number: int
    label: str
    total: int


class _Row(NamedTuple):
    case_id: str
    place: tuple[int, int]
    html: Html


def _key(wanted: Filter) -> str:
    """Return the text that stands for a filter in a URL: its non-empty fields, joined by colons.

    A long text is cut and ends in a hash. The same filter has the same text in every run.
    """
    text = ":".join(filter(None, wanted))
    return text if len(text) <= _KEY else f"{text[: _KEY // 2]}~{digest(text)[:8]}"


def _anchor(case_id: str) -> str:
    return f"cases/{quote(case_id, safe='', errors='surrogatepass')}"


class Cases:
    """The Cases section of the report: as many cases as fit, each with its own anchor, below menus of filters.

    The menus count all cases of the run. This class works out which case meets which filter, and the page's script only
    hides the cases that do not.
    """

    def __init__(self, summary: Summary, index: CaseIndex, baseline: Records | None = None) -> None:
        self._summary, self._index = summary, index
        positions = chosen(summary, index)
        self._menus: dict[str, dict[Filter, _Option]] = {}
        self._met: dict[int, list[int]] = {position: [] for position in positions}  # the options that each case meets
        self._add_menu("show", self._groups(), positions)
        self._add_menu("slice", ((Filter(slice=each), words.slice_name(each)) for each in index.slices), positions)
        self._rows: dict[int, _Row] = {}
        self._tag_link = cache(self.link)  # most cases have the same few tags
        room = _ROOM
        for case in in_portions(index, positions, baseline):
            row = self._row(case)
            if row is None:
                continue
            room -= len(row.html.encode())
            if room < 0:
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
            if wanted in options:
                continue
            mask = self._index.mask(wanted)
            if mask.any():
                number = first + len(options)
                options[wanted] = _Option(number, label, int(np.count_nonzero(mask)))
                for at in np.flatnonzero(mask[positions]):
                    self._met[positions[at]].append(number)

    def link(self, wanted: Filter) -> str | None:
        """Return the URL fragment that shows the cases which meet a filter, or None if the menus lack that filter.

        The menus have no option for a filter that no case meets. A filter may combine one option with one slice.
        """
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
        """Render links to a few cases that meet a filter, followed by the number of other cases that meet it.

        Only cases on the page are listed, so that every link works.
        """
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
            self._skipped_cases_note(),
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

    def _skipped_cases_note(self) -> Child:
        whole = self._index.records.get("all_cases")
        if whole is None:
            return None
        skipped = len(whole) - self._index.size
        return el("p.left-out", f"The run stopped early: {skipped:,} more cases were not reached, and are not here.")

    def _left_out(self) -> Child:
        run_id, size, here = self._summary.run_id, self._index.size, list(self._rows)
        if len(here) == size:
            that_was_reached = " that the run reached" * ("all_cases" in self._index.records)
            return el("p.quiet", f"Every case{that_was_reached} is on this page. Open one to see it whole.")
        parts = []
        for outcome in OUTCOMES:
            mask = self._index.mask(Filter(outcome=outcome))
            absent = np.count_nonzero(mask) - np.count_nonzero(mask[here])
            if absent:
                parts.append(f"{absent:,} {outcome}")
        return el(
            "p.left-out",
            f"Left out of this page: {size - len(here):,} of {count(size, 'case')} ({', '.join(parts)}). ",
            "The search does not cover them. For all of them: ",
            el("code", "sevenlink view"),
            " or ",
            el("code", f"sevenlink inspect {run_id} --case ID"),
        )
