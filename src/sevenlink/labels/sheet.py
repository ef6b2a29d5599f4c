"""Writes and reads the label file, a table in which people label outputs.

Its cells are escaped, so that a spreadsheet shows them as text and saves them unchanged.
"""

import csv
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sevenlink.core.display import clip, printable
from sevenlink.core.values import STARTS_LIKE_A_FORMULA, VERDICTS, as_text, digest, loads, storable
from sevenlink.errors import ConfigError, nearest
from sevenlink.labels.outputs import Output
from sevenlink.readers.tables import read_table
from sevenlink.records.spec import Criterion
from sevenlink.report.text.cases import transcript_lines

# What people may write as a label: pass or fail, a grade on the judge's scale, or which of a pair is better.
_DIGITS = {"1": True, "1.0": True, "0": False, "0.0": False}
_FOR_A = {"a": 1.0, "output_a": 1.0, "b": 0.0, "output_b": 0.0, "tie": 0.5}
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?")

Said = bool | float
"""A parsed label: pass or fail, a grade, or for a pair the share of the win that goes to output A."""

SHOWN = ("input", "expected", "context", "output", "output_a", "output_b")
CELL_LENGTH = 32_000  # Excel holds 32,767 UTF-16 units in a cell

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet takes for a number, a date, a time or a truth value, and writes back in a form of its own.
RETYPED = re.compile(rf"true|false|(?=\D*\d)(?:[\d\s.,:/()%$€£¥+et-]|[ap]m|{_MONTH})++", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"0|[1-9]\d{0,10}")
_FORMULA = re.compile(STARTS_LIKE_A_FORMULA)


def normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


class Grades(NamedTuple):
    """Parses the labels that people write for one criterion."""

    criterion: Criterion
    digits_are_verdicts: bool

    @classmethod
    def of(cls, criterion: Criterion, written: set[str]) -> "Grades":
        """Return the parser for a criterion's labels. `written` is the set of all label texts in a file.

        `written` decides whether "1" and "0" are grades, or mean pass and fail. For a judge without a scale, they
        always mean pass and fail. For a judge with a scale, they mean pass and fail only if the file has no other
        number and has a 0 or 1 that is outside the scale. For example, on a scale of 1 to 5, a file with only 0 and 1
        is read as fail and pass. A file with 1 and 3 is read as grades.
        """
        numbers = {text for text in written if _NUMBER.fullmatch(text)}
        if criterion.range is None:
            return cls(criterion, True)
        low, high = criterion.range
        return cls(criterion, numbers <= _DIGITS.keys() and not all(low <= float(text) <= high for text in numbers))

    @property
    def wanted(self) -> str:
        """The labels that people may write, as a phrase for messages."""
        if self.criterion.is_pairwise:
            return "A, B or tie"
        scale = self.criterion.range
        return "pass or fail" + (", or a grade from {:g} to {:g}".format(*scale) if scale else "")

    def read(self, text: str) -> Said:
        """Parse one label as a person wrote it. Raise ValueError, with advice, if it is not valid.

        The result is True or False for pass or fail, or the grade as a number. For a pair it is 1 for A, 0 for B and
        0.5 for a tie.
        """
        word, scale = normal(text), self.criterion.range
        if self.criterion.is_pairwise:
            if word in _FOR_A:
                return _FOR_A[word]
        elif self.digits_are_verdicts and word in _DIGITS:
            return _DIGITS[word]
        elif scale and _NUMBER.fullmatch(word):
            grade = float(word.replace(",", "."))
            if scale[0] <= grade <= scale[1]:
                return grade
        elif word in VERDICTS:
            return VERDICTS[word]
        raise ValueError(f"{clip(text.strip(), 40)!r} is no label. Use {self.wanted}, or leave it blank")

    def fields(self, said: Said, output: Output) -> dict[str, Any]:
        """Convert a parsed label to the columns `label`, `score` and `scale` of the labels record.

        For a pair, `score` is 1 if this run's output was preferred, 0 if the baseline's was, and 0.5 for a tie.
        """
        if isinstance(said, bool):
            return {"label": said, "score": None, "scale": None}
        score = 1 - said if output.is_first is False else said
        return {"label": self.criterion.reaches_mark(score), "score": score, "scale": list(self.criterion.range or ())}


def as_written(label: dict[str, Any], output: Output) -> str:
    """Return a stored label as a person would type it: pass, fail, a grade, A, B or tie."""
    if label["score"] is None:
        return "pass" if label["label"] else "fail"
    if output.is_first is None:
        return f"{label['score']:.12g}"
    return "tie" if label["score"] == 0.5 else "A" if (label["score"] == 1) == output.is_first else "B"


class Row(NamedTuple):
    """One row that was read from a label file."""

    number: int
    case_id: str
    shown: dict[str, str]  # those of SHOWN that the file has, as `plain` gives them
    label: Said | None
    note: str | None


def _escaped(text: str) -> str:
    """Return the text trimmed, with uniform line breaks, and with other control characters than tabs escaped."""
    lines = re.split(r"\r\n?|\n", text)
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines).strip()


def is_long(text: str) -> bool:
    """Return whether a text is too long for a spreadsheet's cell."""
    return len(text.encode("utf-16-le")) > 2 * CELL_LENGTH


def text_of(part: str) -> str:
    """Convert an item's input, output or other part from JSON to the text that people are shown, or "" for null."""
    return "" if part == "null" else _escaped(as_text(loads(part)))


def _cell(text: str) -> str:
    if is_long(text):
        encoded, half = text.encode("utf-16-le"), CELL_LENGTH - 200  # in bytes, two to a unit
        start, end = (part.decode("utf-16-le", "ignore") for part in (encoded[:half], encoded[-half:]))
        # The digest tells apart outputs that differ only in the part that is left out.
        text = f"{start}\n[{len(text) - len(start) - len(end):,} characters left out, {digest(text)[:12]}]\n{end}"
    is_retyped = RETYPED.fullmatch(text) and not _PLAIN_NUMBER.fullmatch(text)
    return "'" + text if is_retyped or _FORMULA.match(text) else text


def plain(cell: str) -> str:
    """Normalise a cell by removing what saving may change: a leading apostrophe, outer spaces and line endings."""
    return unicodedata.normalize("NFC", _escaped(cell).lstrip("'").strip())


def cells(output: Output) -> dict[str, str]:
    """Return an output's cells by column name, escaped so that a spreadsheet keeps them as text.

    A text that is too long for a cell loses its middle.
    """
    texts = {name: text_of(part) for name, part in output.shown.items()}
    if output.shown.get("context", "").startswith("["):  # passages are one text, so a list is a transcript
        texts["context"] = _escaped("\n".join(transcript_lines(loads(output.shown["context"]), {}, is_whole=True)))
    return {name: _cell(text) for name, text in texts.items()}


def write(path: Path, outputs: Sequence[Output]) -> None:
    """Write outputs to a CSV file with empty `label` and `note` columns for people to fill in.

    Raises ConfigError if `path` does not end in .csv or cannot be written. It also raises if `path` exists, unless it
    is an exported label file in which nobody has written yet.
    """
    if path.suffix.lower() != ".csv":
        raise ConfigError("bad_name", f"{path}: a label file is written as CSV, so give it a name that ends in .csv")
    if path.exists() and not _is_untouched(path):
        advice = f"Keep it, and write this sample to a new file, as with --out {path.with_stem(f'more-{path.stem}')}"
        raise ConfigError("file_exists", f"{path} exists, and may hold someone's work. {advice}")
    rows = [{"case_id": _cell(_escaped(output.case_id)), **cells(output)} for output in outputs]
    shown = [name for name in SHOWN if name in rows[0] and (name != "context" or any(row[name] for row in rows))]
    columns = ["case_id", *shown, "label", "note"]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to take it as UTF-8
            csv.writer(file).writerow(columns)
            csv.DictWriter(file, columns, extrasaction="ignore", quoting=csv.QUOTE_ALL).writerows(rows)
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write {path}: {error.strerror}") from None


def has_outputs(columns: Collection[str]) -> bool:
    """Return whether these columns show the output, or both outputs of a pair."""
    return "output" in columns or ("output_a" in columns and "output_b" in columns)


def _is_untouched(path: Path) -> bool:
    """Return whether the file is an exported label file in which nobody has written yet."""
    try:
        records = [record for _, record in _records(path, {})[0]]
    except ConfigError:
        return False
    written = (value for record in records for name, value in record.items() if name not in ("case_id", *SHOWN))
    return bool(records) and has_outputs(records[0]) and {"label", "note"} <= records[0].keys() and not any(written)


def _records(path: Path, options: dict[str, Any]) -> tuple[list[tuple[int, dict[str, Any]]], list[str]]:
    try:
        with path.open("rb") as file:
            table = read_table(file, str(path), wanted=("case_id", *SHOWN, "label", "note"), **options)
            table.optional = ("label", "note")
            table.counts_lines = False  # people label in a spreadsheet
            return list(table.rows), table.warnings
    except OSError as error:
        raise ConfigError("file_not_found", f"cannot read {path}: {error.strerror}") from None


def read(path: Path, options: dict[str, Any], criterion: Criterion) -> tuple[list[Row], Grades, list[str]]:
    """Read a label file, and return its rows (unlabelled ones too), the label parser used, and any warnings.

    `options` are passed to the table reader. Raises ConfigError if a label is not valid, or if the column `case_id` or
    `label` is missing.
    """
    records, warnings = _records(path, options)
    columns = {name for _, record in records for name in record}
    for name in ("case_id", "label"):
        if records and name not in columns:
            raise ConfigError("column_not_found", f"{path} has no column {name!r}. {nearest(name, columns)}")
    texts = [
        {name: "" if record.get(name) is None else as_text(record[name]) for name in columns} for _, record in records
    ]
    grades = Grades.of(criterion, {normal(text["label"]) for text in texts})
    theirs = ("output", "context") if criterion.is_pairwise else ("output_a", "output_b")
    rows, problems = [], []
    for (number, _), text in zip(records, texts):
        shown = {name: plain(text[name]) for name in SHOWN if name in columns and name not in theirs}
        try:
            label = grades.read(text["label"]) if normal(text["label"]) else None
            rows.append(Row(number, plain(text["case_id"]), shown, label, storable(text.get("note", "")) or None))
        except ValueError as error:
            problems.append(f"row {number}: {error}")
    refuse(path, problems)
    return rows, grades, warnings


def refuse(path: Path, problems: list[str], advice: str = "") -> None:
    """If a label file has any `problems`, raise a ConfigError that lists the first five and ends with `advice`."""
    if problems:
        more = [f"{path}: and {len(problems) - 5:,} more"] if len(problems) > 5 else []
        lines = [*(f"{path}, {problem}." for problem in problems[:5]), *more, f"Nothing was imported. {advice}".strip()]
        raise ConfigError("bad_labels", "\n".join(lines))
