"""Converts plain values, such as a case's input or a setting, to and from text, and looks up their parts by path."""

import ast
import hashlib
import json
import os
import re
import threading
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, cast

from jiter import from_json


class _LazyPattern:
    def __init__(self, text: str, flags: int) -> None:
        self.pattern, self._flags = text, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(re.compile(self.pattern, self._flags), name))


def lazy_pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    """Return a regular expression that is compiled only when it is first used, which shortens start-up."""
    return cast("re.Pattern[str]", _LazyPattern(text, flags))


ABSENT: Any = object()
KEYS_MAY_HOLD_DOTS = ContextVar("keys_may_hold_dots", default=True)  # not so for scores of format 1

# Pass and fail in scores and labels. Most are TRUE and FALSE as spreadsheets in other languages save them.
_parsing = threading.RLock()

_VERDICT_PAIRS = (
    "pass/fail passed/failed true/false yes/no y/n "
    "wahr/falsch vrai/faux verdadero/falso verdadeiro/falso vero/falso waar/onwaar sant/falskt sand/falsk sann/usann "
    "tosi/epätosi prawda/fałsz pravda/nepravda igaz/hamis истина/ложь"
)
VERDICTS = {word: pair.startswith(f"{word}/") for pair in _VERDICT_PAIRS.split() for word in pair.split("/")}
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# Scripts without spaces between words (Thai, Lao, kana, Han) count each character as a token.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"

_SURROGATE = re.compile("[\ud800-\udfff]")
# A spreadsheet runs a cell that starts like this as a formula, or drops its leading apostrophe.
STARTS_LIKE_A_FORMULA = r"\s*[=+\-@＝＋－＠']"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
# `Remembered` caches at most this many results, and only for arguments shorter than this in total.
_ENTRIES, _CHARACTERS = 4096, 512


def _jsonable(value: Any) -> Any:
    import dataclasses
    from uuid import UUID

    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Enum | UUID | Decimal | time | timedelta | Path):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    raise TypeError(f"{type(value).__name__} is not a JSON value")


_in_order = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


def storable(text: str) -> str:
    """Return text that UTF-8 can encode, by replacing each lone surrogate with its JSON escape."""
    return text if text.isascii() else _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def json_encoder(encode_text: Callable[[str], str]) -> Any:
    """Return an encoder for `dumps`, which writes each string with `encode_text`.

    Cache keys and labels are digests of the JSON that it writes, so that format must never change.
    """
    # JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")) would build this anew for each value.
    return json.encoder.c_make_encoder(  # type: ignore[attr-defined]
        None, _jsonable, encode_text, None, ":", ",", False, False, False
    )


_ENCODER = json_encoder(json.encoder.encode_basestring)


def dumps(value: Any, encode: Any = _ENCODER) -> str:
    """Return a value as compact JSON that UTF-8 can encode. `encode` is an encoder from `json_encoder`."""
    text: str = encode.encoder(value) if type(value) is str else "".join(encode(value, 0))
    return text if text.isascii() else storable(text)


def loads(text: str) -> Any:
    """Parse JSON that `dumps` wrote. It skips the checks that users' JSON needs."""
    try:  # jiter needs bytes, and encoding other text than ASCII costs more than jiter saves
        return from_json(text.encode()) if text.isascii() else _decode(text)[0]
    except ValueError:  # jiter refuses a lone surrogate
        return _decode(text)[0]


def parse_python(source: str | bytes) -> ast.Module:
    """Parse Python source in one thread at a time, since Python 3.11 can raise SystemError if two threads overlap."""
    with _parsing:
        return ast.parse(source)


def is_switched_on(variable: str) -> bool:
    """Return whether an environment variable is set to anything but "0", "false" or nothing."""
    return os.environ.get(variable, "").lower() not in ("", "0", "false")


def whole_as_int(value: Any) -> Any:
    """Return a float such as 7.0 as the integer 7, and any other value unchanged. Spreadsheets add the ".0"."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def total_if_known(amounts: Sequence[Any]) -> Any:
    """Return the sum of amounts such as tokens, or None if there are none or any of them is None."""
    return None if not amounts or None in amounts else sum(amounts)


def as_text(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def as_name(value: Any) -> str:
    """Return an id or a class as trimmed text in Unicode's composed form, in which a spreadsheet's 7.0 is "7"."""
    text = as_text(whole_as_int(value)).strip()
    return text if text.isascii() else storable(unicodedata.normalize("NFC", text))


def digest(value: Any) -> str:
    """Return the SHA-256 of a JSON value. The order of an object's keys does not affect it."""
    return hashlib.sha256(_in_order(value).encode()).hexdigest()


def id_of_input(input_json: str) -> str:
    """Return a hash of a case's input, which is the case's id if its dataset or file of results gives it none."""
    return hashlib.blake2b(input_json.encode(), digest_size=8).hexdigest()


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """Return how many characters two texts, or how many items two lists, have in common at their start."""
    return next((at for at, pair in enumerate(zip(one, other)) if pair[0] != pair[1]), min(len(one), len(other)))


def lookup(value: Any, path: str | None) -> Any:
    """Return the part of a JSON `value` at a dotted path (`a.0.b` or `a[0].b`), or ABSENT if there is none.

    A key may itself contain dots, and a negative index counts from the end. An empty path or None gives `value` itself.
    """
    if not path:
        return value
    if isinstance(value, dict) and path in value:
        return value[path]
    return _at(value, path.replace("[", ".").replace("]", "").lstrip(".").split("."))


def first_key(path: str) -> str:
    """Return the key with which a path for `lookup` starts, such as "a" for `a[0].b`."""
    return path.replace("[", ".").partition(".")[0]


def texts_within(value: Any) -> Iterator[str]:
    """Yield the texts among the values of an object or list, at any depth, or the value itself if it is a text."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_within(each)


def _at(value: Any, parts: list[str]) -> Any:
    if not parts:
        return value
    if isinstance(value, list):
        is_index = parts[0].removeprefix("-").isdecimal() and -len(value) <= int(parts[0]) < len(value)
        return _at(value[int(parts[0])], parts[1:]) if is_index else ABSENT
    for length in range(1, len(parts) + 1) if isinstance(value, dict) else ():
        if length > 1 and not KEYS_MAY_HOLD_DOTS.get():
            break
        key = ".".join(parts[:length])
        found = _at(value[key], parts[length:]) if key in value else ABSENT
        if found is not ABSENT:
            return found
    return ABSENT


def seconds(age: str | float) -> float:
    """Convert an age such as `90s`, `30m`, `12h`, `7d`, `2w` or a plain number to seconds. `never` is infinity.

    Raise ValueError for anything else.
    """
    text = str(age).strip().lower()
    if text == "never":
        return float("inf")
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw]?)", text)
    if not found:
        raise ValueError(f"{age!r} is not an age; write it like 90s, 30m, 12h, 7d or never")
    return float(found[1]) * _SECONDS[found[2] or "s"]


def timespan(elapsed: float) -> str:
    """Format a number of seconds as a rounded duration, such as `90s`, `5m`, `36h` or `3d`.

    Minutes are used from 2 minutes up, hours from 2 hours up, and days from 2 days up.
    """
    unit = next((unit for unit in "dhm" if elapsed >= 2 * _SECONDS[unit]), "s")
    return f"{max(elapsed, 0) / _SECONDS[unit]:.0f}{unit}"


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def epoch_seconds(iso_time: str) -> float:
    """Convert an ISO 8601 time, which is UTC unless it says otherwise, to seconds since 1970, or raise ValueError."""
    moment = datetime.fromisoformat(iso_time)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Remembered(dict[tuple[str | None, ...], Any]):
    """A cache in which `remembered[a, b]` returns `function(a, b)`.

    It is meant for short texts that repeat from case to case, such as labels. Unlike `lru_cache`, it keeps no long
    text.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __missing__(self, arguments: tuple[str | None, ...]) -> Any:
        value = self._function(*arguments)
        if len(self) < _ENTRIES and sum(map(len, filter(None, arguments))) < _CHARACTERS:
            self[arguments] = value
        return value
