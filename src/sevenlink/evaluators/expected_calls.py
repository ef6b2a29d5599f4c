"""Parses the tool calls that a case expects, and matches them with the calls that an agent made."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.core.transcript import ToolCall
from sevenlink.core.values import ABSENT, as_text
from sevenlink.readers.parts import read_arguments

NAME_SEPARATOR = re.compile("[,;|]")

_ARGUMENT_KEYS = ("arguments", "args", "kwargs")
_OTHER_KEYS = ("name", "id", "type")
_NAMES = re.compile(r"[\w.:/ ,;|-]+")


class ExpectedCall(NamedTuple):
    """A tool call that a case expects the agent to make."""

    name: str
    arguments: Any = ABSENT  # ABSENT accepts any arguments


class AnyOf(tuple[Any, ...]):
    """A tuple of the values that an expected argument may have. If it includes ABSENT, the argument is optional."""


def expected_calls(given: Any) -> list[ExpectedCall]:
    """Parse a case's expected value, which is one tool call, a list of them or a table cell's text, into a list.

    Raise ValueError if it is malformed or lists too many calls. The message completes the sentence "the expected value
    ...".
    """
    if isinstance(given, str):
        given = _from_cell(given)
    listed = given if isinstance(given, list) else [given]
    if len(listed) > limits.EXPECTED_CALLS:
        raise ValueError(f"lists more than {limits.EXPECTED_CALLS} calls, which is the limit,")
    return [_expected_call(each) for each in listed]


def _from_cell(text: str) -> Any:
    """Parse a table cell that holds either tool names separated by commas, semicolons or bars, or JSON.

    Raise ValueError if it is neither.
    """
    if _NAMES.fullmatch(text.strip()):
        return [name for name in NAME_SEPARATOR.split(text) if name.strip()]
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        raise ValueError('is neither names of tools nor JSON, such as ["a", "b"],') from None


def _expected_call(given: Any) -> ExpectedCall:
    """Parse one expected call. Raise ValueError if it is malformed.

    It may be a tool's name, an object with a `name` and perhaps arguments (also nested under `function`, as OpenAI
    writes it), or {tool: {argument: [allowed values]}}.
    """
    if isinstance(given, str) and given.strip():
        return ExpectedCall(given.strip())
    if isinstance(given, dict) and isinstance(given.get("function"), dict):
        given = given["function"]
    if isinstance(given, dict) and len(given) == 1 and not given.keys() & {*_ARGUMENT_KEYS, *_OTHER_KEYS}:
        [(name, arguments)] = given.items()
        if _lists_choices(arguments):
            return ExpectedCall(name, _choices(arguments))
    name = given.get("name") if isinstance(given, dict) else None
    if not isinstance(name, str) or not name:
        raise ValueError("is not a list of names, or of objects with a `name`,")
    if key := next((key for key in _ARGUMENT_KEYS if given.get(key) is not None), None):
        return ExpectedCall(name, read_arguments(given[key]))
    if unread := [key for key, value in given.items() if value is not None and key not in _OTHER_KEYS]:
        raise ValueError(f"has a call with {unread[0]!r}, where `arguments`, `args` or `kwargs` is read,")
    return ExpectedCall(name)


def _lists_choices(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, list) for each in value.values())


def _choices(value: Any) -> Any:
    """Convert expected arguments from the form of the Berkeley Function Calling Leaderboard, at any depth.

    In that form, each key of an object lists the values that it may have. Each such list becomes an `AnyOf`, and an
    empty string in it makes the key optional. Other values are kept.
    """
    if _lists_choices(value):
        return {
            key: AnyOf([*map(_choices, allowed), *([ABSENT] if "" in allowed else [])])
            for key, allowed in value.items()
        }
    return list(map(_choices, value)) if isinstance(value, list) else value


def difference(expected: Any, actual: Any, *, allows_more: bool, path: str = "") -> str | None:
    """Describe the first difference between an expected and an actual JSON value, or return None if they match.

    The number 1 equals 1.0 but not true, the order of keys is ignored, and an `AnyOf` matches any of its values. With
    `allows_more`, objects in `actual` may have extra keys. `path` is the position so far, for the message.
    """
    if isinstance(expected, AnyOf) and expected:
        differences = [difference(each, actual, allows_more=allows_more, path=path) for each in expected]
        return differences[0] if all(differences) else None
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
    return repr(clip(value, 60)) if isinstance(value, str) else clip(as_text(first_choices(value)), 60)


def first_choices(value: Any) -> Any:
    """Return expected arguments with each `AnyOf` replaced by its first value, so that a message can show them."""
    if isinstance(value, AnyOf) and value:
        return first_choices(value[0])
    if isinstance(value, dict):
        return {key: first_choices(each) for key, each in value.items()}
    return list(map(first_choices, value)) if isinstance(value, list) else value


def paired(
    expected: Sequence[ExpectedCall], calls: Sequence[ToolCall], meets: Callable[[ExpectedCall, ToolCall], bool]
) -> dict[int, int]:
    """Match as many actual calls to expected calls as possible, one to one, where `meets` says which pairs fit.

    The result maps the index of an actual call to the index of its expected call. Taking the first call that fits could
    use up the only call that fits a stricter expectation, so earlier pairs are reassigned where possible (Kuhn's
    augmenting paths).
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
