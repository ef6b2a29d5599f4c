"""Laying out plain text at 80 columns."""

import re
import textwrap
from collections.abc import Sequence

from sevenlink.core.values import clip, printable

WIDTH = 80


def fit(line: str) -> str:
    return clip(printable(line), WIDTH)


def columns(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells]


def named_rows(rows: Sequence[Sequence[str]], least_room: int = 0) -> list[str]:
    """Columns, in which a name that leaves the others no room stands whole on a line of its own, above them."""
    room = max(WIDTH - 2 - max(map(len, columns([row[1:] for row in rows]))), least_room)
    lines = columns([[name if len(name) <= room else "", *rest] for name, *rest in rows])
    return [line for (name, *_), rest in zip(rows, lines) for line in ([name, rest] if len(name) > room else [rest])]


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """A short command stays on one line, so that it can be copied."""
    text = re.sub(r"sevenlink [^,]{,60}?(?=,|$)", lambda command: command[0].replace(" ", "\0"), text)
    indent = " " * len(first) if rest is None else rest
    lines = textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]
