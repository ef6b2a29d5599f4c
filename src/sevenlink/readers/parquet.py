"""Reads Parquet in bounded batches, because a file may unpack to far more than its size suggests."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from sevenlink.core import limits
from sevenlink.errors import ConfigError
from sevenlink.readers.files import too_large

_BATCH_BYTES = 64 * limits.MB


def json_rows(file: BinaryIO, name: str) -> Iterator[str]:
    """Yield each row of a Parquet file as JSON text. The size limits are checked before the first row is yielded."""
    try:
        source = pq.ParquetFile(file, buffer_size=limits.MB, pre_buffer=False)
        if source.metadata.num_rows > limits.PARQUET_ROWS:
            raise ConfigError("too_large", f"{name}: over the limit of {limits.PARQUET_ROWS:,} rows. Take a sample.")
        sizes = [_batch_size(source.metadata.row_group(group), name) for group in range(source.num_row_groups)]

        def batches() -> Iterator[Any]:
            for group, size in enumerate(sizes):
                yield from source.iter_batches(size, [group], use_threads=False)

        unpacked = 0
        for batch in batches():  # a value that many rows share is stored once, so the footer does not tell
            size = batch.get_total_buffer_size()
            unpacked += size
            if size > 2 * limits.CASE_BYTES * len(batch):
                raise too_large(name, "a row", limits.CASE_BYTES)
            if unpacked > limits.UNPACKED_BYTES:
                raise too_large(name, "the unpacked table", limits.UNPACKED_BYTES)
        for batch in batches():
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                yield to_json(row, bytes_mode="base64").decode()
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise ConfigError("bad_table", f"{name}: cannot be read as Parquet ({error}). Export it again.") from None


def _batch_size(group: Any, name: str) -> int:
    """Return how many rows of a row group to unpack at a time, given that one value could be as large as its column."""
    columns = [group.column(at) for at in range(group.num_columns)]
    sizes = [column.total_uncompressed_size + 4 * column.num_values for column in columns]
    if sum(sizes) > 2 * limits.CASE_BYTES * max(group.num_rows, 1):
        raise too_large(name, "a row", limits.CASE_BYTES)
    is_tight = sum(sizes) > limits.PACKING_RATIO * sum(column.total_compressed_size for column in columns)
    if is_tight and sum(sizes) > limits.DOCUMENT_BYTES:
        raise too_large(name, f"a row group packed more than {limits.PACKING_RATIO} to 1", limits.DOCUMENT_BYTES)
    fitting = _BATCH_BYTES // max([*sizes, _BATCH_BYTES // 256])
    return int(max(fitting, 1 if is_tight else 8))
