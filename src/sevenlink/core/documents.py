"""Parses document ids, passages and relevance labels for retrieval. Malformed values raise ValueError."""

import json
import math
import re
from typing import Any

from sevenlink.core.display import clip
from sevenlink.core.values import as_text, whole_as_int

Passage = dict[str, Any]


def _shown(value: Any) -> str:
    return clip(as_text(value), 60)


def document_id(item: Any) -> str:
    """Return the id of a document that is given as an id or as an object. 1, 1.0 and "1" are the same document."""
    value = item.get("doc_id", item.get("id")) if isinstance(item, dict) else item
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError(f"{_shown(item)} is neither a document id nor an object with a doc_id")
    return str(whole_as_int(value)).strip()


def document_ids(value: Any) -> list[str]:
    """Return the ids in a list of documents, in order and with repeats. Null counts as an empty list."""
    return [document_id(item) for item in _listed(value)]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith("["):  # a list, typed into a cell
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError(f'{_shown(value)} is not a JSON list, such as ["d1", "d2"]') from None
    if not isinstance(value, list | None):
        raise ValueError(f"{_shown(value)} is not a list")
    return value or []


def passages(value: Any) -> list[Passage]:
    """Check and return a list of passages, which are objects with a doc_id and a text. Other keys are kept."""
    found = _listed(value)
    for item in found:
        if not isinstance(item, dict) or "doc_id" not in item or not isinstance(item.get("text"), str):
            raise ValueError(f"{_shown(item)} is not an object with a doc_id and a text")
        document_id(item)
    return found


def grades(value: Any) -> dict[str, float]:
    """Return the relevance grade of each document by its id, leaving out grades of 0 or less.

    `value` may be [{doc_id, grade}], a list of ids, {id: grade} or a single id. The default grade is 1, and a repeated
    document gets its highest grade.
    """
    if isinstance(value, dict):
        value = [value] if "doc_id" in value else [{"doc_id": name, "grade": grade} for name, grade in value.items()]
    elif isinstance(value, int | float) or (isinstance(value, str) and re.fullmatch(r"\s*[^\s\[,;|][^,;|]*", value)):
        value = [value]
    found: dict[str, float] = {}
    for item in _listed(value):
        name, grade = document_id(item), _grade(item.get("grade", 1) if isinstance(item, dict) else 1)
        if grade > found.get(name, 0):
            found[name] = grade
    return found


def _grade(value: Any) -> float:
    try:
        grade = float(value)
        if math.isfinite(grade):
            return grade
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"the grade {_shown(value)} is not a number")


def _label(expected: Any, name: str) -> Any:
    value = expected.get(name) if isinstance(expected, dict) else None
    return None if value == "" else value


def gold_context(expected: Any) -> list[Passage]:
    """Return the passages under `gold_context` in a case's expected value, or an empty list if there are none.

    They are the passages that are known to suffice for answering the case.
    """
    return passages(_label(expected, "gold_context"))


def relevant_ids(expected: Any) -> set[str]:
    """Return the ids of the documents under `relevant` in a case's expected value, or else those in `gold_context`.

    Documents with a grade of 0 or less are not relevant. `gold_context` is used if that leaves none.
    """
    return set(grades(_label(expected, "relevant")) or document_ids(gold_context(expected)))
