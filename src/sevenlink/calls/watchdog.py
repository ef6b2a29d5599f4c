"""Limits the CPU time of calls that run in the main thread."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sevenlink.calls.stage import Args

CPU_S = 2.0  # per score, and as much again for each 256 KB that it reads; `verify` allows more
_BYTES, _CPU_TICK_S = 256 * 1024, 0.2


class Overrun(BaseException):
    """Raised inside a call that has used too much CPU time.

    It derives from BaseException, so that an `except Exception` in that call does not catch it.
    """


class Watchdog:
    """Limits the CPU time of calls, by raising `Overrun` inside a call that uses too much.

    Set the attribute `call` to a call's arguments for as long as that call runs. The limit grows with the total length
    of those arguments.

    A timer signal raises the error, because nothing else can interrupt a regular expression. That signal is not
    available on Windows or outside the main thread, so calls have no limit there.
    """

    def __init__(self) -> None:
        self.call: Args | None = None
        self.has_ticked = False  # time has passed, so the caller should see whether the run was stopped
        self._watched: Args | None = None
        self._since = 0.0

    def _tick(self, *_: object) -> None:
        self.has_ticked, call, now = True, self.call, time.thread_time()
        if call is not self._watched:
            self._watched, self._since = call, now
        elif call is not None and now - self._since > CPU_S * (1 + sum(map(len, call)) / _BYTES):
            self.call = None
            raise Overrun(
                f"no score after {now - self._since:.0f} s; a pattern such as (a+)+ can backtrack without end"
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler = signal.signal(signal.SIGVTALRM, self._tick)
        signal.siginterrupt(signal.SIGVTALRM, False)
        timer = signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_TICK_S, _CPU_TICK_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
            signal.signal(signal.SIGVTALRM, signal.SIG_IGN if handler is None else handler)
