"""Records attempts to run a suite that are not in the register of runs: those that were refused, or died at the start.

Such an attempt is no run, but it outdates the run before it.
"""

import re
from typing import Any, NamedTuple

from sevenlink.errors import EvidenceError
from sevenlink.store import register
from sevenlink.store.objects import Store, slug

FOLDER = "refusals"
STARTING, DIED = "starting", "process_died"  # the reasons of an attempt that was not refused

_NAME = re.compile(r"(\d{17})\.([\w-]+)(?:\.([\w-]+))?\.json")


class Attempt(NamedTuple):
    """An attempt as the file name of its record describes it."""

    stamp: str
    suite: str  # its slug
    variant: str  # its slug, or empty

    @property
    def path(self) -> str:
        return f"{FOLDER}/{'.'.join(filter(None, self))}.json"


def write(store: Store, attempt: Attempt, release: dict[str, Any], reason: str) -> None:
    """Record an attempt with its reason code. An error's message is left out, since it can quote a case.

    `release` has the fields of a summary that say which release the attempt was of.
    """
    store.write_json(attempt.path, release | {"reason": reason} | register.this_process())


def withdraw(store: Store, attempt: Attempt) -> None:
    """Take back the record of an attempt that became a run. Where the store forbids deleting, it is emptied."""
    try:
        store.delete(attempt.path)
    except EvidenceError:
        store.write_json(attempt.path, {})


def read(store: Store, attempt: Attempt) -> dict[str, Any]:
    """Return an attempt's record, which is empty if the attempt became a run."""
    try:
        facts = store.read_json(attempt.path)
    except FileNotFoundError:
        return {}
    if not isinstance(facts, dict) or (facts and not facts.keys() >= {"suite", "reason", "system_version"}):
        raise EvidenceError("damaged", f"{store.url(attempt.path)} is damaged: it is no record of an attempt")
    if facts.get("reason") == STARTING and not register.is_alive(facts, attempt.stamp):
        return facts | {"reason": DIED}
    return facts


def listed(store: Store, suite: str | None = None, variant: str | None = None) -> list[Attempt]:
    """Return the attempts of one suite or of all, for this variant, newest first."""
    found = [Attempt(*match.groups("")) for match in filter(None, map(_NAME.fullmatch, store.names(FOLDER)))]
    found = [each for each in found if each.variant == slug(variant or "")]
    return [each for each in reversed(found) if suite is None or each.suite == slug(suite)]
