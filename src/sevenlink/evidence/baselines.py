"""Gives names to baselines, and checks whether a run can serve as a baseline.

Pointing a name at a run is called a move. Each move is stored as an in-toto statement, which can be signed.
"""

import json
from typing import Any, NamedTuple

from sevenlink.core.values import timestamp
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.signing import (
    Keys,
    signer,
    standing,
    statement,
    to_json,
    write_statement,
)
from sevenlink.store import baseline_moves
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.baseline_moves import Move
from sevenlink.store.keyring import signature_path
from sevenlink.store.objects import Store, slug, stamp, stamped
from sevenlink.store.register import Entry, entries, read, suites_of
from sevenlink.vocabulary import Status

LAST_ALLOWED = "last-allowed"

PREDICATE_TYPE = "urn:sevenlink:baseline:v1"


class Logged(NamedTuple):
    """An entry in the log of baselines: who pointed a baseline's name at which run, when and why."""

    move: Move
    name: str
    suite: str | None  # the suite's name, or its slug for a move of format 1
    run_id: str
    previous_run_id: str | None  # the run of the same suite that had the name until then
    at: str
    by: str | None
    reason: str | None


def usable(store: Store, entry: Entry) -> Entry:
    """Return `entry` if its run can serve as a baseline, and otherwise raise an error that says why not.

    A baseline must be a COMPLETE run that did not stop early and is not a diagnosis. Neither its bundle nor its content
    may have been removed. `entry` is the run's entry in the register (the store's list of runs).
    """
    record = read(store, entry)
    if removed := record.get("removed"):
        what = "bundle" if removed == "expired" else "content"
        message = f"the {what} of run {entry.id} was removed, so no case can be paired with it. Run that system again"
        raise EvidenceError("bundle_expired" if removed == "expired" else "content_withheld", message)
    status = record["summary"]["status"]
    if status != Status.COMPLETE or entry.kind == "diagnosis":
        what = "a diagnosis" if entry.kind == "diagnosis" else status
        raise ConfigError("baseline_incomplete", f"{entry.id} is {what}; only a COMPLETE run can be a baseline")
    if stopped := record["summary"].get("stopped_early"):
        raise ConfigError(
            "baseline_incomplete",
            f"{entry.id} stopped early, after {stopped['cases']:,} of {stopped['of']:,} cases, and a baseline needs "
            "them all. Run that system with --no-stop-early, which reuses its calls",
        )
    return entry


def log(store: Store, name: str | None = None, suite: str | None = None) -> list[Logged]:
    """Return each time that a baseline's name was pointed at a run, oldest first. `name` and `suite` filter the log."""
    suites = suites_of(entries(store, kinds=None))
    holders: dict[tuple[str, str | None], str] = {}
    logged = []
    for move in baseline_moves.moves(store, name):
        owner = baseline_moves.suite_of(store, move, suites)
        if suite is None or owner == slug(suite):
            facts, previous = baseline_moves.facts(store, move), holders.get((move.folder, owner))
            at, by, reason = facts.get("at") or timestamp(stamped(move.stamp)), facts.get("by"), facts.get("reason")
            logged.append(Logged(move, facts["name"], facts.get("suite", owner), move.run_id, previous, at, by, reason))
            holders[move.folder, owner] = move.run_id
    return logged


def append(store: Store, name: str, bundle: Bundle, given: dict[str, str], sign_key: str | None) -> None:
    """Record that the baseline `name` now points to this bundle's run. `given` says who did that and why."""
    summary = bundle.summary()
    move = Move(stamp(), slug(name), summary.run_id)
    facts = {"name": name, "suite": summary.suite, "run_id": move.run_id, **given, "at": timestamp(stamped(move.stamp))}
    content = to_json(statement({TAG_MANIFEST: bundle.sha256}, facts, PREDICATE_TYPE))
    store.create()
    write_statement(store, move.path, content, sign_key)


def signature(store: Store, logged: Logged, trusted: Keys = ()) -> dict[str, Any]:
    """Check the signature on an entry of the baseline log, and return a dict of its `signature` status and `key_id`.

    The status is "valid", "unsigned", or "unchecked" if no `trusted` keys are given. Raises if a signed entry was
    altered, or if `trusted` keys are given and none of them signed the entry.
    """
    move = logged.move
    content, where = store.read(move.path), store.url(move.path)
    beside = signature_path(move.path)
    sealed = store.read(beside) if store.has(beside) else None
    key_id = signer(content, sealed, trusted, where)
    if sealed and (json.loads(content).get("predicateType"), logged.at) != (
        PREDICATE_TYPE,
        timestamp(stamped(move.stamp)),
    ):
        raise EvidenceError("bad_signature", f"{where}: what was signed is not a move of a baseline at this time")
    return {"signature": standing(key_id, trusted), "key_id": key_id}
