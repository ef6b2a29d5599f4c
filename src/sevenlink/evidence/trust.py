"""Decides which stored runs and objects a command may rely on.

A run's bundle must have the digest that the register (the store's list of runs) recorded for that run.

A command that was given keys has a second rule: it uses only what one of those keys signed. So when such a command
signs a run, the signature also vouches for everything that the run read from the store. `store/sealed.py` applies this
rule to the cache, labels and validations. `open_bundle` applies it to stored runs.
"""

import os
from collections.abc import Sequence
from typing import Any

from sevenlink.core.display import count
from sevenlink.core.values import epoch_seconds
from sevenlink.errors import ConfigError, EvidenceError, Untrusted
from sevenlink.evidence import baselines
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import Withheld
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.keyring import PEM_START, SIGN_KEY_VARIABLE, Keyring
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.store.sealed import SealedStore
from sevenlink.summary import Summary

_RELEASE = {"status", "action", "system_version", "commit", "dirty", "overrides", "version_is_commit"}

VARIABLE = "SEVENLINK_TRUST"


def bundle_at(store: Store, path: str, *, is_withheld: bool = False) -> Bundle:
    return (Withheld if is_withheld else Bundle)(f"{store.location}/{path}")


def require_recorded(bundle: Bundle, record: dict[str, Any]) -> None:
    if record.get("bundle_sha256") != bundle.sha256:
        raise bundle.damaged(TAG_MANIFEST, "this is not the bundle that the run recorded; it has been rewritten")


def open_bundle(store: Store, entry: register.Entry) -> Bundle:
    """Open a finished run's bundle, or its redacted copy if the content was removed.

    Raises if the bundle has expired, or if its digest is not the one in the register. If the store was opened with
    trusted keys, raises Untrusted unless one of those keys signed the run. The signing key's id is added to
    `store.trust.used`, the keys whose signatures the current command has relied on.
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

    `entry` identifies the run in the register (the store's list of runs), and `record` is what the register stores
    about it. Untrusted is also raised if `record` or the bundle's list of files differs from what was signed.

    The register needs this check because it is not signed. Otherwise someone could register an old signed bundle as a
    new run, or as a run of another release.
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
    drift_s = epoch_seconds(summary["started_at"]) - stamped(entry.stamp)
    fields = _RELEASE if "removed" in record else summary.keys() - {"bundle"}
    is_same = all(summary[name] == recorded[name] for name in fields)
    if not is_same or named != (entry.id, entry.kind, entry.suite, entry.variant) or abs(drift_s) > 0.002:
        raise Untrusted("bad_signature", f"the register's record of run {entry.id} is not what was signed")
    return str(key_id)


def key_text(sign_key: str | None) -> str | None:
    """Return the PEM text of the given signing key, or else of SEVENLINK_SIGN_KEY, or None if there is neither.

    Callers pass on this text, because the key's file may be a pipe, which can be read only once.
    """
    if sign_key is None and not os.environ.get(SIGN_KEY_VARIABLE):
        return None
    from sevenlink.evidence.keys import signing_key

    return signing_key(sign_key)


def trusting(store: Store, sign_key: str | None, trust: Sequence[str] | None = None) -> Store:
    """Return a view of the store that signs what is written, and shows only what a trusted key signed.

    `sign_key` defaults to SEVENLINK_SIGN_KEY, and is itself trusted. `trust` lists further public keys to trust, and
    defaults to SEVENLINK_TRUST. `store` is returned unchanged if it is such a view already, or if there is no signing
    key. Giving `trust` without a signing key raises ConfigError.

    The view never hides bundles, baselines or sign-offs. The code that reads those checks their signatures.
    """
    if store.trust and store.trust.own_id:
        return store
    text = key_text(sign_key)
    if text is None:
        if trust:
            raise ConfigError("usage", "--trust says what a signature may rest on, so it needs --sign-key")
        return store
    from sevenlink.evidence.keys import private_key, public_keys

    own, others = private_key(text), public_keys(trust or _from_environment())
    if store.trust:  # the keys that were given with --public-key are trusted too
        return SealedStore(store, Keyring(own, [*others, *store.trust.public], store.trust.signoff_keys))
    return SealedStore(store, Keyring(own, others))


def _from_environment() -> list[str]:
    """Return the keys in SEVENLINK_TRUST, which holds either a list of paths or the PEM text of some keys."""
    given = os.environ.get(VARIABLE, "")
    if PEM_START in given:
        return [PEM_START + text for text in given.split(PEM_START)[1:]]
    return [path for path in given.split(os.pathsep) if path]


def requiring(store: Store, public_keys: Sequence[str] | None) -> Store:
    """Return a view of the store that shows only what one of `public_keys` signed.

    Commands use this for --public-key. If no key is given, the store itself is returned. Bundles, baselines and
    sign-offs stay visible, and their readers check them against these keys.
    """
    if not public_keys:
        return store
    from sevenlink.evidence import keys

    return SealedStore(store, Keyring(None, keys.public_keys(public_keys)))


def is_trusted(store: Store, entry: register.Entry) -> bool:
    """Return whether a trusted key signed this run and its bundle can be opened, or True if the store has no keys."""
    if store.trust is None:
        return True
    try:
        open_bundle(store, entry)
    except EvidenceError as error:
        if error.reason == "store_unavailable":
            raise
        return False
    return True


def require_signed_name(store: Store, reference: str, suite: str | None) -> None:
    """Raise Untrusted unless a trusted key signed the newest entry for the name `reference` in the log of baselines.

    That entry says which run the name points to. The newest entry of `suite` is checked. If `suite` has no entry for
    the name, the newest entry of any suite is checked. Nothing is checked if the store was opened without keys, or if
    `reference` is not the name of a baseline.
    """
    if store.trust is None:
        return
    log = baselines.log(store, reference, suite) or baselines.log(store, reference)
    for logged in log[-1:]:
        try:
            store.trust.used.add(baselines.signature(store, logged, store.trust.public)["key_id"])
        except EvidenceError as error:
            if error.reason == "store_unavailable":
                raise
            advice = "Set it again with `baseline set --sign-key`, or name its signer with --trust"
            message = f"no trusted key signed the move of the baseline {reference} to run {logged.run_id}. {advice}"
            raise Untrusted(error.reason, message) from None


def left_out(store: Store) -> list[str]:
    """Return a list of one warning if labels or validations were ignored because no trusted key signed them.

    The list is empty if none was ignored.
    """
    if not isinstance(store, SealedStore) or not store.left_out:
        return []
    return [
        f"Left out, since no trusted key signed them: {count(len(store.left_out), 'file')} of labels and validations. "
        "Import the labels and validate the judge with --sign-key, or name their signer with --trust."
    ]


def inputs_signed_by(store: Store) -> dict[str, Any]:
    """Return the field `inputs_signed_by` for a run's statement, or `{}` if the store has no keys.

    The field lists the ids of the keys that signed what the run read from the store, such as cached outputs and labels.
    """
    return {"inputs_signed_by": sorted(store.trust.used)} if store.trust else {}
