"""Defines how a `probability` evaluator reads an output as a probability, and an expected value as true or false."""

from contextlib import suppress
from typing import Any

from sevenlink.core.model import Model
from sevenlink.records.classes import label

_TRUTHS = {"true": True, "1": True, "1.0": True, "yes": True, "false": False, "0": False, "0.0": False, "no": False}


class Forecasting(Model):
    """Where the probability is in an output, and what came true in the expected value."""

    field: str | None = None
    expected_field: str | None = None


def probability(value: Any) -> float | None:
    """Return a number from 0 to 1, which may be written as text, or None if the value is anything else."""
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and 0 <= float(value) <= 1:
            return float(value)
    return None


def truth(value: Any) -> bool | None:
    return _TRUTHS.get(label(value, ignore_case=True))
