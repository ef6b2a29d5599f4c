"""The case cache: finished calls in Parquet segments, and the count of paid calls per month."""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.calls.stage import Row
from sevenlink.core.secrets import MASK, any_known, holds_secret
from sevenlink.records.record import to_rows, to_table
from sevenlink.store.nodes import checksum
from sevenlink.store.objects import Store, slug, stamp, stamped
from sevenlink.usercode.tracing import Traces

_text, _int, _float = pa.string(), pa.int64(), pa.float64()
_TYPES = (_text, _float, pa.bool_(), _text, _int, _int, _text, _int, _float, _int, _text)
SEGMENT = pa.schema([("key", pa.binary(16)), *zip(Row._fields, _TYPES, strict=True)])


def to_parquet(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_statistics=False)
    return bytes(sink.getvalue())


def write_segment(store: Store, scope: str, run_id: str, rows: list[tuple[Any, ...]], traces: Traces) -> None:
    """`rows` are a case key followed by the fields of a Row."""
    if any_known() and not (rows := [row for row in rows if not _holds_secret(row)]):
        return
    about = {"traces": json.dumps(traces), "unmasked": "yes"}
    content = to_parquet(to_table(SEGMENT, rows).replace_schema_metadata(about))
    store.write(f"cache/calls/{scope[:32]}/{stamp()}-{run_id}.{checksum(content)}.parquet", content)


def _holds_secret(row: tuple[Any, ...]) -> bool:
    """Such an answer is not cached: masked, it could not be scored as it came."""
    return any(isinstance(value, str) and holds_secret(value) for value in row)


def read_segments(
    store: Store, scope: str, since: float, made_by: str | None, warn: Callable[[str], None], seen: set[str]
) -> Iterator[tuple[Traces, Iterator[tuple[Any, ...]]]]:
    """Newest first: those written since a moment and, if given, by one run. It skips, and adds to, `seen`."""
    folder = f"cache/calls/{scope[:32]}"
    for name in reversed(store.names(folder)):
        if stamped(name) < since or (made_by or "") not in name or name in seen:
            continue
        seen.add(name)
        try:
            content = store.read(f"{folder}/{name}")
        except FileNotFoundError:  # pruned since the listing
            continue
        if checksum(content) not in name:
            warn("Some cached calls were damaged, so they are made again where they are needed.")
            continue
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        yield json.loads(table.schema.metadata[b"traces"]), _lazy_rows(table)


def _lazy_rows(table: Any) -> Iterator[tuple[Any, ...]]:
    if b"unmasked" in table.schema.metadata:
        yield from to_rows(table)
    else:  # format 1 cached outputs, which have no score, with their secrets masked
        yield from (row for row in to_rows(table) if row[2] is not None or MASK not in (row[1] or ""))


def raise_floor(store: Store, scope: str, moment: float, run_id: str) -> None:
    """Note that earlier observations were declared stale, so that no later run falls back on them."""
    store.write(f"cache/floors/{scope[:32]}/{stamp(moment)}-{run_id}", b"")


def floor(store: Store, scope: str) -> float:
    return max(map(stamped, store.names(f"cache/floors/{scope[:32]}")), default=0.0)


def _month(suite: str) -> str:
    return f"usage/{slug(suite)}/{time.strftime('%Y-%m', time.gmtime())}"


def count_calls(store: Store, suite: str, run_id: str, calls: int) -> None:
    """The count is in the name, so that one listing sums up a month."""
    store.write(f"{_month(suite)}/{stamp()}-{run_id}.{calls}", b"")


def calls_this_month(store: Store, suite: str) -> int:
    counts = (name.rpartition(".")[2] for name in store.names(_month(suite)))
    return sum(int(count) for count in counts if count.isdecimal())
