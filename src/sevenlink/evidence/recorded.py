"""Opens the bundle of a stored run, and checks that it is the bundle which the register recorded for that run."""

from datetime import datetime
from typing import Any

from sevenlink.errors import EvidenceError, Untrusted
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import Withheld
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.summary import Summary

_RELEASE = {"status", "action", "system_version", "commit", "dirty", "overrides", "version_is_commit"}


def bundle_at(store: Store, path: str, *, is_withheld: bool = False) -> Bundle:
    return (Withheld if is_withheld else Bundle)(f"{store.location}/{path}")


def require_recorded(bundle: Bundle, record: dict[str, Any]) -> None:
    if record.get("bundle_sha256") != bundle.sha256:
        raise bundle.damaged(TAG_MANIFEST, "this is not the bundle that the run recorded; it has been rewritten")


def open_bundle(store: Store, entry: register.Entry) -> Bundle:
    """Open a finished run's bundle, or its redacted copy if the content was removed.

    Raises if the bundle has expired, or is not the one that the run recorded. If the store was opened with trusted
    keys, this raises Untrusted unless one of those keys signed the run.
    """
    record = register.read(store, entry)
    if record.get("removed") == "expired":
        raise EvidenceError(
            "bundle_expired", f"the bundle of run {entry.id} was removed on purpose. Run the suite again"
        )
    bundle = bundle_at(store, entry.bundle, is_withheld="removed" in record)
    require_recorded(bundle, record)
    if store.trust:
        store.trust.used.add(_signer(store, entry, record, bundle))
    return bundle


def _signer(store: Store, entry: register.Entry, record: dict[str, Any], bundle: Bundle) -> str:
    """Return the id of the trusted key that signed a run, or raise Untrusted.

    Untrusted is also raised if the bundle's files, or the run's record in the register (the store's list of runs),
    differ from what was signed. The register is not signed, so a copy of an old run could otherwise pass for a new run,
    or for a run of another release.
    """
    assert store.trust
    try:
        key_id = bundle.signer(store.trust.public)
    except EvidenceError as error:
        if error.reason not in ("unsigned", "bad_signature"):
            raise
        advice = "Run it again with a key, or trust its signer's public key"
        raise Untrusted(error.reason, f"no trusted key signed run {entry.id}. {advice}") from None
    if not bundle.is_as_stated():
        raise Untrusted("bad_signature", f"the files of run {entry.id} are not those that were signed")
    summary, recorded = bundle.summary().model_dump(), Summary.model_validate(record["summary"]).model_dump()
    named = (summary["run_id"], summary["kind"], slug(summary["suite"]), slug(summary["variant"] or ""))
    drift_s = datetime.fromisoformat(summary["started_at"]).timestamp() - stamped(entry.stamp)
    fields = _RELEASE if "removed" in record else summary.keys() - {"bundle"}
    is_same = all(summary[name] == recorded[name] for name in fields)
    if not is_same or named != (entry.id, entry.kind, entry.suite, entry.variant) or abs(drift_s) > 0.002:
        raise Untrusted("bad_signature", f"the register's record of run {entry.id} is not what was signed")
    return str(key_id)
