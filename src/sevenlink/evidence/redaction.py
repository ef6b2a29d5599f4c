"""Makes redacted tables from records. Any column that is not declared to be open is withheld."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from sevenlink.records.facts import CaseAttribute
from sevenlink.records.record import Record, Records
from sevenlink.records.schemas import DECLARED, SCHEMAS

_PART_ROWS = 100_000


def redacted_tables(records: Records, facts: Iterable[CaseAttribute], salt: str) -> Iterator[tuple[str, Iterator[Any]]]:
    """Yield the name and the redacted table of each record that holds content.

    A redacted table has the same rows, with nulls for content, stand-ins for ids, and a column for each case attribute
    in `facts`. It comes in one or more parts, so that only ids and attributes are ever whole in memory.
    """
    by_column, stand_ins = {fact.column: fact for fact in facts}, _StandIns(salt)
    for name in SCHEMAS:
        if (record := records.get(name)) is None or not DECLARED[name].is_content:
            continue
        whole = {column: stand_ins.of(record.table(column)[column]) for column in DECLARED[name].ids}
        for fact in (each for each in by_column.values() if name in each.records):
            values = pa.chunked_array([fact.of(record)])
            whole[fact.column] = stand_ins.of(values) if fact.is_id else values
        yield name, _parts(name, record, whole)


def _parts(name: str, record: Record, whole: dict[str, Any]) -> Iterator[Any]:
    rows, shown = len(record), DECLARED[name].open
    for start in range(0, rows or 1, _PART_ROWS):
        size = min(_PART_ROWS, rows - start)
        kept = record.part(start, size, *shown) if shown else {}
        columns = {
            field.name: kept[field.name] if field.name in shown else pa.nulls(size, field.type)
            for field in SCHEMAS[name]
        }
        yield pa.table(columns | {column: values.slice(start, size) for column, values in whole.items()})


class _StandIns:
    """Replaces each id by the salt and a serial number, in columns of text or of lists of text.

    Unlike a digest, such a stand-in cannot be used to confirm a guess at the id.
    """

    def __init__(self, salt: str) -> None:
        self._salt, self._known = salt, pa.array([], pa.string())
        self._first: tuple[Any, Any] | None = None  # the cases' ids, which records repeat, and their stand-ins

    def of(self, column: Any) -> Any:
        import pyarrow.compute as pc

        if pa.types.is_list(column.type):
            lists = column.combine_chunks()
            values = self.of(pa.chunked_array([lists.values])).combine_chunks()
            return pa.ListArray.from_arrays(lists.offsets, values, type=lists.type, mask=lists.is_null())
        if column.null_count == len(column):
            return column
        if self._first and (times := len(column) // len(self._first[0])):
            ids, theirs = (pa.chunked_array(each.chunks * times) for each in self._first)
            if column.equals(ids):
                return theirs
        encoded = pa.chunked_array([self._known, *column.chunks], pa.string()).dictionary_encode()
        numbers = pa.chunked_array([chunk.indices for chunk in encoded.chunks])[len(self._known) :]
        self._known = encoded.chunks[-1].dictionary
        stand_ins = pc.binary_join_element_wise(self._salt, pc.add(numbers, 1).cast(pa.string()), "-")
        self._first = self._first or (column, stand_ins)
        return stand_ins
