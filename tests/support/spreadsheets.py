"""A table, given as a header and rows, in each of the ways in which people save one."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def workbook(merged=(), formats=None, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, content in sheets.items():
        page = book.create_sheet(title)
        page.sheet_state = "hidden" if title in hidden else "visible"
        for row in content:
            page.append(row)
        for cells in merged:
            page.merge_cells(cells)
        for cell, shown in (formats or {}).items():
            page[cell].number_format = shown
    book.save(out := io.BytesIO())
    return out.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), out := io.BytesIO(), compression="zstd", **options)
    return out.getvalue()


def delimited(rows, encoding="utf-8", **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue().encode(encoding)


def objects(rows):
    return [dict(zip(rows[0], row)) for row in rows[1:]]


def untidy(rows):
    return [["Results of March"], [], [f" {name.upper()} " for name in rows[0]], rows[1], [], *rows[2:], ["", ""]]


def decimal_commas(rows):
    return [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]


SAVINGS = {
    "csv": lambda rows: ("t.csv", delimited(rows, lineterminator="\n")),
    "csv with a BOM and CRLF": lambda rows: ("t.CSV", delimited(rows, "utf-8-sig")),
    "European csv": lambda rows: ("t.csv", delimited(decimal_commas(rows), "utf-8-sig", delimiter=";")),
    "untidy csv": lambda rows: ("t.csv", delimited(untidy(rows))),
    "tsv": lambda rows: ("t.tsv", delimited(rows, delimiter="\t")),
    "Unicode text": lambda rows: ("t.txt", delimited(rows, "utf-16", delimiter="\t")),
    "untidy xlsx": lambda rows: ("t.xlsx", workbook(Notes=[["Read me"]], Data=untidy(rows))),
    "json": lambda rows: ("t.json", json.dumps(objects(rows), indent=2, ensure_ascii=False).encode("utf-8-sig")),
    "jsonl in UTF-16": lambda rows: ("t.jsonl", "\r\n".join(map(json.dumps, objects(rows))).encode("utf-16")),
    "parquet": lambda rows: ("t.parquet", parquet(dict(zip(rows[0], map(list, zip(*rows[1:])))))),
}
