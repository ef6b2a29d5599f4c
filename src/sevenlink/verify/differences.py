"""Compares a value in a bundle with the expected one, and describes the first difference."""

import math
from collections.abc import Iterator
from typing import Any

from sevenlink.core.display import clip
from sevenlink.core.values import ABSENT

# The tolerances allow for other builds of NumPy and SciPy, and are far below the digits that any view shows.
_RELATIVE, _ABSOLUTE = 1e-7, 1e-9


def _shown(value: Any) -> str:
    return "absent" if value is ABSENT else "null" if value is None else clip(repr(value), 80)


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(found, float) and isinstance(wanted, float):
        return math.isclose(found, wanted, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE)
    return bool(found == wanted)


def _differences(found: Any, wanted: Any, place: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in {**wanted, **found}:
            yield from _differences(found.get(key, ABSENT), wanted.get(key, ABSENT), f"{place}.{key}")
    elif isinstance(found, list | tuple) and isinstance(wanted, list | tuple):
        for i, pair in enumerate(zip(found, wanted)):
            yield from _differences(pair[0], pair[1], f"{place}[{i}]")
        if len(found) != len(wanted):
            yield f"{place.lstrip('.') or 'the list'}'s length", str(len(found)), str(len(wanted))
    elif not _same(found, wanted):
        yield clip(place.lstrip("."), 120), _shown(found), _shown(wanted)


def difference(found: Any, wanted: Any, source: str, place: str = "") -> str | None:
    """Describe the first difference between `found` and `wanted`, or return None if they agree.

    Dicts and lists are compared item by item, and floats with a small tolerance. In the message, `place` names the
    value, and `source` says where `wanted` comes from, as in "recomputing gives".
    """
    if found == wanted:
        return None
    for inner, one, other in _differences(found, wanted, ""):
        return f"{': '.join(filter(None, [place, inner])) or 'it'} is {one}, but {source} {other}"
    return None
