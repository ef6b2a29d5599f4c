"""Work that a case leaves running when it returns. It may yet call a model, so the seam stays a little longer."""

import threading
import time
from concurrent.futures import Future
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sevenlink.calls.tap import CaseCalls, Tap, current

WAIT_S = 2.0

_UNFINISHED = "the code left work running in a thread pool, which could still call a model. Wait for its result"
# These threads idle until they are given work, which is noted by itself or belongs to no case.
_IDLE_THREADS = ("concurrent.futures.", "anyio.", "asyncio.")

_Work = TypeVar("_Work")
_started_by: WeakKeyDictionary[Any, CaseCalls] = WeakKeyDictionary()
_lock = threading.RLock()


def left_running(work: _Work) -> _Work:
    """Note a thread, task or future as the running case's, for as long as anything refers to it."""
    case = current.get()
    if case and case.tap.stage.code:
        with _lock:
            _started_by[work] = case
    return work


def noting_threads(_module: Any, start: Any) -> Any:
    @wraps(start)
    def start_noted(thread: threading.Thread) -> None:
        start(thread)
        runs = getattr(thread, "_target", None) or type(thread)
        if not str(getattr(runs, "__module__", "")).startswith(_IDLE_THREADS):
            left_running(thread)

    return start_noted


def noting_tasks(_module: Any, create_task: Any) -> Any:
    @wraps(create_task)
    def create_noted(loop: Any, *arguments: Any, **options: Any) -> Any:
        return left_running(create_task(loop, *arguments, **options))

    return create_noted


def wait_for_leftovers(tap: Tap) -> None:
    """Wait for what finished cases left running, and note a gap if a pool's work outlasts the wait.

    A thread or task that outlasts it is taken to be a service, such as an exporter of telemetry.
    """
    deadline = time.monotonic() + WAIT_S
    with _lock:
        ours = [(work, case) for work, case in _started_by.items() if case.tap is tap]
        for work, _ in ours:
            del _started_by[work]
    left = [work for work, case in ours if not case.is_open]
    while (left := list(filter(_is_running, left))) and time.monotonic() < deadline:
        time.sleep(0.01)
    if any(isinstance(work, Future) for work in left):
        tap.note_gap(_UNFINISHED)


def _is_running(work: Any) -> bool:
    return work.is_alive() if isinstance(work, threading.Thread) else not work.done()
