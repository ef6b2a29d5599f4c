"""Extracts traits from the cases' text and JSON, and records which rows have each.

A trait is something that failed cases might share, such as a word in the input or a value in the metadata.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.analysis.scores import Indexes
from sevenlink.core.display import clip
from sevenlink.core.values import UNSPACED, as_text, dumps, loads, storable

Mask = NDArray[np.bool_]

CHARACTERS = 2000  # of each text that are read
_PHRASE_WORDS, _PHRASE_TEXTS, _VALUE, _DEPTH = 14, 200, 60, 3
_AT_ONCE = 50_000  # values, so that the work on them stays in the processor's cache
_BYTES_AT_ONCE = 1_000_000
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)

# Marks are listed, and not letters, since `\w` would split the words of scripts that have vowel signs.
_MARKS = (
    r"\s\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\xbf\u060c\u061b\u061f\u06d4\u0964\u0965\u2010-\u206f\u3000-\u303f"
    r"\uff01-\uff0f\uff1a-\uff20"
)
_WORD = re.compile(rf"[{UNSPACED}]|[^{_MARKS}{UNSPACED}]+(?:['’][^{_MARKS}{UNSPACED}]+)*")
_ASCII_MARKS = string.punctuation.replace("_", "")
_OPTIONAL_MARKS = str.maketrans("’", "'", "\u064b\u064c\u064d\u064e\u064f\u0650\u0651\u0652\u0640")


class Traits(NamedTuple):
    """Records which rows have which traits of one kind, such as the words in their inputs.

    Row `rows[i]` has the trait `names[codes[i]]`, and no such pair occurs twice.
    """

    kind: str  # such as `input`
    names: Any  # an Arrow array
    rows: Indexes
    codes: Indexes

    def counts(self, among: Mask) -> Indexes:
        """Return, for each trait, how many of the rows that `among` marks have it."""
        return np.bincount(self.codes[among.take(self.rows)], minlength=len(self.names))

    def having(self, code: int, size: int) -> Mask:
        found = np.zeros(size, bool)
        found[self.rows[self.codes == code]] = True
        return found


def plain_texts(column: Any) -> Any:
    """Return the first 2,000 characters of each JSON text in a column, with object keys and escapes blanked out."""
    texts = pc.utf8_slice_codeunits(column.fill_null(""), 0, CHARACTERS)
    if pc.any(pc.match_substring_regex(texts, r"^[\[{]")).as_py():
        texts = pc.replace_substring_regex(texts, r'([{,]) ?"[^"\\]*":', r"\1 ")
    if pc.any(pc.match_substring_regex(texts, r"\\")).as_py():
        texts = pc.replace_substring_regex(texts, r'\\(?:[\\nrtbf"]|u00[01].)', " ")
    return texts


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold().translate(_OPTIONAL_MARKS)


def _words(text: str) -> list[str]:
    return _WORD.findall(_folded(text))


def _portions(texts: Any) -> list[Any]:
    """Cut an Arrow array of texts into slices of about a megabyte, so that processing one needs little memory."""
    size = max(len(texts) * _BYTES_AT_ONCE // max(texts.nbytes, 1), 1)
    return [texts[start : start + size] for start in range(0, len(texts), size)]


def _traits(kind: str, rows: Indexes, encoded: Any, is_own: Any, parts_of: Callable[[Any], Any]) -> Traits:
    """Build the `Traits` of one kind from the Arrow dictionary array `encoded`. Its value i belongs to row `rows[i]`.

    `is_own` and `parts_of` are functions that take an array of distinct values. `is_own` marks the values that are
    already one trait, such as a single word. `parts_of` splits each of the other values into a list of traits.
    """
    distinct = encoded.dictionary
    whole = is_own(distinct).to_numpy(zero_copy_only=False)
    parts = pa.chunked_array(map(parts_of, _portions(distinct.filter(~whole))), pa.list_(distinct.type))
    named = pa.chunked_array([distinct.filter(whole), *pc.list_flatten(parts).chunks]).dictionary_encode()
    named = named.combine_chunks()
    sizes = np.concatenate([np.ones(whole.sum(), np.int32), pc.list_value_length(parts).fill_null(0)])
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)), named.indices)  # the whole values come first
    places = np.where(whole, np.cumsum(whole), whole.sum() + np.cumsum(~whole)) - 1
    lists, cuts = lists.take(places), [0, *rows.searchsorted(rows[_AT_ONCE::_AT_ONCE]), len(rows)]
    found = [_pairs(rows[start:end], lists.take(encoded.indices[start:end])) for start, end in pairwise(cuts)]
    return Traits(kind, named.dictionary, *map(np.concatenate, zip(*found)))


def _pairs(rows: Indexes, codes: Any) -> tuple[Indexes, Indexes]:
    """Expand a list of trait codes for each row into sorted, distinct (row, code) pairs, returned as two arrays.

    `codes[i]` is a list of codes that belongs to row `rows[i]`, and a row may have several lists.
    """
    pairs = rows[pc.list_parent_indices(codes).to_numpy()].astype(np.int64) << 32 | pc.list_flatten(codes).to_numpy()
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32)


def words_in(kind: str, texts: Any) -> Traits:
    """Return `Traits` that record which words each text contains. In a script without spaces, a character is a word.

    `texts` is an Arrow array with a text for each row, and `kind` names what they are, such as "input". Letter case is
    ignored.
    """
    return _traits(kind, *_pieces(texts), pc.ascii_is_alnum, _words_of_each)


def _pieces(texts: Any) -> tuple[Any, Any]:
    """Split texts at their spaces. Return the row of each piece, and the pieces in lower case as a dictionary array."""
    split = [pc.ascii_split_whitespace(pc.ascii_lower(some)) for some in _portions(texts)]
    pieces = pa.chunked_array(split, pa.list_(texts.type))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), pc.list_value_length(pieces).fill_null(0))
    return rows, pc.list_flatten(pieces).dictionary_encode().combine_chunks()


def _words_of_each(pieces: Any) -> Any:
    """Return a list of the words in each piece of text.

    Arrow handles a piece that is one word between punctuation marks. Only the other pieces go through slower Python.
    """
    trimmed = pc.ascii_trim(pieces, _ASCII_MARKS)
    is_mixed = pc.invert(pc.ascii_is_alnum(trimmed))
    spaced = pa.array([" ".join(_words(each)) or None for each in pieces.filter(is_mixed).to_pylist()], pieces.type)
    return pc.split_pattern(pc.replace_with_mask(trimmed, is_mixed, spaced), " ")


def values_in(kind: str, column: Any) -> Traits:
    """Return `Traits` that record which values each row of a JSON column holds, named `=VALUE` or `.PATH=VALUE`.

    `kind` names the column, such as "metadata". Each item of a list counts as a value. Nulls, and values nested more
    than three levels deep, are left out.
    """
    present = pc.not_equal(column.fill_null("null"), "null")
    values = pc.binary_replace_slice(column.filter(present), 0, 0, "=")

    def is_scalar(distinct: Any) -> Any:
        return pc.invert(pc.match_substring_regex(distinct, r"^=[\[{]"))

    def leaves(distinct: Any) -> Any:
        found = [list(_leaves(loads(text[1:]), "", _DEPTH)) for text in distinct.to_pylist()]
        return pa.array(found, pa.list_(distinct.type))

    return _traits(kind, pc.indices_nonzero(present).to_numpy(), values.dictionary_encode(), is_scalar, leaves)


def _leaves(value: Any, path: str, depth: int) -> Iterator[str]:
    if isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else ((None, each) for each in value)
        for key, each in inner if depth else ():
            yield from _leaves(each, path if key is None else f"{path}.{key}", depth - 1)
    elif value is not None:
        yield f"{storable(path)}={dumps(value)}"


def value_in_words(kind: str, name: str) -> str:
    path, value = re.split(r'=(?="|[^="]*$)', name, maxsplit=1)
    return f"{kind}{clip(path, _VALUE)} is {clip(value, _VALUE)}"


def lengths_of(lengths: Indexes) -> Traits:
    """Return `Traits` such as "over 200" and "under 50", which compare each row's length with a few quantiles."""
    marks = np.unique(np.quantile(lengths, _QUANTILES, method="lower")).tolist()
    beyond = {f"over {mark:,}": lengths > mark for mark in marks} | {
        f"under {mark:,}": lengths < mark for mark in marks
    }
    codes, rows = np.nonzero(list(beyond.values()))
    return Traits("length", pa.array(list(beyond)), rows, codes)


def emptiness(texts: Any) -> Traits:
    """Return `Traits` with the one trait "empty", which a text has if it holds only spaces, quotes and brackets."""
    rows = pc.indices_nonzero(pc.match_substring_regex(texts, r'^[\s"\[\]{}]+$')).to_numpy().astype(np.int64)
    return Traits("empty", pa.array(["empty"]), rows, np.zeros(len(rows), np.int64))


def listed(kind: str, names: Iterable[Iterable[str]]) -> Traits:
    """Build `Traits` of the given `kind`, such as "transcript", from a list of trait names for each row."""
    lists = pa.array([sorted(set(each)) for each in names], pa.list_(pa.string()))
    encoded = pc.list_flatten(lists).dictionary_encode()
    return Traits(kind, encoded.dictionary, pc.list_parent_indices(lists).to_numpy(), encoded.indices.to_numpy())


def evenly(positions: Indexes, most: int) -> Indexes:
    """Return an evenly spaced selection of at most `most` of the positions."""
    return positions if len(positions) <= most else positions[np.arange(most) * len(positions) // most]


def shared_phrase(texts: Any, rows: Indexes, words: list[str]) -> str:
    """Return the longest phrase that the texts of these rows share and that includes one of `words`.

    At most 200 of the texts are compared, and the phrase has at most 14 words, spelt as in the first text. If that text
    has none of `words`, the first of them is returned.
    """
    first, *others = dict.fromkeys(texts.take(evenly(rows, _PHRASE_TEXTS)).to_pylist())
    spans = list(_WORD.finditer(first))
    own, theirs = [_folded(each[0]) for each in spans], [f" {' '.join(_words(text))} " for text in others]

    def is_shared(start: int, end: int) -> bool:
        phrase = f" {' '.join(own[start:end])} "
        return start >= 0 and end <= len(own) and end - start <= _PHRASE_WORDS and all(phrase in t for t in theirs)

    def around(at: int) -> tuple[int, int]:
        start, end = at, at + 1
        while is_shared(start, end + 1) or is_shared(start - 1, end):
            start, end = (start, end + 1) if is_shared(start, end + 1) else (start - 1, end)
        return start, end

    runs = [around(own.index(word)) for word in words[:_PHRASE_WORDS] if word in own]
    if not runs:
        return words[0]
    start, end = max(sorted(runs), key=lambda run: run[1] - run[0])
    return clip(" ".join(first[spans[start].start() : spans[end - 1].end()].split()), 2 * _VALUE)


def excerpt(json_text: str | None, length: int = 160) -> str | None:
    """Return about the first `length` characters of a JSON value as one line, or None if it is absent or null.

    The text is cut between words, so that a secret in it stays whole and can still be found and masked.
    """
    if json_text is None or json_text == "null":  # as in an import that has only scores
        return None
    text = " ".join(storable(as_text(loads(json_text))[: 4 * length]).split())
    return text if len(text) <= length else re.sub(r"[!-~]{1,100}$", "", text[:length]).rstrip() + "..."
