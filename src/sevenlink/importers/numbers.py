"""Scores as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from sevenlink.core.values import VERDICTS
from sevenlink.importers.results import refusal

NOT_A_SCORE = "not a score"

_POINT = re.compile(r"[-+]?([1-9]\d{0,2}([, ']\d{3})+|\d+|(?=\.\d))(\.\d*)?(e[-+]?\d+)?", re.ASCII)
_SWAP = str.maketrans(",.", ".,")


class Percentage(float):
    """A fraction that was written with %. Its score's range says whether 80% is 0.8 or 80."""


def score(value: Any) -> float | str:
    """A number or a verdict as a float; for anything else, the cause for which the score is missing."""
    if isinstance(value, str):
        if (text := _tidy(value)) in VERDICTS:
            return float(VERDICTS[text])
        if (number := _number(text)) is not None:
            return number
    elif isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    return "the score is blank" if value is None or value == "" else f"{NOT_A_SCORE}: {value!r:.60}"


def score_column(
    values: Sequence[Any], rows: Sequence[int], source: str, column: str, delimiter: str | None
) -> list[float | str]:
    """`score` for a whole column, whose cells together show whether the decimal mark is a point or a comma.

    Where they do not, a point is decimal, unless semicolons between the cells suggest a locale with decimal commas.
    """
    texts = {value: _tidy(value) for value in values if isinstance(value, str)}
    readings = {value: (_number(text), _number(text.translate(_SWAP))) for value, text in texts.items()}
    points = any(point is not None and comma is None for point, comma in readings.values())
    commas = any(point is None and comma is not None for point, comma in readings.values())
    scores = {value: score(value) for value in texts}
    for value, (point, comma) in readings.items():
        if comma is None or comma == point:
            continue
        # Among decimal commas, 1.250 is as likely a stray decimal point as a thousand and more.
        if point is None or (commas and not points and "," in value):
            scores[value] = comma
        elif commas or (not points and ("," in value or delimiter == ";")):
            cause = f"{value!r} in {column!r} could be {point:g} or {comma:g}"
            advice = "Save the table as .xlsx, or with commas between cells, decimal points and no thousands marks"
            raise refusal(f"{source}, row {rows[values.index(value)]}", f"{cause}. {advice}.")
    return [scores[value] if isinstance(value, str) else score(value) for value in values]


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-")


def _number(text: str) -> float | None:
    digits = text.removesuffix("%").rstrip()
    if not _POINT.fullmatch(digits) or not math.isfinite(number := float(re.sub("[, ']", "", digits))):
        return None
    return Percentage(number / 100) if text.endswith("%") else number
