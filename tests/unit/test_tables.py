import datetime
import gzip
import io
import json
import zipfile
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.spreadsheets import parquet, workbook

from sevenlink.core import limits
from sevenlink.errors import ConfigError
from sevenlink.readers.files import decode
from sevenlink.readers.tables import read_table

WANTED = ["id", "input", "expected", "group_id"]
CLEAN = 'id,input,expected\n007,"Café, s’il vous plaît",NA\nb,"two\nlines",no\nc,5 € each,1e3\n'
ROWS = [
    {"id": "007", "input": "Café, s’il vous plaît", "expected": "NA"},
    {"id": "b", "input": "two\nlines", "expected": "no"},
    {"id": "c", "input": "5 € each", "expected": "1e3"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(data, name="t.csv", **settings):
    return read_table(io.BytesIO(data.encode() if isinstance(data, str) else data), name, wanted=WANTED, **settings)


def rows(data, name="t.csv", **settings):
    return [row for _, row in table(data, name, **settings).rows]


def delimited(mark):
    return CLEAN.replace(",", mark).replace(f"Café{mark}", "Café,")


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "title": "Cases, March\n\n" + delimited(";"),
    "sep line": "sep=;\n" + delimited(";"),
    "empty rows": CLEAN.replace("NA\n", "NA\n\n  \n") + ",,\n,,\n",
    "header": CLEAN.replace("id,input,expected", " ID ,Input ,EXPECTED"),
    "spaces": CLEAN.replace(',"', ', "').replace(",NA", ", NA "),
    "trailing delimiter": CLEAN.replace("expected", "expected,").replace("NA", "NA,"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("form", SAVED)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(form, encoding):
    read = table(SAVED[form].encode(encoding), "T.CSV")
    assert [row for _, row in read.rows] == ROWS
    assert not read.typed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize(
    "text",
    [JSONL, JSONL.replace("\n", "\r\n \r\n").replace('"id"', '"ID "'), json.dumps(ROWS, indent=1, ensure_ascii=False)],
    ids=["lines", "untidy", "array"],
)
def test_json_reads_as_lines_or_as_an_array(text, name, encoding):
    assert rows(text.encode(encoding), name) == ROWS


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_text_is_never_misread(text, encoding):
    assert decode(text.encode(encoding), "suite.yaml") == text


@pytest.mark.parametrize(("word", "encoding"), [("é", "cp1252"), ("Привет", "cp1251"), ("こんにちは", "shift_jis")])
def test_another_encoding_must_be_declared(word, encoding):
    data = ("input\n" + "a\n" * 10_000 + word).encode(encoding)
    with pytest.raises(ConfigError, match="set `encoding`"):
        rows(data)
    assert rows(data, encoding=encoding)[-1] == {"input": word}
    assert rows(f"input\n{word}".encode("utf-8-sig"), encoding=encoding) == [{"input": word}]


@pytest.mark.parametrize("mark", ",\t")
def test_two_stray_quotes_cost_no_row(mark):
    text = 'id,input,expected\n1,"Hello,a\n2,b,b\n3,a nail of 5",c\n'.replace(",", mark)
    with pytest.raises(ConfigError, match=r"row 2: quotes join 3 lines.*`quoting`"):
        rows(text)
    assert [row["input"] for row in rows(text, quoting="none")] == ['"Hello', "b", 'a nail of 5"']
    assert len(rows(text, quoting="standard")) == 1


def test_prose_of_several_lines_is_one_cell():
    assert len(rows('id,input,expected\n1,"Hi, there\nBye, now",ok\n')) == 1


@pytest.mark.parametrize("cells", [[["1", "a"], ["id", "input"], ["2", "b"]], [["a"], ["input"], ["b"]]])
def test_a_row_above_the_header_is_skipped_only_if_the_header_is_stated(cells):
    for name, data in (("t.csv", "\n".join(map(",".join, cells))), ("t.xlsx", workbook(Cases=cells))):
        with pytest.raises(ConfigError, match=r"row 1: this could be a case.*`header_row`"):
            rows(data, name)
        read = table(data, name, header_row=2)
        assert ([row["input"] for _, row in read.rows], read.warnings) == (["b"], [])


def test_a_key_names_the_array_where_several_could_hold_the_rows():
    assert rows(json.dumps({"tools": [{"name": "x"}], "data": ROWS}), "t.json") == ROWS
    text = json.dumps({"passed": ROWS, "errors": [{"id": "d"}]})
    with pytest.raises(ConfigError, match="`array`"):
        rows(text, "t.json")
    assert rows(text, "t.json", array="passed") == ROWS


def test_a_gzipped_table_is_read_up_to_the_limit(monkeypatch):
    assert rows(gzip.compress(JSONL.encode()), "t.jsonl.gz") == rows(gzip.compress(CLEAN.encode()), "t.CSV.GZ") == ROWS
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", limits.MB)
    with pytest.raises(ConfigError, match="over the limit"):
        rows(gzip.compress(b"\n" * 8 * limits.MB), "t.jsonl.gz")


def test_settings_override_what_is_detected():
    assert rows("id:input\n1:Привет\n".encode("cp1251"), encoding="cp1251", delimiter=":") == [
        {"id": "1", "input": "Привет"}
    ]


def test_row_numbers_are_those_that_an_editor_shows():
    assert [number for number, _ in table("Title\n\n" + CLEAN).rows] == [4, 5, 7]


def test_an_exact_header_wins_over_a_loose_one():
    assert rows("Input,input,Group ID\na,b,c\n") == [{"Input": "a", "input": "b", "group_id": "c"}]


def test_a_title_is_skipped_with_a_note_and_unused_last_cells_may_be_left_off():
    read = table("Title\nid,input,remark\n1,a\n")
    assert [row for _, row in read.rows] == [{"id": "1", "input": "a", "remark": ""}]
    assert ["row 2 as the header" in each for each in read.warnings] == [True]


def test_a_workbook_gives_the_text_that_it_shows():
    cells = [
        [],
        [None, "Cases"],
        [None, "ID", "Input", "Expected"],
        [None, 7, datetime.date(2024, 2, 1), True],
        [],
        [None, "007", 0.1 + 0.2],
    ]
    data = workbook(Notes=[["Read me"]], Cases=cells)
    assert list(table(data, "t.xlsx").rows) == [
        (4, {"id": "7", "input": "2024-02-01", "expected": "TRUE"}),
        (6, {"id": "007", "input": "0.3", "expected": ""}),
    ]


def test_a_cell_that_is_merged_downwards_stands_in_each_of_its_rows():
    cells = [["id", "group_id"], [], ["a", "x"], ["b"], [], ["c"], ["d"], ["e", "y"], ["f"]]
    data = workbook(merged=["A1:A2", "B3:B6", "B8:B20"], Cases=cells)
    assert [row["group_id"] for row in rows(data, "t.xlsx")] == ["x", "x", "x", "", "y", "y"]


def test_a_number_in_a_sheet_keeps_its_percent_sign():
    data = workbook(formats={"A2": "0%", "A3": "0.0%", "A4": '0"%"'}, Cases=[["input"], [0.295], [1], [50]])
    assert [row["input"] for row in rows(data, "t.xlsx")] == ["29.5%", "100%", "50"]


@pytest.mark.parametrize("new", [[["id", "x"], ["b"]], [["id", "input"], ["b"]]])
def test_two_likely_sheets_are_refused_until_one_is_named(new):
    data = workbook(Notes=[["hello"]], Old=[["id", "input"], ["a"]], New=new)
    with pytest.raises(ConfigError, match="'Old' and 'New' both seem to hold cases"):
        rows(data, "t.xlsx")
    assert [row["id"] for row in rows(data, "t.xlsx", sheet="New")] == ["b"]
    assert len(rows(workbook(Notes=[["hello"], ["you", "", "there"]], Old=[["id", "input"], ["a"]]), "t.xlsx")) == 1


@pytest.mark.parametrize("hidden", [(), ["More"]])
@pytest.mark.parametrize("more", [[["b", "y"]], [["id", "input"], ["b", "y"]]])
def test_rows_on_a_sheet_that_is_hidden_or_has_no_header_are_not_lost(hidden, more):
    data = workbook(hidden=hidden, Cases=[["id", "input"], ["a", "x"]], More=more)
    with pytest.raises(ConfigError, match="both seem to hold cases"):
        rows(data, "t.xlsx")
    assert len(rows(data, "t.xlsx", sheet="Cases")) == 1


def test_a_formula_with_no_saved_value_is_refused():
    with pytest.raises(ConfigError, match="formula in B2 has no saved value"):
        rows(workbook(Cases=[["id", "input"], ["a", "=1<2"]]), "t.xlsx")


@pytest.mark.parametrize(
    ("cell", "kind", "value"),
    [
        (0.7, pa.float32(), 0.7),
        ({"a": [0.1, None]}, pa.struct({"a": pa.list_(pa.float32())}), {"a": [0.1, None]}),
        ("Café".encode(), pa.binary(), "Café"),
        (b"\x89PNG", pa.binary(), "iVBORw=="),
        (1_700_000_000_123_456_789, pa.timestamp("ns"), "2023-11-14T22:13:20.123456"),
    ],
)
def test_a_parquet_value_is_read_as_it_was_written(cell, kind, value):
    assert rows(parquet({"input": pa.array([cell], kind)}), "t.parquet") == [{"input": value}]


def test_a_parquet_duration_in_nanoseconds_is_read():
    took = pa.array([1_500_000_123], pa.duration("ns"))
    assert rows(parquet({"input": took}), "t.parquet") == [{"input": "PT1.5S"}]


def test_parquet_is_refused_for_what_csv_is():
    with pytest.raises(ConfigError, match="two columns are named 'ok'"):
        rows(parquet(pa.table([[1], [0]], names=["ok", "ok"])), "t.parquet")
    with pytest.raises(ConfigError, match="row 2: this looks like a row of totals"):
        rows(parquet({"id": ["a", "Average"], "input": ["x", None], "ok": [1, 0.5]}), "t.parquet")


@pytest.mark.parametrize("paging", [{"has_more": True}, {"meta": {"page": 2, "totalPages": 2}}, {"next_cursor": "a"}])
def test_one_page_of_rows_is_refused_until_its_array_is_named(paging):
    page = json.dumps({"data": ROWS} | paging)
    with pytest.raises(ConfigError, match="one of several pages"):
        rows(page, "t.json")
    assert rows(page, "t.json", array="data") == rows(json.dumps({"data": ROWS, "has_more": False}), "t.json") == ROWS


def test_parquet_values_become_json_values():
    data = parquet(
        {
            "ID": ["007"],
            "day": [datetime.date(2024, 2, 1)],
            "x": [float("nan")],
            "d": [Decimal("1.50")],
            "s": [{"a": [1]}],
        }
    )
    assert rows(data, "t.parquet") == [{"id": "007", "day": "2024-02-01", "x": None, "d": "1.50", "s": {"a": [1]}}]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", "id,input\n1,a\n2,b, c\n", "row 3: more cells"),
        ("t.csv", 'id,input\n1,"a\n2,b\n', "row 2: broken quoting"),
        ("t.csv", "id,input,expected\n1,two\nlines,x\n", "row 2: fewer cells"),
        ("t.csv", "id,input\n1,a\nid,input\n2,b\n", "row 3: this looks like a second header"),
        ("t.csv.gz", "id,input\n", "cannot be unpacked"),
        ("t.csv", "id,Input,INPUT\n1,a,b\n", "two columns are named 'input'"),
        ("t.csv", "id,score\n1,1\nTotal,1\n", "row 3: this looks like a row of totals"),
        ("t.csv", "id,score\n1,1\nAverage,3\nStdev,1.45\n", "row 4: this looks like a row of totals"),
        ("t.csv", "id,score\n1,1\nPass rate,75%\n", "row of totals"),
        ("t.csv", "id;score\n1;1\nMittelwert;0,75\n", "row of totals"),
        ("t.csv", "```csv\nid\n1\n```\n", "code fence"),
        ("t.csv", "id,input\n1,a\n".encode("utf-16-le"), "set `encoding`"),
        ("t.csv", b"id\n\x81\x8d\n", "set `encoding`"),
        ("t.jsonl", '{"id": 1}\n{"id": 2,}\n', "line 2: not valid JSON"),
        ("t.jsonl", '{"id": 1}\n"text"\n', "row 2: expected an object"),
        ("t.jsonl", '{"id": ' + "[" * 100 + "]" * 100 + "}", "line 1: nested over the limit"),
        ("t.json", "[" * 100_000, "nested over the limit"),
        ("t.xlsx", "id,input\n", "cannot be read as a workbook"),
        ("t.parquet", "id,input\n", "cannot be read as Parquet"),
        ("t.xls", "", "unknown format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(name, data, message):
    with pytest.raises(ConfigError, match=message) as caught:
        rows(data, name)
    assert str(caught.value).startswith(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.jsonl", lambda text: json.dumps({"input": text})),
        ("t.json", lambda text: json.dumps([{"input": text}])),
        ("t.csv", lambda text: f"input\n{text}\n"),
        ("t.csv", lambda text: f'input\n"{text[::2]}\n{text[1::2]}"\n'.replace("input", "input,id")[:-1] + ",1"),
        ("t.parquet", lambda text: parquet({"input": [text]})),
    ],
)
def test_a_row_is_read_up_to_the_limit_and_refused_past_it(name, write):
    assert len(rows(write("a" * (limits.CASE_BYTES - 1000)), name)) == 1
    with pytest.raises(ConfigError, match="over the limit of 8 MB"):
        rows(write("a" * (limits.CASE_BYTES + 1000)), name)


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.filelist[0].file_size = limits.UNPACKED_BYTES + 1
    with pytest.raises(ConfigError, match="unpacked archive is over the limit"):
        rows(out.getvalue(), "t.xlsx")


def test_rows_are_streamed_and_the_file_stays_open():
    file = io.BytesIO(JSONL.encode() * 10_000)
    read = read_table(file, "t.jsonl")
    assert next(read.rows) == (1, ROWS[0])
    del read
    assert file.tell() < 100_000
