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
    system_version: str | None = None,
    strict: bool = False,
    variant: str | None = None,
) -> Audit:
    """Every run's evidence in `rows`, and what the history between them shows in `findings`."""
    return checks.audit(
        Store(store),
        public_keys,
        suite,
        since,
        until,
        signoff_keys,
        system_version=system_version,
        strict=strict,
        variant=variant,
    )
