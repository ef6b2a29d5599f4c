"""Remove from a store what is too old or must be erased."""

import time
from typing import Literal

from sevenlink.core.values import seconds
from sevenlink.errors import ConfigError, nearest
from sevenlink.evidence.keys import signing_key
from sevenlink.evidence.signoffs import LONGEST, as_stated
from sevenlink.retention import expiry
from sevenlink.retention.erasure import Erasure
from sevenlink.retention.removal import Order, Report
from sevenlink.retention.search import Case, Text
from sevenlink.store import register
from sevenlink.store.objects import Store, slug

_SHORTEST_TEXT = 3


def prune(older_than: str, *, store: str | None = None, dry_run: bool = False) -> expiry.Pruned:
    """Delete cache entries older than an age such as 30d, and return how much was freed and how much was kept.

    Evidence is never deleted, nor are the entries of a run that is still going. With `dry_run`, nothing is deleted.
    """
    before = time.time() - _age_in_seconds(older_than)
    return expiry.prune(Store(store), before, dry=dry_run)


def _age_in_seconds(older_than: str) -> float:
    try:
        age = seconds(older_than)
        if age and not older_than.strip()[-1].isalpha():  # 30 could well mean days, and would be seconds
            raise ValueError(f"give {older_than} a unit, as in 30d or 12h")
    except ValueError as error:
        raise ConfigError("usage", f"--older-than: {error}") from None
    return age


def expire(
    older_than: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    content: bool = False,
    yes: bool = False,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
    sign_tombstones: bool = False,
    keep_labels: bool = False,
    old_bundles: Literal["remove", "keep"] | None = None,
) -> Report:
    """Remove the evidence bundles that are older than an age such as 90d, and return a report of what was removed.

    Without `yes`, nothing is removed, and the report says what would be. With `content`, the scores are kept, and only
    the cases' inputs, outputs and reasons are removed, wherever they are stored. A bundle of an earlier release may
    hold values of cases among its scores. It is reported as unresolved, unless `old_bundles` says what to do with it.

    Bundles that are needed as baselines are kept, and so are damaged bundles. Old cache entries are removed. People's
    labels stay, but lose the text that they quote from the removed runs. `keep_labels` keeps that text.

    Each removal leaves a record, called a tombstone, that states `by` and `reason`. With `sign_tombstones`, the
    unsigned tombstones of earlier removals are signed too.
    """
    order = Order("expire", _stated("by", by), _stated("reason", reason), signing_key(sign_key))
    if sign_tombstones and not order.sign_key:
        raise ConfigError("usage", "--sign-tombstones needs --sign-key")
    before, opened = time.time() - _age_in_seconds(older_than), _open(store, suite)
    return expiry.expire(
        opened,
        before,
        order,
        suite,
        content=content,
        old_bundles=old_bundles,
        keep_labels=keep_labels,
        sign_tombstones=sign_tombstones,
        yes=yes,
    )


def erase(
    *,
    case: str | None = None,
    text: str | None = None,
    store: str | None = None,
    suite: str | None = None,
    yes: bool = False,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
) -> Report:
    """Remove from the store the case with the id `case`, or else everything that contains `text`, and return a report.

    Exactly one of the two must be given, and a very short `text` is refused. `suite` limits the removal to one suite.
    `by` and `reason` are recorded with it. Without `yes`, nothing is removed, and the report says what would be.
    """
    if (case is None) == (text is None):
        raise ConfigError("usage", "give either --case or --text")
    if text is not None and len(text.strip()) < _SHORTEST_TEXT - (0 if text.isascii() else 1):
        raise ConfigError("usage", "--text is so short that it would match nearly every file")
    order = Order("erase", _stated("by", by), _stated("reason", reason), signing_key(sign_key))
    erasure = Erasure(_open(store, suite), Case(case or "") if text is None else Text(text.strip()), order, suite)
    made = erasure.report(is_done=yes)
    if yes:
        erasure.carry_out()
    return made


def _stated(name: str, text: str | None) -> str | None:
    if text is not None and len(text) > LONGEST[name]:
        raise ConfigError("usage", f"--{name} takes at most {LONGEST[name]:,} characters")
    return text and as_stated(text)


def _open(url: str | None, suite: str | None) -> Store:
    """Open the store. Raise ConfigError if it does not exist or has no run of `suite`, so that a typo is noticed."""
    store = Store(url)
    if not store.exists:
        raise ConfigError("no_store", f"there is no store at {store.url()}. Check --store or SEVENLINK_STORE.")
    if suite is not None and slug(suite) not in (known := {each.suite for each in register.entries(store, None, None)}):
        raise ConfigError("no_such_suite", f"{store.url()} has no run of {suite!r}. {nearest(suite, known)}")
    return store
