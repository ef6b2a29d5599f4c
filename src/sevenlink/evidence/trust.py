"""Restricts a command that was given keys to those objects of the store which one of the keys signed.

A run's signature thereby also vouches for the stored inputs that the run used. `store/sealed.py` applies this rule to
the cache, labels and validations, and `recorded.open_bundle` applies it to stored runs.
"""

import os
from collections.abc import Sequence
from typing import Any

from sevenlink.core.values import count
from sevenlink.errors import ConfigError, EvidenceError, Untrusted
from sevenlink.evidence import baselines
from sevenlink.evidence.recorded import open_bundle
from sevenlink.store import register
from sevenlink.store.keyring import PEM_START, SIGN_KEY_VARIABLE, Keyring
from sevenlink.store.objects import Store
from sevenlink.store.sealed import SealedStore

VARIABLE = "SEVENLINK_TRUST"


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

    `sign_key` defaults to SEVENLINK_SIGN_KEY. `trust` lists the public keys that are trusted besides that key, and
    defaults to SEVENLINK_TRUST. The store itself is returned if it signs already, or if there is no signing key. Giving
    `trust` without a signing key raises ConfigError.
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

    Commands use this for --public-key. If no key is given, the store itself is returned.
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
    """Raise Untrusted unless a trusted key signed the latest assignment of the baseline name `reference` to a run.

    The assignments in `suite` are used if there are any, and otherwise those of all suites. Nothing is checked if the
    store has no keys, or if `reference` is not the name of a baseline.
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
