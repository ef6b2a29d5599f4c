"""Counts the cases whose input repeats that of an earlier case.

Such copies would make a confidence interval narrower without adding any evidence.
"""

import re

from sevenlink.core.display import count
from sevenlink.errors import ConfigError

_MOST_REPEATED = 0.1
_CHARACTERS_AT_ONCE = 8000
_SENTENCE_END = re.compile(rb'[?.!](?<![?.!].)[?.!]*+(?=")')


class Repeats:
    """Counts the inputs that repeat an earlier one, ignoring letter case, spacing and final punctuation."""

    def __init__(self) -> None:
        self._first_rows: dict[int, int] = {}  # by the hash of an input
        self._repeated, self._example = 0, (0, 0)
        self._waiting: dict[int, str] = {}  # by row
        self._characters = 0

    def add(self, input_json: str, row: int) -> None:
        """Add the input, as JSON, of the case in row number `row`.

        Callers leave out a case that has a `group_id`, since its group already says which cases belong together.
        """
        self._waiting[row] = input_json
        self._characters += len(input_json)
        if self._characters > _CHARACTERS_AT_ONCE:
            self._count()

    def _count(self) -> None:
        """Count the repeats among the inputs that were added since the last count.

        The inputs are normalised together as one text, which takes half the time of doing so one by one.
        """
        plain = "\0".join(self._waiting.values())
        plain = plain.replace("\\n", "").replace("\\r", "").replace("\\t", "")
        if not plain.isascii():  # Unicode's rules are slow, so they are applied only to the inputs that need them
            texts = plain.split("\0")
            plain = "\0".join([text if text.isascii() else "".join(text.casefold().split()) for text in texts])
        squeezed = _SENTENCE_END.sub(b"", plain.encode().lower().translate(None, b" "))
        firsts = map(self._first_rows.setdefault, map(hash, squeezed.split(b"\0")), self._waiting)
        for first, row in zip(firsts, self._waiting):
            if first != row:
                self._example = self._example if self._repeated else (first, row)
                self._repeated += 1
        self._waiting, self._characters = {}, 0

    def check(self, name: str, cases: int, remedy: str) -> list[str]:
        """Raise ConfigError if over a tenth of the `cases` are repeats. Otherwise return a list of one warning, or [].

        The list is empty if nothing repeats. The message starts with the file's `name` and ends with the advice in
        `remedy`.
        """
        self._count()
        if not self._repeated:
            return []
        message = (
            f"{name}: an earlier input is repeated in {self._repeated:,} of {count(cases, 'case')}, as in rows "
            f"{self._example[0]} and {self._example[1]}, and intervals take cases as independent. {remedy}"
        )
        if self._repeated > _MOST_REPEATED * cases:
            raise ConfigError("repeated_inputs", message)
        return [message]
