"""A run from its registration to its summary. However it ends, the outcome is a status and never an exception."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sevenlink.core.secrets import redact
from sevenlink.core.values import storable, timestamp
from sevenlink.engine.closing import summarise
from sevenlink.engine.run import Halt, Run
from sevenlink.errors import SevenlinkError
from sevenlink.store import register
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status


def execute(run: Run, work: Callable[[], object], close: Callable[[], object]) -> Summary:
    """`close` writes the bundle and sets `run.summary`."""
    with register.running(run.store, run.entry, summarise(run).model_dump(mode="json")), _signals(run):
        with _guarded(run):
            if run.unsaved:
                run.unsaved.save(run.store)
            work()
        with _guarded(run):
            close()
    return run.summary or summarise(run, finished_at=timestamp(time.time()))


@contextmanager
def _guarded(run: Run) -> Iterator[None]:
    try:
        yield
    except Halt as halt:
        run.halt = run.halt or halt
    except SevenlinkError as error:
        run.stop(Status.RUN_ERROR, error.reason, error.message)
    except Exception as error:
        if os.environ.get("SEVENLINK_DEBUG"):
            traceback.print_exc()
        run.stop(
            Status.RUN_ERROR, "harness_error", storable(redact(f"The harness broke: {type(error).__name__}: {error}"))
        )


@contextmanager
def _signals(run: Run) -> Iterator[None]:
    """The first SIGINT or SIGTERM cancels the run in good order. A second Ctrl-C interrupts that too."""

    def cancel(number: int, _frame: object) -> None:
        if run.halt and number == signal.SIGINT:
            raise KeyboardInterrupt
        run.stop(Status.CANCELLED, "cancelled", f"The run was cancelled by {signal.Signals(number).name}.")

    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, cancel) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
