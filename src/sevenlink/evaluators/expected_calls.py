"""The calls that a case expects, and which of a transcript's calls meet them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from sevenlink.core import limits
from sevenlink.core.transcript import ToolCall
from sevenlink.core.values import ABSENT, as_text, clip
from sevenlink.readers.messages import read_arguments

NAME_SEPARATOR = re.compile("[,;|]")

_ARGUMENT_KEYS = ("arguments", "args", "kwargs")
_OTHER_KEYS = ("name", "id", "type")
_NAMES = re.compile(r"[\w.:/ ,;|-]+")


class ExpectedCall(NamedTuple):
    name: str
    arguments: Any = ABSENT  # any will do


def expected_calls(given: Any) -> list[ExpectedCall]:
    """A ValueError completes the sentence "the expected value ..."."""
    if isinstance(given, str):
        given = _from_cell(given)
    listed = given if isinstance(given, list) else [given]
    if len(listed) > limits.EXPECTED_CALLS:
        raise ValueError(f"lists more than {limits.EXPECTED_CALLS} calls, which is the limit,")
    return [_expected_call(each) for each in listed]


def _from_cell(text: str) -> Any:
    if _NAMES.fullmatch(text.strip()):
        return [name for name in NAME_SEPARATOR.split(text) if name.strip()]
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        raise ValueError('is neither names of tools nor JSON, such as ["a", "b"],') from None


def _expected_call(given: Any) -> ExpectedCall:
    if isinstance(given, str) and given.strip():
        return ExpectedCall(given.strip())
    if isinstance(given, dict) and isinstance(given.get("function"), dict):
        given = given["function"]
    if not isinstance(given, dict) or not isinstance(name := given.get("name"), str) or not name:
        raise ValueError("is not a list of names, or of objects with a `name`,")
    if key := next((key for key in _ARGUMENT_KEYS if given.get(key) is not None), None):
        return ExpectedCall(name, read_arguments(given[key]))
    if unread := [key for key, value in given.items() if value is not None and key not in _OTHER_KEYS]:
        raise ValueError(f"has a call with {unread[0]!r}, where `arguments`, `args` or `kwargs` is read,")
    return ExpectedCall(name)


def difference(expected: Any, actual: Any, *, allows_more: bool, path: str = "") -> str | None:
    """The first way in which two JSON values differ. 1 equals 1.0, but not true; the order of keys is free."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        keys = expected if allows_more else expected | actual
        pairs = [(f"{path}.{key}", expected.get(key, ABSENT), actual.get(key, ABSENT)) for key in keys]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = [(f"{path}.{index}", *pair) for index, pair in enumerate(zip(expected, actual))]
    elif expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return None
    else:
        return f"{clip(path[1:], 80) or 'the argument'} is {_shown(actual)}, and should be {_shown(expected)}"
    found = (difference(one, other, allows_more=allows_more, path=inner) for inner, one, other in pairs)
    return next(filter(None, found), None)


def _shown(value: Any) -> str:
    if value is ABSENT:
        return "absent"
    return repr(clip(value, 60)) if isinstance(value, str) else clip(as_text(value), 60)


def paired(
    expected: Sequence[ExpectedCall], calls: Sequence[ToolCall], meets: Callable[[ExpectedCall, ToolCall], bool]
) -> dict[int, int]:
    """As many pairs as there can be, as {call's place: expected one's place}. No call meets two.

    Taking the first call that fits could use up the only one that fits a stricter expectation, so an earlier pair
    gives way where it can (Kuhn's augmenting paths).
    """
    fitting = [[at for at, call in enumerate(calls) if meets(each, call)][: len(expected)] for each in expected]
    pairs: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for at in sorted(fitting[wanted], key=pairs.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in pairs or place(pairs[at], tried):
                    pairs[at] = wanted
                    return True
        return False

    for wanted in range(len(expected)):
        place(wanted, set())
    return pairs
