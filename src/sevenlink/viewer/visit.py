"""What a view is given: the request, and what the viewer keeps in memory between requests."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from starlette.datastructures import QueryParams

from sevenlink import api
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.records.record import Records
from sevenlink.report.html.case_index import CaseIndex, Filter
from sevenlink.summary import Comparison
from sevenlink.vocabulary import Status

if TYPE_CHECKING:
    from sevenlink.api.stored_runs import StoredRun

_OPEN_RUNS = 2  # whose indexes are kept


@dataclass
class Cases:
    """A run's cases, beside its own baseline or another run."""

    index: CaseIndex
    comparisons: list[Comparison]
    baseline_records: Records | None = None  # read for the first case that is shown whole
    unprepared: Iterator[bool] | None = None  # the steps that make the first search quick


@dataclass
class Labelling:
    """The sample in hand, and for each label of this sitting its item's number and the label that it replaced."""

    sample: dict[str, Any]
    given: list[tuple[int, dict[str, Any] | None]] = field(default_factory=list)


@dataclass
class Viewer:
    """Nothing here is the only copy of anything that a person gave."""

    store: str | None
    read_only: bool
    indexes: dict[tuple[str, str], Cases] = field(default_factory=dict)  # the most recently used last
    labelling: dict[tuple[str, str], Labelling] = field(default_factory=dict)
    audit: Future[Any] | None = None
    audit_shown_at: float | None = None  # when its result was first seen
    reading: threading.Lock = field(default_factory=threading.Lock)  # a record is one open file
    writing: threading.Lock = field(default_factory=threading.Lock)

    def prepare_search(self, cases: Cases) -> None:
        """While a person reads the list. Other requests get their turn between the steps."""
        cases.unprepared = cases.unprepared or cases.index.search.preparing()
        while True:
            with self.reading:
                if not next(cases.unprepared, False):
                    return
            time.sleep(0.005)


@dataclass
class Visit:
    viewer: Viewer
    path: dict[str, str]
    query: QueryParams
    form: QueryParams

    @property
    def store(self) -> str | None:
        return self.viewer.store

    @property
    def name(self) -> str:
        """The suite, case or criterion that the address ends in."""
        return self.query.get("name") or self.path["name"]

    @property
    def wanted(self) -> Filter:
        return Filter(*(self.query.get(name, "") for name in Filter._fields))

    @property
    def against(self) -> str:
        return self.query.get("against", "")

    def number(self, name: str, default: int = 1) -> int:
        text = (self.form.get(name) or self.query.get(name) or str(default)).strip()
        if not (text.isdecimal() and len(text) < 10):
            raise ConfigError("usage", f"`{name}` must be a whole number")
        return int(text)

    @cached_property
    def run(self) -> "StoredRun":
        """Opened for each request, so that a sign-off or an erasure shows at once."""
        return api.stored_run(self.path["run"], store=self.store)

    @property
    def run_id(self) -> str:
        return self.run.summary.run_id

    @cached_property
    def other(self) -> "StoredRun | None":
        """The run that this one is shown beside. Its own baseline may be a file, or gone."""
        if self.against:
            return api.stored_run(self.against, store=self.store)
        try:
            found = api.stored_run(name, store=self.store) if (name := self.run.summary.baseline) else None
        except SevenlinkError:
            return None
        return found if found and found.summary.run_id == name else None  # a file's name is no prefix and no baseline's

    @contextmanager
    def cases(self) -> Iterator[Cases]:
        if self.run.without_cases:
            raise EvidenceError("no_cases", f"Run {self.run_id} has no cases to show. {self.run.without_cases}")
        other = self.other if self.against else None
        key, kept = (self.run_id, other.summary.run_id if other else ""), self.viewer.indexes
        with self.viewer.reading:
            found = kept.pop(key, None)
            if found is None or (other and other.without_cases):
                while len(kept) >= _OPEN_RUNS:
                    del kept[next(iter(kept))]
                found = self._indexed(other)
            kept[key] = found
            yield found

    def _indexed(self, other: "StoredRun | None") -> Cases:
        if other is None:
            has_verdict = self.run.summary.status == Status.COMPLETE
            index = CaseIndex(self.run.spec(), self.run.records(), has_verdict=has_verdict)
            return Cases(index, self.run.summary.comparisons)
        paired = api.pair_runs(self.run, other)
        return Cases(CaseIndex(paired.spec, paired.records), paired.comparisons)

    def baseline_records(self, cases: Cases) -> Records | None:
        if self.other is None or self.other.without_cases:
            return None
        cases.baseline_records = cases.baseline_records or self.other.records("cases", "observe")
        return cases.baseline_records
