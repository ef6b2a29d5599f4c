"""Counts the cases that repeat an earlier case's input. Copies would narrow an interval with no new evidence."""

import re

from sevenlink.core.values import count
from sevenlink.errors import ConfigError

_MOST_REPEATED = 0.1
_SENTENCE_END = re.compile(r'[?.!](?<![?.!].)[?.!]*+(?=")')


class Repeats:
    """Tallies inputs, without regard to letter case, spacing and the marks that end a text."""

    def __init__(self) -> None:
        self._first_rows: dict[int, int] = {}  # by the hash of an input
        self._repeated, self._example = 0, (0, 0)

    def add(self, input_json: str, row: int) -> None:
        """Count the input of a case that has no group."""
        if "\\" in input_json:
            input_json = input_json.replace("\\n", "").replace("\\r", "").replace("\\t", "")
        plain = input_json.casefold().replace(" ", "")
        if not plain.isprintable():  # it may have other kinds of space
            plain = "".join(plain.split())
        first = self._first_rows.setdefault(hash(_SENTENCE_END.sub("", plain)), row)
        if first != row:
            self._example = self._example if self._repeated else (first, row)
            self._repeated += 1

    def check(self, name: str, cases: int, remedy: str) -> list[str]:
        """Raise ConfigError if over a tenth of the cases are repeats, and return a warning if fewer are."""
        if not self._repeated:
            return []
        message = (
            f"{name}: an earlier input is repeated in {self._repeated:,} of {count(cases, 'case')}, as in rows "
            f"{self._example[0]} and {self._example[1]}, and intervals take cases as independent. {remedy}"
        )
        if self._repeated > _MOST_REPEATED * cases:
            raise ConfigError("repeated_inputs", message)
        return [message]
