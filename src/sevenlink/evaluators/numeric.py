"""Defines the `numeric_match` evaluator. `number_parser.py` finds the numbers that it compares."""

import re
from fractions import Fraction
from typing import Any, ClassVar, Literal

from pydantic import Field

from sevenlink.calls.stage import Answer
from sevenlink.core.display import clip
from sevenlink.core.values import as_text, lazy_pattern
from sevenlink.evaluators.base import PASSED, Comparing, each_of, failed, quoted, values_as_text
from sevenlink.evaluators.number_parser import Number, is_not_the_answer, last_number
from sevenlink.evaluators.regex import Pattern

_BRACKETED_PAIR = lazy_pattern(r"\s*[\[(][^A-Za-z,]*\d,[^A-Za-z]*[\])]\s*")  # [1,2] is no decimal number
_NUMBER_BEFORE = lazy_pattern(r"(?<![\w)-])-?(?:\d++[.,/]?)*+\.?\Z")
_NUMBER_AFTER = lazy_pattern(r"(?<=\d)(?:[.,/]?\d)++")


def _captured(match: re.Match[str]) -> str:
    """Return the first group that a match captured, or the whole match if there is none, without cutting a number.

    If the match starts or ends inside a number, the text is extended to all of that number. Otherwise a pattern that
    captures only digits would read -5.5 as 5.
    """
    group = next((place for place, text in enumerate(match.groups(), 1) if text is not None), 0)
    (start, end), text = match.span(group), match.string
    if end == match.end() and (after := _NUMBER_AFTER.match(text, end)):
        end = after.end()
    if start == match.start() and match[group][:1].isdecimal():
        before = _NUMBER_BEFORE.search(text, max(start - 50, 0), start)
        start = before.start() if before else start
    return text[start:end]


class NumericMatch(Comparing):
    """Passes if the last number in the output equals that in the expected value, or in one of a list of them."""

    version: ClassVar[int] = 3

    type: Literal["numeric_match"]
    pattern: Pattern | None = None
    """Look only in what this captures (its last match), on both sides. An expected value may also be a bare number."""
    tolerance: float = Field(default=0, ge=0)
    """The largest absolute difference that passes."""
    decimal_comma: bool = False
    """Read 1.200,5 as twelve hundred and a half."""

    def _number(self, value: Any, *, bare: bool = False) -> Number | None:
        """Return the last number in `value`, or None if it has none. `value` is a text, list, object or plain number.

        If `pattern` is set, the number is taken from the pattern's last match. Without a match, the result is normally
        None. With `bare`, a text that is only a number, such as "42", is accepted even without a match.
        """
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

    def _answered(self, output: Any) -> Number | None:
        """Return the number that the output gives as its answer, which is its last one, or None if it has no number.

        The result's `value` is None if another number in the output could be the answer. That is so if an object or
        list holds different numbers, or if a text denies its last number, mentions it in passing or states another as
        the answer.
        """
        if isinstance(output, dict | list) and not self.pattern:
            parts = output.values() if isinstance(output, dict) else output
            numbers = [number for number in map(self._answered, parts) if number]
            if len({number.value for number in numbers}) > 1:
                return Number(None, ", ".join(number.text for number in numbers))
            return numbers[-1] if numbers else None
        last = self._number(output)
        if last is None or last.value is None or last.is_alone or isinstance(output, int | float):
            return last
        text = as_text(output)
        if self.pattern:
            text = _captured(list(re.finditer(self.pattern, text))[-1])
        return Number(None, text[-50:]) if is_not_the_answer(text, last, decimal_comma=self.decimal_comma) else last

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
        if (got := self._answered(output)) is None:
            return failed("NO_NUMBER", "no number found in the output")
        if got.value is None:
            return failed("NOT_ONE_NUMBER", f"the output's last number is part of {quoted(got.text)}")
        references = [found for each in each_of(expected) if (found := self._number(each, bare=True))]
        values = [each.value for each in references if each.value is not None]
        if got.value in values:
            return PASSED
        if self.tolerance and any(abs(got.value - each) <= Fraction(str(self.tolerance)) for each in values):
            return PASSED
        wanted = " or ".join(each.text for each in references)
        return failed("WRONG_NUMBER", f"expected {clip(wanted, 60)}, got {clip(got.text, 60)}")
