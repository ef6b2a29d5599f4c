"""What goes with the cached calls: the moments before which they are stale, and the count of paid calls per month."""

import time
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.store.objects import Store, slug, stamp, stamped


def to_parquet(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_statistics=False)
    return bytes(sink.getvalue())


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
