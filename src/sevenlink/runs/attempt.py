"""Keep a record in the store of each attempt to run a suite, from before users' code loads until the run ends.

An attempt that fails before its run starts stays on record, so that an older run is not taken for the latest. Once a
run has started, its outcome is always a status and never an exception.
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
from sevenlink.suite.file import as_suite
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
    """Record in the store that the suite is about to run, for as long as the `with` block lasts.

    The record is deleted if the block ends normally, and stays as a failed attempt if the block raises or the process
    dies. It names the system's `version` (by default the suite's own), the `variant`, the commit, and digests of the
    config values that `system_config` overrides. Nothing is recorded if the store does not exist yet, or if the suite's
    name cannot be found. `ref` is the git reference that a worker is about to check out.
    """
    release: dict[str, Any] = {}
    with suppress(SevenlinkError, OSError):  # the run itself reports what is wrong
        name, declared_version, folder = _identity(suite, store, variant)
        commit = head(folder) if ref is None else commit_named(folder, ref) or (ref if HASH.fullmatch(ref) else None)
        release = {"suite": name, "system_version": str(version) if version else declared_version, "commit": commit}
        release["version_is_label"] = bool(version) and not commit_named(folder, str(version))
        with suppress(TypeError, ValueError, AttributeError):  # unreadable overrides are left unknown
            release["overrides"] = override_digests(system_config)
    with noted(store, release, variant):
        yield


@contextmanager
def noted(store: str | Path | None, release: dict[str, Any], variant: str | None = None) -> Iterator[None]:
    """Record an attempt to run in the store while the `with` block lasts, and keep the record if the block raises.

    `release` has the name of the `suite`, and what is known of the system's version and commit. The record is deleted
    if the block ends normally. Nothing is recorded if the suite has no name or the store does not exist yet.
    """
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
        with suppress(SevenlinkError):  # a record that stays does no harm, since the run is newer
            register.withdraw_attempt(opened, attempt)


@contextmanager
def sweep_refusal_noted(
    suite: Suite | str | Path, store: str | Path | None, version: str | None, variants: Sequence[str]
) -> Iterator[None]:
    """Record a failed attempt to run for each variant of a sweep, if the `with` block raises ConfigError.

    A sweep runs several variants of one suite. Without this, older runs of the variants would still look like their
    latest. If `variants` is empty, every variant that has a run in the store gets such a record.
    """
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

    If the suite file cannot be read, the first two are taken from the last run that was made from that file, and are
    None if there is no such run.
    """
    with suppress(ConfigError):
        suite = as_suite(suite)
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


def execute(step: Runner, job: Job, work: Callable[[], object], close: Callable[[], Summary]) -> Summary:
    """Register the run as started, call `work`, and return the summary from `close`, which writes the bundle.

    `work` runs the links with the Runner `step`, and is skipped if the job is halted from the start. Newly read cases
    are cached first. An error or a signal during either call is not raised: it becomes the status in the summary.
    `close` is called even if `work` failed.
    """
    state = step.state
    started = summarise(job, state, step.nodes).model_dump(mode="json")
    with register.running(job.store, job.entry, started), _cancelled_by_signals(state):
        with _errors_as_status(state):
            if job.unsaved:
                job.unsaved.save(job.store)
            state.check()
            work()
        with _errors_as_status(state):
            return close()
    return summarise(job, state, step.nodes, finished_at=timestamp(time.time()))


@contextmanager
def _errors_as_status(state: RunState) -> Iterator[None]:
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
def _cancelled_by_signals(state: RunState) -> Iterator[None]:
    """Cancel the run in an orderly way on SIGINT or SIGTERM, while the `with` block lasts.

    A second Ctrl-C raises KeyboardInterrupt.
    """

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
