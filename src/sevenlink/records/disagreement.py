"""Tells whether a judge and people disagree on a labelled output, which is a row of the validation record."""

from collections.abc import Mapping
from typing import Any

from sevenlink.core.values import loads

_PAIR_WORDS = {1: "win", 0.75: "win and tie", 0.5: "tie", 0.25: "loss and tie", 0: "loss"}


def disagrees(row: Mapping[str, Any]) -> bool:
    if row["label_score"] is not None:
        return row["label_score"] != 0.5 and row["verdict_score"] not in (None, row["label_score"])
    return row["label"] is not None and row["verdict"] not in (None, row["label"])


def disagreement(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that was judged, with people's `label` and the judge's `verdict` in words, such as pass or tie."""
    found = {name: row.get(name) for name in ("case_id", "run_id", "note", "reason")}
    found |= {name: loads(row[name] or "null") for name in ("input", "expected", "output")}
    context = loads(row["context"] or "null")
    if row["label_score"] is None:
        words = {True: "pass", False: "fail", None: "no verdict"}
        return found | {"context": context, "label": words[row["label"]], "verdict": words[row["verdict"]]}
    sides = {name: _PAIR_WORDS.get(row[f"{name}_score"], "no verdict") for name in ("label", "verdict")}
    return found | {"baseline_output": context} | sides
