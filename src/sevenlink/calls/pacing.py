"""Spaces out calls: to the rate that the user stated (`Spacing`), or to what an address accepts (`Pace`)."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_BELOW_LIMIT = 0.9
_GROWTH = 0.0005  # times the cube of the windows since the last 429: back at the limit after 6, and double after 13


class Pace:
    """Spaces out the requests to one address to stay under its rate limit, starting at the first HTTP 429.

    A 429 sets the rate to a little under what the address accepted just before. The rate then grows with the cube of
    the time, as TCP CUBIC's window does (RFC 9438): slowly near the old limit, and quickly once that seems gone.
    """

    def __init__(self, longest_gap_s: float) -> None:
        self.waiting: set[object] = set()  # the requests that are being held back
        self.has_given_up = False  # a request used up its attempts, and none was accepted since
        self._longest_gap_s, self._lock = longest_gap_s, threading.Lock()
        self._gap_s = self._gap_before_s = 0.0
        self._last_start = self._slowed_at = self._until = -math.inf
        self._window_s, self._calm_since = 1.0, math.inf
        self._starts: deque[float] = deque(maxlen=10_000)  # of the latest requests that were not refused
        self._accepted = 0  # how many of them lie in the window before `_slowed_at`

    def gap_s(self) -> float:
        """Return the seconds that must now pass between the starts of two requests, which is 0 before any 429."""
        calm_windows = max(time.monotonic() - self._calm_since, 0) / self._window_s
        return self._gap_s / (1 + _GROWTH * calm_windows**3)

    def take_turn(self) -> tuple[float, float]:
        """Try to start a request, and return the seconds to wait before trying again and the current time.

        A wait of 0 means that the request may start, and is counted as started.
        """
        with self._lock:
            now, gap_s = time.monotonic(), self.gap_s()
            due = max(self._until, self._last_start + gap_s)
            if now < due:
                return due - now, now
            self._last_start = due if now - due < gap_s else now  # so that oversleeping does not lower the rate
            self._starts.append(now)
            return 0, now

    def accepted(self, started: float) -> None:
        self.has_given_up = False
        if started > self._slowed_at and self._calm_since == math.inf:
            self._calm_since = time.monotonic()

    def refused(self, started: float, wait_s: float) -> None:
        """Lower the rate after an HTTP 429, and hold back all requests to this address for `wait_s` seconds.

        The new rate is a little under the rate at which the address accepted requests just before. If it accepted none,
        its limit is unknown, and the rate is not lowered. `started` is the monotonic time at which the refused request
        was sent.
        """
        with self._lock:
            now = time.monotonic()
            self._until = max(self._until, now + wait_s)
            with suppress(ValueError):
                self._starts.remove(started)
            if started > self._slowed_at + self._window_s:
                self._gap_before_s = self.gap_s()
                self._window_s, self._slowed_at = max(1, 4 * self._gap_before_s), now
                self._accepted = sum(start > now - self._window_s for start in self._starts)
            elif self._slowed_at - self._window_s < started <= self._slowed_at:  # a burst's refusals come one by one
                self._accepted -= 1
            # An address that accepts nothing tells nothing about its rate. Each request's own waits deal with it.
            gap_s = self._window_s / (_BELOW_LIMIT * self._accepted) if self._accepted > 0 else 0
            self._gap_s, self._calm_since = min(max(gap_s, self._gap_before_s), self._longest_gap_s), math.inf


class Spacing:
    """Lets threads start their calls one at a time, at no more than a stage's `requests_per_minute`."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._gap_s = 60 / requests_per_minute if requests_per_minute else 0.0
        self._lock, self._next_start = threading.Lock(), 0.0

    def wait_turn(
        self, sleep: Callable[[float], bool | None] = time.sleep, other_wait_s: Callable[[], float] = lambda: 0
    ) -> bool:
        """Wait until the next call is due and `other_wait_s()` is 0. Return False as soon as `sleep` returns True."""
        with self._lock:
            while (wait_s := max(self._next_start - time.monotonic(), other_wait_s())) > 0:
                if sleep(wait_s):
                    return False
            self._next_start = time.monotonic() + self._gap_s
        return True
