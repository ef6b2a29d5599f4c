"""Version 1 of numeric_match."""

import re
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from sevenlink.calls.stage import Answer
from sevenlink.core.values import as_text
from sevenlink.evaluators.base import PASSED, Evaluator, failed
from sevenlink.evaluators.earlier.text_1 import Pattern

# A hyphen after a digit or letter ("3-5", "A-7") is not a sign.
_NUMBER = re.compile(
    r"(?P<sign>(?<![0-9A-Za-z)])[-\u2212][$€£]?)?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?P<power>[eE][-+]?\d{1,3}(?!\d))?"
)
_DECIMAL_COMMA = re.compile(
    r"\s*-?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d{1,3}(\.\d{3})+,\d+)\s*"
)  # no other reading
_SWAP, _ARABIC = str.maketrans(",.", ".,"), str.maketrans("\u066b\u066c", ".,")


class NumericMatch(Evaluator):
    """The last number in the output equals the last number in the expected value."""

    type: Literal["numeric_match"]
    pattern: Pattern | None = None
    """Look only in what this captures (its last match), on both sides. An expected value may also be a bare number."""
    tolerance: float = Field(default=0, ge=0)
    """The largest absolute difference that passes."""
    decimal_comma: bool = False
    """Read 1.200,5 as twelve hundred and a half."""

    def _number(self, value: Any, *, bare: bool = False) -> Decimal | None:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return Decimal(str(value))
        text = as_text(value)
        if self.pattern:
            if matches := list(re.finditer(self.pattern, text)):
                text = next((group for group in matches[-1].groups() if group is not None), matches[-1][0])
            elif not (bare and (_NUMBER.fullmatch(text.strip()) or _DECIMAL_COMMA.fullmatch(text))):
                return None
        comma = self.decimal_comma or _DECIMAL_COMMA.fullmatch(text)
        if not (numbers := _NUMBER.findall(text.translate(_SWAP if comma else _ARABIC))):
            return None
        sign, digits, power = numbers[-1]
        return Decimal(("-" if sign else "") + digits.replace(",", "") + power)

    def check_expected(self, expected: Any) -> str | None:
        if self._number(expected, bare=True) is None:
            return "holds no number" + (" that the pattern captures" if self.pattern else "")
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        got, wanted = self._number(output), self._number(expected, bare=True)
        if got is None or wanted is None:
            return failed("NO_NUMBER", "no number found in the output")
        if got == wanted or (got.adjusted() < 10_000 and abs(got - wanted) <= Decimal(str(self.tolerance))):
            return PASSED
        return failed("WRONG_NUMBER", f"expected {wanted:.30}, got {got:.30}")
