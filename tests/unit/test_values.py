"""The JSON text of a value, on which cache keys and labels hang."""

import datetime
import enum
import json
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from pydantic_core import to_json

from sevenlink.calls.stage import output
from sevenlink.core.values import dumps, loads
from sevenlink.readers.files import parse_json


class Label(enum.Enum):
    REFUND = "refund"


def test_the_spelling_is_that_of_the_first_release():
    value = {"b": [1e16, 1e-7, -0.0, 2**70, None], "a": "é\n\x7f\ud800", 1: (True,)}
    assert dumps(value) == '{"b":[1e+16,1e-07,-0.0,1180591620717411303424,null],"a":"é\\n\x7f\\ud800","1":[true]}'
    assert loads(dumps(value)) == json.loads(json.dumps(value))


@pytest.mark.parametrize(
    "value", [Label.REFUND, UUID(int=7), Decimal("1.50"), datetime.time(9), datetime.timedelta(1), Path("a/b")]
)
def test_other_types_are_stored_as_pydantic_stores_them(value):
    assert dumps({"x": [value]}) == to_json({"x": [value]}).decode()


@pytest.mark.parametrize(
    "text",
    [
        *("9" * 400, "-0", "-0.0", "1e999", "5e-324", "0.1" + "0" * 30 + "1"),
        *('"\\ud800"', '"\ud800"', '"\\ud83d\\ude00é"', '{"a":1,"b":2,"\\u0061":1}'),
    ],
)
def test_unusual_json_is_read_as_python_reads_it(text):
    assert ascii(loads(text)) == ascii(parse_json(text, "rows")) == ascii(json.loads(text))


def test_a_long_output_is_written_as_any_other_json():
    class Text(str):
        pass

    every_ascii = "".join(map(chr, range(128))) * 100
    for text in (every_ascii, Text(every_ascii), every_ascii + "é\ud800"):
        assert output({text: [text]}) == dumps({text: [text]})
