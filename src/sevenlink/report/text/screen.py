"""Lays out plain text at 80 columns, and writes results and progress to the terminal."""

import re
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from sevenlink.core.display import clip, printable
from sevenlink.core.values import timespan

WIDTH = 80

_GITHUB_COMMAND = re.compile(r"(?m)^([^\S\n]*)::")
_STYLES = {
    "bold green": "PASS|ALLOW",
    "bold red": "FAIL|BLOCK",
    "bold yellow": "INSUFFICIENT_EVIDENCE|MANUAL_REVIEW|WARN",
    "bold magenta": "RUN_ERROR|PARTIAL|CANCELLED",
}


def fit(line: str) -> str:
    return clip(printable(line), WIDTH)


def columns(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells]


def named_rows(rows: Sequence[Sequence[str]], least_room: int = 0) -> list[str]:
    """Lay out rows as lines of aligned columns, where the first cell of each row is its name.

    A name that would make the table wider than the screen goes on a line of its own, above the rest of its row. A name
    of up to `least_room` characters always stays in its row.
    """
    room = max(WIDTH - 2 - max(map(len, columns([row[1:] for row in rows]))), least_room)
    lines = columns([[name if len(name) <= room else "", *rest] for name, *rest in rows])
    return [line for (name, *_), rest in zip(rows, lines) for line in ([name, rest] if len(name) > room else [rest])]


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Wrap text to the screen's width, with the prefix `first` on the first line and `rest` on later lines.

    By default `rest` is as many spaces as `first` is long. Empty text gives no lines. A short `sevenlink` command stays
    on one line, so that it can be copied.
    """
    text = re.sub(r"sevenlink [^,]{,60}?(?=,|$)", lambda command: command[0].replace(" ", "\0"), text)
    indent = " " * len(first) if rest is None else rest
    lines = textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]


def note_lines(warnings: Iterable[str]) -> list[str]:
    """Return each warning as wrapped lines that start with "Note:"."""
    return [line for warning in warnings for line in wrap(warning, "Note: ")]


# Writing to the terminal.


def show(lines: list[str], out: TextIO) -> None:
    """Print lines to `out`, with verdicts such as PASS and BLOCK in colour if it is a terminal.

    Control characters are escaped, and so is a leading "::", which GitHub Actions would run as a command.
    """
    text = _GITHUB_COMMAND.sub(r"\1\\x3a:", "\n".join(map(printable, lines)))
    if not out.isatty():
        print(text, file=out, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    styled = Text(text)
    for style, words in _STYLES.items():
        styled.highlight_regex(re.compile(rf"\b({words})\b"), style)
    Console(file=out, soft_wrap=True).print(styled)


class Meter:
    """Shows the progress of calls: as a live bar on a terminal, and otherwise as a plain line every few seconds.

    It writes to stderr. Call it with (stage, done, total, errors, retries), inside its `with` block.
    """

    def __init__(self) -> None:
        self._stage, self._since, self._shown = "", 0.0, 0.0
        self._bar: Any = None

    def __enter__(self) -> "Meter":
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(20), TextColumn("{task.fields[counts]}")
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._task = self._bar.add_task("starting", total=None, counts="")
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar and self._stage:
            self._bar.stop()

    def __call__(self, progress: tuple[str, int, int, int, int]) -> None:
        stage, done, total, errors, retries = progress
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._since, self._shown = stage, now, now
        last = done == total and self._shown > self._since
        if now - self._shown < (0.1 if self._bar else 2 + (now - self._since) / 10) and not last:
            return
        self._shown = self._since if last else now
        left = f", {timespan((now - self._since) * (total - done) / done)} left" if 0 < done < total else ""
        counts = f"{done:,}/{total:,}, {errors:,} errors, {retries:,} retries{left}"
        if self._bar:
            self._bar.start()
            self._bar.update(
                self._task, description=printable(stage), completed=done, total=total, counts=counts, refresh=True
            )
        else:
            print(f"{printable(stage)}: {counts}", file=sys.stderr, flush=True)
