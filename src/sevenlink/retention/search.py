"""Tells whether a stored file holds a text, or a case."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sevenlink.core.values import storable
from sevenlink.records.schemas import DECLARED
from sevenlink.retention.spelling import folded, readings
from sevenlink.store.objects import Store

_CASE_COLUMNS = {column for each in DECLARED.values() for column in each.ids} - {"group_id", "content"}
_CASE_KEYS = {*_CASE_COLUMNS, "outputs"}  # in JSON. A sample for labelling has the case of each of its `outputs`.


class Sought:
    def in_text(self, text: str) -> bool:
        raise NotImplementedError

    def in_column(self, name: str, values: Any) -> Any | None:
        """For each of a column's texts, whether it matches. None for a column that cannot."""
        raise NotImplementedError

    def rows(self, table: Any) -> Any:
        """For each row of a table or batch, whether it matches."""
        masks = (self._rows(name, column) for name, column in zip(table.schema.names, table.columns))
        return reduce(pc.or_, (mask for mask in masks if mask is not None), pa.repeat(False, len(table)))

    def _rows(self, name: str, column: Any) -> Any | None:
        if pa.types.is_list(column.type):
            if (inner := self._rows(name, pc.list_flatten(column))) is None:
                return None
            return pc.is_in(pa.array(range(len(column)), pa.int64()), pc.list_parent_indices(column).filter(inner))
        if pa.types.is_nested(column.type):
            column = pa.array([json.dumps(each, default=str) for each in column.to_pylist()], pa.string())
        mask = self.in_column(name, column) if column.type in (pa.string(), pa.large_string()) else None
        return None if mask is None else mask.fill_null(False)


class Text(Sought):
    def __init__(self, text: str) -> None:
        self._text = folded(storable(text))

    def in_text(self, text: str) -> bool:
        return any(self._text in folded(each) for each in readings(text))

    def in_column(self, name: str, values: Any) -> Any:
        return pc.is_in(values, pa.array(filter(self.in_text, values.drop_null().unique().to_pylist()), values.type))


class Case(Sought):
    def __init__(self, case_id: str) -> None:
        self._id = storable(case_id)

    def in_text(self, text: str) -> bool:
        with suppress(ValueError, RecursionError):
            return self._id in _case_ids(json.loads(text), is_listed=False)
        return False

    def in_column(self, name: str, values: Any) -> Any | None:
        return pc.equal(values, self._id) if name in _CASE_COLUMNS else None


def _case_ids(value: Any, *, is_listed: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _case_ids(each, is_listed=is_listed or key in _CASE_KEYS)
    elif isinstance(value, list):
        for each in value:
            yield from _case_ids(each, is_listed=is_listed)
    elif is_listed and isinstance(value, str):
        yield value


class Searched(NamedTuple):
    matches: bool = False
    is_readable: bool = True
    makers: frozenset[str] = frozenset()  # the runs that made the matching rows
    calls_of: frozenset[str] = frozenset()  # for cached calls, which name no case: the runs that made any of them


def search(store: Store, path: str, sought: Sought) -> Searched:
    try:
        file = store.fetch(path)
    except FileNotFoundError:  # removed since the listing
        return Searched()
    with file:
        is_parquet = file.read(4) == b"PAR1" or path.endswith(".parquet")
        file.seek(0)
        if not is_parquet:
            return Searched(sought.in_text(file.read().decode(errors="replace")))
        try:
            return _search_parquet(pq.ParquetFile(file), sought)
        except (pa.ArrowException, OSError, ValueError):
            return Searched(is_readable=False)


def _search_parquet(parquet: Any, sought: Sought) -> Searched:
    names, makers, calls_of = parquet.schema_arrow.names, set[str](), set[str]()
    notes = (each.decode(errors="replace") for each in (parquet.schema_arrow.metadata or {}).values())
    matches = any(map(sought.in_text, [*notes, *(name for name in names if " " in name)]))  # a fact's name has values
    for group in range(parquet.num_row_groups):
        table = parquet.read_row_group(group, use_threads=False).combine_chunks()
        found = table.filter(sought.rows(table))
        matches = matches or len(found) > 0
        if "run_id" in names:
            makers.update(found["run_id"].drop_null().unique().to_pylist())
            if "key" in names:
                calls_of.update(table["run_id"].drop_null().unique().to_pylist())
    return Searched(matches, True, frozenset(makers), frozenset(calls_of))
