"""Checks one run of a store: its bundle, its record in the store's register of runs, and its sign-offs.

If the bundle was removed on purpose, the record of that removal (the tombstone) is checked instead.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from sevenlink.core.values import timestamp
from sevenlink.errors import EvidenceError
from sevenlink.evidence import signoffs, tombstones
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.chain import History, history_in
from sevenlink.evidence.redacted_copy import files_without_content
from sevenlink.evidence.signing import Keys
from sevenlink.evidence.trust import bundle_at, require_recorded
from sevenlink.evidence.verification import RUN_OUTCOME, Verification
from sevenlink.store import register
from sevenlink.store.objects import Store, slug
from sevenlink.summary import Summary
from sevenlink.verify.differences import difference
from sevenlink.verify.sandbox import Sandbox
from sevenlink.vocabulary import Status

_INTERRUPTED = "Its removal was interrupted, and some files are left. Repeat the `{}` command."


class Item(NamedTuple):
    """One run to audit, which may have a bundle's folder, an entry in the store's register of runs, or usually both."""

    path: str
    started: float | None
    entry: register.Entry | None = None


class Surroundings(NamedTuple):
    """What the check of one run needs to know about the rest of the store.

    It holds the ids of all runs, the runs that have sign-offs or records of removal (tombstones), and the keys that are
    trusted to sign those.
    """

    registered: set[str]
    signed_off: set[str]
    tombstones: dict[str, list[str]]
    signoff_keys: Keys
    tombstone_keys: Keys

    @classmethod
    def of(cls, store: Store, keys: Keys, signoff_keys: Keys) -> Self:
        """List the runs, sign-offs and tombstones of the whole store.

        The audit's filters are ignored, because a run's parent may be older than the audited period, and its baseline
        may belong to another suite.

        `keys` are trusted to sign bundles. `signoff_keys` are trusted to sign sign-offs, and default to `keys`. A
        tombstone may be signed by a key from either list. If `keys` is empty, a tombstone needs no signature.
        """
        registered = {entry.id for entry in register.entries(store, kinds=None)}
        signed_off, removers = set(store.names(signoffs.FOLDER)), [*keys, *signoff_keys] if keys else []
        return cls(registered, signed_off, tombstones.listed(store), signoff_keys or keys, removers)


class Checked(NamedTuple):
    """The result of checking one stored run."""

    row: Verification
    history: History | None = None  # only where the evidence holds
    # The fields of the run's summary that say which release it tested, as far as they are known.
    release: Mapping[str, Any] = MappingProxyType({})
    variant: str | None = None
    is_ignored: bool = False  # it is a comparison that nobody signed


class _Check:
    """The steps of checking one stored run. `row` holds what is known so far, to be reported if a step fails."""

    def __init__(self, store: Store, item: Item, sandbox: Sandbox, around: Surroundings, row: Verification) -> None:
        self.store, self.item, self.sandbox, self.around, self.row = store, item, sandbox, around, row
        self.is_finished = item.entry is not None and item.entry.finished
        self.record: dict[str, Any] = {}

    def run(self) -> History | None:
        entry = self.item.entry
        self.record = register.read(self.store, entry) if entry else {}
        if paths := self.around.tombstones.get(self.item.path):
            return self._removed(tombstones.read(self.store, paths, self.around.tombstone_keys))
        if entry and not self.is_finished and self.record["summary"]["status"] == Status.RUNNING:
            self.row = self.row.but(result="running", message="The run has not finished, so it has no bundle yet.")
            return None
        bundle = bundle_at(self.store, self.item.path)
        if not self._examine(bundle):
            return None
        if self.row.withheld:
            raise bundle.damaged("", "its content is gone, and no tombstone says why")
        if entry and self.is_finished:
            _check_record(self.store, entry, self.record, bundle)
        else:
            self._note("The register has no record that this run finished.")
        self._note(*_lost_runs(bundle.summary(), bundle, self.around.registered))
        self._add_signoffs(bundle.summary(), bundle.sha256)
        return history_in(bundle)

    def _examine(self, bundle: Bundle) -> bool:
        found = self.sandbox.examine(bundle)
        if found.result == "absent" and self.is_finished:
            raise bundle.damaged("", "the run is on record, but its bundle is gone", "bundle_absent")
        if found.result == "absent" and self.item.entry:
            message = "The run's process ended before it came to write a bundle."
            self.row = self.row.but(result="unfinished", message=message)
        elif found.exit_code:
            self.row = self.row.but(**found.model_dump(exclude_none=True))
        elif (found.run_id, slug(found.suite or "")) != (self.row.run_id, self.row.suite):
            raise bundle.damaged("", f"it holds the bundle of another run, {found.run_id}")
        else:
            self.row = found
        return self.row is found

    def _removed(self, found: tombstones.Found) -> History | None:
        tombstone, run = found.tombstone, found.tombstone.run
        outcome = run.model_dump(include=RUN_OUTCOME)
        if tombstone.removed == "withheld" and not self.item.entry and not self.store.names(self.item.path):
            self.row = self.row.but(result="absent", message="Its content was removed, and the rest has gone since.")
            return None  # as for any run that is gone, the chain says whether that is a failure
        if tombstone.removed == "withheld":
            bundle = bundle_at(self.store, self.item.path, is_withheld=True)
            if not self._examine(bundle):
                return None
            if run.bundle_sha256 not in (None, bundle.sha256) or self.row.action != run.action:
                raise bundle.damaged("", "its tombstone is that of another bundle")
            is_left = bool(bundle.sizes.keys() & bundle.digests.keys() - files_without_content(bundle))
        else:
            self.row = self.row.but(**outcome, bundle_sha256=run.bundle_sha256)
            is_left = bool(self.store.names(self.item.path))
        if self.is_finished and self.record["summary"]["action"] != run.action:
            raise EvidenceError("evidence_differs", f"{self.row.bundle}: the register has another action for the run")
        self.row = self.row.but(result=tombstone.removed, tombstone=found.shown())
        if is_left:
            self._note(_INTERRUPTED.format(tombstone.command))
        if not tombstone.was_whole:
            self._note("Its bundle was already damaged or gone when it was removed.")
        self._add_signoffs(Summary.model_validate(outcome), run.bundle_sha256 or "")
        return History(run, tombstone.preceding, tombstone.findings)

    def _add_signoffs(self, summary: Summary, bundle_sha256: str) -> None:
        if summary.run_id in self.around.signed_off:
            counted, others = signoffs.read(self.store, summary, bundle_sha256, self.around.signoff_keys)
            self.row = self.row.but(signoffs=counted)
            self._note(*others)

    def _note(self, *notes: str) -> None:
        self.row = self.row.but(notes=[*self.row.notes, *notes])


def check_run(store: Store, item: Item, sandbox: Sandbox, around: Surroundings) -> Checked:
    url, kind = store.url(item.path), item.entry and item.entry.kind
    if item.started is None or not (named := register.BUNDLE_PATH.fullmatch(item.path)):
        error = EvidenceError("bundle_damaged", f"{url}: no bundle has such a name")
        return Checked(Verification(bundle=url).failed(error))
    row = Verification(bundle=url, run_id=named[3], suite=named[1], kind=kind, started_at=timestamp(item.started))
    check = _Check(store, item, sandbox, around, row)
    try:
        if history := check.run():
            policy = {"policy_sha256": history.run.policy_sha256, "rules": [rule.id for rule in history.run.rules]}
            release = {**check.record.get("summary", {}), "system_version": history.run.system_version}
            return Checked(check.row.but(**policy), history, release, history.run.variant)
        row = check.row
    except EvidenceError as error:
        row = check.row.failed(error)
    except (FileNotFoundError, LookupError, TypeError, ValidationError):
        row = check.row.failed(EvidenceError("damaged", f"{url}: the run's record in the register is damaged or gone"))
    recorded = check.record.get("summary", {})
    return Checked(row, None, recorded, recorded.get("variant"))


def as_audited(store: Store, item: Item, checked: Checked) -> Checked:
    """Keep an unsigned run of `sevenlink compare` from failing the audit, and return any other result unchanged.

    Such a run only compares stored results and releases nothing. Its result gets exit code 0 and is marked as ignored,
    so it never counts as evidence for a release.
    """
    if checked.row.reason != "unsigned" or checked.row.kind != "compare":
        return checked
    try:
        bundle = bundle_at(store, item.path)
        if bundle.summary().kind != "compare":
            return checked
    except EvidenceError:
        return checked
    note = "Nobody signed this comparison, so it counts for nothing."
    row = checked.row.but(exit_code=0, signature="unsigned", bundle_sha256=bundle.sha256, notes=[note])
    return checked._replace(row=row, is_ignored=True)


def _lost_runs(summary: Summary, bundle: Bundle, registered: set[str]) -> list[str]:
    """Return a note for each of the run's parent and baseline runs whose id is not in `registered`, the store's runs.

    This does not fail the check, since it is bound to happen in a store that expires old runs. A baseline that was read
    from a file gets no note.
    """
    baseline_is_file = "baseline_source" in bundle.statement()["predicate"]
    named = {"parent": summary.parent, "baseline": None if baseline_is_file else summary.baseline}
    return [
        f"Its {role}, run {run_id}, is gone from the store's register, so what was taken from it cannot be traced."
        for role, run_id in named.items()
        if run_id and run_id not in registered
    ]


def _check_record(store: Store, entry: register.Entry, record: dict[str, Any], bundle: Bundle) -> None:
    """Check that the store's register of runs says the same about a run as its bundle does.

    This matters because `runs`, `history` and `last-allowed` read only the register.
    """
    require_recorded(bundle, record)
    if entry.variant != slug(bundle.summary().variant or ""):
        raise EvidenceError("evidence_differs", f"{store.url(entry.path('finished'))}: the bundle has another variant")
    for name, copy in (
        ("summary", bundle.document("summary") | {"bundle": record["summary"]["bundle"]}),
        ("nodes", bundle.statement()["predicate"]["nodes"]),
    ):
        if message := difference(record[name], copy, "the bundle has", name):
            raise EvidenceError("evidence_differs", f"{store.url(entry.path('finished'))}: {message}")
