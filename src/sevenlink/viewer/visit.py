"""Defines `Visit`, which is one request to the viewer, and `Viewer`, which is the state kept between requests."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from starlette.datastructures import QueryParams

from sevenlink import api
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.records.record import Records
from sevenlink.report.html.case_index import CaseIndex, Filter
from sevenlink.summary import Comparison
from sevenlink.vocabulary import Status

if TYPE_CHECKING:
    from sevenlink.api.stored_runs import StoredRun
    from sevenlink.labels.desk import Desk

# The number of runs whose case indexes are kept in memory.
_OPEN_RUNS = 2
NAME_COOKIE = "sevenlink-name"


@dataclass
class Cases:
    """The index of a run's cases, and the run's comparisons with its own baseline or with another run."""

    index: CaseIndex
    comparisons: list[Comparison]
    # These records are read when a case is first shown in full.
    baseline_records: Records | None = None
    # The remaining steps of preparing the text search.
    unprepared: Iterator[bool] | None = None


@dataclass
class Viewer:
    """The state that the viewer keeps between requests. Everything that a person enters is also in the store."""

    store: str | None
    read_only: bool
    signing: dict[str, Any]  # the key that signs labels, and those that are trusted
    indexes: dict[tuple[str, str], Cases] = field(default_factory=dict)  # the most recently used last
    desks: dict[tuple[str, str, str], "Desk"] = field(default_factory=dict)  # by run, criterion and sample
    audit: Future[Any] | None = None
    is_audit_shown: bool = False
    # Only one request may read records at a time, because each record is a single open file.
    reading: threading.Lock = field(default_factory=threading.Lock)
    writing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def access(self) -> dict[str, Any]:
        """Return the store and the signing keys, as keyword arguments for the API's functions on labels and judges."""
        return {"store": self.store, **self.signing}

    def prepare_search(self, cases: Cases) -> None:
        """Build a run's full-text search data after its list of cases was sent, so that the first search is quick.

        The lock on reading records is released after each batch, so that other requests are not held up.
        """
        cases.unprepared = cases.unprepared or cases.index.search.preparing()
        while True:
            with self.reading:
                if not next(cases.unprepared, False):
                    return
            time.sleep(0.005)


@dataclass
class Visit:
    """One request to the viewer: its path parameters, query and form, and access to the run that it names."""

    viewer: Viewer
    path: dict[str, str]
    query: QueryParams
    form: QueryParams
    cookies: dict[str, str]

    @property
    def person(self) -> str | None:
        """Return the name that the person who labels has entered in this browser, or None if they have entered none."""
        return api.label_author(unquote(self.cookies.get(NAME_COOKIE, "")).strip() or None)

    @property
    def store(self) -> str | None:
        return self.viewer.store

    @property
    def name(self) -> str:
        """Return the name of the suite, case or criterion at the end of the URL.

        A `name` in the query takes its place, because some names cannot stand in a path.
        """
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
        """Return the run that the URL names.

        It is opened for each request, so a sign-off or an erasure shows at once.
        """
        return api.stored_run(self.path["run"], store=self.store)

    @property
    def run_id(self) -> str:
        return self.run.summary.run_id

    @cached_property
    def other(self) -> "StoredRun | None":
        """Return the run to compare with: the one named by `against`, or else this run's baseline.

        Return None if there is no baseline, or if the baseline is a file or is no longer in the store.
        """
        if self.against:
            return api.stored_run(self.against, store=self.store)
        return api.stored_baseline(self.run.summary, store=self.store)

    @contextmanager
    def cases(self) -> Iterator[Cases]:
        """Yield the run's case index, holding the exclusive lock `viewer.reading` so no other request reads records.

        With `against` in the query, the cases are compared with that run. The most recent indexes are cached. Raise
        EvidenceError if the run has no cases to show.
        """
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
        cases.baseline_records = cases.baseline_records or self.other.records("cases", "observe", "transcript")
        return cases.baseline_records
