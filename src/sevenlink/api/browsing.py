"""Open stored runs for a viewer. Nothing here writes to the store, or loads a suite's code."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from sevenlink.analysis.scores import Scores
from sevenlink.api.stored_runs import open_run
from sevenlink.errors import EvidenceError, RunIncomplete
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.twin import Withheld
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Comparison, Summary
from sevenlink.vocabulary import Status

_SCORES = ("cases", "observe", "measure")


class StoredRun(NamedTuple):
    """A run as it stands now. Its larger parts are read when they are asked for."""

    store: Store
    summary: Summary
    bundle: Bundle | None
    without_cases: str | None = None  # why its cases cannot be shown

    def spec(self) -> Spec:
        return self.bundle.spec() if self.bundle else Spec()

    def records(self, *names: str) -> dict[str, Record]:
        """Those of `names` that it has; by default all."""
        if self.bundle is None or self.without_cases:
            return {}
        return (
            {name: self.bundle.record(name) for name in names if self.bundle.has(name)}
            if names
            else self.bundle.records()
        )

    def provenance(self) -> dict[str, Any]:
        return self.bundle.statement()["predicate"] if self._is_whole and self.bundle else {}

    def document(self, name: str) -> Any:
        return self.bundle.document(name) if self._is_whole and self.bundle and self.bundle.has(name) else None

    def trend(self) -> list[dict[str, Any]]:
        return signoffs.with_signoffs(self.store, self.document("trend") or [])

    @property
    def _is_whole(self) -> bool:
        return not isinstance(self.bundle, Withheld)


class Registered(NamedTuple):
    """A run as the register knows it."""

    run_id: str
    kind: str
    summary: Summary | None  # with its sign-offs, and the action that its policy gave
    note: str | None = None


class Paired(NamedTuple):
    spec: Spec
    records: Records  # the candidate's, with a `baseline` and a `compare` record for the other run
    comparisons: list[Comparison]


def stored_run(reference: str, *, store: str | None = None) -> StoredRun:
    opened = Store(store)
    try:
        summary, bundle = open_run(opened, reference)
    except EvidenceError as error:
        if error.reason != "bundle_expired" or not (
            left := _registered(opened, register.find(opened, reference)).summary
        ):
            raise
        return StoredRun(opened, left.model_copy(update={"bundle": None}), None, "Its bundle was removed on purpose.")
    if isinstance(bundle, Withheld):
        return StoredRun(
            opened, summary, bundle, "The content of its cases was removed on purpose. Its decision remains."
        )
    if bundle is None or not bundle.has("cases"):
        return StoredRun(opened, summary, bundle, f"It is {summary.status}, and has recorded no cases.")
    return StoredRun(opened, summary, bundle)


def registered_runs(
    *, store: str | None = None, suite: str | None = None, ids: list[str] | None = None, start: int = 0, limit: int = 50
) -> tuple[list[Registered], int]:
    """Some runs of every kind, newest first, and how many there are. No bundle is read."""
    opened = Store(store)
    entries = [each for each in register.entries(opened, suite, None) if ids is None or each.id in ids]
    return _all_registered(opened, entries[start : start + limit]), len(entries)


def suites_of_variants(*, store: str | None = None) -> list[str]:
    """The suites of which only variants have run."""
    opened = Store(store)
    entries = register.entries(opened, kinds=None)
    plain = {each.suite for each in entries if not each.variant}
    newest = {each.suite: each for each in reversed(entries) if each.suite not in plain}
    found = _all_registered(opened, list(newest.values()))
    return sorted(run.summary.suite if run.summary else slug for slug, run in zip(newest, found))


def later_decisions(ids: list[str], *, store: str | None = None) -> list[Summary]:
    """What `gate` and `compare` have since decided on these runs, newest first. No bundle is read."""
    opened = Store(store)
    entries = register.entries(opened, kinds=None)
    since = {each.suite: each.stamp for each in entries if each.id in ids}
    later = [e for e in entries if e.kind in ("gate", "compare") and e.stamp > since.get(e.suite, e.stamp)]
    return [run.summary for run in _all_registered(opened, later) if run.summary and run.summary.parent in ids]


def _all_registered(store: Store, entries: list[register.Entry]) -> list[Registered]:
    with ThreadPoolExecutor(1 if store.is_local else 16) as pool:
        return list(pool.map(partial(_registered, store), entries))


def _registered(store: Store, entry: register.Entry) -> Registered:
    try:
        record = register.read(store, entry)
        summary = Summary.model_validate(record["summary"])
    except (EvidenceError, ValueError):
        return Registered(entry.id, entry.kind, None, "Its record in the register cannot be read.")
    if summary.status == Status.COMPLETE and "bundle_sha256" in record:
        with suppress(EvidenceError):  # the run's own page says why none counts
            summary = summary.model_copy(update={"signoffs": signoffs.read(store, summary, record["bundle_sha256"])[0]})
    removed = {None: None, "expired": "bundle expired"}.get(record.get("removed"), "content removed")
    return Registered(entry.id, entry.kind, summary, removed)


def pair_runs(candidate: StoredRun, baseline: StoredRun) -> Paired:
    """The changes that `compare` would find, with no decision and no record of it."""
    from sevenlink.analysis.compare import comparisons  # with SciPy, which no other page needs
    from sevenlink.runs.baseline import baseline_scores

    for run in (candidate, baseline):
        summary = run.summary
        if run.without_cases or summary.status != Status.COMPLETE or summary.kind == "diagnosis":
            why = run.without_cases or (
                "It is a diagnosis." if summary.kind == "diagnosis" else f"It is {summary.status}."
            )
            raise RunIncomplete("not_comparable", f"Run {summary.run_id} cannot be compared case by case. {why}")
    spec, theirs = baseline_scores(candidate.spec(), baseline.spec().criteria, baseline.records(*_SCORES))
    records = candidate.records(*_SCORES, "transcript", "diagnose", "all_cases") | {"baseline": theirs}
    compared = Record.of("compare", comparisons(Scores(spec, records)))
    rows = compared.table().drop_columns(["improved", "regressed"]).to_pylist()
    return Paired(spec, records | {"compare": compared}, [Comparison(**row, improved=[], regressed=[]) for row in rows])
