"""Put an attempt to run a suite on record before users' code loads, so that an earlier run never answers for it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sevenlink.core.git import HASH, commit_named, head
from sevenlink.engine.checkout import suite_file
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store import attempts, register
from sevenlink.store.choosing import override_digests
from sevenlink.store.objects import Store, slug, stamp
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant


@contextmanager
def attempt_noted(
    suite: Suite | str | Path,
    store: str | Path | None,
    version: str | None,
    variant: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    *,
    ref: str | None = None,
) -> Iterator[None]:
    """Record an attempt to run the suite. The record is withdrawn if the block returns, and stays if it does not.

    `ref` is what a worker is about to check out.
    """
    release: dict[str, Any] = {}
    with suppress(SevenlinkError, OSError):  # the run itself reports what is wrong
        name, declared_version, folder = _identity(suite, store, variant)
        commit = head(folder) if ref is None else commit_named(folder, ref) or (ref if HASH.fullmatch(ref) else None)
        release = {"suite": name, "system_version": str(version) if version else declared_version, "commit": commit}
        release["version_is_label"] = bool(version) and not commit_named(folder, str(version))
        with suppress(TypeError, ValueError, AttributeError):  # settings that cannot be read could be any release's
            release["overrides"] = override_digests(system_config)
    with noted(store, release, variant):
        yield


@contextmanager
def noted(store: str | Path | None, release: dict[str, Any], variant: str | None = None) -> Iterator[None]:
    """Record an attempt at a release, which names its `suite`. A store that does not exist yet is left as it is."""
    attempt, opened = attempts.Attempt(stamp(), slug(release.get("suite") or ""), slug(variant or "")), None
    with suppress(SevenlinkError, OSError):
        if attempt.suite and (found := Store(store)).exists:
            opened = found
            attempts.write(opened, attempt, release, attempts.STARTING)
    try:
        yield
    except BaseException as error:
        if opened:
            with suppress(SevenlinkError):  # the error itself matters more
                reason = error.reason if isinstance(error, ConfigError | EvidenceError) else attempts.DIED
                attempts.write(opened, attempt, release, reason)
        raise
    if opened:
        with suppress(SevenlinkError):  # if it stays, it is older than its run
            attempts.withdraw(opened, attempt)


@contextmanager
def sweep_refusal_noted(
    suite: Suite | str | Path, store: str | Path | None, version: str | None, variants: Sequence[str]
) -> Iterator[None]:
    """Record a refused sweep for each requested variant or, if none was named, for every variant that has run."""
    try:
        yield
    except ConfigError:
        with ExitStack() as noting:
            with suppress(SevenlinkError, OSError):
                name = _identity(suite, store, None)[0]
                for variant in variants or register.variant_names(Store(store), name):
                    noting.enter_context(attempt_noted(suite, store, version, variant))
            raise


def _identity(
    suite: Suite | str | Path, store: str | Path | None, variant: str | None
) -> tuple[str | None, str | None, Path]:
    """Return the suite's name, system version and folder.

    If the suite file cannot be read, the first two are taken from the last run that was made from that file.
    """
    with suppress(ConfigError):
        suite = suite if isinstance(suite, Suite) else load_suite(suite)
    if isinstance(suite, Suite):
        with suppress(ConfigError):
            suite = as_variant(suite, variant)
        return suite.name, suite.system.version, suite.root
    path, opened = Path(suite).resolve(), Store(store)
    runs = register.entries(opened, kinds=("run",), variant=variant)
    newest = {entry.suite: entry for entry in reversed(runs) if entry.finished}
    for record in (register.read(opened, entry) for entry in sorted(newest.values(), reverse=True)):
        if "checkout" in record and suite_file(opened, record["checkout"]) in (path, path / "suite.yaml"):
            return (
                record["summary"]["suite"],
                record["summary"]["system_version"],
                path if path.is_dir() else path.parent,
            )
    return None, None, path.parent


def require_checked_out(suite: Suite, *, is_given: bool) -> bool:
    """Refuse a version that names another commit than the checkout's, and return whether it names that commit.

    `is_given` says that the version comes from outside the suite. One that the suite declares counts only as a hash,
    and only for code in the checkout, since a remote service rightly has a commit of its own.
    """
    version, is_local = suite.system.version, suite.system.runs_own_code
    if not version or not (is_given or (is_local and HASH.fullmatch(version))) or not (commit := head(suite.root)):
        return False
    named = commit_named(suite.root, version)
    if named is None and is_local and len(version) == len(commit) and HASH.fullmatch(version):
        named = version.lower()  # a shallow clone does not have it
    if named not in (None, commit):
        raise ConfigError(
            "version_not_checked_out",
            f"the version {version} is the commit {named:.12}, and {commit:.12} is checked out, so nothing ran. "
            "Check that commit out, or give another version.",
        )
    return named is not None
