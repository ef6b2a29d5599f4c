"""Take a run from its registration to its summary.

Once a run has started, its outcome is always a status and never an exception.
"""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sevenlink.core.secrets import redact
from sevenlink.core.values import storable, timestamp
from sevenlink.engine.job import Job
from sevenlink.engine.outcome import summarise
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import SevenlinkError
from sevenlink.store import register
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
