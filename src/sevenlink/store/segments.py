"""The per-case cache: finished calls and the replies of models, stored in Parquet files called segments.

Beside a run's segments lie its footprints, which list what the answers depend on, such as the project's files. The
cache also holds the times before which cached calls are stale.
"""

import json
import os
from collections.abc import Callable, Container, Iterator, Set
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.calls.replay import StoredReply
from sevenlink.calls.stage import Row
from sevenlink.core.secrets import holds_secret
from sevenlink.errors import EvidenceError
from sevenlink.records.record import rows_with_secrets, to_rows, to_table
from sevenlink.store.nodes import checksum
from sevenlink.store.objects import Store, slug, stamp, stamped

REPLIES = "cache/replies"

_REPLY_TYPES = (pa.binary(16), pa.binary(16), pa.int64(), *[pa.string()] * 6)
_REPLY_SCHEMA = pa.schema(zip(StoredReply._fields, _REPLY_TYPES, strict=True))
_REPLIES_IN_A_FILE = 1000

_LONG = 1000  # bytes

_text, _int, _float = pa.string(), pa.int64(), pa.float64()
_TYPES = (_text, _float, pa.bool_(), _text, _int, _int, _float, _text, _text, _int, _float, _int, _text, _text)
SEGMENT = pa.schema([("key", pa.binary(16)), *zip(Row._fields, _TYPES, strict=True)])
_DAMAGED = "Some cached calls were damaged, so they are made again where they are needed."
_DAMAGED_REPLIES = "Some stored replies were damaged, so those model calls are made again."
_ONLY_IF_USED = ("cost", "details", "model_calls")  # a segment leaves out these columns if they are empty


def to_parquet(table: Any) -> bytes:
    """Return a table as the bytes of a compressed Parquet file.

    The column `key` and columns of long texts get no dictionary encoding, because their values seldom repeat.
    """
    sink = pa.BufferOutputStream()
    short = [name for name in table.column_names if name != "key" and table[name].nbytes < _LONG * len(table)]
    pq.write_table(table, sink, compression="zstd", write_statistics=False, use_dictionary=short)
    return bytes(sink.getvalue())


def _write_table(store: Store, folder: str, run_id: str, table: Any) -> None:
    """Store a table in a new Parquet file, which is named by the time, the run and a checksum of its content."""
    content = to_parquet(table)
    store.write(f"{folder}/{stamp()}-{run_id}.{checksum(content)}.parquet", content)


def _read_intact(store: Store, folder: str, name: str, on_damage: Callable[[], None]) -> bytes | None:
    """Return the bytes of a file that `_write_table` stored, or None if the file was pruned or is damaged.

    `on_damage` is called if the content does not match the checksum in the file's name.
    """
    try:
        content = store.read(f"{folder}/{name}")
    except FileNotFoundError:
        return None
    if checksum(content) not in name:
        on_damage()
        return None
    return content


def declare_stale_before(store: Store, scope: str, moment: float, run_id: str) -> None:
    """Record that the cached calls under the cache key `scope` are stale if they were made before `moment`.

    No later run reuses them. `run_id` is the run that declares this.
    """
    store.write(f"cache/floors/{scope[:32]}/{stamp(moment)}-{run_id}", b"")


def stale_before(store: Store, scope: str) -> float:
    return max(map(stamped, store.names(f"cache/floors/{scope[:32]}")), default=0.0)


def key_starts(keys: Any) -> memoryview:
    """Return the first 8 bytes of each 16-byte key in the buffer `keys`, as integers.

    These short forms serve to rule out unwanted cache keys quickly.
    """
    return memoryview(keys).cast("B").cast("Q")[::2]


class Segment:
    """One Parquet file of cached calls."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name, self._file = name, pq.ParquetFile(pa.BufferReader(content))
        self.size: int = self._file.metadata.num_rows

    @cached_property
    def footprint(self) -> str:
        """Return the name of the file that lists what these cached calls depend on, such as source files, or ""."""
        metadata: dict[bytes, bytes] = self._file.schema_arrow.metadata
        return metadata.get(b"footprint", b"").decode()

    def count_of(self, wanted: Set[int]) -> int:
        """Return how many of the `wanted` calls this segment holds.

        Each call is given as the first 8 bytes of its cache key, in the form that `key_starts` returns.
        """
        chunks = self._file.read(["key"], use_threads=False)["key"].chunks
        buffers = (each.buffers()[1].slice(16 * each.offset, 16 * len(each)) for each in chunks if len(each))
        return sum(len(wanted & set(starts)) for starts in map(key_starts, buffers) if not wanted.isdisjoint(starts))

    def rows(self, only: Container[int] | None = None) -> Iterator[tuple[Any, ...]]:
        """Return the cached calls, each as a case key followed by the fields of a `Row`.

        If `only` is given, just the calls whose `key_starts` are in it are returned.
        """
        table = self._file.read(use_threads=False)
        for name in _ONLY_IF_USED:
            if name not in table.column_names:
                table = table.add_column(SEGMENT.get_field_index(name), name, pa.nulls(len(table)))
        if only is not None:
            starts = key_starts(b"".join(table["key"].to_pylist()))
            table = table.take(pa.array([row for row, start in enumerate(starts) if start in only], pa.int64()))
        return to_rows(table)


class Segments:
    """Reads and writes the cached calls of one stage of a system or evaluator."""

    def __init__(self, store: Store, scope: str, warn: Callable[[str], None]) -> None:
        self._store, self._folder, self._warn = store, f"cache/calls/{scope[:32]}", warn
        self._footprint_name, self._footprint = "", b""

    def write(self, run_id: str, rows: list[tuple[Any, ...]], footprint: dict[str, Any] | None) -> None:
        """Store a new file of cached calls from `rows`, each a case key followed by the fields of a `Row`.

        Rows that hold a secret are left out. `footprint` lists what the calls depend on, such as source files.

        All files that one `Segments` object writes share one footprint file. A `footprint` that is not None overwrites
        that file, so it must also list what the rows of earlier `write` calls depend on.
        """
        if footprint is not None and (content := json.dumps(footprint).encode()) != self._footprint:
            self._footprint_name = self._footprint_name or f"{stamp()}-{run_id}.{os.urandom(4).hex()}.json"
            self._store.write(f"{self._folder}/{self._footprint_name}", content)
            self._footprint = content
        table = to_table(SEGMENT, rows)
        # An answer that holds a secret is not cached, since masking it could change its score.
        if secret := {row for column in table.columns for row in rows_with_secrets(column)}:
            table = to_table(SEGMENT, [row for at, row in enumerate(rows) if at not in secret])
        if len(table):
            table = table.drop_columns([name for name in _ONLY_IF_USED if table[name].null_count == len(table)])
            table = table.replace_schema_metadata({"footprint": self._footprint_name})
            _write_table(self._store, self._folder, run_id, table)

    def read(self, name: str) -> Segment | None:
        content = _read_intact(self._store, self._folder, name, lambda: self._warn(_DAMAGED))
        return None if content is None else Segment(name, content)

    def newest_first(self, since: float, made_by: str | None, seen: set[str]) -> Iterator[Segment]:
        """Yield the segments written since a time, newest first, and only those of the run `made_by` if it is given.

        Segments named in `seen` are skipped, and the others are added to it.
        """
        for name in reversed(self._store.names(self._folder)):
            if name.endswith(".parquet") and stamped(name) >= since and (made_by or "") in name and name not in seen:
                seen.add(name)
                if segment := self.read(name):
                    yield segment

    def runs_newest_first(self) -> Iterator[tuple[str, list[str]]]:
        """Return each run that has cached calls here, newest first, with the names of the files that it wrote."""
        by_run: dict[str, list[str]] = {}
        for name in reversed(self._store.names(self._folder)):
            by_run.setdefault(name.partition(".")[0].partition("-")[2], []).append(name)
        return iter(by_run.items())

    def footprints(self, names: list[str]) -> list[dict[str, Any]]:
        """Return the parsed footprints, which are the JSON files among the file names `names`.

        A footprint lists what a run's cached calls depend on, such as source files. The result is empty if any of the
        footprints is damaged or gone.
        """
        try:
            return [self._store.read_json(f"{self._folder}/{name}") for name in names if name.endswith(".json")]
        except FileNotFoundError:
            return []
        except EvidenceError as error:
            if error.reason != "damaged":
                raise
            self._warn(_DAMAGED)
            return []

    def with_footprint(self, names: list[str]) -> Iterator[Segment]:
        """Yield the files of cached calls (segments) among `names` whose footprint file is in `names` too.

        A footprint lists what the calls depend on. Damaged or pruned segments are skipped.
        """
        segments = (self.read(name) for name in names if name.endswith(".parquet"))
        return (segment for segment in segments if segment and segment.footprint in names)


class Replies:
    """Reads and writes the stored replies of models to the calls that a suite's system or evaluators made."""

    def __init__(self, store: Store, suite: str, party: str, warn: Callable[[str], None]) -> None:
        self._store, self._folder, self._warn = store, f"{REPLIES}/{slug(suite)}/{party}", warn

    def write(self, run_id: str, replies: list[StoredReply]) -> None:
        """Store a run's replies from models, except those that hold a secret.

        Such a reply is not stored masked either, because replaying it would hide from evaluators that the model leaked
        the secret.
        """
        public = [each for each in replies if not any(map(holds_secret, (each.body, each.headers, each.said or "")))]
        for start in range(0, len(public), _REPLIES_IN_A_FILE):
            table = to_table(_REPLY_SCHEMA, public[start : start + _REPLIES_IN_A_FILE])
            _write_table(self._store, self._folder, run_id, table)

    def names_since(self, moment: float) -> list[str]:
        """Return the names of the files that were written since `moment`, newest first."""
        return [name for name in reversed(self._store.names(self._folder)) if stamped(name) >= moment]

    def read(self, name: str, cases: Container[bytes]) -> Iterator[StoredReply]:
        """Yield the stored replies in the file `name` that belong to these cases, newest first.

        A damaged file yields nothing and gives a warning, and a pruned file yields nothing.
        """
        content = _read_intact(self._store, self._folder, name, lambda: self._warn(_DAMAGED_REPLIES))
        if content is None:
            return
        file = pq.ParquetFile(pa.BufferReader(content))
        wanted = [case in cases for case in file.read(["case"], use_threads=False)["case"].to_pylist()]
        if any(wanted):
            rows = to_rows(file.read(use_threads=False).filter(wanted))
            yield from map(StoredReply._make, reversed(list(rows)))
