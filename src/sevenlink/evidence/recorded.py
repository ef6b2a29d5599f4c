"""Opens the bundle of a run in the register, and checks that it is the bundle that the run wrote."""

from typing import Any

from sevenlink.errors import EvidenceError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import Withheld
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Store


def bundle_at(store: Store, path: str, *, is_withheld: bool = False) -> Bundle:
    return (Withheld if is_withheld else Bundle)(f"{store.location}/{path}")


def require_recorded(bundle: Bundle, record: dict[str, Any]) -> None:
    if record.get("bundle_sha256") != bundle.sha256:
        raise bundle.damaged(TAG_MANIFEST, "this is not the bundle that the run recorded; it has been rewritten")


def open_bundle(store: Store, entry: register.Entry) -> Bundle:
    """Open a finished run's bundle, or its redacted copy if the content was removed.

    Raises if the bundle has expired, or is not the one that the run recorded.
    """
    record = register.read(store, entry)
    if record.get("removed") == "expired":
        raise EvidenceError(
            "bundle_expired", f"the bundle of run {entry.id} was removed on purpose. Run the suite again"
        )
    bundle = bundle_at(store, entry.bundle, is_withheld="removed" in record)
    require_recorded(bundle, record)
    return bundle
