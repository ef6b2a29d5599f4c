"""Check one bundle, or every bundle in a store."""

from sevenlink.evidence.verification import Audit, Verification
from sevenlink.store.objects import Store
from sevenlink.verify import audit as checks


def verify(
    target: str,
    *,
    store: str | None = None,
    public_keys: list[str] | None = None,
    signoff_keys: list[str] | None = None,
) -> Verification:
    return checks.verify(target, store, public_keys, signoff_keys)


def audit(
    *,
    store: str | None = None,
    public_keys: list[str] | None = None,
    signoff_keys: list[str] | None = None,
    suite: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Audit:
    return checks.audit(Store(store), public_keys, suite, since, until, signoff_keys)
