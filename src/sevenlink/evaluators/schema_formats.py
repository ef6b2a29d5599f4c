"""The values of `format` that `json_schema` checks.

They are a fixed list. jsonschema's own depends on what is installed, so `verify` could reach another verdict elsewhere.
"""

import re
from datetime import date
from functools import partial
from typing import Any

from jsonschema import FormatChecker

_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[A-Za-z\d]([A-Za-z\d-]{0,61}[A-Za-z\d])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*+"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]++"
_REFERENCE = r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\dA-Fa-f]{2})*+"
_PATTERNS = {
    "date-time": rf"(?P<day>\d{{4}}-\d\d-\d\d)[Tt]{_TIME}",
    "time": _TIME,
    "duration": r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?)",
    "email": rf'({_ATOM}(\.{_ATOM})*+|"[^"]*+")@({_HOST}|\[[\w:.]++\])',
    "hostname": _HOST,
    "uri": rf"[A-Za-z][A-Za-z\d+.-]*+:{_REFERENCE}",
    "uri-reference": _REFERENCE,
}
# With these, OpenAPI and pydantic say how a value is stored or shown.
ANNOTATIONS = {"int32", "int64", "float", "double", "byte", "binary", "password", "path"}


def _has_form(pattern: re.Pattern[str], value: Any) -> bool:
    """Return whether a text has the form, or raise ValueError for an impossible day. Other types have any format."""
    if not isinstance(value, str):
        return True
    found = pattern.fullmatch(value)
    if found and "day" in pattern.groupindex:
        date.fromisoformat(found["day"])
    return found is not None


CHECKER = FormatChecker(["date", "ipv4", "ipv6", "regex", "uuid"])
for _name, _pattern in _PATTERNS.items():
    CHECKER.checks(_name, ValueError)(partial(_has_form, re.compile(_pattern, re.ASCII)))
