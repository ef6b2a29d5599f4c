"""Imports one long table that holds the scores of several systems, with a column that names each row's system."""

from collections import defaultdict
from collections.abc import Iterator

from sevenlink.core import limits
from sevenlink.errors import nearest
from sevenlink.importers import opened, table
from sevenlink.importers.layout import Row, SpooledRows, cell
from sevenlink.importers.results import Options, Results, Source, refusal
from sevenlink.readers.tables import as_id

_USUAL_COLUMNS = ("system", "model", "variant")


def load_systems(url: str, options: Options, column: str | None) -> list[Results]:
    """Split a table by the `column` that names the system, and return each system's results.

    Without `column`, the table must have exactly one column called system, model or variant.
    """
    with opened(url, options) as (source, digest):
        whole = table.table_of(source, *([column] if column else []))
        rows = SpooledRows(whole.rows)
        named = column or _usual_column(rows, source)

        def own(positions: list[int]) -> Iterator[tuple[int, Row]]:
            for at in positions:
                yield rows.numbers[at], {key: value for key, value in rows[at].items() if key != named}

        systems = []
        for name, positions in _rows_by_system(rows, named, source).items():
            results = table.results_of(SpooledRows(own(positions)), whole, source)
            results.name, results.source, results.sha256 = name, source.name, digest
            if column is None:
                results.assumptions.insert(0, f"The column {named!r} of {source.name} names the systems.")
            systems.append(results)
    return systems


def _usual_column(rows: SpooledRows, source: Source) -> str:
    usual = [column for column in rows.columns if column.lower() in _USUAL_COLUMNS]
    if len(usual) != 1:
        cause = "to rank the systems in one table, name their column with --system"
        raise refusal(source.name, f"{cause}. Its columns are: {', '.join(list(rows.columns)[:20])}.")
    return usual[0]


def _rows_by_system(rows: SpooledRows, column: str, source: Source) -> dict[str, list[int]]:
    positions: dict[str | None, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        positions[as_id(cell(row, column))].append(at)
        if len(positions) > limits.SYSTEMS:
            raise refusal(source.name, f"{column!r} names more systems than the limit of {limits.SYSTEMS}.")
    if column not in rows.columns and not any(positions):
        raise refusal(source.name, f"there is no column {column!r} for --system. {nearest(column, rows.columns)}")
    if blank := positions.get(None) or positions.get(""):
        where = f"{source.name}, row {rows.numbers[blank[0]]}"
        raise refusal(where, f"{column!r} is blank. Name the row's system, or delete the row.")
    return {name: own for name, own in positions.items() if name}
