"""How evaluators read an expected value as references, the answers that an output is compared with.

A list holds several references. An empty list holds none, like an empty cell. A list may be typed into a cell as text.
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
    """Return whether a value is text that spells a list, such as ["a", "b"]. Text with unquoted items, such as [1] or
    [draft], does not count, because the brackets may belong to the answer.
    """
    return isinstance(value, str) and bool(_STARTS_LIST.match(value)) and value.rstrip().endswith("]")


def as_list(value: Any) -> Any:
    """Return the list that a text spells, in JSON or as Python prints it. Any other value is returned unchanged."""
    if is_written_list(value):
        with suppress(ValueError, RecursionError):
            return loads(dumps(json.loads(value)))
        if _PRINTED_LIST.fullmatch(value):
            with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="error"):
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, value)]
    return value


def each_of(expected: Any) -> list[Any]:
    """Return a list unchanged, and any other value as a list of one item."""
    return expected if isinstance(expected, list) else [expected]


def values_as_text(value: Any) -> str:
    """Return the values in an object or list, one per line, without the keys, quotes and escapes of its JSON."""
    if isinstance(value, dict | list):
        return "\n".join(map(values_as_text, value.values() if isinstance(value, dict) else value))
    return "" if value is None else as_text(value)


class Comparing(Evaluator):
    """The base class of evaluators that compare the output with one reference or a list of references."""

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
        """Return why one reference cannot be used, or None if it can."""
        if isinstance(reference, dict):
            keys = ", ".join(map(quoted, list(reference)[:5])) or "none"
            return f"has keys that {self.type} does not understand ({keys}); pick one with `expected_field`,"
        if isinstance(reference, list):
            return "has a list within its list of references"
        return "has an empty item in its list of references" if is_blank(reference) else None
