"""Plans, carries out and reports the removal of stored evidence, for both `expire` and `erase`.

A record of the removal (the tombstone) is written first, so that an interrupted removal can be resumed.
"""

import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from sevenlink.core.display import count
from sevenlink.core.values import epoch_seconds, timestamp
from sevenlink.errors import EvidenceError
from sevenlink.evidence import tombstones
from sevenlink.evidence.attempts import Attempt
from sevenlink.evidence.chain import History, history_in, recorded_attempts
from sevenlink.evidence.redacted_copy import files_without_content, has_redacted_copy
from sevenlink.evidence.tombstones import Removed, Tombstone
from sevenlink.evidence.trust import bundle_at, require_recorded, trusting
from sevenlink.records.record import Record
from sevenlink.records.without_content import stored_summary
from sevenlink.store import register
from sevenlink.store.bag import ENVELOPE
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.store.sealed import SEAL
from sevenlink.store.segments import to_parquet
from sevenlink.vocabulary import EXIT_NO_EVIDENCE, Status

THREADS = 12

_BUNDLE_FILE = re.compile(f"({register.BUNDLE_PATH.pattern})/(.+)")
_CARRIED = ("bundle_sha256", "trend", "awaited", "schedule", "machine", "pid")
_UNREADABLE = (EvidenceError, FileNotFoundError, ValidationError, LookupError, TypeError)

LABEL_FOLDERS = ("labels", "validations")


class Order(NamedTuple):
    """A user's request to remove evidence, made with `sevenlink expire` or `sevenlink erase`.

    `command` says which of the two was run. `by` is who asked, and `reason` is why. Each removal of a bundle or its
    content leaves a record, called a tombstone, and `sign_key` signs that record.
    """

    command: Literal["expire", "erase"]
    by: str | None
    reason: str | None
    sign_key: str | None


@dataclass
class StoredRun:
    """Everything that the store holds of one run: its register entry, its bundle's files and its records of removal.

    Any of these may be absent.
    """

    store: Store
    path: str
    id: str
    suite: str  # its slug
    started: float
    entry: register.Entry | None = None
    files: dict[str, int] = field(default_factory=dict)  # the size of each, by its name in the bundle
    tombstones: list[str] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        with suppress(*_UNREADABLE):
            return register.read(self.store, self.entry) if self.entry else {}
        return {}

    def is_running(self) -> bool:
        is_unfinished = self.entry is not None and not self.entry.finished
        return is_unfinished and self.record().get("summary", {}).get("status") == Status.RUNNING

    def tombstone(self) -> Tombstone | None:
        with suppress(EvidenceError):
            return tombstones.read(self.store, self.tombstones).tombstone if self.tombstones else None
        return None

    def redacted_files(self) -> set[str] | None:
        """Return the bundle's files that stay when only the content is removed: its redacted copy and manifests.

        The result is None if the bundle has no intact redacted copy.
        """
        with suppress(EvidenceError):
            bundle = bundle_at(self.store, self.path, is_withheld=True)
            if has_redacted_copy(bundle):
                bundle.check()
                return files_without_content(bundle)
        return None


def stored_runs(store: Store, sizes: dict[str, int], suite: str | None) -> list[StoredRun]:
    """Return the store's runs, or one suite's, oldest first.

    `sizes` must list at least the files under `bundles/`, by their paths in the store.
    """
    runs = {
        entry.bundle: StoredRun(store, entry.bundle, entry.id, entry.suite, stamped(entry.stamp), entry)
        for entry in register.entries(store, None, None)
    }
    for path, size in sizes.items():
        if named := _BUNDLE_FILE.fullmatch(path):
            started = epoch_seconds(named[3])
            runs.setdefault(named[1], StoredRun(store, named[1], named[4], named[2], started)).files[named[5]] = size
    for path, paths in tombstones.listed(store).items():
        if path in runs:
            runs[path].tombstones = paths
    wanted = (run for run in runs.values() if suite is None or run.suite == slug(suite))
    return sorted(wanted, key=lambda run: run.started)


class Removal(NamedTuple):
    """The planned changes that remove one run's bundle or its content."""

    run: StoredRun
    tombstone: Tombstone
    is_new: bool  # whether the tombstone has yet to be written
    record: dict[str, Any] | None  # what replaces the run's record in the register
    files: list[str]  # names in the bundle

    def shown(self) -> dict[str, Any]:
        run = self.tombstone.run.model_dump(include={"run_id", "suite", "started_at", "action"})
        size = sum(self.run.files[name] for name in self.files)
        return run | {"removed": self.tombstone.removed, "files": len(self.files), "bytes": size}


def plan_removal(run: StoredRun, removed: Removed, order: Order, *, anew: bool = False) -> Removal | None:
    """Plan the removal of a run's whole bundle or only of its content, or return None if that was done already.

    `removed` is "expired" to remove the whole bundle, or "withheld" to remove only the content. If the bundle has no
    intact redacted copy, it is removed whole even for "withheld".

    The plan includes a record of the removal (a tombstone). An existing tombstone for the same kind of removal is
    reused, unless `anew` is true.
    """
    earlier, record = run.tombstone(), run.record()
    kept = run.redacted_files() if removed == "withheld" and not (earlier and earlier.removed == "expired") else None
    removed = "withheld" if kept else "expired"
    if earlier and earlier.removed == removed and not anew:
        tombstone = earlier
    else:
        tombstone = _tombstone(run, removed, order, earlier)
    files = sorted(run.files.keys() - (kept or set()))
    is_recorded = run.entry is None or record.get("removed") == removed
    if tombstone is earlier and is_recorded and not files:
        return None
    return Removal(run, tombstone, tombstone is not earlier, None if is_recorded else _record(record, tombstone), files)


def _tombstone(run: StoredRun, removed: Removed, order: Order, earlier: Tombstone | None) -> Tombstone:
    now = {"removed": removed, "command": order.command, "by": order.by, "reason": order.reason}
    now["at"] = timestamp(time.time())
    if earlier:
        return earlier.model_copy(update=now)
    history, was_whole = _history(run, run.record())
    return Tombstone.model_validate(now | history._asdict() | {"was_whole": was_whole})


def _history(run: StoredRun, record: dict[str, Any]) -> tuple[History, bool]:
    """Return the `History` to keep in a removed run's tombstone, and whether the run's bundle is intact.

    `record` is what the register stores about the run. A bundle is intact if its files match its manifests and, for a
    finished run, its digest is the one in `record`. The history is read from an intact bundle. Otherwise it describes
    only the run itself, from `record` or else from the name of the bundle's folder.
    """
    with suppress(*_UNREADABLE):
        bundle = bundle_at(run.store, run.path)
        bundle.check()
        if run.entry and run.entry.finished:
            require_recorded(bundle, record)
        return history_in(bundle), True
    with suppress(*_UNREADABLE):
        return History(recorded_attempts(record)[0], [], []), False
    kind, started = run.entry.kind if run.entry else "run", timestamp(run.started)
    known = Attempt(run_id=run.id, suite=run.suite, kind=kind, status=Status.PARTIAL, started_at=started)
    return History(known, [], []), False


def record_without_content(record: dict[str, Any]) -> dict[str, Any]:
    """Return a run's register record without case content, comparisons, metrics of slices or names of slices.

    This is stored in place of the record. Deleting the record would make `latest` and `last-allowed` silently mean an
    older run. Of the fields beside the summary, only those in `_CARRIED` stay.
    """
    summary = stored_summary(record["summary"])
    summary["metrics"] = [each | {"note": None} for each in summary["metrics"] if each["slice"] is None]
    summary["decisions"] = [each | {"slice": None} for each in summary["decisions"]]
    return {name: record[name] for name in _CARRIED if name in record} | {"summary": summary | {"comparisons": []}}


def _record(record: dict[str, Any], tombstone: Tombstone) -> dict[str, Any]:
    own = tombstone.run.model_dump(mode="json", exclude_defaults=True)
    attempts = [own, *record.get("attempts", [])[1:]]
    known = record or {"summary": {"action": None} | own}
    return record_without_content(known) | {"removed": tombstone.removed, "attempts": attempts}


def carry_out(removal: Removal, sign_key: str | None) -> None:
    run, store = removal.run, removal.run.store
    if removal.is_new:
        tombstones.append(store, run.path, removal.tombstone, sign_key)
    if run.entry and removal.record:
        if run.entry.finished:
            store.delete(run.entry.path("started"))
        store.write_json(run.entry.path("finished" if run.entry.finished else "started"), removal.record)
    for name in removal.files:
        store.delete(f"{run.path}/{name}")


def carry_out_all(removals: Iterable[Removal], sign_key: str | None) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda removal: carry_out(removal, sign_key), removals))


@dataclass
class Report:
    """What `expire` or `erase` did or, in a dry run, would do."""

    is_done: bool
    runs: list[dict[str, Any]]
    other_files: dict[str, int] = field(default_factory=dict)  # how many, by the store's folder
    kept: dict[str, str] = field(default_factory=dict)  # why, by run id
    notes: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # what the user should do next
    unresolved: list[str] = field(default_factory=list)  # where the data may still be

    @property
    def exit_code(self) -> int:
        return EXIT_NO_EVIDENCE if self.unresolved else 0

    def data(self) -> dict[str, Any]:
        kept = [{"run_id": run_id, "reason": reason} for run_id, reason in self.kept.items()]
        shown = {name: getattr(self, name) for name in ("runs", "other_files", "unresolved", "exit_code")}
        return {"dry_run": not self.is_done, "kept": kept, "notes": [*self.notes, *self.steps], **shown}


def report(removals: list[Removal], order: Order, *, is_done: bool) -> Report:
    made = Report(is_done, [removal.shown() for removal in removals])
    signed = sum(each.is_new and any(name.endswith(ENVELOPE) for name in each.run.files) for each in removals)
    if signed and not order.sign_key:
        made.notes.append(
            f"Without --sign-key, `audit --public-key` will not trust the tombstones of {count(signed, 'signed run')}. "
            "To sign them later: sevenlink expire --older-than never --sign-tombstones --sign-key FILE"
        )
    return made


class LabelFiles:
    """Rewrites files of labels and validations when text is removed from them.

    A signed file is rewritten only if there is a `sign_key` to sign the new file, and a trusted key signed the old one.
    Runs that use a signing key ignore unsigned files, so they would not see the labels in an unsigned new file.
    """

    def __init__(self, store: Store, sign_key: str | None) -> None:
        self._store, self._signing = store, trusting(store, sign_key)
        self._seals: dict[str, list[str]] = {}
        for name in store.sizes("seals"):
            self._seals.setdefault(name.partition("/")[2].removesuffix(SEAL), []).append(f"seals/{name}")

    def obstacle(self, path: str) -> str | None:
        """Return a message if the file is signed and there is no signing key that trusts it, and otherwise None.

        Such a file must not be replaced, since its replacement would not be trusted.
        """
        if path not in self._seals:
            return None
        if self._signing.trust:
            with suppress(FileNotFoundError, EvidenceError):
                self._signing.read(path)
                return None
        advice = "Give --sign-key, and name any other signer in SEVENLINK_TRUST."
        return f"{self._store.url(path)} holds signed labels, so it was left as it is. {advice}"

    def replace(self, path: str, table: Any) -> None:
        """Replace a file of labels or validations by one with the rows of `table`, or delete it if there are no rows.

        The new file's name keeps the old time stamp, so that later labels still override these. It is signed if the old
        file was, so the caller must ask `obstacle` first.
        """
        if table:
            rest, writer = Record(BytesIO(to_parquet(table))), self._signing if path in self._seals else self._store
            writer.write(f"{path.rsplit('.', 2)[0]}.{rest.sha256}.parquet", rest.open())
        for each in (path, *self._seals.get(path, ())):
            self._store.delete(each)
