"""Searches a stored file for a text or a case id. A text matches whatever its letter case, spacing or escaping."""

import html
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sevenlink.core.values import storable
from sevenlink.records.schemas import DECLARED
from sevenlink.store.objects import Store

_LAYERS = 4  # how deeply escapes may be nested, such as JSON in a tool's reply, in a transcript, in a document
_BACKSLASHED = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|((?:\\x[0-9a-fA-F]{2})+)|\\(.)")
_TYPOGRAPHY = str.maketrans("‘’ʼ“”‐‑‒–—−", "'''\"\"------", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
_GAP = r"[ ()./-]{0,3}"  # between the digits of a telephone, card or account number
_FEWEST_DIGITS, _FEWEST_NATIONAL_DIGITS = 6, 7

_CASE_COLUMNS = {column for each in DECLARED.values() for column in each.ids} - {"group_id", "content"}
_CASE_KEYS = {*_CASE_COLUMNS, "outputs"}  # in JSON. A sample for labelling has the case of each of its `outputs`.


def folded(text: str) -> str:
    """Return a text with its Unicode form, letter case, spacing, quotes and dashes normalised, for matching.

    Invisible characters are dropped, and the dotted and dotless i of Turkish count as the same letter.
    """
    cased = unicodedata.normalize("NFKC", text).upper().casefold().replace("i\u0307", "i").translate(_TYPOGRAPHY)
    return " ".join(unicodedata.normalize("NFKC", cased).split())


def readings(text: str) -> Iterator[str]:
    """Yield the text, and each form that it takes when JSON, Python, HTML and URL escapes are undone in any order.

    Up to `_LAYERS` layers of escapes are undone.
    """
    yield text
    seen, layer = {text}, {text}
    for _ in range(_LAYERS):
        layer = {undo(each) for each in layer for undo in (_without_backslashes, html.unescape, unquote_plus)} - seen
        if not layer:
            return
        seen |= layer
        yield from layer


def _without_backslashes(text: str) -> str:
    parts = (part.replace('\\"', '"').replace("\\n", " ") for part in text.split("\\\\"))  # the common ones, quickly
    return "\\".join(_BACKSLASHED.sub(_unescaped, part) if "\\" in part else part for part in parts)


def _unescaped(escape: re.Match[str]) -> str:
    units, octets, character = escape.groups()
    if units:
        return bytes.fromhex(units.replace("\\u", "")).decode("utf-16-be", "replace")
    if not octets:
        return " " if character in "nrtf" else character
    raw = bytes.fromhex(octets.replace("\\x", ""))
    try:
        return raw.decode()
    except UnicodeDecodeError:  # Python escapes a text by its characters, and bytes one by one
        return raw.decode("latin-1")


def _number_pattern(text: str) -> re.Pattern[str] | None:
    """Return a pattern that finds the number in `text` however its digits are grouped, or None for under six digits.

    A telephone number is also found without its country code or its leading zero. Any letters in `text` must match too,
    and a match within a longer number or a digest does not count.
    """
    if sum(map(str.isdecimal, text)) < _FEWEST_DIGITS:
        return None
    bare = re.sub(r"[ ()./-]", "", text.replace("(0)", ""))
    forms = [bare]
    telephone = re.fullmatch(r"(\+|00?)(\d+)", bare)
    if telephone:
        codes = range(1 if telephone[1] == "0" else 4)  # a country code has up to three digits
        forms += [telephone[2][code:] for code in codes if len(telephone[2]) - code >= _FEWEST_NATIONAL_DIGITS]
    spaced = "|".join(_GAP.join(map(re.escape, form)) for form in forms)
    # Digits within a digest or after a decimal point are no such number, but a dialling prefix may stand before one.
    return re.compile(rf"(?<![\da-f])(?<!\d\.)(?:(?:\+|00)\d{{1,3}}|0)?(?:{spaced})(?![\da-f])")


class Sought:
    """The base class of the things that an erasure can search a store for: a `Text` or a `Case`."""

    def in_text(self, text: str) -> bool:
        raise NotImplementedError

    def in_column(self, name: str, values: Any) -> Any | None:
        """Return a mask of the matching values in a column of text, or None if this column cannot match."""
        raise NotImplementedError

    def rows(self, table: Any) -> Any:
        """Return a mask of the matching rows of an Arrow table or batch."""
        masks = (self._rows(name, column) for name, column in zip(table.schema.names, table.columns))
        return reduce(pc.or_, (mask for mask in masks if mask is not None), pa.repeat(False, len(table)))

    def _rows(self, name: str, column: Any) -> Any | None:
        if pa.types.is_list(column.type):
            if (inner := self._rows(name, pc.list_flatten(column))) is None:
                return None
            return pc.is_in(pa.array(range(len(column)), pa.int64()), pc.list_parent_indices(column).filter(inner))
        if pa.types.is_nested(column.type):
            column = pa.array([json.dumps(each, default=str) for each in column.to_pylist()], pa.string())
        mask = self.in_column(name, column) if column.type in (pa.string(), pa.large_string()) else None
        return None if mask is None else mask.fill_null(False)


class Text(Sought):
    """Searches for a piece of text in any column or document."""

    def __init__(self, text: str) -> None:
        self._text = folded(storable(text))
        self._number = _number_pattern(self._text)

    def in_text(self, text: str) -> bool:
        forms = map(folded, readings(text))
        return any(self._text in each or (self._number and self._number.search(each)) for each in forms)

    def in_column(self, name: str, values: Any) -> Any:
        return pc.is_in(values, pa.array(filter(self.in_text, values.drop_null().unique().to_pylist()), values.type))


class TextWithoutAccents(Text):
    """Searches for a piece of text whatever accents either side has."""

    def __init__(self, other: Text) -> None:
        self._text = _without_accents(other._text)

    def in_text(self, text: str) -> bool:
        return any(self._text in _without_accents(folded(each)) for each in readings(text))


def _without_accents(text: str) -> str:
    return text if text.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))


class Case(Sought):
    """Searches for a case id in the columns and JSON keys that name cases."""

    def __init__(self, case_id: str) -> None:
        self.id = storable(case_id)

    def in_text(self, text: str) -> bool:
        with suppress(ValueError, RecursionError):
            return self.id in _case_ids(json.loads(text), is_listed=False)
        return False

    def in_column(self, name: str, values: Any) -> Any | None:
        return pc.equal(values, self.id) if name in _CASE_COLUMNS else None


class SimilarCase(Sought):
    """Collects in `ids` the case ids that differ from one only in letter case, punctuation or leading zeros."""

    def __init__(self, case_id: str) -> None:
        self._bare, self.ids = _bare_id(storable(case_id)), set[str]()

    def in_text(self, text: str) -> bool:
        return False

    def in_column(self, name: str, values: Any) -> None:
        if name in _CASE_COLUMNS:
            self.ids.update([each for each in values.drop_null().unique().to_pylist() if _bare_id(each) == self._bare])


def _bare_id(case_id: str) -> list[str]:
    """Return the words and numbers of an id, so that `T-010`, `t10` and `T10.0` all give `["t", "10"]`."""
    words = re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", folded(case_id).removesuffix(".0"))
    return [each.lstrip("0") for each in re.findall(r"\d+|[^\W\d_]+", words)]


def _case_ids(value: Any, *, is_listed: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _case_ids(each, is_listed=is_listed or key in _CASE_KEYS)
    elif isinstance(value, list):
        for each in value:
            yield from _case_ids(each, is_listed=is_listed)
    elif is_listed and isinstance(value, str):
        yield value


class Searched(NamedTuple):
    """The result of searching one stored file."""

    matches: bool = False
    is_readable: bool = True
    makers: frozenset[str] = frozenset()  # the runs that made the matching rows
    calls_of: frozenset[str] = frozenset()  # for cached calls, which name no case: the runs that made any of them


def search(store: Store, path: str, sought: Sought) -> Searched:
    try:
        file = store.fetch(path)
    except FileNotFoundError:  # removed since the listing
        return Searched()
    with file:
        is_parquet = file.read(4) == b"PAR1" or path.endswith(".parquet")
        file.seek(0)
        if not is_parquet:
            return Searched(sought.in_text(file.read().decode(errors="replace")))
        try:
            return _search_parquet(pq.ParquetFile(file), sought)
        except (pa.ArrowException, OSError, ValueError):
            return Searched(is_readable=False)


def _search_parquet(parquet: Any, sought: Sought) -> Searched:
    names, makers, calls_of = parquet.schema_arrow.names, set[str](), set[str]()
    notes = (each.decode(errors="replace") for each in (parquet.schema_arrow.metadata or {}).values())
    # The column name of a case attribute can hold values from the cases.
    matches = any(map(sought.in_text, [*notes, *(name for name in names if " " in name)]))
    for group in range(parquet.num_row_groups):
        table = parquet.read_row_group(group, use_threads=False).combine_chunks()
        found = table.filter(sought.rows(table))
        matches = matches or len(found) > 0
        if "run_id" in names:
            makers.update(found["run_id"].drop_null().unique().to_pylist())
            if "key" in names:
                calls_of.update(table["run_id"].drop_null().unique().to_pylist())
    return Searched(matches, True, frozenset(makers), frozenset(calls_of))
