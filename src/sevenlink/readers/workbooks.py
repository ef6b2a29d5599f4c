"""Reads the rows of an xlsx workbook as a spreadsheet program shows them, within limits on memory."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from sevenlink.core import limits
from sevenlink.errors import ConfigError, nearest
from sevenlink.readers import files

if TYPE_CHECKING:
    from sevenlink.readers.tables import Rows, Table


_ITEM_TAG = re.compile(rb"(</?(?:\w{1,20}:)?(?:row|si)\b[^<>]{0,1000}>)")
_ATTRIBUTES_PER_ELEMENT = 8  # this many XML attributes take as much memory as one element
_PERCENT_FORMAT = re.compile(r'[^"\\]*%.*')  # a quoted or escaped % does not scale the number
# These find merged cells, and formulas with no saved value, in a sheet's XML. A formula that gave "" has type "str".
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


class BoundedParts(zipfile.ZipFile):
    """A workbook's zip archive that checks each member against the limits when it is first opened.

    This bounds the memory of openpyxl, which makes an object of every XML element, far larger than its bytes.
    A member that is never read may have any size.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file)
        self._name, self._checked = name, set[Any]()

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        """Check a member against the limits and return its bytes. openpyxl holds all of such a member in memory."""
        self._check(name, is_streamed=False)
        return super().read(name, pwd)

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        """Check a member against the limits and open it for streaming.

        While streaming, openpyxl frees each finished row or shared string, but nothing else.
        """
        self._check(name, is_streamed=True)
        return super().open(name, *arguments, **options)

    def _check(self, name: Any, *, is_streamed: bool) -> None:
        if name in self._checked:
            return
        kept, held, items, is_within = 0.0, 0.0, 0, False  # `held` is of the item that is open
        is_long = self.getinfo(getattr(name, "filename", name)).file_size > limits.WORKBOOK_TEXT_BYTES
        with super().open(name) as part:
            for block in _whole_tags(part):
                pieces = _ITEM_TAG.split(block) if is_streamed else [block]
                for tag, xml in zip([b"", *pieces[1::2]], pieces[::2]):
                    if tag.startswith(b"</"):
                        held, is_within = 0, False
                    elif tag:
                        kept, held, items, is_within = kept + held, 0, items + 1, not tag.endswith(b"/>")
                    if xml:
                        kept, held = (kept, held + _elements(xml)) if is_within else (kept + _elements(xml), 0)
                    if kept + held > limits.WORKBOOK_ELEMENTS:
                        raise self._too_large(name, f"{limits.WORKBOOK_ELEMENTS:,} styles, merges, links or the like")
                if is_long and any(tag.endswith(b"si>") for tag in pieces[1::2]):
                    raise self._too_large(name, f"{limits.WORKBOOK_TEXT_BYTES // limits.MB} MB of texts")
                if items > limits.WORKBOOK_TEXTS:
                    raise self._too_large(name, f"{limits.WORKBOOK_TEXTS:,} texts or rows")
        self._checked.add(name)

    def _too_large(self, part: Any, limit: str) -> ConfigError:
        return ConfigError("too_large", f"{self._name}: {part} is over the limit of {limit}. Save the sheet as CSV.")


def _whole_tags(part: IO[bytes]) -> Iterator[bytes]:
    """Yield an XML file in blocks, cut so that no tag of a row or shared string is split between two blocks."""
    rest = b""
    while block := part.read(limits.MB):
        block = rest + block
        at = block.rfind(b"<", -1100)
        cut = at if at >= 0 else len(block)
        yield block[:cut]
        rest = block[cut:]
    yield rest


def _elements(xml: bytes) -> float:
    return xml.count(b"<") - xml.count(b"</") + xml.count(b"=") / _ATTRIBUTES_PER_ELEMENT


def sheet_rows(table: "Table", sheet: str | None) -> "Rows":
    """Yield the rows of a workbook's named sheet, or else of the visible sheet with the most of the wanted columns.

    Each is its row number and a dict by column name. Raise ConfigError if the workbook is unreadable, lacks the named
    sheet, or has several sheets that seem to hold cases.
    """
    try:
        from openpyxl.reader.excel import ExcelReader
    except ImportError:
        raise table.error("reading it needs an extra: pip install 'sevenlink[xlsx]'") from None
    try:
        if damaged := files.open_archive(table.file, table.name).testzip():  # also one that understates its size
            raise ValueError(f"{damaged} is damaged")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we do not read
            reader = ExcelReader(table.file, read_only=True, data_only=True, keep_links=False)
            reader.archive = BoundedParts(table.file, table.name)
            reader.read()
        book = reader.wb
        pages = {page.title: page for page in book.worksheets}
        if sheet and sheet not in pages:
            raise table.error(f"there is no sheet {sheet!r}. {nearest(sheet, pages)}")
        title, start = _choose_sheet(table, {sheet: pages[sheet]} if sheet else pages)
        table.check_skipped([cells for _, cells in islice(_cells(pages[title]), start + 1)])
        yield from table.grid(_as_shown(table, pages[title], start), ragged=True)
        reader.shared_strings.clear()  # the workbook refers to itself, and would hold them until a full collection
    except ConfigError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise table.error(f"cannot be read as a workbook ({error}). Save it as .xlsx, with no password") from None


def _choose_sheet(table: "Table", pages: dict[str, Any]) -> tuple[str, int]:
    """Return the title of the sheet with the best header, preferring a visible one, and how many rows precede that.

    Raise ConfigError if another sheet, even a hidden one, could hold cases too. It could if it has a similar header, or
    if it has more than one cell in rows that are as wide as those of the chosen sheet.
    """
    tops = {title: [cells for _, cells in islice(_cells(page), table.header_within)] for title, page in pages.items()}
    fits = {
        title: max(((table.likeness(cells), -at) for at, cells in enumerate(top)), default=((0, 0, True), 0))
        for title, top in tops.items()
    }
    title = max(fits, key=lambda title: (pages[title].sheet_state == "visible", fits[title][0]))
    best, start = fits[title][0], table.header_row - 1 if table.header_row else -fits[title][1]
    own = [_width(cells) for cells in tops[title][start:]]
    widths = {*own[:1], *(width for width in own if width > 1)}
    for other, (fit, _) in fits.items():
        has_header = fit[1] and (fit == best or 2 * fit[0] >= max(best[0], 1) or fit[0] > 1)
        alike = [cell for cells in tops[other] if _width(cells) in widths for cell in cells if cell]
        if other != title and (has_header or len(alike) > 1):
            hidden = "" if pages[other].sheet_state == "visible" else " (which is hidden)"
            advice = "Only one is read: name it with `sheet` (or --sheet), or put all rows in one"
            raise table.error(f"the sheets {title!r} and {other!r}{hidden} both seem to hold cases. {advice}")
    return title, start


def _width(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def _as_shown(table: "Table", page: Any, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and cells of a sheet's header, which follows `skipped` rows, and of each non-empty row below.

    A cell that is merged downwards is repeated in each of its rows. The first empty row between others is noted in
    `table.blank_row`. Raise ConfigError if a formula has no saved value.
    """
    from openpyxl.utils import column_index_from_string

    with page._get_source() as source:  # while it streams, openpyxl tells of neither merges nor formulas
        xml = source.read()
    if formula := _UNCALCULATED.search(xml):
        advice = "Open the workbook in a spreadsheet program, and save it"
        raise table.error(f"the formula in {formula[1].decode()} has no saved value. {advice}")
    merges = defaultdict(list)  # by first row: the column and the last row
    for merge in _MERGED.finditer(xml):
        merges[int(merge[2])].append((column_index_from_string(merge[1].decode()) - 1, int(merge[3])))
    del xml
    rows = islice(_cells(page), skipped, None)
    yield from islice(rows, 1)
    above: dict[int, tuple[str, int]] = {}  # by column: the text and its last row
    blank = None
    for row, cells in rows:
        if not any(cells):
            blank = blank or row
        else:
            table.blank_row = table.blank_row or blank
            above |= {at: (cells[at], last) for at, last in merges.get(row, ()) if at < len(cells)}
            above = {at: (text, last) for at, (text, last) in above.items() if row <= last}
            for at, (text, _) in above.items():
                cells += [""] * (at + 1 - len(cells))
                cells[at] = text
            yield row, cells


def _cells(page: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and cell texts of every row of a sheet, including the empty rows that the file omits.

    Raise ConfigError past the limits on rows, cells or characters, because a small file can expand greatly through
    shared strings or distant columns.
    """
    row = cells = characters = 0
    for number, texts in _stated_rows(page):
        cells, characters = cells + len(texts), characters + sum(map(len, texts))
        for amount, limit, unit in (
            (max(number, row + 1), limits.SHEET_ROWS, "rows"),
            (cells, limits.SHEET_CELLS, "cells"),
            (characters, limits.UNPACKED_BYTES, "characters"),
        ):
            if amount > limit:
                raise ConfigError("too_large", f"the sheet {page.title!r} is over the limit of {limit:,} {unit}.")
        yield from ((absent, []) for absent in range(row + 1, number))
        row = max(number, row + 1)
        yield row, texts


def _stated_rows(page: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the numbered rows that the sheet's XML contains, as text.

    openpyxl's `iter_rows` is avoided because it keeps the attributes of every row, and trusts a size that some writers
    state wrongly.
    """
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    book = page.parent
    dates = {"epoch": book.epoch, "date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    with page._get_source() as source:
        parser = WorkSheetParser(source, page._shared_strings, data_only=True, **dates)
        for number, cells in parser.parse():
            parser.row_dimensions.clear()
            texts = [""] * max((cell["column"] for cell in cells), default=0)
            for cell in cells:
                texts[cell["column"] - 1] = _cell_text(ReadOnlyCell(page, **cell))
            yield number, texts


def _cell_text(cell: Any) -> str:
    """Return a cell's text as a CSV export would, but with no rounding, separators or currency signs.

    A percentage keeps its form, as in "85%". A format of only zeros pads a whole number, as in "007", and a date at
    midnight has no time.
    """
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r").replace("\r\n", "\n").strip(" ")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and _PERCENT_FORMAT.fullmatch(cell.number_format):
        return f"{value * 100:.15g}%"
    if isinstance(value, int):
        return str(value).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
