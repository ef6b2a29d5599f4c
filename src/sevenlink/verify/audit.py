"""Verifies what a store holds: its bundles, against its register, with their sign-offs. Nothing is written."""

import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from sevenlink.core.values import seconds, timestamp
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import bundle_at, require_recorded
from sevenlink.evidence.signing import Keys, public_keys
from sevenlink.evidence.verification import Audit, Verification
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.summary import Summary
from sevenlink.verify.differences import difference
from sevenlink.verify.sandbox import Sandbox
from sevenlink.vocabulary import EXIT_NO_EVIDENCE, Status

_READERS = 12  # bundles that are fetched at once
_BUNDLE = re.compile(r"bundles/([a-z0-9_-]+)/(\d{8}T\d{6}Z)-([0-9a-f]+)")
_DAY_S = 86400


class _Item(NamedTuple):
    """A bundle's folder, a run in the register, or as a rule both."""

    path: str
    started: float | None
    entry: register.Entry | None = None


class _Surroundings(NamedTuple):
    """What the store holds beside a bundle, and whose sign-offs count."""

    registered: set[str]
    signed_off: set[str]
    signoff_keys: Keys

    @classmethod
    def of(cls, store: Store, signoff_keys: Keys) -> Self:
        """Whatever the filters: a parent may be older, and a baseline of another suite."""
        registered = {entry.id for entry in register.entries(store, kinds=None)}
        return cls(registered, set(store.names(signoffs.FOLDER)), signoff_keys)


def audit(
    store: Store,
    keys: Sequence[str] | None = None,
    suite: str | None = None,
    since: str | None = None,
    until: str | None = None,
    signoff_keys: Sequence[str] | None = None,
) -> Audit:
    first, last = _moment(since, "since") or 0.0, _moment(until, "until") or float("inf")
    if first > last:
        raise ConfigError("bad_date", f"since ({since}) is later than until ({until})")
    readers = ThreadPoolExecutor(_READERS)
    try:
        with Sandbox(keys) as sandbox:
            items = [item for item in _items(store, suite) if item.started is None or first <= item.started < last]
            around = _Surroundings.of(store, public_keys(signoff_keys) or sandbox.keys)
            rows = list(readers.map(lambda item: _check(store, item, sandbox, around), items))
    finally:
        readers.shutdown(cancel_futures=True)
    return Audit(store.url(), rows)


def verify(
    target: str, store_url: str | None, keys: Sequence[str] | None = None, signoff_keys: Sequence[str] | None = None
) -> Verification:
    """A bundle by its URL, which needs nothing else; or a run of the store, as `audit` checks it."""
    if target.lower().startswith(("http://", "https://")):
        advice = "Download the bundle's folder, or give its URL in the object store."
        raise ConfigError("bad_url", f"HTTP cannot list a bundle, so an added file would go unseen. {advice}")
    with Sandbox(keys) as sandbox:
        if (run := _run_named(target, store_url)) is None:
            if signoff_keys:
                raise ConfigError("usage", "sign-offs are in the store, so --signoff-key needs a run, not a bundle")
            return sandbox.examine(Bundle(target))
        store, entry = run
        around = _Surroundings.of(store, public_keys(signoff_keys) or sandbox.keys)
        row = _check(store, _registered(entry), sandbox, around)
    return row if row.result == "verified" else row.but(exit_code=EXIT_NO_EVIDENCE)  # also one that is still running


def _run_named(target: str, store_url: str | None) -> tuple[Store, register.Entry] | None:
    """None where `target` is meant as a bundle."""
    if "://" in target or os.path.exists(os.path.join(target, TAG_MANIFEST)):
        return None
    try:
        return (store := Store(store_url)), register.find(store, target)
    except ConfigError:
        if os.sep in target or os.path.exists(target):
            return None
        raise


def _moment(text: str | None, name: str) -> float | None:
    """A date, a time (UTC unless it says otherwise) or an age. A date given as `until` includes its day."""
    if text is None:
        return None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        whole_day = name == "until" and len(text) <= len("2026-01-31")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + _DAY_S * whole_day
    if text[-1:] in tuple("smhdw"):
        with suppress(ValueError):
            return time.time() - seconds(text)
    raise ConfigError("bad_date", f"{name}: {text!r} is no date or age; write it like 2026-01-31, or 7d")


def _registered(entry: register.Entry) -> _Item:
    return _Item(entry.bundle, stamped(entry.stamp), entry)


def _visible(store: Store, folder: str) -> list[str]:
    """Without what file managers leave behind, such as .DS_Store. A file where a folder should be holds nothing."""
    if store.is_local and os.path.isfile(f"{store.root}/{folder}"):
        return []
    return [name for name in store.names(folder) if not name.startswith(".")]


def _items(store: Store, suite: str | None) -> list[_Item]:
    """Bundles are listed before runs, so that one which is being written is always found with its run."""
    items: dict[str, _Item] = {}
    for folder in _visible(store, "bundles") if suite is None else [slug(suite)]:
        for path in (f"bundles/{folder}/{name}" for name in _visible(store, f"bundles/{folder}")):
            items[path] = _Item(path, None)
            if named := _BUNDLE.fullmatch(path):
                with suppress(ValueError):
                    items[path] = _Item(path, datetime.fromisoformat(named[2]).timestamp())
    items |= {entry.bundle: _registered(entry) for entry in register.entries(store, suite, None)}
    if not items and suite is not None and (folders := _visible(store, "bundles")):
        raise ConfigError("no_such_suite", f"{store.url()} has no run of {suite!r}. {nearest(suite, folders)}")
    if not items:
        raise ConfigError("nothing_to_audit", f"{store.url()} has no runs. Check --store or SEVENLINK_STORE.")
    return sorted(items.values(), key=lambda item: (item.started or 0, item.path), reverse=True)


def _check(store: Store, item: _Item, sandbox: Sandbox, around: _Surroundings) -> Verification:
    url, entry = store.url(item.path), item.entry
    if item.started is None or not (named := _BUNDLE.fullmatch(item.path)):
        return Verification(bundle=url).failed(EvidenceError("bundle_damaged", f"{url}: no bundle has such a name"))
    row = Verification(
        bundle=url, run_id=named[3], suite=named[1], kind=entry and entry.kind, started_at=timestamp(item.started)
    )
    try:
        record = register.read(store, entry) if entry else {}
        finished = entry is not None and entry.finished
        if entry and not finished and record["summary"]["status"] == Status.RUNNING:
            return row.but(result="running", message="The run has not finished, so it has no bundle yet.")
        bundle = bundle_at(store, item.path)
        found = sandbox.examine(bundle)
        if found.result == "absent" and entry and not finished:
            return row.but(result="unfinished", message="The run's process ended before it came to write a bundle.")
        if found.result == "absent" and finished:
            raise bundle.damaged("", "the run is on record, but its bundle is gone", "bundle_absent")
        if found.exit_code:
            return row.but(**found.model_dump(exclude_none=True))
        if (found.run_id, slug(found.suite or "")) != (row.run_id, row.suite):
            raise bundle.damaged("", f"it holds the bundle of another run, {found.run_id}")
        row, summary = found, bundle.summary()
        if entry and finished:
            _check_record(store, entry, record, bundle)
        else:
            row = row.but(notes=[*row.notes, "The register has no record that this run finished."])
        row = row.but(notes=[*row.notes, *_lost_runs(summary, bundle, around.registered)])
        if row.run_id in around.signed_off:
            counted, others = signoffs.read(store, summary, bundle.sha256, around.signoff_keys)
            row = row.but(signoffs=counted, notes=[*row.notes, *others])
    except EvidenceError as error:
        return row.failed(error)
    except (FileNotFoundError, LookupError, TypeError):
        return row.failed(EvidenceError("damaged", f"{url}: the run's record in the register is damaged or gone"))
    return row


def _lost_runs(summary: Summary, bundle: Bundle, registered: set[str]) -> list[str]:
    """No failure, since a store that expires old runs always has some."""
    baseline_is_file = "baseline_source" in bundle.statement()["predicate"]
    named = {"parent": summary.parent, "baseline": None if baseline_is_file else summary.baseline}
    return [
        f"Its {role}, run {run_id}, is gone from the store's register, so what was taken from it cannot be traced."
        for role, run_id in named.items()
        if run_id and run_id not in registered
    ]


def _check_record(store: Store, entry: register.Entry, record: dict[str, Any], bundle: Bundle) -> None:
    """`runs`, `history` and `last-allowed` go by the register, so it must say what the bundle says."""
    require_recorded(bundle, record)
    for name, copy in (
        ("summary", bundle.document("summary") | {"bundle": record["summary"]["bundle"]}),
        ("nodes", bundle.statement()["predicate"]["nodes"]),
    ):
        if message := difference(record[name], copy, "the bundle has", name):
            raise EvidenceError("evidence_differs", f"{store.url(entry.path('finished'))}: {message}")
