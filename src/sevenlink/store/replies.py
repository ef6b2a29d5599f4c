"""Stores models' replies in the cache, in Parquet files that each hold a few seconds' worth of one run."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.calls.replay import StoredReply
from sevenlink.core.secrets import holds_secret
from sevenlink.records.record import to_rows, to_table
from sevenlink.store.nodes import checksum
from sevenlink.store.objects import Store, slug, stamp, stamped
from sevenlink.store.segments import to_parquet

FOLDER = "cache/replies"

_TYPES = (pa.binary(16), pa.binary(16), pa.int64(), *[pa.string()] * 6)
_SCHEMA = pa.schema(zip(StoredReply._fields, _TYPES, strict=True))
_FILE_ROWS = 1000


class Replies:
    """Reads and writes the replies that one suite's system, or its evaluators, were given."""

    def __init__(self, store: Store, suite: str, party: str, warn: Callable[[str], None]) -> None:
        self._store, self._folder, self._warn = store, f"{FOLDER}/{slug(suite)}/{party}", warn

    def write(self, run_id: str, replies: list[StoredReply]) -> None:
        """Store the replies that hold no secret. A masked reply would hide from evaluators that the model leaked it."""
        public = [each for each in replies if not any(map(holds_secret, (each.body, each.headers, each.said or "")))]
        for start in range(0, len(public), _FILE_ROWS):
            content = to_parquet(to_table(_SCHEMA, public[start : start + _FILE_ROWS]))
            self._store.write(f"{self._folder}/{stamp()}-{run_id}.{checksum(content)}.parquet", content)

    def names_since(self, moment: float) -> list[str]:
        """Return the names of the files that were written since `moment`, newest first."""
        return [name for name in reversed(self._store.names(self._folder)) if stamped(name) >= moment]

    def read(self, name: str, cases: Container[bytes]) -> Iterator[StoredReply]:
        """Yield one file's replies for these cases, newest first."""
        with suppress(FileNotFoundError):  # pruned
            content = self._store.read(f"{self._folder}/{name}")
            if checksum(content) not in name:
                self._warn("Some stored replies were damaged, so those model calls are made again.")
                return
            file = pq.ParquetFile(pa.BufferReader(content))
            wanted = [case in cases for case in file.read(["case"], use_threads=False)["case"].to_pylist()]
            if any(wanted):
                rows = to_rows(file.read(use_threads=False).filter(wanted))
                yield from map(StoredReply._make, reversed(list(rows)))
