"""Keeps the register, which is the store's list of runs and of attempts to run.

Each run and each attempt has a small JSON file, called its record. The file's name holds the time, the suite and the
variant, so a record can be found by listing the folder, without opening any file.

An attempt is a run that is still starting, or that was refused or died before it began. An attempt has no results. It
is recorded so that the suite's previous run is not mistaken for the latest evidence.
"""

import hashlib
import os
import re
import socket
import string
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.store import baseline_moves
from sevenlink.store.objects import Store, slug, stamp, stamped
from sevenlink.vocabulary import EXIT_NO_EVIDENCE, Status

PRIMARY = ("run", "import")  # other kinds (gate, compare, diagnosis) derive from one of these, and are never `latest`
BASELINE = "baseline"  # the kind of a run of a commit or a variant that was made to compare another run with

_BEAT_S, _SILENT_S = 30, 120
_NAME = re.compile(r"(\d{17})\.([0-9a-f]+)\.([a-z]+)\.([\w-]+)(?:\.([\w-]+))?\.(started|finished)\.json")
LATEST = re.compile(r"latest(?:~(\d+))?")
# Matches `Entry.bundle`. Its groups are the slug of the suite, the time at which the run started, and the run's id.
BUNDLE_PATH = re.compile(r"bundles/([a-z0-9_-]+)/(\d{8}T\d{6}Z)-([0-9a-f]+)")

ATTEMPTS_FOLDER = "refusals"
STARTING, DIED = "starting", "process_died"  # the reasons of an attempt that was not refused

_ATTEMPT_NAME = re.compile(r"(\d{17})\.([\w-]+)(?:\.([\w-]+))?\.json")


class Entry(NamedTuple):
    """Identifies a run in the store's register. Its fields are read from the file name of the run's record."""

    stamp: str
    id: str
    kind: str
    suite: str  # its slug
    finished: bool = False
    variant: str = ""  # its slug

    def path(self, event: str) -> str:
        parts = (self.stamp, self.id, self.kind, self.suite, self.variant, event, "json")
        return "runs/" + ".".join(filter(None, parts))

    @property
    def bundle(self) -> str:
        return f"bundles/{self.suite}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(stamped(self.stamp)))}-{self.id}"


def entries(
    store: Store, suite: str | None = None, kinds: tuple[str, ...] | None = PRIMARY, variant: str | None = None
) -> list[Entry]:
    """Return the registered runs of `suite` (or of all suites) that have these `kinds` and `variant`, newest first.

    Unfinished runs are included, and the default kinds are "run" and "import". Without `variant`, only runs that have
    none are listed. With `kinds=None`, all kinds and variants are listed, whatever `variant` says.
    """
    found: dict[Entry, Entry] = {}
    for match in filter(None, map(_NAME.fullmatch, store.names("runs"))):
        entry = Entry(match[1], match[2], match[3], match[4], match[6] == "finished", match[5] or "")
        started = entry._replace(finished=False)  # the id alone is no key: a file with a copied id could hide a run
        if entry.finished or started not in found:
            found[started] = entry
    wanted = [each for each in found.values() if suite is None or each.suite == slug(suite)]
    if kinds:
        wanted = [each for each in wanted if each.kind in kinds and each.variant == slug(variant or "")]
    return sorted(wanted, reverse=True)


def suites_of(known: list[Entry]) -> dict[str, str]:
    """Map run ids to the slugs of their suites.

    An id that appears in several records is left out, because one of those records must be a copy.
    """
    claims = Counter(entry.id for entry in known)
    return {entry.id: entry.suite for entry in known if claims[entry.id] == 1}


def variant_names(store: Store, suite: str | None) -> list[str]:
    """Return the names of the variants that have been run."""
    newest = {each.variant: each for each in reversed(entries(store, suite, None)) if each.variant}
    return [read(store, each)["summary"].get("variant") or each.variant for each in newest.values()]


def variant_advice(store: Store, suite: str | None, variant: str | None) -> str:
    """Return a sentence on variants to append to a "run not found" message, since each variant has its own runs.

    The result is "" if no variant was asked for and none has run.
    """
    names = variant_names(store, suite)
    if variant is None:
        return " Runs of variants count only with --variant." if names else ""
    if variant in names:
        return f" Only runs of the variant {variant!r} count."
    return f" No variant {variant!r} has run. {nearest(variant, names) if names else ''}".rstrip()


def find(store: Store, reference: str, suite: str | None = None, variant: str | None = None) -> Entry:
    """Find a run by its id, a unique prefix of the id, a baseline's name, `latest` or `latest~N`.

    `suite` applies to baseline names and `latest`, and `variant` to `latest` alone. Raises if no run matches, or if
    several do. `latest` is the newest run or import, finished or not, and `latest~N` is the one N places before it.
    """
    if latest := LATEST.fullmatch(reference):
        known = entries(store, suite, variant=variant)
        if int(latest[1] or 0) >= len(known):
            message = f"there is no run {reference}: {store.url()} holds {len(known)}"
            advice = variant_advice(store, suite, variant)
            raise ConfigError("run_not_found", f"{message}.{advice}" if advice else message)
        return known[int(latest[1] or 0)]
    known = entries(store, kinds=None)
    is_id = any(entry.id == reference for entry in known)  # an id wins over a baseline of the same name
    prefix = reference if is_id else baseline_moves.named_run(store, reference, suite, suites_of(known)) or reference
    matches = [entry for entry in known if entry.id.startswith(prefix)]
    if len(matches) > 1 and len({entry.id for entry in matches}) == 1:
        raise EvidenceError("damaged", f"{store.url('runs')} has several records of run {matches[0].id}. One is a copy")
    if len(matches) > 1:
        raise ConfigError("ambiguous_run", f"{reference!r} could be {' or '.join(e.id for e in matches[:5])}")
    if not matches:
        advice = nearest(reference, [*store.names(baseline_moves.FOLDER), "latest"])
        if set(reference) - set(string.hexdigits):
            advice += " To name a run: sevenlink baseline set NAME RUN"
        raise ConfigError("run_not_found", f"{store.url()} has no run or baseline {reference!r}. {advice}")
    return matches[0]


def read(store: Store, entry: Entry) -> dict[str, Any]:
    """Return a run's record. The `summary` of an unfinished run says RUNNING, or PARTIAL if its process has died."""
    path = entry.path("finished" if entry.finished else "started")
    record: dict[str, Any] = store.read_json(path)
    if not isinstance(record, dict) or not isinstance(record.get("summary"), dict):
        raise EvidenceError("damaged", f"{store.url(path)} is damaged: it is no run record")
    if record["summary"].get("run_id") != entry.id:
        raise EvidenceError("damaged", f"{store.url(path)} is damaged: it is the record of another run")
    if entry.finished:
        record["summary"]["bundle"] = store.url(entry.bundle)
    else:
        died = {"status": Status.PARTIAL, "reason": "process_died", "message": "The process ended before the run did."}
        record["summary"] |= {
            "action": None,
            "exit_code": EXIT_NO_EVIDENCE,
            **({} if _alive(store, entry, record) else died),
        }
    return record


def previous(store: Store, suite: str, variant: str | None = None) -> dict[str, Any]:
    """Return the record of the suite's last finished run, or `{}` if there is none or it is unreadable.

    Only runs and imports of this `variant` count, or those without one if it is None.
    """
    with suppress(EvidenceError, FileNotFoundError):
        return next((read(store, entry) for entry in entries(store, suite, variant=variant) if entry.finished), {})
    return {}


def _machine() -> str:
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:16]


def this_process() -> dict[str, Any]:
    """Return this machine's id and this process's id, to be stored in a record so that `is_alive` can check on it."""
    return {"machine": _machine(), "pid": os.getpid()}


def _alive(store: Store, entry: Entry, record: dict[str, Any]) -> bool:
    return is_alive(record, max([entry.stamp, *store.names(f"cache/alive/{entry.id}")]))


def is_alive(record: dict[str, Any], last_sign: str) -> bool:
    """Return whether the process that wrote a record seems to be running still.

    `last_sign` is the time stamp of its last heartbeat, which must be under `_SILENT_S` seconds old. If the process was
    on this machine, its process id must also still exist.
    """
    if os.name == "posix" and record["machine"] == _machine():
        try:
            os.kill(record["pid"], 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return time.time() - stamped(last_sign) < _SILENT_S


@contextmanager
def running(store: Store, entry: Entry, summary: dict[str, Any]) -> Iterator[None]:
    """Register a run as started, and write heartbeats during the block so that others see that the run is alive.

    The store is created if need be. Raises ConfigError if the store cannot be written to.
    """
    with store.first_write():
        store.write_json(entry.path("started"), {"summary": summary} | this_process())
    over = threading.Event()

    def beat() -> None:
        while not over.wait(_BEAT_S):
            with suppress(EvidenceError):
                store.write(f"cache/alive/{entry.id}/{stamp()}", b"")

    threading.Thread(target=beat, name="sevenlink-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def with_commit(store: Store, entry: Entry, summary: dict[str, Any]) -> dict[str, Any]:
    """Return a run's summary from the register, with the git fields `commit` and `dirty` added if it lacks them.

    A run of format 1 has these fields only in its bundle's statement. If they cannot be read from there, the summary is
    returned unchanged.
    """
    if "commit" not in summary and entry.finished:
        # Imported late, because it loads Arrow and only records of format 1 need it.
        from sevenlink.store.bag import STATEMENT

        with suppress(EvidenceError, FileNotFoundError, LookupError, TypeError):
            git = store.read_json(f"{entry.bundle}/{STATEMENT}")["predicate"]["git"]
            return summary | {"commit": git["commit"], "dirty": git["dirty"]}
    return summary


class Attempt(NamedTuple):
    """Identifies an attempt to run a suite that is still starting, or that was refused or died before it began.

    Its fields are read from the file name of the attempt's record.
    """

    stamp: str
    suite: str  # its slug
    variant: str  # its slug, or empty

    @property
    def path(self) -> str:
        return f"{ATTEMPTS_FOLDER}/{'.'.join(filter(None, self))}.json"


def write_attempt(store: Store, attempt: Attempt, release: dict[str, Any], reason: str) -> None:
    """Record an attempt to run a suite, with a code that says why it has not become a run.

    `release` has the fields of a summary that say which release was to be tested. An error's message is not stored,
    since it can quote a case.
    """
    store.write_json(attempt.path, release | {"reason": reason} | this_process())


def withdraw_attempt(store: Store, attempt: Attempt) -> None:
    """Delete the record of an attempt that has become a run.

    If the store forbids deleting, empty the record instead.
    """
    try:
        store.delete(attempt.path)
    except EvidenceError:
        store.write_json(attempt.path, {})


def read_attempt(store: Store, attempt: Attempt) -> dict[str, Any]:
    """Return the record of an attempt to run a suite, or `{}` if the attempt became a run.

    If the record says that the run is starting but its process is dead, the `reason` is changed to say so.
    """
    try:
        facts = store.read_json(attempt.path)
    except FileNotFoundError:
        return {}
    if not isinstance(facts, dict) or (facts and not facts.keys() >= {"suite", "reason", "system_version"}):
        raise EvidenceError("damaged", f"{store.url(attempt.path)} is damaged: it is no record of an attempt")
    if facts.get("reason") == STARTING and not is_alive(facts, attempt.stamp):
        return facts | {"reason": DIED}
    return facts


def listed_attempts(store: Store, suite: str | None = None, variant: str | None = None) -> list[Attempt]:
    """Return the recorded attempts to run `suite` (or any suite, if None) with this variant, newest first.

    An attempt is a run that is still starting, or that was refused or died before it began. Without `variant`, only
    attempts that have none are listed.
    """
    found = [
        Attempt(*match.groups("")) for match in filter(None, map(_ATTEMPT_NAME.fullmatch, store.names(ATTEMPTS_FOLDER)))
    ]
    found = [each for each in found if each.variant == slug(variant or "")]
    return [each for each in reversed(found) if suite is None or each.suite == slug(suite)]
