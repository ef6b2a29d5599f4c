"""Imports any table that has columns of scores and a row for each case, or for each replicate of a case."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from sevenlink.core.display import count
from sevenlink.core.values import as_text, dumps
from sevenlink.importers import ragas
from sevenlink.importers.layout import Layout, cell, check_flags, complete, id_pattern, refuse_other_formats
from sevenlink.importers.results import (
    NO_REPLICATE,
    TABLE,
    Case,
    MadeOnDemand,
    Results,
    Row,
    Score,
    Source,
    SpooledRows,
    Trial,
    check_replicates,
    content_id,
    refusal,
)
from sevenlink.importers.score_cells import NOT_A_SCORE, ScoreColumn
from sevenlink.readers.repeats import Repeats
from sevenlink.readers.tables import BY_ORDER, Table, as_id

_ID_HEADER = re.compile(r"(?i)([a-z]+[ _])?id")
_ACCEPTED = "A score is a number, or one of pass/fail, true/false, yes/no and y/n."
_ONE_ROW_A_CASE = 'Write one object for each case; in pandas, to_json(orient="records").'


def read(source: Source) -> Results:
    table = table_of(source)
    return results_of(SpooledRows(table.rows), table, source)


def table_of(source: Source, *columns: str) -> Table:
    """Open the file as a table, and find its header by the column names that are expected.

    Those names are `columns`, the usual names such as `id` and `score`, and the names that the user's flags give. If
    --score is not given, `source.options` is updated so that the columns which --judged names are the scores.
    """
    given = source.options = replace(source.options, scores=source.options.scores or source.options.judged)
    wanted = [*columns, *_layout(source).roles, *(given.scores or ["score"])]
    return source.table([*wanted, *(path.partition(".")[0] for path in wanted)])


def _layout(source: Source) -> Layout:
    return Layout(source.options.group or "group_id", source.options.replicate or "replicate", source.options.id)


def results_of(rows: SpooledRows, table: Table, source: Source) -> Results:
    """Turn a table's rows into results: choose the columns, parse the scores, and group the rows into cases."""
    given, layout = source.options, _layout(source)
    results = Results(TABLE, PurePath(source.name).stem, warnings=table.warnings)
    if not rows:
        return results

    refuse_other_formats(rows, source)
    check_flags(rows, source)
    if is_ragas := ragas.wrote(rows):
        ragas.complete(layout, rows, given)
    else:
        complete(layout, rows, source)
    cases = _Cases(rows, layout, source.name)
    if layout.id != (given.id or "id"):
        results.assumptions.append(cases.naming())
    if layout.id is None and layout.input not in rows.columns and table.blank_row:
        cause = "it is empty. With no ids, that could be a gap, or a case that has no score"
        raise refusal(f"{source.name}, row {table.blank_row}", f"{cause}. Delete it, or add a column of ids.")

    by_row = _scores(rows, layout, table, source, results.warnings)
    cases.collect()
    cases.refuse_doubts(is_typed=table.typed)
    _settle_errors(cases.scored_errors, by_row, rows, source)
    results.columns = {name: cases.in_order(by_row.pop(name)) for name in layout.scores}
    results.cases = MadeOnDemand(len(cases.ids), cases.make)
    if is_ragas:
        ragas.describe(results)
    return results


def _scores(
    rows: SpooledRows, layout: Layout, table: Table, source: Source, notes: list[str]
) -> dict[str, list[Score]]:
    """Parse each score column. Return a dict from the column's name to its scores in row order.

    In place of a score, a blank or unreadable cell gives a text that says why the score is missing. Each column with
    unreadable cells adds one warning to `notes`.

    Raise ConfigError in three situations:

    - A column has unreadable cells and not a single score.
    - The row of an unreadable cell looks like a second header.
    - It is unclear whether a cell's decimal mark is a point or a comma.
    """
    columns = [ScoreColumn(name) for name in layout.scores]
    for row in rows:
        for column in columns:
            column.add(cell(row, column.name))
    scores = {column.name: column.scores(source.name, rows.numbers, table.delimiter) for column in columns}
    for name, values in scores.items():
        odd = [at for at, value in enumerate(values) if isinstance(value, str) and value.startswith(NOT_A_SCORE)]
        if not odd:
            continue
        where, cause = f"{source.name}, row {rows.numbers[odd[0]]}", values[odd[0]]
        if all(isinstance(value, str) for value in values):
            advice = _ONE_ROW_A_CASE if isinstance(cell(rows[odd[0]], name), dict) else _ACCEPTED
            raise refusal(where, f"{cause}, and {name!r} holds none in any other row. {advice}")
        for at in odd:
            names_ids = not source.options.id and _ID_HEADER.fullmatch(str(rows[at].get(layout.id or "id")))
            if names_ids or cell(rows[at], name) == name:
                advice = "Keep one header, and delete any notes above it."
                raise refusal(f"{source.name}, row {rows.numbers[at]}", f"this looks like a second header. {advice}")
        notes.append(f"{where}: {cause}. Such cells count as missing ({len(odd)} in {name!r}).")
    return scores


def _settle_errors(positions: list[int], by_row: dict[str, list[Score]], rows: SpooledRows, source: Source) -> None:
    """Apply --on-error to the rows at `positions`, which have both an `error` and a score.

    With "missing", their scores in `by_row` are replaced by the error, and with "scored" they are kept. Without the
    flag, raise ConfigError, because such a score may be real or may be only a placeholder.
    """
    if positions and not source.options.on_error:
        raise refusal(
            f"{source.name}, row {rows.numbers[positions[0]]}",
            f"a score stands beside an `error` ({count(len(positions), 'row')}). Give --on-error missing if nothing "
            "was measured there, or --on-error scored if the error only explains the score.",
        )
    for at in positions if source.options.on_error == "missing" else ():
        for scores in by_row.values():
            scores[at] = f"the row has an error: {as_text(rows[at]['error']):.200}"


class _Cases:
    """Groups a table's rows into cases.

    Only the rows' positions are kept in memory, and their content stays on disk.
    """

    def __init__(self, rows: SpooledRows, layout: Layout, source: str) -> None:
        self.rows, self.layout, self.source = rows, layout, source
        self.ids: list[str] = []
        self.firsts: list[int] = []  # each case's first row
        self.later: dict[int, list[int]] = defaultdict(list)  # by a case's first row, its other rows
        self.replicates = 1
        self.by_input = layout.id is None and layout.input in rows.columns
        self.shares_inputs = False
        self.ungrouped: list[int] = []
        self.scored_errors: list[int] = []  # the rows that have both an error and a score
        unlisted = {*layout.roles, *layout.scores, *layout.ignored}
        self.described = [column for column in rows.columns if column not in unlisted]

    def naming(self) -> str:
        if self.layout.id:
            return f"The column {self.layout.id!r} of {self.source} names the cases."
        if self.by_input:
            return f"{self.source} has no ids, so its inputs name the cases. Rows with one input are a cluster."
        return f"{self.source} has no ids, so its rows are numbered from 1. A comparison pairs them by position."

    def _keyed(self) -> Iterator[tuple[int, Row, str | None]]:
        inputs = Counter[str]()
        for at, row in enumerate(self.rows):
            if self.layout.id:
                yield at, row, as_id(cell(row, self.layout.id))
            elif not self.by_input:
                yield at, row, str(at + 1)
            else:
                key = content_id(row.get(self.layout.input))
                inputs[key] = times = 1 if self.layout.replicate in (*row, BY_ORDER) else inputs[key] + 1
                self.shares_inputs |= times > 1
                yield at, row, key if times == 1 else f"{key}-{times}"

    def collect(self) -> None:
        firsts: dict[str, int] = {}
        repeats = Repeats()
        labels: dict[tuple[int, str | None], int] = {}  # by a case's first row and a replicate, the later row
        for at, row, key in self._keyed():
            if not key:
                raise self._refusal(at, f"{self.layout.id!r} is blank. Give the case an id, or delete the row.")
            if row.get("error") and "error" in self.described and self._is_scored_despite_an_error(row):
                self.scored_errors.append(at)
            first = firsts.setdefault(key, at)
            if first == at:
                if as_id(cell(row, self.layout.group)) is None:
                    self.ungrouped.append(at)
                    if self.layout.id and row.get(self.layout.input) not in (None, ""):
                        repeats.add(dumps(row[self.layout.input]), self.rows.numbers[at])
                continue
            first_row, label = self.rows[first], as_id(cell(row, self.layout.replicate))
            same = (
                first
                if label == as_id(cell(first_row, self.layout.replicate))
                else labels.setdefault((first, label), at)
            )
            if same != at and self.layout.replicate != BY_ORDER:
                advice = "Name the ids' column with --id, or tell repeats apart with --replicate COLUMN, or '#' for "
                advice += "their order."
                advice += " If the rows are of several systems: sevenlink rank FILE --system COLUMN"
                raise self._refusal(at, f"the id {key!r:.60} is also in row {self.rows.numbers[same]}. {advice}")
            if as_id(cell(row, self.layout.group)) != as_id(cell(first_row, self.layout.group)):
                advice = f"Give all its rows the same {self.layout.group!r}."
                raise self._refusal(at, f"the case {key!r} is in two groups. {advice}")
            if row.get(self.layout.input) not in (None, "", first_row.get(self.layout.input)):
                advice = "To count such rows as one cluster, give each an id of its own, and use --group."
                raise self._refusal(at, f"the case {key!r:.60} has another input than in its first row. {advice}")
            self.later[first].append(at)
        remedy = f"Give --group {self.layout.input}, or --group {self.layout.id} if they are."
        repeats.check(self.source, len(firsts), remedy)
        self.ids, self.firsts = list(firsts), list(firsts.values())
        counts = [1 + len(self.later.get(first, ())) for first in self.firsts]
        check_replicates(self.source, counts)
        self.replicates = max(counts)

    def _is_scored_despite_an_error(self, row: Row) -> bool:
        is_an_error = as_text(row["error"]).strip().lower() not in ("", "0", "false", "no", "none", "nan", "null")
        return is_an_error and any(cell(row, name) not in (None, "") for name in self.layout.scores)

    def _refusal(self, at: int, cause: str) -> Exception:
        return refusal(f"{self.source}, row {self.rows.numbers[at]}", cause)

    def in_order(self, by_row: list[Score]) -> list[Score]:
        """Reorder a score column by case and then replicate, padding the cases that lack a replicate."""
        if self.replicates == 1:
            return by_row
        ordered: list[Score] = []
        for first in self.firsts:
            positions = [first, *self.later.get(first, ())]
            ordered += [by_row[at] for at in positions] + [NO_REPLICATE] * (self.replicates - len(positions))
        return ordered

    def make(self, index: int) -> Case:
        """Build the case at `index` from its rows. Its trials hold no scores, because `Results.columns` has them."""
        layout, first, key = self.layout, self.firsts[index], self.ids[index]
        row = self.rows[first]
        trials = [Trial({}, row.get(layout.output))]
        if self.replicates > 1:
            trials += [Trial({}, self.rows[at].get(layout.output)) for at in self.later.get(first, ())]
            trials += [Trial(error=NO_REPLICATE)] * (self.replicates - len(trials))
        metadata = {column: row[column] for column in self.described if column in row}
        group = as_id(cell(row, layout.group)) or (key.partition("-")[0] if self.shares_inputs else None)
        return Case(key, row.get(layout.input), row.get(layout.expected), metadata, group, trials)

    def refuse_doubts(self, *, is_typed: bool) -> None:
        """Raise ConfigError if only some cases have a group, or if the last rows look like totals or notes.

        An example of such a row is the id `Average` below the ids `q1` to `q50`. The check finds the first id whose
        pattern differs from the ids above it. It refuses that id if it is among the last five and has at least ten ids
        above it. This check is skipped if the table has no ids, or is JSON or Parquet (`is_typed`).
        """
        if 0 < len(self.ungrouped) < len(self.ids):
            advice = "Fill it in every row; a case that stands alone can have its id there."
            raise self._refusal(self.ungrouped[0], f"{self.layout.group!r} is blank, unlike in other rows. {advice}")
        if is_typed or not self.layout.id:
            return
        pattern = id_pattern(self.ids[0])
        unlike = next((at for at, id_ in enumerate(self.ids) if id_pattern(id_) != pattern), 0)
        if unlike >= max(10, len(self.ids) - 5):
            advice = "Delete totals and notes or, if it is a case, move it to the top."
            raise self._refusal(
                self.firsts[unlike], f"the id {self.ids[unlike]!r:.60} is unlike all above it. {advice}"
            )
