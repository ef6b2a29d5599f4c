"""Which spellings of a text `erase` finds."""

import html
import json
import unicodedata
from urllib.parse import quote, quote_plus

import pyarrow as pa
import pytest

from sevenlink.retention.search import Text

NAMES = ["Zoë O'Müller", "Işıl Weiß", "王 小明 😀", r"CORP\nora Ødegård", "zoe+tag@example.org", 'A&B "100%" C']
SPELLINGS = {
    "capitals": str.upper,
    "accents apart": lambda text: unicodedata.normalize("NFD", text),
    "line break": lambda text: text.replace(" ", "\r\n  "),
    "hard space": lambda text: text.replace(" ", "\xa0"),
    "JSON": json.dumps,
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)),
    "JSON as .NET writes it": lambda text: json.dumps(text).replace("'", r"\u0027").replace("+", r"\u002B"),
    "Python": repr,
    "bytes": lambda text: repr(text.encode()),
    "HTML": lambda text: html.escape(text).replace("ë", "&euml;").replace("ü", "&#252;"),
    "URL": quote,
    "form": quote_plus,
    "JSON in a URL": lambda text: quote(json.dumps(text)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_found_in_a_stored_value_and_no_other_row(spelling):
    stored = [json.dumps(f"I am {SPELLINGS[spelling](name)}.") for name in NAMES]
    table = pa.table({"input": [*stored, None]})
    for row, name in enumerate(NAMES):
        assert Text(name).rows(table).to_pylist() == [at == row for at in range(len(table))]


@pytest.mark.parametrize("other", ["Zoe Muller", "Zoë Möller", "Zoë, Müller", r"\ud800 \xff \u12 %zz &#99999999; Zoë"])
def test_another_name_is_not_taken_for_it(other):
    assert not Text("Zoë Müller").in_text(other)
