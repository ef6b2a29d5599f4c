"""Holds the project's only retry policy: which failed calls are tried again, how often, and after what wait.

A call is retried if its `CallError` is marked retryable. `http.py` decides that for HTTP statuses and failed
connections, and `classify` for users' exceptions. Code that finds a reply broken off or unusable marks its own error.
`Pool._call` in `pool.py` repeats the whole call, and `Retry.wait_s` says how long it waits first. After an HTTP 429,
`Retry.after_429` may have only the refused request sent again.
"""

import random
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pydantic import Field

from sevenlink.calls.pacing import Pace
from sevenlink.calls.stage import CallError
from sevenlink.calls.tap import CaseCalls
from sevenlink.core.model import Model
from sevenlink.errors import TransientError
from sevenlink.usercode.calling import describe

ATTEMPTS = 4  # the most attempts at a call that fails with a retryable error
ATTEMPTS_AT_A_LIMIT = 9  # the most after HTTP 429; with the default waits, they outlast a limit per minute

# Providers can answer 400 or 429 when the money has run out, which no wait will fix.
QUOTA_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit|credit balance is too low"
    r"|specified (\w+ )?API usage limit"
)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_OUTAGE_CLASS = re.compile(r"Timeout|Connect(ion)?Error|NetworkError|RemoteProtocolError|RateLimit|gaierror")
_OUTAGE_STATUSES = {408, 429, *range(500, 600)}
_OTHER_LOOP = re.compile(r"different (event )?loop|[Ee]vent loop is closed|should be used inside a task")
LOOP_ADVICE = "Async functions run in a loop of Sevenlink's own, so make an async client inside the function"

_jitter = random.Random()  # not the global generator, which the system under test may have seeded


class Pause:
    """The wait that a server's `Retry-After` header imposes on all threads that call one stage."""

    def __init__(self) -> None:
        self.until = 0.0  # by the monotonic clock; 0 if there has been none

    def extend(self, seconds: float) -> None:
        if seconds > 0:
            self.until = max(self.until, time.monotonic() + seconds)

    @property
    def left_s(self) -> float:
        return max(self.until - time.monotonic(), 0) if self.until else 0


class Retry(Model):
    """The settings for how long to wait before a failed call is tried again."""

    initial_wait_s: float = Field(default=0.5, ge=0)
    """The wait after the first attempt. It doubles each time, less up to half as jitter."""
    max_wait_s: float = Field(default=60, ge=0)
    """No wait is longer, whatever `Retry-After` says."""

    def wait_s(self, attempts: int) -> float:
        """Return the seconds to wait after this many failed attempts.

        The wait starts at `initial_wait_s` and doubles each time. Random jitter takes off up to half, and the result is
        at most `max_wait_s`.
        """
        return min(self.initial_wait_s * 2.0 ** (attempts - 1) * _jitter.uniform(0.5, 1), self.max_wait_s)

    def after_429(
        self,
        case: CaseCalls,
        pace: Pace,
        headers: Mapping[str, str],
        text: str,
        *,
        started: float,
        attempts: int,
        is_to_model: bool,
    ) -> float | None:
        """Handle an HTTP 429. Return the seconds to wait before resending the request, or None to not resend it.

        Unless the reply says that the quota is spent, this slows down `pace`, the rate limiter of the request's
        address. Any wait that the reply's headers ask for then also pauses the stage's other calls.

        With None, the code that sent the request receives the 429. That happens in three situations:

        - The quota is spent.
        - `Pool._call` will repeat the whole call, as `case.left_429_to_pool` records. It does so if the request is not
          to a model (see `is_to_model`), or if the call consists of only this request.
        - A request to this address was refused `ATTEMPTS_AT_A_LIMIT` times, and none has been accepted since.

        `headers` and `text` come from the 429 reply. `attempts` is how often the request has been sent. `started` is
        the monotonic time at which it was last sent.
        """
        if QUOTA_SPENT.search(text):
            return None
        asked_s, stage = min(retry_after(headers) or _limit_reset(headers), self.max_wait_s), case.tap.stage
        pace.refused(started, asked_s)
        case.tap.pause.extend(asked_s)
        # The pool repeats a call that consists of only this request. It also repeats a call to a service that is no
        # model, since the service may have stored the refused turn of a conversation, and then needs a new session.
        case.left_429_to_pool = not is_to_model or (stage.code is None and stage.deadlines is None)
        if case.left_429_to_pool or pace.has_given_up:
            return None
        pace.has_given_up = attempts == ATTEMPTS_AT_A_LIMIT
        return None if pace.has_given_up else self.wait_s(attempts)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait that a reply's Retry-After header or a variant gives, or None if it has none."""
    for name, unit in (("retry-after-ms", 1000), ("x-ms-retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            return max(0.0, float(headers.get(name, "")) / unit)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


def _limit_reset(headers: Mapping[str, str]) -> float:
    """Return the seconds until a used-up rate limit resets, according to OpenAI's x-ratelimit headers, or else 0."""
    spent = (kind for kind in ("requests", "tokens") if headers.get(f"x-ratelimit-remaining-{kind}") == "0")
    resets = (_DURATION.findall(headers.get(f"x-ratelimit-reset-{kind}", "")) for kind in spent)
    return max((sum(float(number) * _UNIT_S[unit] for number, unit in parts) for parts in resets), default=0)


def classify(error: BaseException) -> CallError:
    """Convert any exception from a call into a CallError, which says whether to retry and whether it is an outage.

    A CallError is returned unchanged. Of other exceptions, only a `TransientError(retryable=True)` is retried. An
    outage is a failure of a service or the network, as opposed to a fault in the code. An exception counts as one if
    it, or one that caused it, looks like such a failure.
    """
    if isinstance(error, CallError):
        return error
    if isinstance(error, TransientError) and error.retryable:
        return CallError("transient", describe(error), retryable=True, retry_after=error.retry_after)
    if isinstance(error, RuntimeError) and _OTHER_LOOP.search(str(error)):
        return CallError("exception", f"{LOOP_ADVICE}. {describe(error)}")
    kind = "exit" if isinstance(error, SystemExit) else "exception"
    return CallError(kind, describe(error), is_outage=any(map(_tells_of_outage, _causes(error))))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception and then the chain of exceptions that caused it, ten at most."""
    for _ in range(10):
        if error is not None:
            yield error
            error = (
                error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
            )


def _tells_of_outage(error: BaseException) -> bool:
    statuses: list[object] = []
    with suppress(Exception):  # a property of users' own exception can raise anything
        holders = () if isinstance(error, SystemExit) else (error, getattr(error, "response", None))
        statuses = [getattr(each, name, None) for each in holders for name in ("status_code", "status", "code")]
    return isinstance(error, TransientError) or is_outage((each.__name__ for each in type(error).__mro__), statuses)


def is_outage(classes: Iterable[str], statuses: Iterable[object]) -> bool:
    """Return whether an exception looks like a time-out, a network failure, a rate limit or a server's error.

    `classes` are the names of its class and base classes, and `statuses` are values that may be its HTTP status. Names
    are used because Python, httpx, requests, urllib and the providers' SDKs share no base class, but name their errors
    alike.
    """
    has_status = any(each in _OUTAGE_STATUSES for each in statuses if type(each) is int)
    return has_status or any(map(_OUTAGE_CLASS.search, classes))
