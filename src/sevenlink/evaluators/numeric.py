"""numeric_match: the last number on each side."""

import re
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from sevenlink.calls.stage import Answer
from sevenlink.core.values import as_text, clip
from sevenlink.evaluators.base import PASSED, failed, quoted
from sevenlink.evaluators.references import Comparing, each_of, values_as_text
from sevenlink.evaluators.regex import Pattern

if TYPE_CHECKING:
    from sevenlink.evaluators.numbers import Number

_BRACKETED_PAIR = re.compile(r"\s*[\[(][^A-Za-z,]*\d,[^A-Za-z]*[\])]\s*")  # [1,2] is no decimal number
_NUMBER_BEFORE = re.compile(r"(?<![\w)-])-?(?:\d++[.,/]?)*+\.?\Z")
_NUMBER_AFTER = re.compile(r"(?<=\d)(?:[.,/]?\d)++")


def _captured(match: re.Match[str]) -> str:
    """With the rest of a number in which the pattern starts or ends, since (\\d+) would take -5.5 for 5."""
    group = next((place for place, text in enumerate(match.groups(), 1) if text is not None), 0)
    (start, end), text = match.span(group), match.string
    if end == match.end() and (after := _NUMBER_AFTER.match(text, end)):
        end = after.end()
    if start == match.start() and match[group][:1].isdecimal():
        before = _NUMBER_BEFORE.search(text, max(start - 50, 0), start)
        start = before.start() if before else start
    return text[start:end]


class NumericMatch(Comparing):
    """The last number in the output equals the last number in the expected value, or in one of a list of them."""

    type: Literal["numeric_match"]
    pattern: Pattern | None = None
    """Look only in what this captures (its last match), on both sides. An expected value may also be a bare number."""
    tolerance: float = Field(default=0, ge=0)
    """The largest absolute difference that passes."""
    decimal_comma: bool = False
    """Read 1.200,5 as twelve hundred and a half."""

    def _number(self, value: Any, *, bare: bool = False) -> "Number | None":
        from sevenlink.evaluators.numbers import Number, last_number  # whose patterns are slow to compile

        if isinstance(value, int | float) and not isinstance(value, bool):
            return Number(Fraction(str(value)), str(value))
        text = values_as_text(value)
        if self.pattern:
            searched = value if isinstance(value, str) else as_text(value)
            if matches := list(re.finditer(self.pattern, searched)):
                text = _captured(matches[-1])
            else:
                found = last_number(text, decimal_comma=self.decimal_comma) if bare else None
                return found if found and found.is_alone else None
        elif isinstance(value, dict | list):
            numbers = map(self._number, reversed(value.values() if isinstance(value, dict) else value))
            return next(filter(None, numbers), None)
        return last_number(text, decimal_comma=self.decimal_comma)

    def check_reference(self, reference: Any) -> str | None:
        if not (self.pattern and isinstance(reference, dict)) and (problem := super().check_reference(reference)):
            return problem
        if (found := self._number(reference, bare=True)) is None:
            return "holds no number" + (" that the pattern captures" if self.pattern else "")
        if found.value is None and not found.is_in_series:
            return "is not a plain number, but a formula, range, time or the like; compare such text with exact_match,"
        if found.is_in_series or (isinstance(reference, str) and _BRACKETED_PAIR.fullmatch(reference)):
            return 'ends in several numbers; give one, or a list like ["3", "5"] if any of them is right,'
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        if (got := self._number(output)) is None:
            return failed("NO_NUMBER", "no number found in the output")
        if got.value is None:
            return failed("NOT_ONE_NUMBER", f"the output's last number is part of {quoted(got.text)}")
        references = [found for each in each_of(expected) if (found := self._number(each, bare=True))]
        tolerance = Fraction(str(self.tolerance))
        if any(each.value is not None and abs(got.value - each.value) <= tolerance for each in references):
            return PASSED
        wanted = " or ".join(each.text for each in references)
        return failed("WRONG_NUMBER", f"expected {clip(wanted, 60)}, got {clip(got.text, 60)}")
