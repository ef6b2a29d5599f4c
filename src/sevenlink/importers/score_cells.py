"""Parses the cells that hold imported scores: numbers, percentages, and words for pass or fail."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sevenlink.core.values import VERDICTS
from sevenlink.importers.results import Score, refusal

NOT_A_SCORE = "not a score"

_POINT = re.compile(r"[-+]?([1-9]\d{0,2}([, ']\d{3})+|\d+|(?=\.\d))(\.\d*)?(e[-+]?\d+)?", re.ASCII)
_LONGEST = 400  # the parsing of a cell is cached only up to this many characters
_SWAP = str.maketrans(",.", ".,")


class Percentage(float):
    """A fraction that was written with a % sign. The score's range later decides whether 80% means 0.8 or 80."""


def score(value: Any) -> Score:
    """Convert a number, a pass/fail word, or text that holds a number or a percentage, to a float.

    For anything else, return a string that says why it is not a score.
    """
    if isinstance(value, str):
        text = _tidy(value)
        if (word := text.removesuffix(".")) in VERDICTS:
            return float(VERDICTS[word])
        number = _number(text)
        if number is not None:
            return number
    elif isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    return "the score is blank" if value is None or value == "" else f"{NOT_A_SCORE}: {value!r:.60}"


class ScoreColumn:
    """Parses a column of scores, using all its cells to tell whether the decimal mark is a point or a comma.

    A cell such as 1.250 or 1,250 could mean 1.25 or 1250. The column's other cells decide:

    - If they use decimal points, the cell is read with a decimal point.
    - If they use decimal commas, 1,250 means 1.25, and 1.250 is refused.
    - If they use both marks, the cell is refused.
    - If they use neither, 1.250 means 1.25, and 1,250 is refused. In a file delimited by semicolons, which suggests a
      locale with decimal commas, both are refused.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._scores: list[Score] = []
        self._points = self._commas = False  # whether some cell can be read in only that way
        self._doubtful: list[tuple[int, str]] = []  # by position, the cells that are two different numbers

    def add(self, cell: Any) -> None:
        if not isinstance(cell, str) or len(cell) > _LONGEST:
            self._scores.append(score(cell))
            return
        value, point, comma = _readings(cell)
        if comma is None:
            self._points |= point is not None
        elif point is None:
            self._commas, value = True, comma
        elif comma != point:
            self._doubtful.append((len(self._scores), cell))
        self._scores.append(value)

    def scores(self, source: str, rows: Sequence[int], delimiter: str | None) -> list[Score]:
        """Return the scores of all added cells. Raise ConfigError for a cell whose decimal mark remains ambiguous.

        `delimiter` is that of the CSV file, if any. `source` and the row numbers in `rows` locate the cell in the
        message.
        """
        for at, cell in self._doubtful:
            _, point, comma = _readings(cell)
            assert comma is not None
            # In a column with decimal commas, 1.250 could as well have a stray decimal point as mean 1250.
            if self._commas and not self._points and "," in cell:
                self._scores[at] = comma
            elif self._commas or (not self._points and ("," in cell or delimiter == ";")):
                cause = f"{cell!r} in {self.name!r} could be {point:g} or {comma:g}"
                advice = "Save the table as .xlsx, or with commas between cells, decimal points and no thousands marks"
                raise refusal(f"{source}, row {rows[at]}", f"{cause}. {advice}.")
        return self._scores


@lru_cache(maxsize=4096)
def _readings(cell: str) -> tuple[Score, float | None, float | None]:
    """Return a cell parsed in three ways: by `score`, as a number with a decimal point, and with a decimal comma.

    Each of the last two is None if the cell is not a number in that notation.
    """
    text = _tidy(cell)
    point = _number(text)
    return score(cell) if point is None else point, point, _number(text.translate(_SWAP))


def _tidy(text: str) -> str:
    if text.isascii() or any(unicodedata.category(letter) == "No" for letter in text):  # NFKC would make 10² into 102
        return text.strip().lower()
    return unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-").replace("’", "'")


def _number(text: str) -> float | None:
    digits = text.removesuffix("%").rstrip()
    number = float(re.sub("[, ']", "", digits)) if _POINT.fullmatch(digits) else math.nan
    if not math.isfinite(number):
        return None
    return Percentage(number / 100) if text.endswith("%") else number
