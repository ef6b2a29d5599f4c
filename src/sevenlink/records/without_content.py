"""Removes the content of cases from summaries and other results, by lists of the fields that may be shown.

A field that no list names is left out, so a new field stays private until someone adds it here. The columns of records
are listed in `DECLARED`, beside their schemas.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from sevenlink.core.content import message_without_content, warnings_without_content
from sevenlink.records.schemas import DECLARED, SCHEMAS

Fields = dict[str, Any]
Allowed = Mapping[str, Callable[[Any], Any]]  # for each field that may pass, the function that gives what is shown

WITHHELD = "(withheld)"
OPEN_FIELDS = (  # of a summary
    "models",
    *("run_id", "suite", "kind", "status", "reason", "action", "block_on", "exit_code", "calls", "usage"),
    *("oldest_reused", "started_at", "finished_at", "system_version", "system_fingerprint", "confidence_level"),
    *("baseline", "anchor", "parent", "policy_after_data", "commit", "dirty", "no_content", "stopped_early", "variant"),
    *("version_is_commit", "version_is_label", "overrides"),
    *("scope", "rounds"),
)
RECORD_FIELDS = {"metrics": "infer", "comparisons": "compare", "decisions": "decide", "judges": "judges"}

_STORED_HEADLINE = "The content of this run is withheld."
_LARGEST_GROUP = re.compile(r" \(largest group: .*, [\d,]+\)", re.DOTALL)


def keep_only(fields: Mapping[str, Any], allowed: Allowed) -> Fields:
    """Return only the fields that `allowed` names, passing each value through its function in `allowed`."""
    return {name: allowed[name](value) for name, value in fields.items() if name in allowed}


def unchanged(*names: str) -> dict[str, Callable[[Any], Any]]:
    """Return entries for `keep_only` that let the named fields through with their values unchanged."""
    return dict.fromkeys(names, lambda value: value)


def _each_row(allowed: Allowed) -> Callable[[list[Fields]], list[Fields]]:
    return lambda rows: [keep_only(row, allowed) for row in rows]


def _open_columns(record: str) -> dict[str, Callable[[Any], Any]]:
    """Return the `allowed` argument with which `keep_only` hides case content and ids in a row of this record type.

    A column without case content or ids passes unchanged. In the other columns, a text becomes "(withheld)", a list
    becomes empty, and anything else becomes None.
    """
    return dict.fromkeys(SCHEMAS[record].names, _blank) | unchanged(*DECLARED[record].open)


def _blank(value: Any) -> Any:
    if isinstance(value, list):
        return []
    return WITHHELD if isinstance(value, str) else None


def _open_summary() -> dict[str, Callable[[Any], Any]]:
    rows = {field: _each_row(_open_columns(record)) for field, record in RECORD_FIELDS.items()}
    return unchanged(*OPEN_FIELDS) | rows


def stored_summary(summary: Fields) -> Fields:
    """Return a run's summary as it is stored in evidence without content.

    It keeps the figures and states, and none of the run's sentences, since those could quote a case.
    """
    kept = keep_only(summary, _open_summary())
    head = {name: kept[name] for name in OPEN_FIELDS if name in kept}
    rows = {field: kept.get(field, []) for field in RECORD_FIELDS}
    return head | rows | {"headline": _STORED_HEADLINE, "message": _STORED_HEADLINE if summary.get("message") else None}


def printed_summary(summary: Fields) -> Fields:
    """Return a run's summary as `--no-content` prints it, without the inputs, outputs and ids of cases.

    Unlike `stored_summary`, it keeps the headline, advice and messages, less the parts that could quote a case.
    """
    steps = _open_columns("recommend") | {"text": lambda text: _LARGEST_GROUP.sub("", text)}
    pattern = _open_columns("patterns") | {"example": lambda example: keep_only(example, _open_columns("patterns"))}
    allowed = _open_summary() | unchanged(
        "headline", "retried", "links", "bundle", "signoffs", "baseline_name", "model_change"
    )
    allowed |= unchanged("called_again", "changes", "changes_read")  # they name only files, settings and the like
    allowed |= {
        "decisions": _each_row(_open_columns("decide") | unchanged("message")),
        "factors": lambda factors: [_printed_factor(each) for each in factors],
        "patterns": _each_row(pattern),
        "in_no_pattern": _each_row(pattern),
        "case_changes": _each_row(_open_columns("case_changes")),
        "recommendation": _each_row(steps),
        "warnings": lambda warnings: warnings_without_content(warnings, f" See: sevenlink report {summary['run_id']}"),
    }
    kept = keep_only(summary, allowed) | {"no_content": True}
    if summary["message"]:
        kept["message"] = kept["headline"] = message_without_content(summary["reason"], summary["message"])
    return kept


def _printed_factor(factor: Fields) -> Fields:
    """Return a factor (a group of failed or missing cases) with the content and ids of its cases withheld.

    Its name is withheld too, since it can be a reason that a user's evaluator gave. The name is kept only where it
    cannot quote a case: for a kind of error, a slice, unstable cases, and in a diagnosis with an intervention.
    """
    is_error_kind = factor["kind"] == "missing" and re.fullmatch("(system|evaluator)_[a-z_]+", factor["factor"])
    is_open = is_error_kind or factor["kind"] in ("slice", "unstable") or factor["basis"] is not None
    return keep_only(factor, _open_columns("diagnose") | {"factor": lambda name: name if is_open else WITHHELD})


def printed_try(tried: Fields) -> Fields:
    """Return what `sevenlink try --no-content` prints: the verdicts, without the cases that they are about.

    `tried` is that command's full result. Its warnings, and a message that could quote a case, are withheld too.
    """
    verdicts = {"verdicts": _each_row(unchanged("criterion", "verdict", "status", "score", "passed"))}
    case = unchanged("replicate", "error_kind", "reused", "made_by", "changed") | verdicts
    case["previous"] = lambda previous: previous and keep_only(previous, unchanged("from") | verdicts)
    allowed = unchanged("suite", "of", "calls", "reason", "exit_code", "no_content")
    allowed |= {
        "cases": _each_row(case),
        "warnings": warnings_without_content,
        "message": lambda message: message and message_without_content(tried["reason"], message),
    }
    return keep_only(tried, allowed)
