"""Records and checks the moves of a baseline's name. Each move is an in-toto statement about the newly named bundle."""

import json
from typing import Any

from sevenlink.core.values import timestamp
from sevenlink.errors import EvidenceError
from sevenlink.evidence.bundle import Bundle, to_json
from sevenlink.evidence.signing import Keys, envelope, signer, standing
from sevenlink.evidence.statement import statement
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.baseline_moves import Move
from sevenlink.store.baselines import Logged
from sevenlink.store.objects import Store, slug, stamp, stamped

PREDICATE_TYPE = "urn:sevenlink:baseline:v1"


def append(store: Store, name: str, bundle: Bundle, given: dict[str, str], sign_key: str | None) -> None:
    """Record that the baseline `name` now points to this bundle's run.

    `given` says who moved it and why. The signature is written first, so that a move is never seen without it.
    """
    summary = bundle.summary()
    move = Move(stamp(), slug(name), summary.run_id)
    facts = {"name": name, "suite": summary.suite, "run_id": move.run_id, **given, "at": timestamp(stamped(move.stamp))}
    content = to_json(statement({TAG_MANIFEST: bundle.sha256}, facts, PREDICATE_TYPE))
    store.create()
    if sign_key:
        store.write(move.signature_path, envelope(content, sign_key))
    store.write(move.path, content)


def signature(store: Store, logged: Logged, trusted: Keys = ()) -> dict[str, Any]:
    """Return a move's `signature` status and `key_id`.

    Raises if the move was altered, or if `trusted` keys are given and none of them signed it.
    """
    move = logged.move
    content, where = store.read(move.path), store.url(move.path)
    sealed = store.read(move.signature_path) if store.has(move.signature_path) else None
    key_id = signer(content, sealed, trusted, where)
    if sealed and (json.loads(content).get("predicateType"), logged.at) != (
        PREDICATE_TYPE,
        timestamp(stamped(move.stamp)),
    ):
        raise EvidenceError("bad_signature", f"{where}: what was signed is not a move of a baseline at this time")
    return {"signature": standing(key_id, trusted), "key_id": key_id}
