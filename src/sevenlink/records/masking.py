"""Masks the secrets in what calls gave, as it is written. Until then it is handled as it came."""

from typing import Any

import pyarrow as pa

from sevenlink.core.secrets import any_known, holds_secret, masked
from sevenlink.records.schemas import DECLARED

MARK = "masked"  # the column, in a record that has it, that is true where a secret was masked

# The cases are the user's own, and are sent as they are. The others derive from records that are masked already.
_AS_GIVEN = ("cases", "labels", "diagnose", "decide", "recommend")


def masked_table(name: str, table: Any) -> Any:
    """Some rows of the named record, fit to be stored. It is the same table if they hold no secret."""
    if not any_known() or name in _AS_GIVEN:
        return table
    marked = set[int]()
    for column in DECLARED[name].content:
        if table[column].type != pa.string() or table[column].null_count == len(table):
            continue
        texts = table[column].to_pylist()
        if rows := [row for row, text in enumerate(texts) if text and holds_secret(text)]:
            for row in rows:
                texts[row] = masked(texts[row])
            table = _with_column(table, column, texts)
            marked.update(rows)
    if marked and MARK in table.column_names:
        table = _with_column(table, MARK, [row in marked or None for row in range(len(table))])
    return table


def _with_column(table: Any, name: str, values: list[Any]) -> Any:
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values, table[name].type))
