"""Chooses the run that stands for a suite or a system version, and records attempts that were refused.

Like `latest`, every choice goes by the order of `register.entries`.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from sevenlink.core.values import timestamp
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.store import register
from sevenlink.store.objects import Store, slug, stamp, stamped
from sevenlink.store.register import Entry

_READERS = 16


def within_suite(store: Store, reference: str, suite: str | None, variant: str | None = None) -> Entry:
    """Find a run as `register.find` does, but refuse a run of another suite."""
    if suite is not None and not register.entries(store, suite, kinds=None):
        known = {entry.suite for entry in register.entries(store, kinds=None)}
        raise ConfigError("run_not_found", f"{store.url()} has no run of a suite {suite!r}. {nearest(suite, known)}")
    entry = register.find(store, reference, suite, variant)
    if suite is not None and entry.suite != slug(suite):
        raise ConfigError("run_not_found", f"{reference} is a run of {entry.suite}, and --suite asks for {suite!r}")
    return entry


def newest_per_suite(store: Store, variant: str | None = None) -> dict[str, Entry]:
    """Return each suite's newest run, by the suite's slug."""
    return {entry.suite: entry for entry in reversed(register.entries(store, variant=variant))}


def newest_of_version(
    store: Store, version: str, suite: str | None, variant: str | None = None
) -> list[dict[str, Any]]:
    """Return the summary of each suite's newest run of this system version, whatever its outcome, newest first.

    Raises EvidenceError if a damaged record is newer than the first match, since it could be of this version too.
    """
    entries = register.entries(store, suite, variant=variant)
    suites = {entry.suite for entry in entries}
    found: dict[str, dict[str, Any]] = {}
    newest, seen = None, dict[str, None]()
    for entry, summary in _summaries(store, entries):
        if isinstance(summary, EvidenceError):
            if not found:
                raise summary
        elif summary.get("system_version") == version:
            newest = newest or entry
            found.setdefault(entry.suite, summary)
            if len(found) == len(suites):
                break
        elif summary.get("system_version"):
            seen[summary["system_version"]] = None
    require_no_refusal(store, suite, newest, version, variant)
    if not found:
        scope = "" if suite is None else f" of {suite!r}"
        others = f" The latest versions are {', '.join(list(seen)[:5])}." if seen else ""
        others += register.variant_advice(store, suite, variant)
        raise EvidenceError(
            "version_not_run", f"{store.url()} has no run{scope} with the system version {version!r}.{others}"
        )
    return list(found.values())


def _summaries(store: Store, entries: list[Entry]) -> Iterator[tuple[Entry, dict[str, Any] | EvidenceError]]:
    """Yield each entry in order with its summary, or with the error from reading it. Only a few are read ahead."""

    def read(entry: Entry) -> dict[str, Any] | EvidenceError:
        try:
            summary: dict[str, Any] = register.read(store, entry)["summary"]
        except EvidenceError as error:
            return error
        return summary

    with ThreadPoolExecutor(_READERS) as pool:
        for start in range(0, len(entries), _READERS):
            some = entries[start : start + _READERS]
            yield from zip(some, pool.map(read, some))


def require_no_refusal(
    store: Store, suite: str | None, newest: Entry | None, version: str | None = None, variant: str | None = None
) -> None:
    """Raise if an attempt to run the suite was refused after the run `newest`, which is then out of date."""
    for refusal in listed(store, suite, variant):
        if newest and refusal.stamp < newest.stamp:
            return
        facts = store.read_json(refusal.path)
        if version is None or facts["system_version"] == version:
            earlier = f" For the run before it: sevenlink gate {newest.id}" if newest else ""
            raise EvidenceError(
                "last_attempt_refused",
                f"the last attempt to run {facts['suite']}, at {timestamp(stamped(refusal.stamp))}, was refused "
                f"({facts['reason']}), so there is no evidence on it. Correct that, and run again.{earlier}",
            )


# Refused attempts.


FOLDER = "refusals"

_REFUSAL_NAME = re.compile(r"(\d{17})\.([\w-]+)(?:\.([\w-]+))?\.json")


class Refusal(NamedTuple):
    """An attempt to run a suite that was refused before it began. It is no run, but it outdates the run before it."""

    stamp: str
    suite: str  # its slug
    variant: str  # its slug, or empty

    @property
    def path(self) -> str:
        return f"{FOLDER}/{'.'.join(filter(None, self))}.json"


def write(store: Store, suite: str, reason: str, system_version: str | None, variant: str | None = None) -> None:
    """Record a refused attempt with its reason code. The error's message is left out, since it can quote a case."""
    facts = {"suite": suite, "reason": reason, "system_version": system_version}
    store.write_json(Refusal(stamp(), slug(suite), slug(variant or "")).path, facts)


def listed(store: Store, suite: str | None = None, variant: str | None = None) -> list[Refusal]:
    """Return the refused attempts of one suite or of all, for this variant, newest first."""
    found = [Refusal(*match.groups("")) for match in filter(None, map(_REFUSAL_NAME.fullmatch, store.names(FOLDER)))]
    found = [each for each in found if each.variant == slug(variant or "")]
    return [each for each in reversed(found) if suite is None or each.suite == slug(suite)]
