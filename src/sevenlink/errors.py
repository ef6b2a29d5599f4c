"""Defines the exceptions that users of Sevenlink catch or raise, and a hint for messages about an unknown name."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from sevenlink.vocabulary import EXIT_CONFIG, EXIT_NO_EVIDENCE


class SevenlinkError(Exception):
    """The base class of Sevenlink's errors.

    `reason` is a stable code for scripts. The message says what is wrong, where, and what to do.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return self.message


class ConfigError(SevenlinkError):
    """The command's arguments or the configuration were wrong, and nothing ran."""


class EvidenceError(SevenlinkError):
    """Evidence is absent or damaged, or the store that holds it was lost."""


class Untrusted(EvidenceError):
    """A record that the command needs from the store is not signed by any of the keys that the user trusts."""


class RunIncomplete(SevenlinkError):
    """A run did not complete, so there is no decision. This is not a verdict on the system under test."""


class GateBlocked(SevenlinkError, AssertionError):
    """The run is COMPLETE and its gate blocks the release."""


class TransientError(Exception):
    """An error that a user's system or evaluator can raise. With `retryable=True` the call is tried again.

    `retry_after` asks for a wait of that many seconds before further calls, up to the longest wait allowed.
    """

    def __init__(self, message: str = "", *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retryable, self.retry_after = retryable, retry_after


def error_result(error: BaseException, reason: str, message: str) -> dict[str, Any]:
    """Return the JSON result, with its exit code, of a command or a deployed run that an error ended."""
    exit_code = EXIT_CONFIG if isinstance(error, ConfigError) else EXIT_NO_EVIDENCE
    return {"error": {"reason": reason, "message": message}, "exit_code": exit_code}


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return a hint for a message about an unknown name: the closest valid name, or else a list of valid names."""
    names = sorted(valid)
    by_lower_case = {each.lower(): each for each in names}
    if close := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
