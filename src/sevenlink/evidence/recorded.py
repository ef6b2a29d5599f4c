"""A registered run's bundle."""

from typing import Any

from sevenlink.evidence.bundle import Bundle
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Store


def bundle_at(store: Store, path: str) -> Bundle:
    return Bundle(f"{store.location}/{path}")


def require_recorded(bundle: Bundle, record: dict[str, Any]) -> None:
    if record.get("bundle_sha256") != bundle.sha256:
        raise bundle.damaged(TAG_MANIFEST, "this is not the bundle that the run recorded; it has been rewritten")


def open_bundle(store: Store, entry: register.Entry) -> Bundle:
    """A finished run's bundle, if it is the one that the run wrote."""
    bundle = bundle_at(store, entry.bundle)
    require_recorded(bundle, register.read(store, entry))
    return bundle
