"""The switch that keeps the content of cases out of all that is printed: a flag, a suite key or a variable."""

import os

from sevenlink.core.values import count

VARIABLE = "SEVENLINK_NO_CONTENT"

# A message with any other reason could quote a case, or an error that does.
_SAFE_REASONS = [
    "usage",
    "file_not_found",
    "variable_not_set",
    "run_not_found",
    "ambiguous_run",
    "baseline_incomplete",
    "no_eligible_cases",
    "bad_key",
    "store_unreachable",
    "store_unwritable",
    "store_unavailable",
    "cancelled",
    "budget_exhausted",
    "process_died",
    "process_exited",
]

_asked_by = {"flag": False, "suite": False}


def ask(**by: bool) -> None:
    """`flag` holds for one command, and `suite` until another is loaded."""
    _asked_by.update(by)


def is_withheld() -> bool:
    return any(_asked_by.values()) or os.environ.get(VARIABLE, "").lower() not in ("", "0", "false")


def message_without_content(reason: str | None, message: str) -> str:
    return message if reason in _SAFE_REASONS else f"{reason}: the message is withheld, since it could quote a case."


def printable_message(reason: str | None, message: str) -> str:
    return message_without_content(reason, message) if is_withheld() else message


def warnings_without_content(warnings: list[str], advice: str = "") -> list[str]:
    """Say only how many warnings there are, because any of them could quote a case."""
    return [f"{count(len(warnings), 'warning')} withheld, which could quote a case.{advice}"] if warnings else []
