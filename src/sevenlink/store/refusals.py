"""Attempts to run a suite that were refused before they began. They are no runs, but they outdate the run before."""

import re
from typing import NamedTuple

from sevenlink.store.objects import Store, slug, stamp

FOLDER = "refusals"

_NAME = re.compile(r"(\d{17})\.([\w-]+)(?:\.([\w-]+))?\.json")


class Refusal(NamedTuple):
    stamp: str
    suite: str  # its slug
    variant: str  # its slug, or empty

    @property
    def path(self) -> str:
        return f"{FOLDER}/{'.'.join(filter(None, self))}.json"


def write(store: Store, suite: str, reason: str, system_version: str | None, variant: str | None = None) -> None:
    """The message is left out, since it can quote a case."""
    facts = {"suite": suite, "reason": reason, "system_version": system_version}
    store.write_json(Refusal(stamp(), slug(suite), slug(variant or "")).path, facts)


def listed(store: Store, suite: str | None = None, variant: str | None = None) -> list[Refusal]:
    """Newest first."""
    found = [Refusal(*match.groups("")) for match in filter(None, map(_NAME.fullmatch, store.names(FOLDER)))]
    found = [each for each in found if each.variant == slug(variant or "")]
    return [each for each in reversed(found) if suite is None or each.suite == slug(suite)]
