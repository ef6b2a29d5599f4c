"""Slow down all callers of an address that answers 429, and let them speed up again."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

ATTEMPTS_AT_A_LIMIT = 9  # with the default waits, they outlast a limit that counts by the minute

_BELOW_LIMIT = 0.9
_GROWTH = 0.0005  # times the cube of the windows since the last 429: back at the limit after 6, and double after 13
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds for which a reply's headers ask the caller to wait, or None."""
    for name, unit in (("retry-after-ms", 1000), ("x-ms-retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            return max(0.0, float(headers.get(name, "")) / unit)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


def limit_reset(headers: Mapping[str, str]) -> float:
    """Return the seconds until a used-up limit is refilled, by OpenAI's headers such as `6m0s`, or else 0."""
    spent = (kind for kind in ("requests", "tokens") if headers.get(f"x-ratelimit-remaining-{kind}") == "0")
    resets = (_DURATION.findall(headers.get(f"x-ratelimit-reset-{kind}", "")) for kind in spent)
    return max((sum(float(number) * _UNIT_S[unit] for number, unit in parts) for parts in resets), default=0)


class Pace:
    """Spaces the requests to one address. There is no limit until the first 429.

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
        """Return the present time between the starts of two requests."""
        calm_windows = max(time.monotonic() - self._calm_since, 0) / self._window_s
        return self._gap_s / (1 + _GROWTH * calm_windows**3)

    def take_turn(self) -> tuple[float, float]:
        """Return how long to wait before asking again, and the time. With a wait of 0, the request starts then."""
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
        """Take note of a 429 for the request that started at `started`, after which all callers wait for `wait_s`."""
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
