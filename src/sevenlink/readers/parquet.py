"""Reads the rows of a user's Parquet file as JSON text, in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from sevenlink.core import limits
from sevenlink.errors import ConfigError
from sevenlink.readers import files

_BATCH_BYTES = 64 * limits.MB  # of a Parquet file, unpacked at a time


def parquet_rows(file: BinaryIO, name: str) -> Iterator[str]:
    """Yield each row of a Parquet file as JSON text. Raise ConfigError if the file is unreadable or over a limit.

    The limits are checked before the first row is yielded.
    """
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
                raise files.too_large(name, "a row", limits.CASE_BYTES)
            if unpacked > limits.UNPACKED_BYTES:
                raise files.too_large(name, "the unpacked table", limits.UNPACKED_BYTES)
        schema = source.schema_arrow
        if twice := [column for column, times in Counter(schema.names).items() if times > 1]:
            raise ConfigError("bad_table", f"{name}: two columns are named {twice[0]!r}. Rename one.")
        # A 32-bit 0.7 would be widened to 0.699999988, so it goes by way of its shortest text.
        steps = [pa.schema(_widened(each, floats) for each in schema) for floats in (pa.string(), pa.float64())]
        for batch in batches():
            widened = batch if steps[0] == schema else batch.cast(steps[0], safe=False).cast(steps[1])
            for row in widened.to_pylist(maps_as_pydicts="strict"):
                cells = {key: _decoded(cell) if type(cell) is bytes else cell for key, cell in row.items()}
                yield to_json(cells, bytes_mode="base64").decode()
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise ConfigError("bad_table", f"{name}: cannot be read as Parquet ({error}). Export it again.") from None


def _widened(field: Any, floats: Any) -> Any:
    """Return an Arrow field with 32-bit floats changed to the type `floats` and nanosecond times to microseconds.

    Fields within structs, maps and lists are changed too.
    """
    kind = field.type
    if pa.types.is_float32(kind):
        kind = floats
    elif pa.types.is_timestamp(kind) and kind.unit == "ns":  # as pandas writes, and a datetime cannot hold
        kind = pa.timestamp("us", kind.tz)
    elif pa.types.is_duration(kind) and kind.unit == "ns":
        kind = pa.duration("us")
    elif pa.types.is_struct(kind):
        kind = pa.struct([_widened(each, floats) for each in kind])
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, _widened(kind.item_field, floats))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        item = _widened(kind.value_field, floats)
        kind = kind if item == kind.value_field else pa.large_list(item)
    return field.with_type(kind)


def _decoded(cell: bytes) -> str | bytes:
    """Return a binary cell as text if it is valid UTF-8, and else unchanged. Some Parquet writers store text so."""
    try:
        return cell.decode()
    except UnicodeError:
        return cell


def _batch_size(group: Any, name: str) -> int:
    """Return how many rows of a Parquet row group can be unpacked at a time without using too much memory.

    It assumes that one value could be as large as its whole column, and raises ConfigError for a group over the limits.
    """
    columns = [group.column(at) for at in range(group.num_columns)]
    sizes = [column.total_uncompressed_size + 4 * column.num_values for column in columns]
    if sum(sizes) > 2 * limits.CASE_BYTES * max(group.num_rows, 1):
        raise files.too_large(name, "a row", limits.CASE_BYTES)
    is_tight = sum(sizes) > limits.PACKING_RATIO * sum(column.total_compressed_size for column in columns)
    if is_tight and sum(sizes) > limits.DOCUMENT_BYTES:
        raise files.too_large(name, f"a row group packed more than {limits.PACKING_RATIO} to 1", limits.DOCUMENT_BYTES)
    fitting = _BATCH_BYTES // max([*sizes, _BATCH_BYTES // 256])
    return int(max(fitting, 1 if is_tight else 8))
