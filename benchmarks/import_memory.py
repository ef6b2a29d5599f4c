"""The peak memory of `sevenlink import` on Linux: on a long table, and on the worst workbooks within the limits.

python benchmarks/import_memory.py [table] [texts] [elements] [cells]
"""

import io
import os
import random
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import openpyxl

from sevenlink.core import limits

ROWS, ELEMENTS = limits.SHEET_ROWS - 1, limits.WORKBOOK_ELEMENTS - 1000
SHEET, TEXTS, STYLES = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml", "xl/styles.xml"
MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
TEXTS_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"


def table(path: Path) -> None:
    generator, text = random.Random(0), "lorem ipsum " * 8
    with path.open("w") as file:
        file.write("id,input,output,lang,score,quality\n")
        for i in range(1_000_000):
            file.write(f"case-{i},{i} {text},{text},l{i % 5},{int(i % 7 > 0)},{generator.random():.6f}\n")


def workbook(path: Path, rows: Iterable[str], texts: Iterable[str] = (), *, extra: str = "", styles: int = 0) -> None:
    names = ["id", "score", "quality", *extra.split()]
    header = "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in names)
    openpyxl.Workbook().save(empty := io.BytesIO())
    with zipfile.ZipFile(empty) as source:
        small = {name: source.read(name).decode() for name in source.namelist()}
    listed = f'<Override PartName="/{TEXTS}" ContentType="{TEXTS_TYPE}"/></Types>'
    small["[Content_Types].xml"] = small["[Content_Types].xml"].replace("</Types>", listed)
    small[STYLES] = small[STYLES].replace("</cellXfs>", "<xf/>" * styles + "</cellXfs>")
    parts: dict[str, Iterable[str]] = {name: [text] for name, text in small.items()}
    parts[SHEET] = chain([f"<worksheet {MAIN}><sheetData><row>{header}</row>"], rows, ["</sheetData></worksheet>"])
    parts[TEXTS] = chain([f"<sst {MAIN}>"], texts, ["</sst>"])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in parts.items():
            with io.TextIOWrapper(archive.open(name, "w"), "utf-8") as part:
                part.writelines(pieces)


def shared_texts() -> Iterator[str]:
    """As many and as long as may be. One emoji makes Python keep four bytes for each character."""
    width = limits.WORKBOOK_TEXT_BYTES // limits.WORKBOOK_TEXTS - len("<si><t>😀</t></si>".encode()) - 1
    return (f"<si><t>😀{i:0{width}}</t></si>" for i in range(limits.WORKBOOK_TEXTS))


def scored(numbers: range, more: str = "", attributes: str = "") -> Iterator[str]:
    cells = '<c t="s"><v>{}</v></c><c><v>1</v></c><c><v>0.5</v></c>'
    return (f"<row{attributes}>{cells.format(i)}{more}</row>" for i in numbers)


def texts(path: Path) -> None:
    workbook(path, scored(range(min(ROWS, limits.WORKBOOK_TEXTS))), shared_texts())


def elements(path: Path) -> None:
    """Styles, a row of empty cells, and empty rows with attributes, beside all the texts."""
    empty = ("<row " + " ".join(f'{name}="10"' for name in "abcdefghijklmn") + "/>" for _ in range(ROWS - 10))
    rows = chain(scored(range(5)), [f"<row>{'<c/>' * ELEMENTS}</row>"], empty)
    workbook(path, rows, shared_texts(), styles=ELEMENTS)


def cells(path: Path) -> None:
    rows = (f"<row><c><v>{i}</v></c>{'<c><v>1</v></c>' * 6}</row>" for i in range(ROWS))
    workbook(path, rows, extra="input output a b")


def main(names: list[str]) -> None:
    for name in names or ["table", "texts", "elements", "cells"]:
        with tempfile.TemporaryDirectory() as folder:
            globals()[name](path := Path(folder, "scores.csv" if name == "table" else "scores.xlsx"))
            flags = ["--score", "score", "--score", "quality", "--range", "quality=0,1", "--store", f"{folder}/store"]
            command = [sys.executable, "-m", "sevenlink", "import", str(path), *flags]
            _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            size, code = path.stat().st_size / 2**20, os.waitstatus_to_exitcode(status)
            cost = f"{used.ru_maxrss / 1024:.0f} MB at most in memory, {used.ru_utime:.0f} s of CPU"
            print(f"{name}: {size:.0f} MB on disk, {cost}, exit code {code}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
