"""Tells whether a judge and people disagree on a labelled output, which is a row of the validation record."""

from collections.abc import Mapping
from typing import Any

_PAIR_WORDS = {1: "win", 0.75: "win and tie", 0.5: "tie", 0.25: "loss and tie", 0: "loss"}


def disagrees(row: Mapping[str, Any]) -> bool:
    if row["label_score"] is not None:
        return row["label_score"] != 0.5 and row["verdict_score"] not in (None, row["label_score"])
    return row["verdict"] not in (None, row["label"])


def in_words(row: Mapping[str, Any]) -> dict[str, str]:
    """Return the person's `label` and the judge's `verdict` in this row as words, such as pass, fail, win or tie."""
    if row["label_score"] is None:
        return {name: "pass" if row[name] else "fail" for name in ("label", "verdict")}
    return {name: _PAIR_WORDS[row[f"{name}_score"]] for name in ("label", "verdict")}
