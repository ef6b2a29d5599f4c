"""Attempts to run a suite that were refused before they began. They are no runs, but they outdate the run before."""

import re
from typing import NamedTuple

from sevenlink.store.objects import Store, slug, stamp

FOLDER = "refusals"

_NAME = re.compile(r"(\d{17})\.([\w-]+)\.json")


class Refusal(NamedTuple):
    stamp: str
    suite: str  # its slug

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.stamp}.{self.suite}.json"


def write(store: Store, suite: str, reason: str, system_version: str | None) -> None:
    """The message is left out, since it can quote a case."""
    facts = {"suite": suite, "reason": reason, "system_version": system_version}
    store.write_json(Refusal(stamp(), slug(suite)).path, facts)


def listed(store: Store, suite: str | None = None) -> list[Refusal]:
    """Newest first."""
    found = [Refusal(*match.groups()) for match in filter(None, map(_NAME.fullmatch, store.names(FOLDER)))]
    return [each for each in reversed(found) if suite is None or each.suite == slug(suite)]
