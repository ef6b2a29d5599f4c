"""Remove data from a store: old cache, old evidence, or evidence that holds a person's data."""

import time

from sevenlink.core.secrets import redact
from sevenlink.core.values import seconds, storable
from sevenlink.errors import ConfigError, nearest
from sevenlink.evidence.keys import signing_key
from sevenlink.evidence.signoffs import LONGEST
from sevenlink.retention import expiry
from sevenlink.retention.erasure import Erasure
from sevenlink.retention.removal import Order, Report
from sevenlink.retention.search import Case, Text
from sevenlink.store import pruning, register
from sevenlink.store.objects import Store, slug

_SHORTEST_TEXT = 3


def prune(older_than: str, *, store: str | None = None, dry_run: bool = False) -> pruning.Pruned:
    """Delete cache entries that are older than an age such as 30d. Evidence is never deleted."""
    before = time.time() - age_in_seconds(older_than)
    return pruning.prune(Store(store), before, dry=dry_run)


def age_in_seconds(older_than: str) -> float:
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
) -> Report:
    """Remove old bundles, or only their content, wherever it is stored. Without `yes`, only report what would go."""
    order = Order("expire", _stated("by", by), _stated("reason", reason), signing_key(sign_key))
    if sign_tombstones and not order.sign_key:
        raise ConfigError("usage", "--sign-tombstones needs --sign-key")
    before, opened = time.time() - age_in_seconds(older_than), _open(store, suite)
    return expiry.expire(
        opened, before, order, suite, content=content, keep_labels=keep_labels, sign_tombstones=sign_tombstones, yes=yes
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
    """Remove one case, or everything that holds a text, from the store. Without `yes`, only report what would go."""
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
    return text and storable(redact(text.strip(), shortest=8))


def _open(url: str | None, suite: str | None) -> Store:
    """Open the store, and refuse a store or suite that does not exist, so that a typo does not look like no data."""
    store = Store(url)
    if not store.exists:
        raise ConfigError("no_store", f"there is no store at {store.url()}. Check --store or SEVENLINK_STORE.")
    if suite is not None and slug(suite) not in (known := {each.suite for each in register.entries(store, None, None)}):
        raise ConfigError("no_such_suite", f"{store.url()} has no run of {suite!r}. {nearest(suite, known)}")
    return store
