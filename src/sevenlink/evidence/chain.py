"""Links a suite's runs into a chain: each bundle names the runs before it, so an audit can detect a deleted run.

Linking takes no lock and reads a bounded amount. Each run's record in the register (the store's list of runs) carries
the history that the next run needs, so usually only the newest record is read.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from sevenlink.errors import SevenlinkError
from sevenlink.evidence.attempts import Attempt, Predecessor, attempt
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.findings import Finding, findings_of
from sevenlink.evidence.trust import open_bundle
from sevenlink.records.record import Record, Records
from sevenlink.store import register
from sevenlink.store.objects import Store

# A bundle names several earlier runs, so that an audit sees each run of a deleted stretch, and notices the loss of one
# of two runs that overlapped.
_NAMED = 10
# The most earlier runs that a register record describes for the next run.
_CARRIED = 20
# The most unfinished runs that a register record lists, so that a later bundle names them once they have finished.
_AWAITED = 50


class History(NamedTuple):
    """The part of a suite's history that one bundle states: its own run, the runs before it, and its audit findings.

    If the bundle was removed, the same facts are read from its tombstone, which is the record of the removal.
    """

    run: Attempt
    preceding: list[Predecessor]
    findings: list[Finding]


class Past(NamedTuple):
    """The earlier runs of a suite, as read from the register when a new run ends."""

    store: Store
    entries: dict[str, register.Entry]
    attempts: list[Attempt]  # newest first
    preceding: list[Predecessor]
    awaited: list[str]  # runs that have not finished, which a later run must name however old they are by then
    trend: list[dict[str, Any]]

    def findings(self, run: Attempt, records: Records) -> list[Finding]:
        """Return audit findings that say why `run` let through a system that an earlier run blocked.

        The list is empty if no block was lifted. `records` are the records of `run`. The earlier runs' records are read
        from their bundles.
        """

        def record_of(each: Attempt, name: str) -> Record | None:
            return records.get(name) if each is run else self._record(each, name)

        return findings_of(run, self.attempts, self.attempts, record_of)

    def _record(self, run: Attempt, name: str) -> Record | None:
        with suppress(SevenlinkError, LookupError, FileNotFoundError):
            return open_bundle(self.store, self.entries[run.run_id]).record_if_any(name)
        return None

    def carried(self, run: Attempt) -> dict[str, Any]:
        """Return the suite's recent history, for storing with `run` in the register. The suite's next run reads it.

        The key `attempts` has a short description of `run`, followed by descriptions of the newest earlier runs. The
        key `awaited` has the ids of the runs that are still unfinished.
        """
        attempts = [each.model_dump(mode="json", exclude_defaults=True) for each in (run, *self.attempts[:_CARRIED])]
        return {"attempts": attempts, "awaited": self.awaited}


def recorded_attempts(record: dict[str, Any]) -> list[Attempt]:
    """Return the descriptions of runs that a register record holds: first its own run, and then earlier runs."""
    if "attempts" in record:
        return [Attempt.model_validate(each) for each in record["attempts"]]
    return [attempt(record["summary"], record.get("nodes", []), record.get("bundle_sha256"))]


def newest_first(attempts: list[Attempt]) -> list[Attempt]:
    return sorted(attempts, key=lambda each: (each.finished_at or each.started_at, each.started_at), reverse=True)


def earlier_runs(store: Store, suite: str, run_id: str, variant: str = "") -> Past:
    """Read a suite's recent runs from the register, leaving out the run `run_id` and skipping damaged records.

    The runs of all variants are read. `variant` affects only the result's `trend`, which is the list of past results
    that the report plots. `variant` is the slug of the variant to plot, or "" to plot the runs that have no variant.
    """
    entries = {entry.id: entry for entry in register.entries(store, suite, None) if entry.id != run_id}
    finished = [entry for entry in entries.values() if entry.finished]
    known: dict[str, Attempt] = {}
    records: dict[str, dict[str, Any]] = {}

    def read(entry: register.Entry) -> dict[str, Any]:
        if entry.id not in records:
            records[entry.id] = {}
            # A damaged record must not stop the run. The audit reports it.
            with suppress(SevenlinkError, FileNotFoundError, ValidationError, LookupError, TypeError):
                records[entry.id] = register.read(store, entry)
                for each in recorded_attempts(records[entry.id]):
                    known.setdefault(each.run_id, each)
        return records[entry.id]

    awaited = set(read(finished[0]).get("awaited", ())) if finished else set()
    named = [entry for at, entry in enumerate(finished) if at < _NAMED or entry.id in awaited]
    for entry in named:
        if entry.id not in known:
            read(entry)
    primary = next((entry for entry in finished if entry.kind in register.PRIMARY and entry.variant == variant), None)
    trend = read(primary).get("trend", []) if primary else []
    preceding = [known[entry.id].as_predecessor() for entry in named if entry.id in known]
    unfinished = [entry.id for entry in entries.values() if not entry.finished][:_AWAITED]
    return Past(store, entries, newest_first(list(known.values())), preceding, unfinished, trend)


def history_in(bundle: Bundle) -> History:
    """Read from a bundle what it states about its suite's history.

    A bundle of format 1 names the earlier runs only in its trend, and has no findings.
    """
    predicate = bundle.statement()["predicate"]
    run = attempt(bundle.document("summary"), predicate["nodes"], bundle.sha256)
    named = predicate["preceding"] if "preceding" in predicate else bundle.document("trend")
    links = [Predecessor.model_validate(each) for each in named if each["run_id"] != run.run_id]
    return History(run, links, [Finding.model_validate(each) for each in predicate.get("findings", ())])
