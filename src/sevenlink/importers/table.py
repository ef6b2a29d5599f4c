"""Any table with a column of case ids and columns of scores."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from sevenlink.core.values import count
from sevenlink.errors import nearest
from sevenlink.importers.numbers import NOT_A_SCORE, score, score_column
from sevenlink.importers.results import TABLE, Case, Results, Source, Trial, refusal
from sevenlink.readers.tables import as_id

Row = dict[str, Any]

_LIKE_AN_ID = re.compile(r"(?i:.*[\s_.-]id|case|uuid)|.*[a-z](Id|ID)")
_ID_HEADER = re.compile(r"(?i)([a-z]+[ _])?id")
_ACCEPTED = "A score is a number, or one of pass/fail, true/false, yes/no and y/n."
_ONE_ROW_A_CASE = 'Write one object for each case; in pandas, to_json(orient="records").'


def read(source: Source) -> Results:
    given = source.options
    group, replicate = given.group or "group_id", given.replicate or "replicate"
    roles = {given.id or "id", group, replicate, "input", "expected", "output"}
    table = source.table([*roles, *(given.scores or ["score"])])
    numbers, rows = list[int](), list[Row]()
    for number, row in table.rows:
        numbers.append(number)
        rows.append(row)
    results = Results(TABLE, PurePath(source.name).stem, warnings=table.warnings)
    if not rows:
        return results

    columns = list(dict.fromkeys(column for row in rows for column in row))
    id_ = given.id or _id_column([column for column in columns if column not in (group, replicate)], source)
    others = [column for column in columns if column not in roles and column != id_]
    named = [("--id", id_), ("--group", given.group), ("--replicate", given.replicate)]
    for flag, column in named + [("--score", name) for name in given.scores]:
        if column and column not in columns:
            raise refusal(source.name, f"there is no column {column!r} for {flag}. {nearest(column, columns)}")
    if id_ != (given.id or "id"):
        results.assumptions.append(f"The column {id_!r} of {source.name} names the cases.")

    names = given.scores or [_score_column(others, rows, source.name)]
    scores = {}
    for name in names:
        cells = [row.get(name) for row in rows]
        values = scores[name] = score_column(cells, numbers, source.name, name, table.delimiter)
        odd = [at for at, value in enumerate(values) if isinstance(value, str) and value.startswith(NOT_A_SCORE)]
        if not odd:
            continue
        where, cause = f"{source.name}, row {numbers[odd[0]]}", values[odd[0]]
        if all(isinstance(value, str) for value in values):
            advice = _ONE_ROW_A_CASE if isinstance(cells[odd[0]], dict) else _ACCEPTED
            raise refusal(where, f"{cause}, and {name!r} holds none in any other row. {advice}")
        for at in odd:
            if cells[at] == name or (not given.id and _ID_HEADER.fullmatch(str(rows[at].get(id_)))):
                advice = "Keep one header, and delete any notes above it."
                raise refusal(f"{source.name}, row {numbers[at]}", f"this looks like a second header. {advice}")
        results.warnings.append(f"{where}: {cause}. Such cells count as missing ({len(odd)} in {name!r}).")

    cases: dict[str, Case] = {}
    seen: dict[tuple[str, str | None], int] = {}
    described = [column for column in others if column not in scores]
    for at, (number, row) in enumerate(zip(numbers, rows)):
        where, key, group_id = f"{source.name}, row {number}", as_id(row.get(id_)), as_id(row.get(group))
        if not key:
            raise refusal(where, f"{id_!r} is blank. Give the case an id, or delete the row.")
        if (first := seen.setdefault((key, as_id(row.get(replicate))), number)) != number:
            advice = "Name the ids' column with --id, or tell repeats apart with --replicate COLUMN."
            raise refusal(where, f"the id {key!r:.60} is also in row {first}. {advice}")
        if key not in cases:
            metadata = {column: row[column] for column in described if column in row}
            cases[key] = Case(key, row.get("input"), row.get("expected"), metadata, group_id)
        if cases[key].group_id != group_id:
            raise refusal(where, f"the case {key!r} is in two groups. Give all its rows the same {group!r}.")
        cases[key].trials.append(Trial({name: values[at] for name, values in scores.items()}, row.get("output")))
        row.clear()  # a large table is not held twice
    results.cases = list(cases.values())
    results.warnings += [f"{source.name}: {doubt}" for doubt in _doubts(results.cases, group)]
    return results


def _doubts(cases: list[Case], group: str) -> Iterator[str]:
    if 0 < (ungrouped := sum(case.group_id is None for case in cases)) < len(cases):
        yield f"{count(ungrouped, 'case')} without a {group}: each is a cluster of its own."
    pattern = re.sub(r"\d+", "0", cases[0].id)
    unlike = next((at for at, case in enumerate(cases) if re.sub(r"\d+", "0", case.id) != pattern), 0)
    if unlike >= max(10, len(cases) - 5):
        advice = "If the last rows are totals or notes, delete them: they count as cases."
        yield f"the id {cases[unlike].id!r:.60} is unlike all above it. {advice}"


def _id_column(columns: list[str], source: Source) -> str:
    """`id`; or else the only column that is named like an id, or the one beside the scores in a table of two."""
    if "id" in columns:
        return "id"
    unscored = [column for column in columns if column not in (source.options.scores or ["score"])]
    likely = [column for column in unscored if _LIKE_AN_ID.fullmatch(column)]
    if not likely and len(columns) == 2:
        likely = unscored[:1]
        is_a_title = columns[1].lower().startswith("pass") and not re.search(r"\d", columns[0])
        if isinstance(score(columns[1]), float) and not is_a_title:
            raise refusal(source.name, f"it starts with a case ({', '.join(columns)}). Add a header, such as id,score.")
    if len(likely) != 1:
        raise refusal(source.name, f"name the column of case ids with --id. {_choices(likely or columns)}")
    return likely[0]


def _score_column(columns: list[str], rows: list[Row], source: str) -> str:
    """`score`; or else the only column that is left, or the only one that holds any scores."""
    if "score" in columns:
        return "score"

    def holds_scores(column: str) -> bool:
        texts = {str(row.get(column)) for row in rows[:1000]}
        return any(isinstance(score(text.replace(",", ".")), float) for text in texts)

    likely = columns if len(columns) == 1 else list(filter(holds_scores, columns))
    if len(likely) != 1:
        raise refusal(source, f"name the column of scores with --score. {_choices(likely or columns)}")
    return likely[0]


def _choices(columns: list[str]) -> str:
    return f"Choose from: {', '.join(columns[:20])}." if columns else "It has no other column."
