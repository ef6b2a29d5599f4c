"""Rows come back as they were put, wherever they were kept."""

from sevenlink.calls.stage import Row
from sevenlink.engine import spool


def test_rows_come_back_from_the_list_the_packed_memory_and_the_file(monkeypatch):
    monkeypatch.setattr(spool, "_AS_THEY_ARE", 2000)
    monkeypatch.setattr(spool, "_IN_MEMORY", 500)
    rows, kept = {number: Row("é" * number, number / 2) for number in range(40, 0, -2)}, spool.Spool(Row._make)
    kept.reserve(41)
    for number, row in rows.items():
        kept.put(number, row, number)
    assert {type(row) for row in kept._rows} == {Row, bytes, int, type(None)}
    assert [kept.get(number) for number in range(41)] == [rows.get(number) for number in range(41)]
    assert {type(kept.get(number)) for number in range(41) if kept.has(number)} == {Row}
