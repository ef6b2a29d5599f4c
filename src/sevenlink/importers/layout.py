"""Works out which columns of an imported table hold its case ids and its scores."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sevenlink.core.values import ABSENT, VERDICTS, lookup
from sevenlink.errors import nearest
from sevenlink.importers.results import Row, Source, SpooledRows, refusal
from sevenlink.importers.score_cells import score
from sevenlink.readers.tables import BY_ORDER

FORMATS = (
    "Sevenlink reads the results of Inspect AI, promptfoo, lm-eval, DeepEval, Ragas and OpenAI Evals, "
    "and tables with a row for each case."
)
NO_ID = "#"  # as --id: each row is a case of its own

LIKE_AN_ID = re.compile(r"(?i:.*[\s_.-]id|case|uuid)|.*[a-z](Id|ID)")
_LIKE_A_SCORE = re.compile(
    r"(?i)(.*[\W_])?(score|acc|accuracy|correct|pass|passed|success|solved|reward|grade|rating|match|f1|em|ok)([\W_].*)?"
)
_KINDS_OF_VERDICT = 6
_DIGITS = re.compile(r"\d+")

# These patterns recognise files that look like tables of scores but are not.
_TREC = re.compile(r"\S+\s+(Q?0|\d+)\s+\S+\s+-?\d+(\s+-?[\d.e+-]+\s+\S+)?")  # a line of qrels, or of a run
_PROMPTFOO_COLUMN = re.compile(r"\[.+\] .+", re.DOTALL)  # [provider] prompt
_PROMPTFOO_CELL = re.compile(r"\[(PASS|FAIL|ERROR)\].*|(PASS|FAIL|ERROR)", re.DOTALL)


def refuse_other_formats(rows: SpooledRows, source: Source) -> None:
    """Raise ConfigError if the table is promptfoo's CSV export or a TREC file, which only resemble tables of scores.

    The check is skipped if the user named a score column.
    """
    if source.options.scores:
        return
    if any(map(_PROMPTFOO_COLUMN.fullmatch, rows.columns)) and any(
        _PROMPTFOO_CELL.fullmatch(str(value)) for row in islice(rows, 20) for value in row.values()
    ):
        advice = "It does not say which scores a model gave. Write JSON, with `promptfoo eval --output results.json`."
        raise refusal(source.name, f"promptfoo's CSV is not supported. {advice}")
    if _TREC.fullmatch(" ".join(rows.columns)):
        advice = "They are no per-case scores: put the judgments in a suite's dataset, for its retrieval evaluators."
        raise refusal(source.name, f"TREC's qrels and run files are not supported. {advice}")


@dataclass
class Layout:
    """Names the column that holds each part of a case in an imported table."""

    group: str
    replicate: str
    id: str | None = None  # without one, an id derives from the row's input, or else is its position
    scores: list[str] = field(default_factory=list)
    input: str = "input"
    expected: str = "expected"
    output: str = "output"
    ignored: frozenset[str] = frozenset()  # the columns that are not kept as metadata

    @property
    def roles(self) -> set[str]:
        """The names of the columns that hold the id, group, replicate, input, expected value and output."""
        return {self.id or "id", self.group, self.replicate, self.input, self.expected, self.output}


def cell(row: Row, column: str) -> Any:
    """Return a row's value in a column or, for JSON, at a dotted path. Return None if it is absent."""
    if column in row or ("." not in column and "[" not in column):
        return row.get(column)
    value = lookup(row, column)
    return None if value is ABSENT else value


def check_flags(rows: SpooledRows, source: Source) -> None:
    """Raise ConfigError if --id, --group, --replicate or --score names a column or path that the table lacks."""
    given = source.options
    named = [
        ("--id", None if given.id == NO_ID else given.id),
        ("--group", given.group),
        ("--replicate", None if given.replicate == BY_ORDER else given.replicate),
    ]
    for flag, column in named + [("--score", name) for name in given.scores]:
        if column and column not in rows.columns and all(lookup(row, column) is ABSENT for row in rows):
            choices = [*rows.columns, *_inner_paths(rows)]
            raise refusal(source.name, f"there is no column {column!r} for {flag}. {nearest(column, choices)}")


def complete(layout: Layout, rows: SpooledRows, source: Source) -> None:
    """Choose the columns of an imported table that hold the case ids and the scores, and set them on `layout`.

    The user's flags decide. Without flags the columns are inferred, and a table that is ambiguous is refused.
    """
    given = source.options
    if given.id:
        layout.id = None if given.id == NO_ID and NO_ID not in rows.columns else given.id
    else:
        layout.id = _id_column(layout, rows, source)
    others = [column for column in rows.columns if column not in layout.roles]
    layout.scores = list(given.scores) or [_score_column(others, rows, source.name)]
    if not given.scores and layout.scores != ["score"] and _starts_with_a_case(layout, rows):
        advice = "Add a header, such as id,score. If that is the header, name the column of scores with --score."
        raise refusal(source.name, f"it starts with a case ({', '.join(rows.columns)[:80]}). {advice}")


def _starts_with_a_case(layout: Layout, rows: SpooledRows) -> bool:
    """Return whether a table seems to lack a header, so that its first case was taken for the column names.

    There are two signs of that:

    - The name of the first score column is a number, or also occurs among that column's values.
    - The name of the id column has the same pattern as the first id, such as `q1` above `q2`.

    The result is always false if the id column has a usual name for ids, such as `id`.
    """
    if layout.id and (layout.id == "id" or LIKE_AN_ID.fullmatch(layout.id)):
        return False
    name = layout.scores[0].strip().lower()
    if name in _first_texts(rows, layout.scores[0]) or (isinstance(score(name), float) and name not in VERDICTS):
        return True
    return layout.id is not None and id_pattern(layout.id) == id_pattern(str(cell(rows[0], layout.id)))


def id_pattern(case_id: str) -> str:
    """Return an id with each number replaced by 0, so that `q7` and `q12` have one pattern."""
    return _DIGITS.sub("0", case_id)


def holds_scores(rows: SpooledRows, column: str) -> bool:
    """Return whether any of a column's first 1,000 cells can be read as a score."""
    return any(isinstance(value, float) for value in _first_scores(rows, column))


def _first_texts(rows: SpooledRows, column: str) -> set[str]:
    return {str(cell(row, column))[:100].strip().lower() for row in islice(rows, 1000)} - {"", "none"}


def _first_scores(rows: SpooledRows, column: str) -> Iterator[float | str]:
    return (score(text.replace(",", ".")) for text in _first_texts(rows, column))


def _holds_verdicts(rows: SpooledRows, column: str) -> bool:
    return not _first_texts(rows, column).isdisjoint(VERDICTS)


def _holds_few_words(rows: SpooledRows, column: str) -> bool:
    """Return whether a column's first 1,000 cells have one to six distinct values, all short, as verdicts would.

    Blank cells and letter case are ignored, and short means at most 30 characters.
    """
    texts = _first_texts(rows, column)
    return 0 < len(texts) <= _KINDS_OF_VERDICT and all(len(text) <= 30 for text in texts)


def _holds_fractions(rows: SpooledRows, column: str) -> bool:
    """Return whether a column's first 1,000 cells are all scores from 0 to 1, and not only 0 and 1. Ids never are."""
    values = list(_first_scores(rows, column))
    return all(isinstance(value, float) and 0 <= value <= 1 for value in values) and not {0, 1} >= set(values)


def _id_column(layout: Layout, rows: SpooledRows, source: Source) -> str | None:
    """Return the name of the column that holds a table's case ids, or None if the table has no ids.

    The columns of groups and replicates are ignored. Of the others, the first of these that exists is chosen:

    - The column `id`.
    - The only column that is named like an id.
    - In a table of two columns, the one that does not hold scores.

    None is returned only if no column could hold ids and the table has no replicates. In any other situation, raise
    ConfigError. Without ids, the replicates of one case would count as separate cases, and the confidence interval
    would be too narrow.
    """
    if "id" in rows.columns:
        return "id"
    columns = [column for column in rows.columns if column not in (layout.group, layout.replicate)]
    scores = source.options.scores or ["score"]
    scored = {*scores, *(name.partition(".")[0] for name in scores if name not in columns)}
    unscored = [column for column in columns if column not in scored]
    likely = [column for column in unscored if LIKE_AN_ID.fullmatch(column)]
    if len(likely) == 1:
        return likely[0]
    if 0 < len(columns) <= 2 and not likely:
        is_a_title = columns[-1].lower().startswith("pass") and not re.search(r"\d", columns[0])
        if isinstance(score(columns[-1]), float) and not is_a_title:
            raise refusal(source.name, f"it starts with a case ({', '.join(columns)}). Add a header, such as id,score.")
    possible = [column for column in unscored if not _holds_fractions(rows, column)]
    if len(columns) == 2 and possible and not likely and possible[0] not in (layout.expected, layout.output):
        return possible[0]
    has_replicates = layout.replicate in rows.columns or layout.replicate == BY_ORDER
    if not likely and not has_replicates and (len(columns) == 1 or layout.roles >= set(possible)):
        return None
    if len(rows) == 1 and any(isinstance(value, dict | list) for value in rows[0].values()):
        raise refusal(source.name, f"this format is not supported: it is one object, and has no rows. {FORMATS}")
    advice = f"If every row is a case of its own, give --id '{NO_ID}'."
    raise refusal(source.name, f"name the column of case ids with --id. {_choices(likely or columns)} {advice}")


def _score_column(columns: list[str], rows: SpooledRows, source: str) -> str:
    """Return the name of the column, among `columns`, that holds the scores.

    That is the column `score`, or else the only column whose cells are scores, or else the only column there is. Raise
    ConfigError if there is no such column, or if several could be meant. `source` names the file in that error.

    A lone column of numbers is refused too if its name does not suggest a score and another column has only a few
    different words. Those words, such as "good" and "poor", may be the real verdicts.
    """
    if "score" in columns:
        return "score"
    likely = [column for column in columns if holds_scores(rows, column)]
    if len(likely) == 1:
        worded = [column for column in columns if column not in likely and _holds_few_words(rows, column)]
        if worded and not _LIKE_A_SCORE.fullmatch(likely[0]) and not _holds_verdicts(rows, likely[0]):
            cause = f"only {likely[0]!r} holds numbers, but the verdicts may be the words in {', '.join(worded[:5])}"
            advice = "Name the column of scores with --score, and write verdicts as pass and fail."
            raise refusal(source, f"{cause}. {advice}")
        return likely[0]
    likely += [path for path in _inner_paths(rows) if holds_scores(rows, path)]
    if likely:
        raise refusal(source, f"name the column of scores with --score. {_choices(likely)}")
    if len(columns) == 1:
        return columns[0]
    raise refusal(source, f"no column holds scores. Name one with --score. {_choices(columns)} {FORMATS}")


def _inner_paths(rows: SpooledRows) -> list[str]:
    objects = {column: value for column, value in rows[0].items() if isinstance(value, dict)}
    return [f"{column}.{key}" for column, value in objects.items() for key in islice(value, 20) if not key.isdecimal()]


def _choices(columns: list[str]) -> str:
    return f"Choose from: {', '.join(columns[:20])}." if columns else "It has no other column."
