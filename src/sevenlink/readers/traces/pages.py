"""Finds the pages of a tracing API's list that are missing from the saved files, and the traces that they affect."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sevenlink.readers import files
from sevenlink.readers.traces.spans import Span


class Gap(NamedTuple):
    """A page of an API's list that should exist before or after a saved page, and may be missing from the files."""

    edge: Span | None = None  # the span next to it, unless the page holds whole traces
    newest_start: float = math.inf  # the latest time, in seconds, at which a trace in it can have begun


class Pages:
    """Keeps track of which pages of an API's list are among the files, in order to find the missing ones."""

    def __init__(self) -> None:
        self.partial_traces: set[str] = set()
        self._seen: set[tuple[Any, ...]] = set()
        self._numbers = Counter[int]()
        self._after: dict[int, list[Gap]] = defaultdict(list)  # by the number of the page that should be there
        self._before: dict[int, list[Gap]] = defaultdict(list)
        # A cursor does not say which page follows, so only a folder's last page can be missed.
        self._after_cursors: dict[str, list[Gap]] = defaultdict(list)
        self._ended_folders: set[str] = set()

    def note(self, document: dict[str, Any], spans: list[Span], folder: str) -> None:
        """Record a document's page number and whether pages come before or after it. `spans` are the spans in it.

        Pages that are linked by cursors are tracked by their `folder`. Traces that the document marks as partial are
        added to `partial_traces`. A page that was saved twice counts once, and a document that holds no list is no
        page.
        """
        if document.get("status") == "PARTIAL":  # as Tempo says of a trace that is too large
            self.partial_traces.update(span.trace_id for span in spans)
        items = document.get("data", document.get("spans"))
        if not isinstance(items, list):
            return
        paging = files.Paging.of(document)
        identity = (paging, *((span.trace_id, span.id) for span in spans[:1]))
        if spans and identity in self._seen:  # a page that was saved twice
            return
        self._seen.add(identity)
        first, last = (spans[0], spans[-1]) if spans and len(spans) == len(items) else (None, None)
        after = Gap(last, spans[-1].start_ns / 1e9 if _is_newest_first(spans) else math.inf)
        if paging.number is not None:
            self._numbers[paging.number] += 1
            self._after[paging.number + 1] += [after] * paging.has_next
            self._before[paging.number - 1] += [Gap(first)] * paging.has_previous
        elif paging.has_next:
            self._after_cursors[folder].append(after)
        else:
            self._ended_folders.add(folder)

    def gaps(self) -> Iterator[Gap]:
        """Yield a `Gap` for each page that a recorded page says comes before or after it, but that was not seen.

        Pages that are linked by cursors have no numbers, so they give gaps only if their folder holds no last page.
        """
        for number, gaps in (*self._after.items(), *self._before.items()):
            if len(gaps) > self._numbers[number]:
                yield from gaps
        for folder, gaps in self._after_cursors.items():
            if folder not in self._ended_folders:
                oldest = min(gap.newest_start for gap in gaps)
                yield from (gap._replace(newest_start=oldest) for gap in gaps)


def _is_newest_first(spans: list[Span]) -> bool:
    """Return whether a page lists its traces from newest to oldest, so that later pages hold only older traces."""
    starts: dict[str, int] = {}
    for span in spans:
        starts.setdefault(span.trace_id, span.start_ns)
    times = list(starts.values())
    return len(set(times)) > 1 and all(times) and times == sorted(times, reverse=True)


def may_be_cut(spans: list[Span], edges: list[Span]) -> bool:
    """Return whether some of a trace's spans may be in a missing page.

    `edges` are the spans next to the missing pages. The trace is affected if one of them belongs to it, or began while
    it was running.
    """
    if not edges:
        return False
    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    return any(start <= edge.start_ns <= end or edge.trace_id == spans[0].trace_id for edge in edges)
