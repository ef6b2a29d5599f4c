"""List the runs in a store. It imports no reader of bundles, so that `runs` starts quickly."""

from typing import Any, NamedTuple

from sevenlink.errors import EvidenceError
from sevenlink.evidence.commits import with_commit
from sevenlink.store import register
from sevenlink.store.objects import Store, slug

_LISTED = (
    "run_id",
    "suite",
    "kind",
    "started_at",
    "status",
    "reason",
    "action",
    "exit_code",
    "system_version",
    "commit",
    "dirty",
    "bundle",
    "stopped_early",
    "variant",
)


class Listing(NamedTuple):
    rows: list[dict[str, Any]]
    total: int
    store_url: str


def list_runs(
    *,
    store: str | None = None,
    suite: str | None = None,
    all_kinds: bool = False,
    limit: int | None = None,
    variant: str | None = None,
) -> Listing:
    """Those of variants too, or of one `variant` alone."""
    opened = Store(store)
    entries = [each for each in register.entries(opened, suite, None) if all_kinds or each.kind in register.PRIMARY]
    entries = [each for each in entries if variant is None or each.variant == slug(variant)]
    rows = []
    for entry in entries[: limit or None]:
        try:
            summary = with_commit(opened, entry, register.read(opened, entry)["summary"])
        except EvidenceError as error:
            summary = {"run_id": entry.id, "suite": entry.suite, "reason": error.reason, "exit_code": 5}
        rows.append({name: summary.get(name) for name in _LISTED})
    return Listing(rows, len(entries), opened.url())
