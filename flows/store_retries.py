"""A deployed run starts again when its store was unavailable. The cache makes that a resumption.

Prefect's own retries would repeat a flow run whatever it failed for, and pay for a broken suite again.
"""

import time
from collections.abc import Callable

from sevenlink.errors import SevenlinkError
from sevenlink.summary import Summary

_REASONS = ("store_unavailable", "store_unreachable", "store_unwritable")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2, 30


def with_store_retries(attempt: Callable[[bool], Summary], wait_s: float, log: Callable[[str], None]) -> Summary:
    """`attempt` is told whether an earlier one got as far as running. The pauses add up to at most `wait_s`."""
    pause, has_run = _FIRST_PAUSE_S, False
    while True:
        try:
            summary, has_run = attempt(has_run), True
        except SevenlinkError as error:
            if error.reason not in _REASONS or pause > wait_s or _is_lasting(error):
                raise
            problem = error.message
        else:
            if summary.reason not in _REASONS or pause > wait_s:
                return summary
            problem = summary.message or ""
        log(f"The store is unavailable; trying again in {pause} s. {problem}")
        time.sleep(pause)
        wait_s, pause = wait_s - pause, min(2 * pause, _LONGEST_PAUSE_S)


def _is_lasting(error: BaseException | None) -> bool:
    """The store answered, and said that the keys or the place are wrong."""
    while error is not None:
        if isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError):
            return True
        error = error.__cause__ or error.__context__
    return False
