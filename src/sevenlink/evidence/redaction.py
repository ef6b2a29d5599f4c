"""Records and summaries without content. What is not declared to be open is withheld."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from sevenlink.records.facts import Fact
from sevenlink.records.record import Records
from sevenlink.records.schemas import DECLARED, SCHEMAS

WITHHELD = "(withheld)"
_HEADLINE = "The content of this run is withheld."

OPEN_FIELDS = (  # of a summary
    *("run_id", "suite", "kind", "status", "reason", "action", "block_on", "exit_code", "calls", "usage"),
    *("oldest_reused", "started_at", "finished_at", "system_version", "system_fingerprint", "confidence_level"),
    *("baseline", "parent", "policy_after_data", "commit", "dirty", "no_content", "stopped_early", "variant"),
)
RECORD_FIELDS = {"metrics": "infer", "comparisons": "compare", "decisions": "decide", "judges": "judges"}


def summary_without_content(summary: dict[str, Any]) -> dict[str, Any]:
    rows = {field: [open_row(name, row) for row in summary.get(field, ())] for field, name in RECORD_FIELDS.items()}
    head = {name: summary[name] for name in OPEN_FIELDS if name in summary}
    return head | rows | {"headline": _HEADLINE, "message": _HEADLINE if summary.get("message") else None}


def open_row(record: str, row: dict[str, Any]) -> dict[str, Any]:
    """A row as a summary shows it, with its open values only."""
    return {name: value if name in DECLARED[record].open else _blank(value) for name, value in row.items()}


def _blank(value: Any) -> Any:
    return [] if isinstance(value, list) else WITHHELD if isinstance(value, str) else None


def twin_tables(records: Records, facts: Iterable[Fact], salt: str) -> dict[str, Any]:
    """For each record that is content, an Arrow table with the same rows and none of it. They gain the facts."""
    names = [name for name in SCHEMAS if name in records and DECLARED[name].is_content]
    columns: dict[str, dict[str, Any]] = {}
    for name in names:
        kept = records[name].table(*DECLARED[name].ids, *DECLARED[name].open)
        columns[name] = {
            field.name: kept[field.name]
            if field.name in kept.schema.names
            else pa.nulls(len(records[name]), field.type)
            for field in SCHEMAS[name]
        }
    ids = [(name, column) for name in names for column in DECLARED[name].ids]
    for fact in {fact.column: fact for fact in facts}.values():
        for name in columns.keys() & fact.records:
            columns[name][fact.column] = pa.chunked_array([fact.of(records[name])])
        if fact.is_id:
            ids += [(name, fact.column) for name in fact.records if name in columns]
    replaced = _stand_ins([columns[name][column].combine_chunks() for name, column in ids], salt)
    for (name, column), values in zip(ids, replaced):
        columns[name][column] = values
    return {name: pa.table(each) for name, each in columns.items()}


def _stand_ins(columns: list[Any], salt: str) -> list[Any]:
    """The salt and a serial number for each id, in columns of text or of lists of it. No digest is there to guess."""
    import pyarrow.compute as pc

    flat = [each.values if pa.types.is_list(each.type) else each for each in columns]
    encoded = pa.chunked_array(flat, pa.string()).dictionary_encode().combine_chunks()
    numbers = pc.cumulative_sum(pa.repeat(1, len(encoded.dictionary))).cast(pa.string())
    names, replaced, start = pc.binary_join_element_wise(salt, numbers, "-"), [], 0
    for column, values in zip(columns, flat):
        new = names.take(encoded.indices.slice(start, len(values)))
        start += len(values)
        if pa.types.is_list(column.type):
            new = pa.ListArray.from_arrays(column.offsets, new, type=column.type, mask=column.is_null())
        replaced.append(new)
    return replaced
