"""Defines how a predicted class or probability is read from an output, and how the measure record names it."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from sevenlink.core.model import Model
from sevenlink.core.values import as_text, storable

EACH_CLASS = "class"  # as a rule's `each`, and before the = of a slice's label
PREDICTED = "predicted="  # starts the `code` of a wrong prediction, whose label follows
_WHOLE_NUMBER = re.compile(r"-?\d+\.0+")

_TRUTHS = {"true": True, "1": True, "1.0": True, "yes": True, "false": False, "0": False, "0.0": False, "no": False}


class Labelling(Model):
    """How a classification reads the class of a case."""

    expected_field: str | None = None
    ignore_case: bool = False
    whole_numbers: bool = False  # whether the text 1.0 is the class 1, as it is from version 2 of the evaluator

    def label(self, value: Any) -> str:
        text = label(value, self.ignore_case)
        return text.partition(".")[0] if self.whole_numbers and _WHOLE_NUMBER.fullmatch(text) else text


def label(value: Any, ignore_case: bool = False) -> str:
    """Normalise a value to a class label, so that a spreadsheet's 7 and TRUE become "7" and "true".

    Null becomes the empty text, which is no class.
    """
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    text = "" if value is None else storable(unicodedata.normalize("NFC", as_text(whole).strip()))
    return text.casefold() if ignore_case or text in ("TRUE", "True", "FALSE", "False") else text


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
