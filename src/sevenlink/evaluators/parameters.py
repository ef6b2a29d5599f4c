"""Works out which value of a case, such as its output, each parameter of a scoring function takes."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sevenlink.errors import ConfigError
from sevenlink.usercode.calling import arity

IN_ORDER = ("input", "output", "expected")
"""A function whose parameters have other names is given these parts by position."""
FURTHER = ("passages", "metadata", "transcript")
ONLY_BY_NAME = (*FURTHER, "config")
_SUGGESTED_BY = {  # the words in a parameter's name that suggest each part, or something that an evaluator cannot get
    "input": "input inputs question query prompt messages conversation history doc document docs documents source",
    "output": "output outputs response prediction pred completion actual generated answer reply",
    "expected": "expected reference references ref gold golden target truth correct ideal relevant answer",
    "another": "context contexts ctx passages chunks retrieved retrieval sources transcript trace trajectory "
    "metadata meta config cfg settings",
}


class Parameters(NamedTuple):
    """Says which values of a case, such as "output", a scoring function takes by position and which by name.

    `defaults` holds the default values of its parameters.
    """

    by_place: tuple[str, ...]
    by_name: tuple[str, ...]
    defaults: dict[str, Any]

    @property
    def names(self) -> tuple[str, ...]:
        return self.by_place + self.by_name


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """Work out which value of a case (input, output, expected and so on) each parameter of a scoring function gets.

    A function such as `f(output, expected)` gets its values by name. For that, every required parameter must be named
    after a value of the case. One parameter must also be `output`, or a name in `ONLY_BY_NAME` such as `metadata`.

    A function such as `f(question, answer, gold)` gets the input, the output and the expected value by position. So
    does a function with `*args`, and one whose signature cannot be read.

    Raise ConfigError if a parameter could get the wrong value, as in `f(prediction, reference)`.
    """
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-ins have no signature
        return Parameters(IN_ORDER, (), {})
    known, every = (*IN_ORDER, *ONLY_BY_NAME), list(signature.parameters.values())
    single = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    asked = [p for p in single if p.default is p.empty or p.name in known]
    names = tuple(p.name for p in asked)
    defaults = {p.name: p.default for p in asked if p.default is not p.empty}
    further = tuple(name for name in names if name in ONLY_BY_NAME)
    if any(p.kind == p.VAR_POSITIONAL for p in every) and not further:
        return Parameters(IN_ORDER, (), defaults)
    if ("output" in names or further) and set(names) <= set(known):
        placed = tuple(p.name for p in asked if p.kind == p.POSITIONAL_ONLY)
        found = Parameters(placed, names[len(placed) :], defaults)
        is_clear = tuple(p.name for p in single[: len(placed)]) == placed
    else:
        first = names[: len(names) - len(further)]
        places = len(first) if further or len(single) < 2 else arity(function, IN_ORDER, 1)
        found = Parameters(IN_ORDER[:places], further, defaults)
        is_in_order = all(name == meant or name not in known for name, meant in zip(first, IN_ORDER))
        has_third = any(p.kind != p.KEYWORD_ONLY for p in asked[2:])
        is_anchored = len(found.by_place) == 3 or has_third or first[:1] == ("input",) or first[1:] == ("output",)
        is_in_order &= not any(map(_suggests_another_part, first, IN_ORDER))
        is_clear = is_in_order and is_anchored and len(found.by_place) >= 2 and _binds(signature, found)
    if not is_clear:
        raise ConfigError(
            "bad_function",
            f"{getattr(function, '__name__', 'the evaluator')}({', '.join(names)}) could get the wrong values. "
            "Name its parameters from input, output, expected, passages, metadata, transcript and config, "
            "or take the first three in that order.",
        )
    return found


def _suggests_another_part(name: str, part: str) -> bool:
    """Return whether a parameter's name suggests that it wants a different value from the one its position gives it.

    `part` names the value for that position: "input", "output" or "expected". For example, a first parameter named
    `prediction` suggests the output, but would get the input. A name that suggests nothing gives False.
    """
    words = set(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_"))
    suggested = {other for other, names in _SUGGESTED_BY.items() if words & set(names.split())}
    return bool(suggested) and part not in suggested


def _binds(signature: inspect.Signature, parameters: Parameters) -> bool:
    try:
        signature.bind(*parameters.by_place, **dict.fromkeys(parameters.by_name))
    except TypeError:
        return False
    return True
