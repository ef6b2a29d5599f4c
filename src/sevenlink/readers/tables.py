"""Reads JSON, CSV, xlsx and Parquet files as tables of rows, for datasets, labels and imports.

Rows are streamed, and text is never converted to another type.
"""

import csv
import json
import re
import unicodedata
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import PurePath
from typing import Any, BinaryIO

from sevenlink.core import limits
from sevenlink.core.values import as_name, as_text, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.readers import files
from sevenlink.readers.parquet import parquet_rows
from sevenlink.readers.workbooks import sheet_rows

Rows = Iterator[tuple[int, dict[str, Any]]]

BY_ORDER = "#"  # as the column of trials: the rows of a case are its trials, in their order
READING_SETTINGS = ("encoding", "delimiter", "sheet", "header_row", "quoting", "array")  # of `read_table`

_FORMATS = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),  # Excel saves tab-separated and Unicode text as .txt
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    ".parquet": "parquet",
}
_SUMMARY = re.compile(
    r"((grand|overall) )?(totals?|sum|count|overall|average|avg|mean|median|min(imum)?|max(imum)?|st(d|d?[ ._]?dev)"
    r"|standard deviation|(pass|success|error) rate|summe|gesamt(ergebnis)?|mittelwert|durchschnitt|somme|moyenne"
    r"|suma|promedio|m[eé]dia|totale|totaal|gemiddelde)[.:]?(\|[-\d.,%\s]*)+",
    re.IGNORECASE,
)


def read_table(
    file: BinaryIO,
    name: str,
    *,
    wanted: Collection[str] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    quoting: str | None = None,
    array: str | None = None,
) -> "Table":
    """Open a seekable file as a table, in the format that the suffix of `name` indicates.

    The `wanted` column names help to find a header that stands below a title. A column that differs from a wanted name
    only in letter case and spacing is renamed to that name. A `.gz` file is unpacked first.

    The other arguments are the user's reading settings. `sheet` names a workbook's sheet, `header_row` counts from 1,
    `quoting` is "standard" or "none" for CSV, and `array` is the path of the rows inside a JSON object.
    """
    content, inner_name = files.unpacked(file, name)
    table = Table(content, inner_name, wanted)
    table.header_row, table.quoting = header_row, quoting
    if content is not file:
        weakref.finalize(table, content.close)
    match _FORMATS.get(PurePath(inner_name).suffix.lower()):
        case "json":
            table.rows, table.typed = table.json(encoding, array), True
        case "parquet":
            table.rows, table.typed = table.parquet(), True
        case "csv":
            table.rows = table.csv(encoding, delimiter)
        case "xlsx":
            table.rows = sheet_rows(table, sheet)
        case _:
            raise table.error("unknown format. Save it as .jsonl, .json, .csv, .tsv, .xlsx or .parquet")
    return table


def is_table(name: str) -> bool:
    return PurePath(name.lower().removesuffix(".gz")).suffix in _FORMATS


def as_id(value: Any) -> str | None:
    """Convert a cell to an id, as text without surrounding space, or return None if the cell is blank.

    The number 7.0 becomes "7", since spreadsheets and data frames add the ".0".
    """
    if value is None:
        return None
    if type(value) is str and value.isascii():
        return value.strip() or None
    return as_name(value) or None


def _normal_name(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", column).strip().casefold())


class Table:
    """A table that is being read row by row. `warnings` and `delimiter` are final only once `rows` is exhausted."""

    rows: Rows  # each with its line or row number as the user sees it
    typed = False  # whether values keep their JSON types; otherwise every cell is text, and "" when blank
    delimiter: str | None = None
    blank_row: int | None = None  # the first row that was skipped as empty, but could be a record of blank cells
    header_within = 30  # lines
    header_row: int | None = None  # as the user states it
    quoting: str | None = None  # "standard" or "none", as the user states it
    optional: Collection[str] = ()  # the wanted columns that a CSV row may leave off its end
    counts_lines = True  # of a CSV file, as an editor does; a spreadsheet counts a row with line breaks once

    def __init__(self, file: BinaryIO, name: str, wanted: Collection[str]) -> None:
        self.file, self.name, self.wanted = file, name, wanted
        self.wanted_by_normal_name = {_normal_name(column): column for column in wanted}
        self.warnings: list[str] = []
        self.as_is: set[str] = set()  # keys that are known to need no renaming

    def error(self, cause: str, row: int | None = None) -> ConfigError:
        return ConfigError("bad_table", f"{self.name}{f', row {row}' if row else ''}: {cause}.")

    def columns(self, header: Collection[str], row: int) -> list[str]:
        """Return a header's column names, each renamed to a wanted name if it differs only in letter case or spacing.

        Hyphens and underscores count as spacing, and other names only lose surrounding space. A column is not renamed
        if another already has the wanted name, so `Label` may stand beside `label`. Raise ConfigError, citing `row`, if
        two columns have the same name.
        """
        renamed = {column: self.wanted_by_normal_name.get(_normal_name(column), column.strip()) for column in header}
        names = [
            column if column in self.wanted or renamed[column] in renamed else renamed[column] for column in header
        ]
        if twice := [column for column, count in Counter(names).items() if column and count > 1]:
            raise self.error(f"two columns are named {twice[0]!r}. Rename one", row)
        return names

    def likeness(self, cells: Iterable[str]) -> tuple[int, int, bool]:
        """Return a sort key that is higher the more a row looks like the header.

        The key has three parts, most important first:

        - How many of the wanted column names the row holds.
        - How many different non-empty cells the row has, capped at 2. This ranks a title, which has one cell, lower.
        - False if the row is a note such as `Model:,gpt`, and otherwise True.
        """
        found = [name for cell in cells if (name := _normal_name(cell.strip(' "')))]
        is_a_note = bool(found) and found[0].endswith(":") and not found[-1].endswith(":")
        return len(self.wanted_by_normal_name.keys() & found), min(len(set(found)), 2), not is_a_note

    def lines(self, encoding: str | None) -> Iterator[str]:
        stream = files.open_text(self.file, self.name, encoding)
        try:
            for number, line in enumerate(iter(partial(stream.readline, limits.CASE_BYTES + 1), ""), 1):
                if len(line) > limits.CASE_BYTES // 4:
                    self.check_size(line, number)
                yield line
        except UnicodeError as error:
            raise files.undecodable(self.name, error) from None

    def check_size(self, text: str, row: int) -> None:
        if len(text.encode(errors="replace")) > limits.CASE_BYTES:
            raise files.too_large(f"{self.name}, row {row}", "the row", limits.CASE_BYTES)

    def record(self, value: Any, row: int) -> dict[str, Any]:
        """Check that a JSON row is an object, and return it with a key like "Case ID" renamed to a wanted `case_id`."""
        if type(value) is not dict:
            raise self.error(f'expected an object such as {{"id": ...}}, found {json.dumps(value)[:40]}', row)
        if value.keys() <= self.as_is:
            return value
        names = self.columns(value, row)
        self.as_is.update(
            key
            for key in value
            if key in self.wanted or (key == key.strip() and _normal_name(key) not in self.wanted_by_normal_name)
        )
        return dict(zip(names, value.values()))

    def records(self, values: Iterable[Any]) -> Rows:
        for row, value in enumerate(values, 1):
            self.check_size(json.dumps(value, ensure_ascii=False), row)
            yield row, self.record(value, row)

    def json(self, encoding: str | None, array: str | None) -> Rows:
        """Yield the rows of a JSON document or of JSON Lines.

        The content decides which it is, because tools use `.json` for both. `array` is the path of the rows in a
        document that is one object.
        """
        self.file.seek(0)
        is_an_array = re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\[", self.file.read(4096))
        if is_an_array or files.is_one_object(self.file, self.name):
            document = files.read_document(self.file, self.name, encoding)
            yield from self.records(document if is_an_array else self.unwrapped(document, array))
            return
        for row, line in enumerate(self.lines(encoding), 1):
            if row == 1 and "\0" in line[:2]:
                raise files.undecodable(self.name, "it starts with NUL bytes")
            if line == "{\n":
                raise self.error("an object spans several lines. Write one object a line, or an array of them", row)
            if not line.isspace():
                yield row, self.record(files.parse_json(line, self.name, row), row)

    def unwrapped(self, document: dict[str, Any], array: str | None) -> list[Any]:
        """Return the rows inside an object such as `{"version": 1, "data": [...]}`, or [document] if it is a row.

        `array` is the path of the rows. Without it, the array that has wanted columns is taken, and ConfigError is
        raised if several could be meant or the object is one page of a longer list.
        """
        if array:
            rows = lookup(document, array)
            if not isinstance(rows, list):
                raise self.error(f"`array`: there is no array under {array!r}. {nearest(array, document)}".rstrip("."))
            return rows
        own = self.likeness(document)[0]
        fits = {
            key: self.likeness({column for row in value if isinstance(row, dict) for column in row})[0]
            for key, value in document.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
            if _normal_name(key) not in self.wanted_by_normal_name
        }
        if not fits or max(fits.values()) < own:
            return [document] if own or [] not in document.values() else []
        first, *others = [key for key, fit in fits.items() if fit] or fits
        if others:
            raise self.error(f"the rows could be under {first!r} or {others[0]!r}. Name one with `array` (--array)")
        paging = files.Paging.of(document)
        if paging.has_next or paging.has_previous:
            advice = f"Put the rows of all pages in one file or, if these are enough, set `array` (--array) to {first}"
            raise self.error(f"it is one of several pages. {advice}")
        return list(document[first])

    def parquet(self) -> Rows:
        row, last = 0, dict[str, Any]()
        for row, line in enumerate(parquet_rows(self.file, self.name), 1):
            self.check_size(line, row)
            last = self.record(files.parse_json(line, self.name, row), row)
            yield row, last
        self.check_not_totals([as_text(cell) for cell in last.values() if cell is not None], row)

    def check_not_totals(self, cells: Sequence[str], row: int) -> None:
        if _SUMMARY.fullmatch("|".join(cells).lstrip("|")):
            raise self.error("this looks like a row of totals. Delete such rows or, if it is a case, move it up", row)

    def csv(self, encoding: str | None, delimiter: str | None) -> Rows:
        """Yield the rows of a CSV file, after finding its header and, unless it is given, its delimiter."""
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if delimiter and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise self.error(f"`delimiter` must be one character, such as ';', not {delimiter!r}")
        lines = self.lines(encoding)
        head = list(islice(lines, self.header_row or self.header_within)) or [""]
        if head[0].startswith("```"):
            raise self.error("the table is inside a Markdown code fence. Delete the ``` lines", 1)
        splitter = re.compile(f"[{re.escape(delimiter or ',;|')}\t]")
        start = max(range(len(head)), key=lambda at: self.likeness(splitter.split(head[at][:65536])))
        if self.header_row:
            start = len(head) - 1
        if "\0" in head[start]:
            raise files.undecodable(self.name, "its header holds NUL bytes")
        if not delimiter:
            delimiter = "\t" if self.name.lower().endswith(".tsv") else ","
            sniffer = csv.Sniffer()
            sniffer.preferred = ["\t", ";", ","]  # a column's name is likelier to hold a comma
            with suppress(csv.Error):  # a single column has no delimiter
                delimiter = sniffer.sniff(head[start][:2000], ",;\t|").delimiter
        self.delimiter = delimiter
        self.check_skipped([next(csv.reader([line[:65536]], delimiter=delimiter), []) for line in head[: start + 1]])
        yield from self.grid(self.split(chain(head[start:], lines), start, delimiter), ragged=False)

    def split(self, lines: Iterable[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Parse CSV lines, the header first, and yield each row's number and cells. `skipped` lines were above them.

        Raise ConfigError if the quoting is broken, a row is too large, or stray quotes seem to join several rows into
        one.
        """
        row, size = skipped + 1, 0
        taken: list[str] = []  # the lines of the current row

        def within_limit() -> Iterator[str]:
            nonlocal size
            for line in lines:
                size += len(line)
                if size > limits.CASE_BYTES:
                    raise files.too_large(
                        f"{self.name}, row {row}", "the row, or an unclosed quote,", limits.CASE_BYTES
                    )
                taken.append(line)
                yield line

        csv.field_size_limit(max(csv.field_size_limit(), limits.CASE_BYTES))
        quoting: Any = csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL
        reader = csv.reader(within_limit(), delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
        header: tuple[str, int] | None = None  # its text, and the fewest cells that a row can have
        try:
            for cells in reader:
                header = header or ("".join(taken), max(self.fewest_cells(cells), min(len(cells), 2)))
                if len(taken) > 1 and not self.quoting and _are_rows(taken, delimiter, *header):
                    raise self.error(
                        f"quotes join {len(taken):,} lines into one row, though each could be a row of its own. Set "
                        "`quoting` (--quoting) to none if quotes are ordinary text, or to standard if this is one row",
                        row,
                    )
                yield row, [cell.strip(" ") for cell in cells]
                row, size = 1 + (skipped + reader.line_num if self.counts_lines else row), 0
                taken.clear()
        except csv.Error as error:
            advice = 'Quote the whole cell, and write " in it as ""; or set `quoting` (--quoting) to none'
            raise self.error(f"broken quoting ({error}). {advice}", row) from None

    def fewest_cells(self, header: Sequence[str]) -> int:
        """Return the smallest number of cells that a CSV row under this header may have.

        A row must reach the last required column. A required column is one that is wanted and not `optional`. For
        example, under the header `id,score,note`, a row needs 2 cells if `id` and `score` are required.

        If the header has no required column, a row must reach the last column that has a name. The same holds if the
        header has only one required column and the table declares no `optional` ones.
        """
        named = [(at, _normal_name(cell)) for at, cell in enumerate(header, 1) if cell.strip()]
        needed = [at for at, name in named if name in self.wanted_by_normal_name and name not in self.optional]
        is_known = len(needed) > 1 or (needed and self.optional)
        return max(needed if is_known else (at for at, _ in named), default=0)

    def check_skipped(self, rows: Sequence[Sequence[str]]) -> None:
        """Raise ConfigError if a row above the header could be a case, since skipping it would lose data.

        The last of `rows` is the header. A row could be a case if it has at least `fewest_cells` cells, and at least
        two are filled. If the header has only one column, one filled cell is enough. A note that starts like `Model:`
        or `# ` is never a case.

        Any other text above the header, such as a title, is skipped with a warning. Nothing is checked if the user set
        `header_row`.
        """
        if self.header_row or len(rows) < 2:
            return
        *above, header = rows
        width = sum(bool(cell.strip()) for cell in header)
        for number, cells in enumerate(above, 1):
            filled = [cell.strip() for cell in cells if cell.strip()]
            if not filled or filled[0].endswith(":") or filled[0].startswith(("# ", "sep=")):
                continue
            if len(filled) >= min(width, 2) and len(cells) >= self.fewest_cells(header):
                advice = f"Delete it, move it below the header, or set `header_row` (--header-row) to {len(rows)}"
                raise self.error(f"this could be a case, but the header seems to be row {len(rows)}. {advice}", number)
        if any(cell.strip() and not cell.startswith("sep=") for cells in above for cell in cells):
            self.warnings.append(f"{self.name}: took row {len(rows)} as the header and skipped the text above it.")

    def grid(self, rows: Iterator[tuple[int, list[str]]], *, ragged: bool) -> Rows:
        """Take the first row as the header, and yield each later non-blank row as its number and a dict by column name.

        Missing cells at a row's end become "", and columns without a name are dropped. The first blank row is noted in
        `blank_row`. Raise ConfigError for an oversized row, a repeated header, a last row of totals, or a row with too
        many or too few cells. `ragged` allows rows of any length, which is safe only in a workbook, where cells cannot
        shift.
        """
        row, header = next(rows, (1, []))
        names = self.columns(header, row)
        width = max((at + 1 for at, column in enumerate(names) if column), default=0)
        last: Sequence[str] = ()
        fewest = 0 if ragged else self.fewest_cells(header)
        for number, cells in rows:
            text = "".join(cells)
            if not text or text.isspace():
                if cells:
                    self.blank_row = self.blank_row or number
                continue
            if width == 1 and number > row + 1 + "".join(last).count("\n"):  # one blank cell makes an empty line
                self.blank_row = self.blank_row or number - 1
            row, last = number, cells
            if len(text) > limits.CASE_BYTES // 4:
                self.check_size(text, row)
            if not ragged and any(cells[width:]):
                advice = "Quote cells that hold the delimiter, or set `delimiter`"
                raise self.error(f"more cells than the header's {width} ({', '.join(names)[:80]}). {advice}", row)
            if len(cells) < fewest:
                advice = "Write a delimiter for each blank cell, and quote cells that hold line breaks"
                raise self.error(f"fewer cells than the header's {width} ({', '.join(names)[:80]}). {advice}", row)
            if width > 1 and cells == header:
                raise self.error("this looks like a second header. Keep one, and delete any notes above it", row)
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            record = dict(zip(names, cells))
            record.pop("", None)
            yield row, record
        self.check_not_totals(last, row)


def _are_rows(lines: Sequence[str], delimiter: str, header: str, fewest_cells: int) -> bool:
    """Return whether every non-blank line in `lines` has enough delimiters for a row of `fewest_cells` cells.

    `lines` are the lines that the CSV parser read as a single row, because of quotes. If each could be a row by itself,
    two stray quotes have probably joined them by mistake.

    A delimiter with a space after it, as in "yes, please", is taken as prose and not counted. It is counted if the
    delimiter is a tab, or if the header's text, `header`, also has a space after a delimiter.
    """
    is_spaced = f"{delimiter} " in header or delimiter == "\t"
    return all(
        line.count(delimiter) - (0 if is_spaced else line.count(f"{delimiter} ")) >= fewest_cells - 1
        for line in lines
        if not line.isspace()
    )
