"""Name a run as a baseline, and list how the names have moved."""

from collections.abc import Sequence
from typing import Any

from sevenlink.core.secrets import redact
from sevenlink.core.values import storable
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence.baselines import append, signature
from sevenlink.evidence.keys import public_keys, signing_key
from sevenlink.evidence.recorded import open_bundle
from sevenlink.evidence.signoffs import LONGEST
from sevenlink.store import baselines, register
from sevenlink.store.objects import Store


def set_baseline(
    name: str,
    reference: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
) -> str:
    """Give a run a name within its suite. Returns the id of the run."""
    if register.LATEST.fullmatch(name) or name == baselines.LAST_ALLOWED:
        raise ConfigError("bad_name", f"{name!r} already has a meaning; choose a name such as main")
    opened, key = Store(store), signing_key(sign_key)
    given = {flag: text.strip() for flag, text in (("by", by), ("reason", reason)) if text is not None}
    for flag, text in given.items():
        if not 0 < len(text) <= LONGEST[flag]:
            raise ConfigError("usage", f"--{flag} needs from 1 to {LONGEST[flag]:,} characters")
        given[flag] = storable(redact(text, shortest=8))
    entry = baselines.usable(opened, register.find(opened, reference, suite))
    (bundle := open_bundle(opened, entry)).check()
    append(opened, name, bundle, given, key)
    return entry.id


def baseline_log(
    name: str | None = None,
    *,
    store: str | None = None,
    suite: str | None = None,
    public_key: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """The moves, newest first. One that was altered, or that no given key signed, says why in `problem`."""
    opened, trusted, rows = Store(store), public_keys(public_key), []
    for logged in reversed(baselines.log(opened, name, suite)):
        try:
            proof = signature(opened, logged, trusted) | {"problem": None}
        except EvidenceError as error:
            standing = "unsigned" if error.reason == "unsigned" else "invalid"
            proof = {"signature": standing, "key_id": None, "problem": error.message}
        rows.append({field: value for field, value in logged._asdict().items() if field != "move"} | proof)
    return rows
