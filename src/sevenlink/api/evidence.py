"""Make the keys that sign evidence, and verify the evidence in a store."""

from sevenlink.errors import ConfigError
from sevenlink.evidence.keys import generate
from sevenlink.evidence.verification import Audit, Verification
from sevenlink.store.objects import Folder, Store
from sevenlink.verify import audit as checks
from sevenlink.verify.release import is_release, verify_release


def keygen(prefix: str) -> dict[str, str]:
    """Write a new pair of signing keys to PREFIX.key and PREFIX.pub, and return their paths and the key's id."""
    return generate(prefix)


def verify(
    target: str,
    *,
    store: str | None = None,
    public_keys: list[str] | None = None,
    signoff_keys: list[str] | None = None,
) -> Verification:
    """Check a bundle of evidence: its files, its signature, and its scores, intervals and decisions by recomputing.

    `target` is a bundle's URL, a run, or the folder of a release, which is checked with all its bundles. With
    `public_keys`, one of those keys must have signed it. `signoff_keys` are the keys whose sign-offs count.
    """
    if is_release(target):
        return verify_release(target, public_keys, signoff_keys).whole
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
    """Verify the bundles of all runs that match the filters, and check the history of those runs.

    The result has a verification per run in `rows`, and the problems of the history in `findings`. With `strict`, a
    finding makes its exit code non-zero. `store` may also be the folder of a release, where the only filter allowed is
    `system_version`. The keys are as for `verify`.
    """
    if store and is_release(store):
        whole, rows = verify_release(store, public_keys, signoff_keys)
        if suite or since or until or variant:
            raise ConfigError("usage", "a release is audited whole, so of the filters only --system-version applies")
        rows = rows if system_version in (None, whole.system_version) else []
        return Audit(Folder(store).url(), [*rows, whole], (), False, strict, system_version or whole.system_version)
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
