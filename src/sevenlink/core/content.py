"""Holds the no-content switch, which keeps the content of cases out of everything that is printed.

A flag, a suite key or an environment variable turns the switch on.
"""

from sevenlink.core.display import count
from sevenlink.core.values import is_switched_on

VARIABLE = "SEVENLINK_NO_CONTENT"

# Messages with these reason codes may be printed. Any other could quote a case, or an error that quotes one.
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
    """Record whether the content of cases is to be withheld, as in `ask(flag=True)` or `ask(suite=False)`.

    `flag` is the command-line flag, which holds for one command. `suite` is the suite's key, which holds until another
    suite is loaded.
    """
    _asked_by.update(by)


def is_withheld() -> bool:
    """Return whether the flag, the suite or the environment asks to keep the content of cases from being printed."""
    return any(_asked_by.values()) or is_switched_on(VARIABLE)


def message_without_content(reason: str | None, message: str) -> str:
    """Return an error's message if its reason code shows that it quotes no case, and otherwise a placeholder."""
    return message if reason in _SAFE_REASONS else f"{reason}: the message is withheld, since it could quote a case."


def printable_message(reason: str | None, message: str) -> str:
    """Return an error's message, or a placeholder if content is being withheld and the message could quote a case."""
    return message_without_content(reason, message) if is_withheld() else message


def warnings_without_content(warnings: list[str], advice: str = "") -> list[str]:
    """Return a list with one warning that gives the number of `warnings`, followed by `advice`, or [] for none.

    The warnings themselves are withheld, because any of them could quote a case.
    """
    return [f"{count(len(warnings), 'warning')} withheld, which could quote a case.{advice}"] if warnings else []
