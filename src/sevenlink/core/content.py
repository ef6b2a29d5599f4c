"""The switch that keeps the content of cases out of all that is printed: a flag, a suite key or a variable."""

import os
import re
from typing import Any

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

_LARGEST_GROUP = re.compile(r" \(largest group: .*, [\d,]+\)", re.DOTALL)

_asked_by = {"flag": False, "suite": False}


def ask(**by: bool) -> None:
    """`flag` holds for one command, and `suite` until another is loaded."""
    _asked_by.update(by)


def is_withheld() -> bool:
    return any(_asked_by.values()) or os.environ.get(VARIABLE, "").lower() not in ("", "0", "false")


def without_content(reason: str | None, message: str) -> str:
    return message if reason in _SAFE_REASONS else f"{reason}: the message is withheld, since it could quote a case."


def printable_message(reason: str | None, message: str) -> str:
    return without_content(reason, message) if is_withheld() else message


def summary_without_content(summary: dict[str, Any]) -> dict[str, Any]:
    """A run's summary with its figures, rules and slices, and no output, reason, error or id of a case."""
    kept = summary | {
        "no_content": True,
        "factors": [each | {"factor": _factor(each), "case_ids": [], "details": []} for each in summary["factors"]],
        "comparisons": [each | {"improved": [], "regressed": []} for each in summary["comparisons"]],
        "recommendation": [each | {"text": _LARGEST_GROUP.sub("", each["text"])} for each in summary["recommendation"]],
        "assumptions": [],
    }
    if warnings := len(summary["warnings"]):
        see = f"See: sevenlink report {summary['run_id']}"
        kept["warnings"] = [f"{count(warnings, 'warning')} withheld, which could quote a case. {see}"]
    if summary["message"]:
        kept["message"] = kept["headline"] = without_content(summary["reason"], summary["message"])
    return kept


def _factor(factor: dict[str, Any]) -> str:
    """The factor of a failure can be the reason that a user's evaluator gave."""
    name: str = factor["factor"]
    is_error_kind = factor["kind"] == "missing" and re.fullmatch("(system|evaluator)_[a-z_]+", name)
    return name if is_error_kind or factor["kind"] in ("slice", "unstable") else "[withheld]"
