"""Validates and applies `where`, the setting that limits an evaluator or a rule to some cases.

Validation also finds cases that a `where` leaves out only because of a likely typo. A `where` never reads the system's
output.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from datetime import date
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from sevenlink.core.display import clip
from sevenlink.core.values import ABSENT, SWITCHES, as_text, loads, lookup, shared_start
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.record import Record

_SEPARATORS = re.compile(r"[,;|\n]|(?<=\w\w) ?[/>] ?(?=\w\w)")
_LOCALE = re.compile(r"([a-z]{2})[-_][a-z]{2}")
_SWITCHES = SWITCHES | {"y": True, "n": False, "1": True, "0": False}
_AROUND_AN_ITEM = " \t\r[]{}\"'."
_WORDS = re.compile(r"[^\s_-]+")
_SHORTEST_MISSPELT = 5  # shorter words, such as the codes of languages, differ in one letter on purpose
_LONGEST = 300  # characters; a longer text is prose, and no label

_COLUMNS = ("metadata", "input", "expected")
_NUMBER = re.compile(r"[+-]?(\d{1,400}(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)

Value = bool | int | float | str | None


def is_near_miss(found: str, wanted: str) -> bool:
    """Return whether a case's value `found` was probably meant to match the value `wanted` of a `where` filter.

    That is so if it differs only by letter case, spacing, accents or one typo, or is a delimited list that contains
    `wanted`. It is also so for another spelling of the same boolean, such as `yes` for `true`, and for a language with
    its region, such as `en-US` for `en`.
    """
    plain = found.strip().casefold()
    if wanted in SWITCHES and _SWITCHES.get(plain) is SWITCHES[wanted]:
        return True
    if (locale := _LOCALE.fullmatch(plain)) and locale[1] == wanted:
        return True
    if len(found) > _LONGEST or not any(map(str.isalpha, wanted)):
        return False
    items = (item.strip(_AROUND_AN_ITEM) for item in (found, *_SEPARATORS.split(found)))
    return any(_is_alike(_words(item), _words(wanted)) for item in items)


def _words(text: str) -> list[str]:
    unaccented = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKD", text))
    return _WORDS.findall(unaccented.casefold())


def _is_alike(ours: list[str], theirs: list[str]) -> bool:
    if "".join(ours) == "".join(theirs):
        return True
    differing = [pair for pair in zip(ours, theirs) if pair[0] != pair[1]]
    return len(ours) == len(theirs) and len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(one: str, other: str) -> bool:
    """Return whether two words differ by one added, dropped or replaced letter, or by swapping two adjacent ones.

    The result is False unless both consist of letters and one has at least five.
    """
    if max(len(one), len(other)) < _SHORTEST_MISSPELT or not (one + other).isalpha():
        return False
    same = shared_start(one, other)
    one, other = one[same:], other[same:]
    is_swapped = one[:2] == other[1::-1] and one[2:] == other[2:]
    return is_swapped or one[1:] in (other, other[1:]) or one == other[1:]


def _split(path: str) -> tuple[str, str]:
    """Split a path such as `metadata.topic` into a column of the cases and the path within it, which may be ""."""
    column = re.split(r"[.\[]", path)[0]
    return column, path.removeprefix(column).removeprefix(".")


def _as_lists(where: Any) -> Any:
    if not isinstance(where, dict):
        raise ValueError("write `where` as {PATH: VALUE} or {PATH: [VALUES]}, such as {metadata.topic: billing}")
    lists = {path: values if isinstance(values, list | tuple) else [values] for path, values in where.items()}
    for path, values in lists.items():
        if not values or any(isinstance(value, dict | list | tuple) for value in values):
            raise ValueError(f"{path} takes a value or a list of values; write a nested path with dots")
    return {path: [v.isoformat() if isinstance(v, date) else v for v in values] for path, values in lists.items()}


def _checked(where: dict[str, tuple[Value, ...]]) -> dict[str, tuple[Value, ...]]:
    for path in where:
        column = _split(path)[0]
        if column == "output":
            raise ValueError("`where` cannot look at the output, or a failing system could leave its own cases out")
        if column not in _COLUMNS:
            raise ValueError(f"`where` takes paths in metadata, input or expected; perhaps metadata.{path}")
    return dict(sorted(where.items()))


Where = Annotated[
    dict[str, tuple[Value, ...]],
    BeforeValidator(_as_lists, json_schema_input_type=dict[str, Value | list[Value]]),
    AfterValidator(_checked),
]


def show_where(where: Where) -> str:
    return " and ".join(
        f"{path} is {' or '.join(clip(as_text(value), 60) for value in values)}" for path, values in where.items()
    )


def _text(value: Any) -> str:
    return "" if value is ABSENT or value is None else as_text(value).strip().casefold()


def _number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _is_one_of(values: tuple[Value, ...]) -> Callable[[Any], bool]:
    """Return a function that tests whether a case's value, or any item of it if it is a list, is one of `values`.

    Letter case and surrounding spaces are ignored. A table's cells are text, so the number 7 also matches "7" and
    "7.0". Two texts are compared as text, so "1.10" does not match "1.1".
    """
    texts = {_text(value) for value in values}
    numbers = {value for value in values if type(value) in (int, float)}
    any_numbers = {_number(text) for text in texts} - {None}

    def is_one(found: Any) -> bool:
        if isinstance(found, list):
            return any(map(is_one, found or [None]))
        if type(found) in (int, float):
            return found in any_numbers
        text = _text(found)
        return text in texts or (bool(numbers) and _number(text) in numbers)

    return is_one


def case_filter(where: Where) -> tuple[tuple[str, ...], Callable[..., bool]]:
    """Return the columns of the cases that the filter `where` reads, and a function that applies the filter.

    The function takes one case's JSON texts in those columns, and returns whether the case matches. It matches if, at
    every path of the filter, it has one of the values listed there.
    """
    columns = tuple(dict.fromkeys(_split(path)[0] for path in where))
    tests = [(columns.index(_split(path)[0]), _split(path)[1], _is_one_of(values)) for path, values in where.items()]

    @lru_cache(maxsize=16)  # neighbouring cases tend to have the same metadata
    def matches(*texts: str | None) -> bool:
        return all(is_one(lookup(loads(texts[at] or "null"), inner)) for at, inner, is_one in tests)

    return columns, matches


def matching(where: Where, cases: Record) -> Iterator[bool]:
    """Yield, for each case, whether it matches `where`."""
    if not where:
        return iter([True] * len(cases))
    columns, matches = case_filter(where)
    return (matches(*row) for row in cases.rows(*columns))


def _values(cases: Record, path: str) -> Iterator[Any]:
    column, inner = _split(path)
    found = (lookup(loads(text), inner) for (text,) in cases.rows(column) if text)
    return (value for value in found if _text(value))


def check_where(where: Where, cases: Record, owner: str, *, as_written: bool) -> None:
    """Raise ConfigError if a `where` filter matches no case, or names a path for which no case has a value.

    Unless `as_written` is true, also raise if one of its values occurs in no case, or if it leaves out cases that
    nearly match, as by a typo or by a blank cell below a label. `owner` names the rule or evaluator in the message.
    """
    for path, values in where.items():
        if next(_values(cases, path), ABSENT) is ABSENT:
            parent = path.rpartition(".")[0] or path
            others = {f"{parent}.{key}" for each in _values(cases, parent) if isinstance(each, dict) for key in each}
            advice = nearest(path, others - {path}) if others - {path} else "Check its spelling, and `dataset`."
            raise ConfigError("bad_where", f"no case has a value for {path}, which limits {owner}. {advice}")
        for value in () if as_written else values:
            if not any(matching({path: (value,)}, cases)):
                known = {clip(as_text(each), 60) for each in _values(cases, path)}
                advice = f"{nearest(as_text(value), known)} Correct or remove it."
                raise ConfigError(
                    "bad_where", f"no case has {as_text(value)!r} for {path}, which limits {owner}. {advice}"
                )
    if not any(matching(where, cases)):
        raise ConfigError("bad_where", f"{owner} is limited to cases where {show_where(where)}, and there is none.")
    for path in () if as_written else where:
        near = next(_near_misses(where, path, cases), None) or _blanks_in_blocks(where[path], path, cases)
        if near:
            advice = "If they are not meant, give it `as_written: true`."
            raise ConfigError("bad_where", f"the `where` of {owner} leaves out cases that have {near}. {advice}")


def _blanks_in_blocks(values: tuple[Value, ...], path: str, cases: Record) -> str | None:
    """Return a phrase for an error message if `path` seems to be filled only in the first row of each block of cases.

    Merged cells are saved so in a CSV file. The signs are that most cases have no value, that the first value is near
    the top, and that there are several values, each different from the one before. A tag that marks only some cases
    tends to repeat. The result is None unless a blank follows one of `values`.
    """
    column, inner = _split(path)
    is_one, previous, filled, is_cut = _is_one_of(values), None, 0, False
    for at, (text,) in enumerate(cases.rows(column)):
        found = lookup(loads(text or "null"), inner)
        if _text(found):
            if found == previous or (not filled and at > len(cases) / 20):
                return None
            previous, filled = found, filled + 1
        elif filled:
            is_cut = is_cut or is_one(previous)
    if not is_cut or is_one(None) or not 1 < filled < len(cases) / 2:
        return None
    return f"no value for {path}, which is filled only in the first row of each block. If they are meant, fill it down"


def _near_misses(where: Where, path: str, cases: Record) -> Iterator[str]:
    """Yield a phrase for an error message for each case that a `where` leaves out only by a likely typo at `path`.

    The typo may be in the case's value, or in the key under which the case has the right value. Only cases that match
    the filter's other paths are considered.
    """
    column, inner = _split(path)
    parent, _, key = inner.rpartition(".")
    is_one, wanted = _is_one_of(where[path]), [_text(value) for value in where[path]]
    is_near = lru_cache(maxsize=4096)(is_near_miss)
    others = matching({other: values for other, values in where.items() if other != path}, cases)
    last = None
    for (text,), is_within in zip(cases.rows(column), others):
        if not (text and is_within) or text == last:
            continue
        last, whole = text, loads(text)
        found = lookup(whole, inner)
        if is_one(found):
            continue
        for item in found if isinstance(found, list) else [found]:
            if isinstance(item, str | int) and any(is_near(as_text(item), value) for value in wanted):
                yield f"{clip(as_text(item), 60)!r} for {path}. If they are meant, add that to its values"
        beside = lookup(whole, parent) if found is ABSENT else None
        for name, value in beside.items() if isinstance(beside, dict) else ():
            if is_near(name, key) and is_one(value):
                yield f"the key {name!r} in place of {key!r}. If they are meant, spell the key alike"
