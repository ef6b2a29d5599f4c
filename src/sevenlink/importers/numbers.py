"""Scores as people and spreadsheets write them."""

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
_LONGEST = 400  # characters of a cell that is worth remembering
_SWAP = str.maketrans(",.", ".,")


class Percentage(float):
    """A fraction that was written with %. Its score's range says whether 80% is 0.8 or 80."""


def score(value: Any) -> Score:
    """A number or a verdict as a float; for anything else, the cause for which the score is missing."""
    if isinstance(value, str):
        if (text := _tidy(value)) in VERDICTS:
            return float(VERDICTS[text])
        if (number := _number(text)) is not None:
            return number
    elif isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    return "the score is blank" if value is None or value == "" else f"{NOT_A_SCORE}: {value!r:.60}"


class ScoreColumn:
    """`score` for a whole column, whose cells together show whether the decimal mark is a point or a comma.

    Where they do not, a point is decimal, unless semicolons between the cells suggest a locale with decimal commas.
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
        for at, cell in self._doubtful:
            _, point, comma = _readings(cell)
            assert comma is not None
            # Among decimal commas, 1.250 is as likely a stray decimal point as a thousand and more.
            if self._commas and not self._points and "," in cell:
                self._scores[at] = comma
            elif self._commas or (not self._points and ("," in cell or delimiter == ";")):
                cause = f"{cell!r} in {self.name!r} could be {point:g} or {comma:g}"
                advice = "Save the table as .xlsx, or with commas between cells, decimal points and no thousands marks"
                raise refusal(f"{source}, row {rows[at]}", f"{cause}. {advice}.")
        return self._scores


@lru_cache(maxsize=4096)
def _readings(cell: str) -> tuple[Score, float | None, float | None]:
    """The cell as a score, as a number with a decimal point, and as one with a decimal comma."""
    text = _tidy(cell)
    point = _number(text)
    return score(cell) if point is None else point, point, _number(text.translate(_SWAP))


def _tidy(text: str) -> str:
    if text.isascii() or any(unicodedata.category(letter) == "No" for letter in text):  # NFKC would make 10² into 102
        return text.strip().lower()
    return unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-").replace("’", "'")


def _number(text: str) -> float | None:
    digits = text.removesuffix("%").rstrip()
    if not _POINT.fullmatch(digits) or not math.isfinite(number := float(re.sub("[, ']", "", digits))):
        return None
    return Percentage(number / 100) if text.endswith("%") else number
