"""Reads and writes Parquet records, and the columns that are derived from them. Writing masks any secrets."""

import hashlib
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.core.limits import MB
from sevenlink.core.secrets import any_known, holds_secret, masked, may_hold_secret
from sevenlink.core.values import loads
from sevenlink.records.schemas import DECLARED, SCHEMAS

_GROUP_ROWS, _GROUP_BYTES = 20_000, 8 * MB  # the limits of a Parquet row group
_ROWS_AT_ONCE = 1000  # rows converted to Python values at a time, since many readers want only the first few
_ROWS_TURNED = 128  # rows turned into columns at a time, so that they stay in the processor's cache

MARK = "masked"  # the column, in a record that has it, that is true where a secret was masked
ATTRIBUTE_PREFIX = "fact:"  # starts the name of a column that holds a `CaseAttribute`

Row = dict[str, Any]

# The columns of records that hold JSON text.
JSON_COLUMNS = ("input", "expected", "metadata", "recorded", "output", "stages", "messages")

# The cases are the user's own, and are sent as they are. The others derive from records that are masked already.
_AS_GIVEN = ("cases", "labels", "diagnose", "patterns", "decide", "recommend")

# The columns that may hold long texts. Their lengths count towards the size of a row group.
_WIDE = {"input", "expected", "metadata", "recorded", "output", "stages", "reason", "messages"}
# Parquet's dictionary encoding would only copy the values of these columns, when they are written and at each read.
_SELDOM_REPEATED = {"output", "stages", "messages"}


def masked_table(name: str, table: Any) -> Any:
    """Return `table`, an Arrow table of the record type `name`, with known secrets masked in its content columns.

    If the table has a `masked` column, the changed rows are flagged in it. The same table object is returned if it
    holds no secret, or if its type is one that is never masked, such as `cases` and `labels`.
    """
    marked = set[int]()
    for column in _to_mask(name):
        if rows := rows_with_secrets(table[column]):
            texts = table[column].to_pylist()
            for row in rows:
                texts[row] = masked(texts[row])
            table = _with_column(table, column, texts)
            marked.update(rows)
    if marked and MARK in table.column_names:
        table = _with_column(table, MARK, [row in marked or None for row in range(len(table))])
    return table


def _to_mask(name: str) -> Sequence[str]:
    return tuple(DECLARED[name].content) if any_known() and name not in _AS_GIVEN else ()


def needs_masking(name: str, record: "Record") -> bool:
    """Return whether a record of the type `name` holds a secret that would be masked if it were written now."""
    batches = record.batches(*columns) if (columns := _to_mask(name)) else ()
    return any(rows_with_secrets(column) for batch in batches for column in batch.columns)


def rows_with_secrets(column: Any) -> list[int]:
    """Return the numbers of the rows in which an Arrow string column holds a known secret, such as an API key.

    The column's raw bytes are searched first, which quickly rules out most columns.
    """
    if not any_known() or column.type != pa.string():
        return []
    buffers = (chunk.buffers()[2] for chunk in column.chunks)
    if not any(may_hold_secret(each.to_pybytes()) for each in buffers if each):
        return []
    return [row for row, text in enumerate(column.to_pylist()) if text and holds_secret(text)]


def _with_column(table: Any, name: str, values: list[Any]) -> Any:
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values, table[name].type))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which a full disk refuses
        file.close()


class Record:
    """A handle on a table in Parquet format, which is kept in a private temporary file and not in memory.

    `name` is the record's type, a key of `SCHEMAS`. If it is given, a file of an earlier version is read with nulls in
    the columns that were added since.
    """

    def __init__(self, file: IO[bytes], name: str | None = None) -> None:
        self._file, self._schema = file, SCHEMAS.get(name or "")
        self.unmasked: Record | None = None  # where secrets were masked just now: the rows as they came, never stored
        weakref.finalize(self, _discard, file)
        self.sha256 = hashlib.file_digest(self.open(), "sha256").hexdigest()  # type: ignore[call-overload]

    @classmethod
    def write(cls, name: str, rows: Iterable[Sequence[Any]]) -> "Record":
        """Return a new record of the type `name`, from rows whose values are in the order of its columns.

        Columns that the rows lack at the end are null. Secrets are masked in every column that can hold text from a
        call.
        """
        with RecordWriter(name) as writer:
            writer.add(rows)
            return writer.finish()

    @classmethod
    def of(cls, name: str, rows: Iterable[Mapping[str, Any]]) -> "Record":
        """Return a new record of the type `name`, from rows that are dictionaries by column name.

        A column that a row lacks is null, and secrets are masked as in `write`.
        """
        columns = SCHEMAS[name].names
        return cls.write(name, ([row.get(column) for column in columns] for row in rows))

    def open(self) -> IO[bytes]:
        """Return the Parquet file, rewound to its start. The file stays open for as long as this record lives."""
        self._file.seek(0)
        return self._file

    def read(self) -> bytes:
        return self.open().read()

    def _parquet(self) -> Any:
        return pq.ParquetFile(self._file, pre_buffer=False)

    def _read(self, parquet: Any, groups: Sequence[int], columns: Sequence[str]) -> Any:
        table = parquet.read_row_groups(groups, list(columns) or None, use_threads=False)
        if self._schema is None:
            return table
        wanted = columns or self._schema.names
        if table.num_columns == len(wanted):
            return table
        size = sum(parquet.metadata.row_group(group).num_rows for group in groups)
        added = {
            field.name: pa.nulls(size, field.type) for field in self._schema if field.name not in table.schema.names
        }
        return pa.table({name: added[name] if name in added else table[name] for name in wanted})

    def stored_columns(self) -> list[str]:
        return list(self._parquet().schema_arrow.names)

    def __len__(self) -> int:
        return int(self._parquet().metadata.num_rows)

    def table(self, *columns: str) -> Any:
        parquet = self._parquet()
        return self._read(parquet, range(parquet.num_row_groups), columns)

    def part(self, start: int, length: int, *columns: str) -> Any:
        """Return an Arrow table of `length` rows from row `start`, with the named columns, or all if none is named.

        Only the Parquet row groups that hold those rows are read.
        """
        parquet, groups, skip, at = self._parquet(), [], start, 0
        for group in range(parquet.num_row_groups):
            size = parquet.metadata.row_group(group).num_rows
            if at + size <= start:
                skip -= size
            elif at < start + length:
                groups.append(group)
            at += size
        return self._read(parquet, groups, columns).slice(skip, length)

    def dicts(self) -> list[dict[str, Any]]:
        return list(self.table().to_pylist())

    def batches(self, *columns: str) -> Iterator[Any]:
        parquet = self._parquet()
        for group in range(parquet.num_row_groups):
            yield self._read(parquet, [group], columns)

    def rows(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        for batch in self.batches(*columns):
            for some in batch.select(columns).to_batches(_ROWS_AT_ONCE):
                yield from to_rows(some)


Records = Mapping[str, Record]

_derived: weakref.WeakKeyDictionary[Record, dict[str, Any]] = weakref.WeakKeyDictionary()


class CaseAttribute(NamedTuple):
    """Defines a value that is derived from each case but reveals none of its content, such as the case's slice.

    The analysis reads a case's input, expected value and metadata only through such attributes. A redacted copy of the
    cases stores the values as extra columns, so the results can be recomputed when the content is withheld.
    """

    name: str  # says all that `derive` depends on, besides the cases
    derive: Callable[[Record], Any]  # an Arrow array, with a value for each case
    is_id: bool = False  # an id or a digest, for which a redacted copy has a stand-in
    records: tuple[str, ...] = ("cases", "all_cases")  # the records whose rows have this attribute

    @property
    def column(self) -> str:
        return ATTRIBUTE_PREFIX + self.name

    def of(self, cases: Record) -> Any:
        """Return an Arrow array with the attribute's value for each row of the record.

        The values are read from the record's own column if it is a redacted copy, and are otherwise computed. Either
        way they are cached for that record.
        """
        known = _derived.setdefault(cases, {})
        if self.name not in known:
            is_stored = self.column in cases.stored_columns()
            known[self.name] = cases.table(self.column)[0].combine_chunks() if is_stored else self.derive(cases)
        return known[self.name]


class RecordWriter:
    """Writes a record from rows that arrive in several batches. The file is the same however the rows are divided."""

    def __init__(self, name: str) -> None:
        self._name, self._schema = name, SCHEMAS[name]
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._writer = _parquet_writer(self._file, name)
        self._wide = [i for i, column in enumerate(self._schema.names) if column in _WIDE]
        self._group: list[Sequence[Any]] = []
        self._group_bytes, self._has_secrets = 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def add(self, rows: Iterable[Sequence[Any]]) -> None:
        group, size, wide = self._group, self._group_bytes, self._wide
        for row in rows:
            if not group:
                wide = [i for i in wide if i < len(row)]
            group.append(row)
            for i in wide:
                if row[i]:
                    size += len(row[i])
            if len(group) == _GROUP_ROWS or size > _GROUP_BYTES:
                self._write_group()
                size = 0
        self._group_bytes, self._wide = size, wide

    def _write_group(self) -> None:
        table = to_table(self._schema, self._group)
        self._has_secrets = self._has_secrets or masked_table(self._name, table) is not table
        self._writer.write_table(table)
        self._group.clear()

    def finish(self) -> Record:
        """Close the file and return the record, with any secrets masked.

        If there were secrets, the result's `unmasked` attribute holds the original rows, which are never stored.
        """
        if self._group:
            self._write_group()
        self._writer.close()
        original = Record(self._file)
        if not self._has_secrets:
            return original
        record = Record(_written(self._name, (masked_table(self._name, table) for table in original.batches())))
        record.unmasked = original
        return record


def _parquet_writer(file: IO[bytes], name: str) -> Any:
    schema = SCHEMAS[name]
    encoded = _SELDOM_REPEATED.isdisjoint(schema.names) or sorted(set(schema.names) - _SELDOM_REPEATED)
    return pq.ParquetWriter(file, schema, compression="zstd", write_statistics=False, use_dictionary=encoded)


def _written(name: str, tables: Iterable[Any]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with _parquet_writer(file, name) as writer:
        for table in tables:
            writer.write_table(table)
    return file


def literal_pattern(text: str) -> str:
    """Return a regular expression for Arrow (RE2) that matches exactly this text."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def has_word(cases: Record, word: str) -> bool:
    """Return whether the cases hold a whole word in any letter case. One with digits counts only in expected values."""
    import pyarrow.compute as pc

    columns = ("input", "expected", "metadata") if word.isalpha() else ("expected",)
    pattern = rf"(^|[^a-z0-9]|\\[nrt]){literal_pattern(word)}($|[^a-z0-9])"
    texts = (column for batch in cases.batches(*columns) for column in batch.columns)
    return any(pc.any(pc.match_substring_regex(each, pattern, ignore_case=True)).as_py() for each in texts)


def masked_rows(observed: Record) -> int:
    """Count the rows of an observe or transcript record whose `masked` column says that a secret was masked."""
    marks = observed.table(MARK)
    return len(marks) - int(marks[MARK].null_count)


def present(**records: Record | None) -> dict[str, Record]:
    """Return the given records by name, leaving out those that are None."""
    return {name: record for name, record in records.items() if record is not None}


def replicates_in(records: Mapping[str, Record]) -> int:
    """Return how many outputs a run's records have for each case."""
    return len(records["observe"]) // len(records["cases"])


def to_table(schema: Any, rows: Sequence[Sequence[Any]]) -> Any:
    columns: list[list[Any]] = [[] for _ in rows[0]] if rows else []
    for start in range(0, len(rows), _ROWS_TURNED):
        for column, values in zip(columns, zip(*rows[start : start + _ROWS_TURNED])):
            column += values
    given = [pa.array(column, field.type) for column, field in zip(columns, schema)]
    return pa.table(given + [pa.nulls(len(rows), kind) for kind in schema.types[len(given) :]], schema=schema)


def to_rows(table: Any) -> Iterator[tuple[Any, ...]]:
    return zip(
        *([None] * len(column) if column.null_count == len(column) else column.to_pylist() for column in table.columns)
    )


def decoded_rows(table: Any) -> Iterator[Row]:
    """Yield the rows of an Arrow table or batch as dicts, with the columns that hold JSON text parsed."""
    for row in table.to_pylist():
        yield row | {name: loads(row[name]) for name in JSON_COLUMNS if row.get(name) is not None}


def take(
    record: Record, rows: Sequence[int], columns: Sequence[str], reshape: Callable[[Row], Row] = dict
) -> list[Row]:
    """Return these `columns` of a record's rows at the positions `rows`, in that order, with their JSON decoded.

    Each row is passed through `reshape`. Only the Parquet row groups that hold the rows are read, one at a time.
    """
    wanted, found, start = sorted(set(rows)), list[Row](), 0
    parquet = pq.ParquetFile(record.open(), pre_buffer=False)
    for group in range(parquet.num_row_groups):
        end = start + parquet.metadata.row_group(group).num_rows
        if here := [row - start for row in wanted[len(found) : bisect_left(wanted, end)]]:
            found += map(
                reshape, decoded_rows(parquet.read_row_group(group, list(columns), use_threads=False).take(here))
            )
        start = end
    return [found[bisect_left(wanted, row)] for row in rows]
