"""Searches the full text of a run's cases, outputs, transcripts and scores."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.core.limits import MB
from sevenlink.core.values import storable
from sevenlink.records.record import JSON_COLUMNS, Records, literal_pattern

QUOTES = "\"'`´ʼ‘’‚‛“”„‟«»‹›′″「」『』＂＇"

_IN_MEMORY = 32 * MB  # more text than this is searched from a temporary file
_SCHEMA = pa.schema([("position", pa.int64()), ("text", pa.string())])
_SEARCHED = {
    "cases": ("case_id", "group_id", "input", "expected", "metadata"),
    "observe": ("output", "stages", "error"),
    "transcript": ("messages",),
    "measure": ("code", "reason"),
}
_OUR_KEYS = r'"(retrieved|ranked|context|cut|doc_id|text|reasoning|role|content|tool_calls|tool_call_id|arguments)":'


def normalised(texts: Any) -> Any:
    """Normalise an Arrow array of texts for searching: lower case, with no accents, vowel marks or quotes."""
    for quote in "\"'`":
        texts = pc.replace_substring(texts, quote, "")
    beyond_ascii = pc.invert(pc.string_is_ascii(texts))
    others = pc.replace_substring_regex(texts.filter(beyond_ascii), f"[{QUOTES}]", "")
    others = pc.replace_substring_regex(pc.utf8_normalize(others, "NFKD"), r"[\p{Mn}\x{640}]", "")
    others = pc.utf8_lower(pc.utf8_upper(others))  # going through upper case normalises the Greek final sigma
    others = pc.replace_substring(others, "ß", "ss")
    return pc.replace_with_mask(pc.ascii_lower(texts), beyond_ascii, others)


def _as_shown(column: Any, name: str) -> Any:
    """Return an Arrow column of JSON as searchable text, with escaped quotes, backslashes and line breaks decoded.

    In the columns `stages` and `messages`, the keys that Sevenlink adds are removed too. A column whose `name` is not
    that of a JSON column is returned unchanged.
    """
    if name not in JSON_COLUMNS or column.null_count == len(column):
        return column
    if name in ("stages", "messages"):
        column = pc.replace_substring_regex(column, _OUR_KEYS, " ")
    if not pc.any(pc.match_substring(column, "\\")).as_py():
        return column
    column = pc.replace_substring_regex(pc.replace_substring(column, "\\\\", "\x01"), r"\\[nrt]", " ")
    return pc.replace_substring(pc.replace_substring(column, '\\"', '"'), "\x01", "\\")


class Search:
    """A full-text search over the cases, outputs, transcripts and scores of one run."""

    def __init__(self, records: Records) -> None:
        self._records, self._size = records, len(records["cases"])
        self._file: IO[bytes] | None = None

    def _batches(self) -> Iterator[Any]:
        slots = len(self._records["observe"]) if "observe" in self._records else 0
        for name, columns in _SEARCHED.items():
            start = 0
            for table in self._records[name].batches(*columns) if name in self._records else ():
                rows = np.arange(start, start + len(table))
                start += len(table)
                parts = [_as_shown(table[column].combine_chunks(), column) for column in columns]
                texts = pc.binary_join_element_wise(*parts, "\n", null_handling="replace")
                positions = rows if name == "cases" else rows % slots // (slots // self._size)
                yield pa.record_batch([positions, normalised(texts)], _SCHEMA)

    def preparing(self) -> Iterator[bool]:
        """Build the temporary file of normalised text that searches read, yielding True after each batch.

        The caller can do other work between batches. The generator stops early if another call has built the file.
        """
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        with pa.ipc.new_stream(file, _SCHEMA) as writer:
            for batch in self._batches():
                # A search may have built the file in the meantime.
                if self._file is not None:
                    return
                writer.write_batch(batch)
                yield True
        self._file = file

    def prepare(self) -> IO[bytes]:
        """Return the temporary file of normalised text that searches read, building it on the first call."""
        while self._file is None:
            all(self.preparing())
        return self._file

    def matches(self, query: str) -> NDArray[np.bool_]:
        """Return a boolean per case that says whether the case contains every word of the query.

        A word may match part of a longer one, anywhere in the case's fields, outputs, transcripts or scores' reasons.
        Letter case, accents and quotes are ignored. A query without words matches every case.
        """
        terms = set(normalised(pa.array([storable(query)]))[0].as_py().split())
        found = np.zeros((len(terms), self._size), bool)
        if terms:
            file = self.prepare()
            file.seek(0)
            for batch in pa.ipc.open_stream(file):
                for hits, term in zip(found, terms):
                    # A regular expression (RE2) is faster here than match_substring.
                    literal = literal_pattern(term)
                    hits[batch["position"].filter(pc.match_substring_regex(batch["text"], literal)).to_numpy()] = True
        return np.asarray(found.all(axis=0))
