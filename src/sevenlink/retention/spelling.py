"""The ways in which a stored text may be spelt: letter case, spacing, and escapes, also one inside another."""

import html
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote_plus

_LAYERS = 4  # such as JSON in a tool's reply, in a transcript, in a document
_BACKSLASHED = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|((?:\\x[0-9a-fA-F]{2})+)|\\(.)")


def folded(text: str) -> str:
    """The same for texts that differ only in letter case, spacing or Unicode form. Turkish has two kinds of i."""
    cased = unicodedata.normalize("NFKC", text).upper().casefold().replace("i\u0307", "i")
    return " ".join(unicodedata.normalize("NFKC", cased).split())


def readings(text: str) -> Iterator[str]:
    """The text, and what it says once the escapes of JSON, Python, HTML and URLs are undone, in any order."""
    yield text
    seen, layer = {text}, {text}
    for _ in range(_LAYERS):
        layer = {undo(each) for each in layer for undo in (_without_backslashes, html.unescape, unquote_plus)} - seen
        if not layer:
            return
        seen |= layer
        yield from layer


def _without_backslashes(text: str) -> str:
    parts = (part.replace('\\"', '"').replace("\\n", " ") for part in text.split("\\\\"))  # the common ones, quickly
    return "\\".join(_BACKSLASHED.sub(_unescaped, part) if "\\" in part else part for part in parts)


def _unescaped(escape: re.Match[str]) -> str:
    units, octets, character = escape.groups()
    if units:
        return bytes.fromhex(units.replace("\\u", "")).decode("utf-16-be", "replace")
    if not octets:
        return " " if character in "nrtf" else character
    raw = bytes.fromhex(octets.replace("\\x", ""))
    try:
        return raw.decode()
    except UnicodeDecodeError:  # Python escapes a text by its characters, and bytes one by one
        return raw.decode("latin-1")
