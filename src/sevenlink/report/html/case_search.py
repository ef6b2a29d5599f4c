"""Finds words in all the text of a run's cases, whatever their letter case, accents and style of quotes."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.core.limits import MB
from sevenlink.core.values import storable
from sevenlink.records.record import Records

QUOTES = "\"'`´ʼ‘’‚‛“”„‟«»‹›′″「」『』＂＇"

_IN_MEMORY = 32 * MB  # more text than this is searched from a temporary file
_SCHEMA = pa.schema([("position", pa.int64()), ("text", pa.string())])
_SEARCHED = {
    "cases": ("case_id", "group_id", "input", "expected", "metadata"),
    "observe": ("output", "stages", "error"),
    "transcript": ("messages",),
    "measure": ("code", "reason"),
}
_JSON = {"input", "expected", "metadata", "output", "stages", "messages"}
_OUR_KEYS = r'"(retrieved|ranked|context|cut|doc_id|text|reasoning|role|content|tool_calls|tool_call_id|arguments)":'


def folded(texts: Any) -> Any:
    """An Arrow array of texts in lower case, without accents, vowel marks and quotes."""
    for quote in "\"'`":
        texts = pc.replace_substring(texts, quote, "")
    beyond_ascii = pc.invert(pc.string_is_ascii(texts))
    others = pc.replace_substring_regex(texts.filter(beyond_ascii), f"[{QUOTES}]", "")
    others = pc.replace_substring_regex(pc.utf8_normalize(others, "NFKD"), r"[\p{Mn}\x{640}]", "")
    others = pc.replace_substring(
        pc.utf8_lower(pc.utf8_upper(others)), "ß", "ss"
    )  # by way of capitals, for the final sigma
    return pc.replace_with_mask(pc.ascii_lower(texts), beyond_ascii, others)


def _as_shown(column: Any, name: str) -> Any:
    """JSON text without its escapes, and without the keys that are ours."""
    if name not in _JSON or column.null_count == len(column):
        return column
    if name in ("stages", "messages"):
        column = pc.replace_substring_regex(column, _OUR_KEYS, " ")
    if not pc.any(pc.match_substring(column, "\\")).as_py():
        return column
    column = pc.replace_substring_regex(pc.replace_substring(column, "\\\\", "\x01"), r"\\[nrt]", " ")
    return pc.replace_substring(pc.replace_substring(column, '\\"', '"'), "\x01", "\\")


class Search:
    def __init__(self, records: Records) -> None:
        self._records, self._size = records, len(records["cases"])
        self._file: IO[bytes] | None = None

    def _batches(self) -> Iterator[Any]:
        slots = len(self._records["observe"]) if "observe" in self._records else 0
        for name, columns in _SEARCHED.items():
            start = 0
            for table in self._records[name].batches(*columns) if name in self._records else ():
                rows = np.arange(start, start := start + len(table))
                parts = [_as_shown(table[column].combine_chunks(), column) for column in columns]
                texts = pc.binary_join_element_wise(*parts, "\n", null_handling="replace")
                positions = rows if name == "cases" else rows % slots // (slots // self._size)
                yield pa.record_batch([positions, folded(texts)], _SCHEMA)

    def preparing(self) -> Iterator[bool]:
        """Fold the text ahead of a search, a batch in each step."""
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        with pa.ipc.new_stream(file, _SCHEMA) as writer:
            for batch in self._batches():
                if self._file is not None:  # a search has done it meanwhile
                    return
                writer.write_batch(batch)
                yield True
        self._file = file

    def prepare(self) -> IO[bytes]:
        """Fold the text, which happens once."""
        while self._file is None:
            all(self.preparing())
        return self._file

    def matches(self, query: str) -> NDArray[np.bool_]:
        """Per case, whether each word of the query is somewhere in it."""
        terms = set(folded(pa.array([storable(query)]))[0].as_py().split())
        found = np.zeros((len(terms), self._size), bool)
        if terms:
            (file := self.prepare()).seek(0)
            for batch in pa.ipc.open_stream(file):
                for hits, term in zip(found, terms):
                    literal = "".join(f"\\x{{{ord(letter):x}}}" for letter in term)  # RE2 beats match_substring
                    hits[batch["position"].filter(pc.match_substring_regex(batch["text"], literal)).to_numpy()] = True
        return np.asarray(found.all(axis=0))
