"""Implements `verify` and `audit`, which check stored runs and write nothing."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from sevenlink.core.values import epoch_seconds, seconds, timestamp
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.evidence.attempts import Attempt, Predecessor
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.findings import Finding
from sevenlink.evidence.keys import public_keys
from sevenlink.evidence.trust import bundle_at
from sevenlink.evidence.verification import Audit, Verification
from sevenlink.records.record import Record
from sevenlink.store import register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.choosing import Question, with_any_settings
from sevenlink.store.keyring import key_id
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.verify.history import Holdings, gaps, unblockings
from sevenlink.verify.sandbox import Sandbox
from sevenlink.verify.stored_run import Checked, Item, Surroundings, as_audited, check_run
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

_READERS = 12  # bundles that are fetched at once
_DAY_S = 86400


def audit(
    store: Store,
    keys: Sequence[str] | None = None,
    suite: str | None = None,
    since: str | None = None,
    until: str | None = None,
    signoff_keys: Sequence[str] | None = None,
    *,
    system_version: str | None = None,
    strict: bool = False,
    variant: str | None = None,
) -> Audit:
    """Verify the store's runs that match the filters, check their history, and return a row per run and the findings.

    `keys` and `signoff_keys` are the public keys that must have signed the bundles and the sign-offs. With
    `system_version`, the result is limited to that release's runs and the runs that they rest on. Runs of variants
    count for a release only if their `variant` is asked for. With `strict`, any finding makes the exit code non-zero.
    """
    if variant is not None and not register.entries(store, suite, variant=variant):
        raise ConfigError("no_such_variant", register.variant_advice(store, suite, variant).strip())
    first, last = _moment(since, "since") or 0.0, _moment(until, "until") or float("inf")
    if first > last:
        raise ConfigError("bad_date", f"since ({since}) is later than until ({until})")
    readers = ThreadPoolExecutor(_READERS)
    try:
        with Sandbox(keys) as sandbox:
            folders = _folders(store, suite)  # before the runs, so that one being written is found with its run
            around = Surroundings.of(store, sandbox.keys, public_keys(signoff_keys))
            every = _items(store, suite, folders, around)
            items = [item for item in every if item.started is None or first <= item.started < last]
            checked = list(
                readers.map(lambda item: as_audited(store, item, check_run(store, item, sandbox, around)), items)
            )
    finally:
        readers.shutdown(cancel_futures=True)
    histories = [each.history for each in checked if each.history]
    lost = {item.path for item, each in zip(items, checked) if each.row.result in ("absent", "unfinished", "running")}
    found_gaps = gaps(
        histories,
        [each.row for each in checked if each.is_ignored],
        _holdings(store, every, set(folders) - lost, around.tombstones.keys() - lost),
    )
    whole = {each.row.run_id: item.path for item, each in zip(items, checked) if each.row.result == "verified"}
    findings = unblockings(histories, lambda run, name: _record(store, whole.get(run.run_id), name))
    answering = None
    if system_version is not None or variant is not None:
        every_checked, question = checked, Question.of(system_version)
        checked = [each for each in checked if each.variant == variant and question.is_about(each.release)]
        found_gaps = [gap for gap in found_gaps if system_version in (None, gap.earlier.system_version)]
        findings = [finding for finding in findings if any(each.row.run_id == finding.run_id for each in checked)]
        if system_version is not None:
            key_ids = {key_id(key) for key in (*sandbox.keys, *around.signoff_keys)}
            findings += untrusted_inputs(store, checked, every_checked, whole, key_ids)
            answering = {each.row.run_id for each in checked if _counts_for_release(question, each)}
            checked = with_inputs(checked, every_checked)
    findings = [*(gap.finding for gap in found_gaps), *findings]
    has_gap = any(gap.is_failure for gap in found_gaps)
    return Audit(store.url(), [each.row for each in checked], findings, has_gap, strict, system_version, answering)


def _counts_for_release(question: Question, checked: Checked) -> bool:
    """Return whether a run of the right version counts as evidence for the release that the audit was asked about.

    It does not if it was made only as a baseline, is of another commit, or had uncommitted changes. `question`
    describes that release. The run's `--set` values do not matter, since an audit has no such option. Whether it had
    rules is checked later, by `Audit.decisions`.
    """
    is_baseline = checked.row.kind == register.BASELINE
    return not is_baseline and not with_any_settings(replace(question, variant=checked.variant)).objection(
        checked.release
    )


def _record(store: Store, path: str | None, name: str) -> Record | None:
    with suppress(EvidenceError):  # it was removed meanwhile
        return bundle_at(store, path).record_if_any(name) if path else None
    return None


def verify(
    target: str, store_url: str | None, keys: Sequence[str] | None = None, signoff_keys: Sequence[str] | None = None
) -> Verification:
    """Verify `target`, which is the path or URL of a bundle, or a reference to a run in the store at `store_url`.

    For a stored run, its register record and sign-offs are checked too, as in `audit`. `keys` and `signoff_keys` are
    the public keys that must have signed the bundle and the sign-offs.
    """
    if target.lower().startswith(("http://", "https://")):
        advice = "Download the bundle's folder, or give its URL in the object store."
        raise ConfigError("bad_url", f"HTTP cannot list a bundle, so an added file would go unseen. {advice}")
    with Sandbox(keys) as sandbox:
        if (run := _run_named(target, store_url)) is None:
            if signoff_keys:
                raise ConfigError("usage", "sign-offs are in the store, so --signoff-key needs a run, not a bundle")
            return sandbox.examine(Bundle(target))
        store, entry = run
        around = Surroundings.of(store, sandbox.keys, public_keys(signoff_keys))
        row = check_run(store, _registered(entry), sandbox, around).row
    if row.result == "expired":
        row = row.but(message="Its bundle was removed on purpose, so there is nothing to verify.")
    return row if row.result in ("verified", "withheld") else row.but(exit_code=EXIT_NO_EVIDENCE)


def _run_named(target: str, store_url: str | None) -> tuple[Store, register.Entry] | None:
    """Return the store and the run that `target` names, or None if `target` is the path or URL of a bundle.

    If it is neither a run nor looks like a path, the ConfigError of the search for the run is raised.
    """
    if "://" in target or os.path.exists(os.path.join(target, TAG_MANIFEST)):
        return None
    try:
        store = Store(store_url)
        return store, register.find(store, target)
    except ConfigError:
        if os.sep in target or os.path.exists(target):
            return None
        raise


def _moment(text: str | None, name: str) -> float | None:
    """Parse a date, a time (UTC by default) or an age such as `7d` into seconds since 1970, or return None for None.

    `name` is the option's name, "since" or "until". A date given as "until" includes the whole day.
    """
    if text is None:
        return None
    with suppress(ValueError):
        whole_day = name == "until" and len(text) <= len("2026-01-31")
        return epoch_seconds(text) + _DAY_S * whole_day
    if text[-1:] in tuple("smhdw"):
        with suppress(ValueError):
            return time.time() - seconds(text)
    raise ConfigError("bad_date", f"{name}: {text!r} is no date or age; write it like 2026-01-31, or 7d")


def _registered(entry: register.Entry) -> Item:
    return Item(entry.bundle, stamped(entry.stamp), entry)


def _visible(store: Store, folder: str) -> list[str]:
    """List a folder without hidden files such as .DS_Store. The list is empty if the path is a file."""
    if store.is_local and os.path.isfile(f"{store.root}/{folder}"):
        return []
    return [name for name in store.names(folder) if not name.startswith(".")]


def _folders(store: Store, suite: str | None) -> list[str]:
    suites = _visible(store, "bundles") if suite is None else [slug(suite)]
    return [f"bundles/{folder}/{name}" for folder in suites for name in _visible(store, f"bundles/{folder}")]


def _items(store: Store, suite: str | None, folders: list[str], around: Surroundings) -> list[Item]:
    items: dict[str, Item] = {}
    removed = [path for path in around.tombstones if suite is None or path.split("/")[1] == slug(suite)]
    for path in (*folders, *removed):
        items[path] = Item(path, None)
        if named := register.BUNDLE_PATH.fullmatch(path):
            with suppress(ValueError):
                items[path] = Item(path, epoch_seconds(named[2]))
    items |= {entry.bundle: _registered(entry) for entry in register.entries(store, suite, None)}
    if not items and suite is not None and (folders := _visible(store, "bundles")):
        raise ConfigError("no_such_suite", f"{store.url()} has no run of {suite!r}. {nearest(suite, folders)}")
    if not items:
        raise ConfigError("nothing_to_audit", f"{store.url()} has no runs. Check --store or SEVENLINK_STORE.")
    return sorted(items.values(), key=lambda item: (item.started or 0, item.path), reverse=True)


# The inputs of a release: which runs it rests on, and who signed those.


def with_inputs(release: list[Checked], every: list[Checked]) -> list[Checked]:
    """Return the runs in `release`, together with their parents and baselines, in the order of `every`.

    `every` has all audited runs. A run's parent is the run that it was made from, for example by `gate`. The search
    goes on through parents: a parent's own parent and baseline are added too. It stops at a baseline.
    """
    by_id = {each.row.run_id: each for each in every}
    wanted = {each.row.run_id for each in release}
    todo = [each.history.run for each in release if each.history]
    while todo:
        run = todo.pop()
        for name in {run.parent, run.baseline}.difference(wanted, [None]).intersection(by_id):
            wanted.add(name)
            history = by_id[name].history
            todo += [history.run] if history and name == run.parent else []
    return [each for each in every if each.row.run_id in wanted]


def untrusted_inputs(
    store: Store, release: list[Checked], every: list[Checked], paths: Mapping[str | None, str], key_ids: Set[str]
) -> Iterator[Finding]:
    """Yield a finding for each validly signed run in `release` that used stored inputs which no trusted key signed.

    Inputs are cached outputs, labels and the like. `key_ids` are the ids of the trusted keys, `every` has all audited
    runs, and `paths` maps the ids of verified runs to their bundles.
    """
    signed = {each.row.run_id for each in every if each.row.signature == "valid"}
    for each in release:
        if each.history and each.row.signature == "valid" and each.row.run_id in paths:
            with suppress(EvidenceError):  # it was removed meanwhile
                bundle = bundle_at(store, paths[each.row.run_id])
                signers = bundle.statement()["predicate"].get("inputs_signed_by")
                run = each.history.run
                doubt = (
                    _unsigned_inputs(run, signed, bundle.has("validation"))
                    if signers is None
                    else _signed_by_other_keys(signers, key_ids)
                )
                if doubt:
                    message = f"Run {run.run_id} of {run.suite} is signed, but {doubt}."
                    yield Finding(kind="untrusted_input", run_id=run.run_id, message=message)


def _signed_by_other_keys(signers: list[str], key_ids: Set[str]) -> str | None:
    others = ", ".join(sorted(name[:16] for name in signers if name not in key_ids))
    return f"it took inputs that were signed by a key which this audit was not given: {others}" if others else None


def _unsigned_inputs(run: Attempt, signed: Set[str | None], has_validation: bool) -> str | None:
    """Return a phrase on the possibly unsigned inputs of a run of bundle format 1 or 2, or None if it had none.

    The versions of Sevenlink that wrote those formats did not check who had written a run's inputs. `signed` has the
    ids of the runs that a trusted key signed. If `run` reused outputs of other runs than those, the phrase names them.
    Otherwise, if `has_validation` is true, the phrase says that the signer of the judges' validation is unknown.
    """
    makers = ", ".join(name for name in run.makers if name not in signed)
    if makers:
        return f"it reused outputs of runs that no given key signed: {makers}"
    return "nothing shows who signed its judges' validation and labels" if has_validation else None


def _holdings(store: Store, items: list[Item], folders: set[str], removed: set[str]) -> Holdings:
    """Work out which runs still have a bundle or a record of removal, and when each suite's oldest bundle started.

    `items` are all runs, newest first. `folders` are the paths of the existing bundles, and `removed` are the paths of
    the bundles that were removed on purpose.
    """
    oldest, accounted = {}, set()
    for item in items:
        if (named := register.BUNDLE_PATH.fullmatch(item.path)) and item.started is not None:
            if item.path in folders:
                oldest[named[1]] = timestamp(item.started)
            if item.path in folders or item.path in removed:
                accounted.add(named[3])

    def is_accounted_for(suite: str, earlier: Predecessor) -> bool:
        """Return whether a run has a bundle or was removed on purpose, even if it finished after the audit began."""
        path = f"bundles/{suite}/{re.sub('[-:]', '', earlier.started_at[:19])}Z-{earlier.run_id}"
        if earlier.run_id in accounted:
            return True
        return bool(register.BUNDLE_PATH.fullmatch(path)) and store.has(f"{path}/{TAG_MANIFEST}")

    return Holdings(is_accounted_for, oldest)
