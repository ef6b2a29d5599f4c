"""Look into a stored run: its summary, a record, a case, or the cases that went wrong."""

from typing import Any

from sevenlink.api.stored_runs import open_run
from sevenlink.errors import EvidenceError
from sevenlink.evidence import browse
from sevenlink.evidence.bundle import Bundle
from sevenlink.store.objects import Store
from sevenlink.summary import Summary


def run_summary(reference: str, *, store: str | None = None) -> Summary:
    return open_run(Store(store), reference)[0]


def bundle_contents(reference: str, *, store: str | None = None) -> tuple[dict[str, Any], str, list[str]]:
    """The bundle's statement, its URL and the names of its files."""
    summary, bundle = _finished(store, reference)
    return bundle.statement(), str(summary.bundle), sorted(bundle.digests)


def link_rows(
    reference: str, link: str, *, store: str | None = None, limit: int | None = None
) -> tuple[list[dict[str, Any]], int]:
    """The first rows of a link's record, and how many there are in all."""
    return browse.link_rows(_finished(store, reference)[1].record(link), limit)


def case_details(reference: str, case_id: str, *, store: str | None = None) -> dict[str, Any]:
    return browse.case(_finished(store, reference)[1].records(), case_id)


def troubled_cases(
    reference: str, kind: str, *, store: str | None = None, limit: int | None = None
) -> tuple[list[dict[str, Any]], int]:
    """The first cases of a kind, `failure` or `missing`, and how many there are in all."""
    _, bundle = _finished(store, reference)
    return browse.troubled(bundle.records(), bundle.spec(), kind, limit)


def _finished(store: str | None, reference: str) -> tuple[Summary, Bundle]:
    summary, bundle = open_run(Store(store), reference)
    if bundle is None:
        raise EvidenceError("no_bundle", f"run {summary.run_id} is {summary.status}, and has no records")
    return summary, bundle
