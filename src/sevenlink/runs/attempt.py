"""Keep an attempt to run a suite on record, from before users' code loads until the run has its summary.

Once a run has started, its outcome is always a status and never an exception.
"""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sevenlink.core.git import HASH, commit_named, head
from sevenlink.core.secrets import redact
from sevenlink.core.values import storable, timestamp
from sevenlink.engine.job import Job
from sevenlink.engine.link import Runner
from sevenlink.engine.outcome import summarise
from sevenlink.engine.provenance import suite_file
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store import register
from sevenlink.store.choosing import override_digests
from sevenlink.store.objects import Store, slug, stamp
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status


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
    attempt, opened = register.Attempt(stamp(), slug(release.get("suite") or ""), slug(variant or "")), None
    with suppress(SevenlinkError, OSError):
        if attempt.suite and (found := Store(store)).exists:
            opened = found
            register.write_attempt(opened, attempt, release, register.STARTING)
    try:
        yield
    except BaseException as error:
        if opened:
            with suppress(SevenlinkError):  # the error itself matters more
                reason = error.reason if isinstance(error, ConfigError | EvidenceError) else register.DIED
                register.write_attempt(opened, attempt, release, reason)
        raise
    if opened:
        with suppress(SevenlinkError):  # if it stays, it is older than its run
            register.withdraw_attempt(opened, attempt)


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


def execute(step: Runner, job: Job, work: Callable[[], object], close: Callable[[], Summary]) -> Summary:
    """Register the run, do its `work`, and then `close` it by writing its bundle."""
    state = step.state
    started = summarise(job, state, step.nodes).model_dump(mode="json")
    with register.running(job.store, job.entry, started), _signals(state):
        with _guarded(state):
            if job.unsaved:
                job.unsaved.save(job.store)
            state.check()
            work()
        with _guarded(state):
            return close()
    return summarise(job, state, step.nodes, finished_at=timestamp(time.time()))


@contextmanager
def _guarded(state: RunState) -> Iterator[None]:
    try:
        yield
    except Halt as halt:
        state.halt = state.halt or halt
    except SevenlinkError as error:
        state.stop(Status.RUN_ERROR, error.reason, error.message)
    except Exception as error:
        if os.environ.get("SEVENLINK_DEBUG"):
            traceback.print_exc()
        state.stop(
            Status.RUN_ERROR, "harness_error", storable(redact(f"The harness broke: {type(error).__name__}: {error}"))
        )


@contextmanager
def _signals(state: RunState) -> Iterator[None]:
    """The first SIGINT or SIGTERM cancels the run in good order. A second Ctrl-C interrupts that too."""

    def cancel(number: int, _frame: object) -> None:
        if state.halt and number == signal.SIGINT:
            raise KeyboardInterrupt
        state.stop(Status.CANCELLED, "cancelled", f"The run was cancelled by {signal.Signals(number).name}.")

    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, cancel) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
