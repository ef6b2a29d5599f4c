"""Which part of a case each parameter of a user's evaluator gets."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from sevenlink.errors import ConfigError
from sevenlink.usercode.code import arity

IN_ORDER = ("input", "output", "expected")
"""Parameters with other names get these, by place."""
ONLY_BY_NAME = ("metadata", "transcript", "config")


class Parameters(NamedTuple):
    by_place: tuple[str, ...]
    by_name: tuple[str, ...]
    defaults: dict[str, Any]

    @property
    def names(self) -> tuple[str, ...]:
        return self.by_place + self.by_name


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """A function that could get its values mixed up is refused."""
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
        is_clear = is_in_order and is_anchored and len(found.by_place) >= 2 and _binds(signature, found)
    if not is_clear:
        raise ConfigError(
            "bad_function",
            f"{getattr(function, '__name__', 'the evaluator')}({', '.join(names)}) could get the wrong values. "
            "Name its parameters from input, output, expected, metadata, transcript and config, "
            "or take the first three in that order.",
        )
    return found


def _binds(signature: inspect.Signature, parameters: Parameters) -> bool:
    try:
        signature.bind(*parameters.by_place, **dict.fromkeys(parameters.by_name))
    except TypeError:
        return False
    return True
