"""Take a run from its registration to its summary, and record attempts that were refused before they started.

Once a run has started, its outcome is always a status and never an exception.
"""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sevenlink.core.secrets import redact
from sevenlink.core.values import storable, timestamp
from sevenlink.engine.checkout import suite_file
from sevenlink.engine.job import Job
from sevenlink.engine.outcome import summarise
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store import choosing, register
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status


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


@contextmanager
def refusal_noted(
    suite: Suite | str | Path, store: str | Path | None, version: str | None, variant: str | None = None
) -> Iterator[None]:
    """Record in the store that an attempt to run the suite was refused, and raise the error again.

    Without that record, `gate latest` and `status` would answer with the previous run. Nothing is recorded in a store
    that does not exist yet.
    """
    try:
        yield
    except (ConfigError, EvidenceError) as error:
        with suppress(SevenlinkError, OSError):  # the refusal itself matters more
            if not error.reason.startswith("store_") and (opened := Store(store)).exists:
                name, declared_version = _identity(suite, opened, variant)
                if name:
                    choosing.write(opened, name, error.reason, str(version) if version else declared_version, variant)
        raise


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
                name = _declared_name(suite)
                for variant in variants or register.variant_names(Store(store), name):
                    noting.enter_context(refusal_noted(suite, store, version, variant))
            raise


def _declared_name(suite: Suite | str | Path) -> str | None:
    with suppress(ConfigError):
        return (suite if isinstance(suite, Suite) else load_suite(suite)).name
    return None


def _identity(suite: Suite | str | Path, store: Store, variant: str | None) -> tuple[str | None, str | None]:
    """Return the suite's name and system version.

    If the suite file cannot be read, they are taken from the last run that was made from that file.
    """
    with suppress(ConfigError):
        suite = suite if isinstance(suite, Suite) else load_suite(suite)
    if isinstance(suite, Suite):
        with suppress(ConfigError):
            suite = as_variant(suite, variant)
        return suite.name, suite.system.version
    path = Path(suite).resolve()
    runs = register.entries(store, kinds=("run",), variant=variant)
    newest = {entry.suite: entry for entry in reversed(runs) if entry.finished}
    for record in (register.read(store, entry) for entry in sorted(newest.values(), reverse=True)):
        if "checkout" in record and suite_file(store, record["checkout"]) in (path, path / "suite.yaml"):
            return record["summary"]["suite"], record["summary"]["system_version"]
    return None, None
