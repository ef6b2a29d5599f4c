"""Finished calls in Parquet segments. Beside a run's segments lie the footprints that their answers rest on."""

import json
import os
import time
from collections.abc import Callable, Container, Iterator, Set
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.calls.stage import Row
from sevenlink.core.secrets import any_known, holds_secret
from sevenlink.errors import EvidenceError
from sevenlink.records.record import to_rows, to_table
from sevenlink.store.nodes import checksum
from sevenlink.store.objects import Store, slug, stamp, stamped

# What goes with the cached calls: the moments before which they are stale, and the count of paid calls per month.


def to_parquet(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_statistics=False)
    return bytes(sink.getvalue())


def declare_stale_before(store: Store, scope: str, moment: float, run_id: str) -> None:
    """Note that earlier observations were declared stale, so that no later run falls back on them."""
    store.write(f"cache/floors/{scope[:32]}/{stamp(moment)}-{run_id}", b"")


def stale_before(store: Store, scope: str) -> float:
    return max(map(stamped, store.names(f"cache/floors/{scope[:32]}")), default=0.0)


def _month(suite: str) -> str:
    return f"usage/{slug(suite)}/{time.strftime('%Y-%m', time.gmtime())}"


def count_calls(store: Store, suite: str, run_id: str, calls: int) -> None:
    """The count is in the name, so that one listing sums up a month."""
    store.write(f"{_month(suite)}/{stamp()}-{run_id}.{calls}", b"")


def calls_this_month(store: Store, suite: str) -> int:
    counts = (name.rpartition(".")[2] for name in store.names(_month(suite)))
    return sum(int(count) for count in counts if count.isdecimal())


_text, _int, _float = pa.string(), pa.int64(), pa.float64()
_TYPES = (_text, _float, pa.bool_(), _text, _int, _int, _float, _text, _text, _int, _float, _int, _text)
SEGMENT = pa.schema([("key", pa.binary(16)), *zip(Row._fields, _TYPES, strict=True)])
_DAMAGED = "Some cached calls were damaged, so they are made again where they are needed."
_ONLY_IF_USED = ("cost", "details")  # a segment leaves out these columns if they are empty


def key_starts(keys: Any) -> memoryview:
    """The first half of each of these joined keys, as a number: enough to tell quickly that one is not wanted."""
    return memoryview(keys).cast("B").cast("Q")[::2]


class Segment:
    def __init__(self, name: str, content: bytes) -> None:
        self.name, self._file = name, pq.ParquetFile(pa.BufferReader(content))
        self.size: int = self._file.metadata.num_rows

    @cached_property
    def footprint(self) -> str:
        """The name of the footprint that was written with it."""
        metadata: dict[bytes, bytes] = self._file.schema_arrow.metadata
        return metadata.get(b"footprint", b"").decode()

    def count_of(self, wanted: Set[int]) -> int:
        """How many of these `key_starts` it has."""
        chunks = self._file.read(["key"], use_threads=False)["key"].chunks
        buffers = (each.buffers()[1].slice(16 * each.offset, 16 * len(each)) for each in chunks if len(each))
        return sum(len(wanted & set(starts)) for starts in map(key_starts, buffers) if not wanted.isdisjoint(starts))

    def rows(self, only: Container[int] | None = None) -> Iterator[tuple[Any, ...]]:
        """A case key followed by the fields of a Row. `only` are `key_starts`."""
        table = self._file.read(use_threads=False)
        for name in _ONLY_IF_USED:
            if name not in table.column_names:
                table = table.add_column(SEGMENT.get_field_index(name), name, pa.nulls(len(table)))
        if only is not None:
            starts = key_starts(b"".join(table["key"].to_pylist()))
            table = table.take(pa.array([row for row, start in enumerate(starts) if start in only], pa.int64()))
        return to_rows(table)


class Segments:
    """Those of one stage."""

    def __init__(self, store: Store, scope: str, warn: Callable[[str], None]) -> None:
        self._store, self._folder, self._warn = store, f"cache/calls/{scope[:32]}", warn
        self._footprint_name, self._footprint = "", b""

    def write(self, run_id: str, rows: list[tuple[Any, ...]], footprint: dict[str, Any] | None) -> None:
        """`rows` are a case key followed by the fields of a Row. The footprint covers earlier rows too."""
        if footprint is not None and (content := json.dumps(footprint).encode()) != self._footprint:
            self._footprint_name = self._footprint_name or f"{stamp()}-{run_id}.{os.urandom(4).hex()}.json"
            self._store.write(f"{self._folder}/{self._footprint_name}", content)
            self._footprint = content
        if rows := [row for row in rows if not _holds_secret(row)] if any_known() else rows:
            table = to_table(SEGMENT, rows)
            table = table.drop_columns([name for name in _ONLY_IF_USED if table[name].null_count == len(table)])
            content = to_parquet(table.replace_schema_metadata({"footprint": self._footprint_name}))
            self._store.write(f"{self._folder}/{stamp()}-{run_id}.{checksum(content)}.parquet", content)

    def read(self, name: str) -> Segment | None:
        try:
            content = self._store.read(f"{self._folder}/{name}")
        except FileNotFoundError:  # pruned
            return None
        if checksum(content) not in name:
            self._warn(_DAMAGED)
            return None
        return Segment(name, content)

    def newest_first(self, since: float, made_by: str | None, seen: set[str]) -> Iterator[Segment]:
        """Those written since a moment and, if given, by one run. It skips, and adds to, `seen`."""
        for name in reversed(self._store.names(self._folder)):
            if name.endswith(".parquet") and stamped(name) >= since and (made_by or "") in name and name not in seen:
                seen.add(name)
                if segment := self.read(name):
                    yield segment

    def runs_newest_first(self) -> Iterator[tuple[str, list[str]]]:
        """Each run that made calls, with the names of its segments and footprints."""
        by_run: dict[str, list[str]] = {}
        for name in reversed(self._store.names(self._folder)):
            by_run.setdefault(name.partition(".")[0].partition("-")[2], []).append(name)
        return iter(by_run.items())

    def footprints(self, names: list[str]) -> list[dict[str, Any]]:
        """Those among these names. If one is damaged or gone, there are none."""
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
        """The segments among these names whose footprint is among them too."""
        segments = (self.read(name) for name in names if name.endswith(".parquet"))
        return (segment for segment in segments if segment and segment.footprint in names)


def _holds_secret(row: tuple[Any, ...]) -> bool:
    """Such an answer is not cached: masked, it could not be scored as it came."""
    return any(isinstance(value, str) and holds_secret(value) for value in row)
