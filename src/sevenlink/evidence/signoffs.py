"""Stores and reads sign-offs, by which a person approves a run for release even if its policy blocked it.

Each sign-off is an in-toto statement about the run's bundle.
"""

import time
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from sevenlink.core.display import count
from sevenlink.core.secrets import redact
from sevenlink.core.values import storable, timestamp
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError, Untrusted
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.signing import (
    Keys,
    append_statement,
    parse_appended,
    signer,
    standing,
    statement,
    subject_list,
    to_json,
)
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.keyring import SIGNATURE, signature_path
from sevenlink.store.objects import Folder, Store
from sevenlink.summary import Summary, with_warnings
from sevenlink.vocabulary import Action, State, Status

FOLDER = "signoffs"
PREDICATE_TYPE = "urn:sevenlink:signoff:v1"

LONGEST = {"by": 200, "reason": 4000}


class _Answer(BaseModel):
    run_id: str
    by: str
    reason: str
    at: str
    action_before: Action


class _Stated(BaseModel):
    subject: list[Any]
    predicateType: str
    predicate: _Answer


def answer(by: str | None, reason: str | None, error_code: str = "bad_signoff") -> dict[str, str]:
    """Return a dict of who decided (`by`) and why (`reason`), trimmed and with secrets masked. A None is left out.

    Raises ConfigError with `error_code` if either text is empty or too long.
    """
    given = {name: text.strip() for name, text in (("by", by), ("reason", reason)) if text is not None}
    for name, text in given.items():
        if not 0 < len(text) <= LONGEST[name]:
            raise ConfigError(error_code, f"--{name} needs from 1 to {LONGEST[name]:,} characters")
    return {name: as_stated(text) for name, text in given.items()}


def as_stated(text: str) -> str:
    """Return the text of --by or --reason as a statement holds it: trimmed, and with secrets masked."""
    return storable(redact(text.strip(), shortest=8))


def append(store: Store, summary: Summary, bundle_sha256: str, given: dict[str, str], sign_key: str | None) -> None:
    """Store a sign-off for a run.

    `given` says who signs off (`by`) and why (`reason`). The sign-off names the run's bundle by its digest, and lists
    the decisions that did not pass. It outlives the run's content, so it leaves out their slices, which could name a
    person. It is signed if `sign_key` is given.
    """
    unmet = [each for each in summary.decisions if each.state != State.PASS]
    facts = {"run_id": summary.run_id, "suite": summary.suite, **given, "at": timestamp(time.time())}
    about = [each.model_dump(mode="json", include={"rule", "state", "reason"}) for each in unmet]
    predicate = facts | {"action_before": summary.action, "unmet": about}
    content = to_json(statement({TAG_MANIFEST: bundle_sha256}, predicate, PREDICATE_TYPE))
    append_statement(store, f"{FOLDER}/{summary.run_id}", content, sign_key)


def read(
    store: Folder, summary: Summary, bundle_sha256: str, trusted: Keys = ()
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a run's sign-offs that count, oldest first, and a message about each sign-off that does not count.

    With `trusted` keys, a sign-off counts only if one of those keys signed it. Without them, every sign-off counts.
    Raises if the run has sign-offs and none of them counts.

    Also raises if a sign-off is damaged, or names another bundle than the one whose digest is `bundle_sha256`.
    """
    folder, found, refused = f"{FOLDER}/{summary.run_id}", [], []
    names = store.names(folder)
    for name in (name for name in names if name.endswith(".json") and not name.endswith(SIGNATURE)):
        content, where = store.read(f"{folder}/{name}"), store.url(f"{folder}/{name}")
        stated = parse_appended(content, name, _Stated, PREDICATE_TYPE)
        if stated is None:
            raise EvidenceError("signoff_damaged", f"{where}: the sign-off is damaged")
        given, subject = stated.predicate, subject_list({TAG_MANIFEST: bundle_sha256})
        if (stated.subject, given.run_id, given.action_before) != (subject, summary.run_id, summary.action):
            raise EvidenceError("signoff_damaged", f"{where}: the sign-off was given for another bundle")
        beside = signature_path(name)
        sealed = store.read(f"{folder}/{beside}") if beside in names else None
        signer(content, sealed, (), where)  # a damaged envelope is damage, whichever keys are trusted
        try:
            key_id = signer(content, sealed, trusted, where)
        except EvidenceError as error:
            refused.append(Untrusted(error.reason, f"The sign-off by {given.by} does not count. {error}"))
            continue
        proof = {"bundle_sha256": bundle_sha256, "signature": standing(key_id, trusted), "key_id": key_id}
        before = {"exit_code_before": summary.exit_code}
        found.append(given.model_dump(mode="json", exclude={"run_id"}) | before | proof)
    if refused and not found:
        raise refused[-1]
    return found, [error.message for error in refused]


def _trusted(store: Store) -> Keys:
    return store.trust.signoff_keys if store.trust else ()


def of_record(store: Store, record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the sign-offs that count for a finished run, given the run's record in the register.

    In a store that has keys, only the sign-offs that one of the keys signed count. Raises if a sign-off is damaged.
    """
    try:
        return read(store, Summary.model_validate(record["summary"]), record["bundle_sha256"], _trusted(store))[0]
    except Untrusted:
        return []


def signed_off(store: Store, summary: Summary, bundle: Bundle, keys: Keys = ()) -> Summary:
    """Return the summary with the run's stored sign-offs, which turn its action into ALLOW and its exit code into 0.

    The rules' decisions do not change, and an incomplete run is returned as it is. With `keys`, or in a store that has
    keys, only the sign-offs that one of the keys signed count, and the others add warnings. If a sign-off changes the
    action, the headline says what was overridden, and the advice to ask a person is dropped.
    """
    if summary.status != Status.COMPLETE:
        return summary
    try:
        signoffs, notes = read(store, summary, bundle.sha256, keys or _trusted(store))
    except Untrusted as error:
        signoffs, notes = [], [error.message]
    summary = with_warnings(summary, *notes)
    if not signoffs:
        return summary
    update: dict[str, Any] = {"signoffs": signoffs}
    if summary.action != Action.ALLOW:
        released = f"Released by a sign-off; the policy gave {summary.action}. "
        update |= {
            "action": Action.ALLOW,
            "exit_code": 0,
            "headline": f"{released}{_overridden(summary)}{summary.headline}",
            "recommendation": [step for step in summary.recommendation if step.focus != "person"],
        }
    return summary.model_copy(update=update)


def _overridden(summary: Summary) -> str:
    """Return a sentence that names the blocking rules that a sign-off overrode, with their states, or "" if none."""
    states: dict[str, dict[str, None]] = {}
    for each in filter(summary.is_blocked_by, summary.decisions):
        states.setdefault(each.rule, {})[each.state] = None
    named = ", ".join(f"{rule} ({', '.join(own)})" for rule, own in states.items())
    return f"It overrode {count(len(states), 'rule')}: {named}. " if states else ""


def with_signoffs(store: Store, trend: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a copy of a suite's trend (its list of past runs), with each run's number of `signoffs` added.

    The number is 0 unless the run gave BLOCK or WARN, and also if its sign-offs cannot be read. In a store that has
    keys, only the sign-offs that one of the keys signed are counted.
    """
    unallowed = {point["run_id"] for point in trend if point["action"] in (Action.BLOCK, Action.WARN)}
    signed = {}
    for run_id in unallowed.intersection(store.names(FOLDER)) if unallowed else ():
        with suppress(SevenlinkError, ValidationError, LookupError):  # that run's own report says why none counts
            signed[run_id] = len(of_record(store, register.read(store, register.find(store, run_id))))
    return [each | {"signoffs": signed.get(each["run_id"], 0)} for each in trend]
