"""What an expected value means to the evaluators that compare an output with it.

A list holds several references, and an empty list holds none, like an empty cell. A list may be typed into a cell.
"""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any, ClassVar

from sevenlink.core.values import as_text, dumps, loads
from sevenlink.evaluators.base import Evaluator, is_blank, quoted

_STARTS_LIST = re.compile(r"""\s*\[\s*(["'“”„‘’]|\]\s*\Z)""")
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_PRINTED_LIST = re.compile(rf"\s*\[\s*(?:{_QUOTED}\s*+,?\s*+)++\]\s*")  # by pandas or, without commas, by NumPy


def is_written_list(value: Any) -> bool:
    """Whether it is text like ["a", "b"]. Without quotes, as in [1] or [draft], brackets may be the text itself."""
    return isinstance(value, str) and bool(_STARTS_LIST.match(value)) and value.rstrip().endswith("]")


def as_list(value: Any) -> Any:
    """The list that a text spells, in JSON or as Python prints it. Anything else stays as it is."""
    if is_written_list(value):
        with suppress(ValueError, RecursionError):
            return loads(dumps(json.loads(value)))
        if _PRINTED_LIST.fullmatch(value):
            with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="error"):
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, value)]
    return value


def each_of(expected: Any) -> list[Any]:
    return expected if isinstance(expected, list) else [expected]


def values_as_text(value: Any) -> str:
    """The values in an object or a list, a line each, without the keys, quotes and escapes of its JSON."""
    if isinstance(value, dict | list):
        return "\n".join(map(values_as_text, value.values() if isinstance(value, dict) else value))
    return "" if value is None else as_text(value)


class Comparing(Evaluator):
    """Compares the output with one reference, or with a list of them."""

    version: ClassVar[int] = 2

    def expected(self, expected_json: str | None) -> str | None:
        text = super().expected(expected_json)
        if text is None or "[" not in text or not isinstance(value := as_list(loads(text)), list):
            return text
        return None if all(map(is_blank, value)) else dumps(value)

    def check_expected(self, expected: Any) -> str | None:
        if is_written_list(expected):
            return 'looks like a list, but cannot be read as one; write it like ["a", "b"], with straight quotes,'
        return next(filter(None, map(self.check_reference, each_of(expected))), None)

    def check_reference(self, reference: Any) -> str | None:
        if isinstance(reference, dict):
            keys = ", ".join(map(quoted, list(reference)[:5])) or "none"
            return f"has keys that {self.type} does not understand ({keys}); pick one with `expected_field`,"
        if isinstance(reference, list):
            return "has a list within its list of references"
        return "has an empty item in its list of references" if is_blank(reference) else None
