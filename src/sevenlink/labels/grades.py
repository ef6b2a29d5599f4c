"""What people may write as a label: pass or fail, a grade on the judge's scale, or which of a pair is better."""

import re
import unicodedata
from typing import Any, NamedTuple

from sevenlink.core.values import VERDICTS, clip
from sevenlink.labels.outputs import Output
from sevenlink.records.spec import Criterion

_DIGITS = {"1": True, "1.0": True, "0": False, "0.0": False}
_FOR_A = {"a": 1.0, "output_a": 1.0, "b": 0.0, "output_b": 0.0, "tie": 0.5}
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?")

Said = bool | float
"""Pass or fail; or a grade; or, of a pair, A's share of the win."""


def normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


class Grades(NamedTuple):
    criterion: Criterion
    digits_are_verdicts: bool

    @classmethod
    def of(cls, criterion: Criterion, written: set[str]) -> "Grades":
        """On a scale, 1 and 0 are grades, unless they are all the numbers there are and do not both lie on it."""
        numbers = {text for text in written if _NUMBER.fullmatch(text)}
        if criterion.range is None:
            return cls(criterion, True)
        low, high = criterion.range
        return cls(criterion, numbers <= _DIGITS.keys() and not all(low <= float(text) <= high for text in numbers))

    @property
    def wanted(self) -> str:
        if self.criterion.is_pairwise:
            return "A, B or tie"
        return "pass or fail" + (
            ", or a grade from {:g} to {:g}".format(*scale) if (scale := self.criterion.range) else ""
        )

    def read(self, text: str) -> Said:
        """Raises ValueError with advice."""
        word, scale = normal(text), self.criterion.range
        if self.criterion.is_pairwise:
            if word in _FOR_A:
                return _FOR_A[word]
        elif self.digits_are_verdicts and word in _DIGITS:
            return _DIGITS[word]
        elif scale and _NUMBER.fullmatch(word):
            if scale[0] <= (grade := float(word.replace(",", "."))) <= scale[1]:
                return grade
        elif word in VERDICTS:
            return VERDICTS[word]
        raise ValueError(f"{clip(text.strip(), 40)!r} is no label. Use {self.wanted}, or leave it blank")

    def fields(self, said: Said, output: Output) -> dict[str, Any]:
        """The columns of the labels record. A pair's score is this run's share of the win."""
        if isinstance(said, bool):
            return {"label": said, "score": None, "scale": None}
        score = 1 - said if output.is_first is False else said
        return {"label": self.criterion.reaches_mark(score), "score": score, "scale": list(self.criterion.range or ())}


def as_written(label: dict[str, Any], output: Output) -> str:
    """A stored label in the words that would store it again."""
    if label["score"] is None:
        return "pass" if label["label"] else "fail"
    if output.is_first is None:
        return f"{label['score']:.12g}"
    return "tie" if label["score"] == 0.5 else "A" if (label["score"] == 1) == output.is_first else "B"
