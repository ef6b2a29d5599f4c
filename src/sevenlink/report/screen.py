"""Writes to the terminal: results, and progress while calls are made."""

import re
import sys
import time
from typing import Any, TextIO

from sevenlink.core.values import printable, timespan

_STYLES = {
    "bold green": "PASS|ALLOW",
    "bold red": "FAIL|BLOCK",
    "bold yellow": "INSUFFICIENT_EVIDENCE|MANUAL_REVIEW|WARN",
    "bold magenta": "RUN_ERROR|PARTIAL|CANCELLED",
}


def show(lines: list[str], out: TextIO) -> None:
    """Users' text is never read as markup, and its control characters are spelt out."""
    text = "\n".join(map(printable, lines))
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
    """A live bar on a terminal; elsewhere, a plain line every few seconds."""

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
