"""regex: a pattern is found in the output."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from sevenlink.calls.stage import Answer
from sevenlink.core.values import as_text
from sevenlink.evaluators.base import PASSED, Evaluator, failed, quoted
from sevenlink.evaluators.references import values_as_text


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _has_no_backspace(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"it holds a backspace, which is what \b means between double quotes; use single quotes")
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


class Regex(Evaluator):
    """The pattern is found somewhere in the output. An object or a list is searched as JSON."""

    version: ClassVar[int] = 2

    type: Literal["regex"]
    pattern: Annotated[Pattern, AfterValidator(_has_no_backspace)] = Field(min_length=1)
    """A regular expression, in Python's syntax."""
    ignore_case: bool = False
    """Ignore letter case."""
    negate: bool = False
    """Pass when it is not found, neither in the JSON of an object nor in its values."""

    @property
    def needs_expected(self) -> bool:
        return False

    def score(self, output: Any, _expected: Any, /) -> Answer:
        text = "" if output is None else as_text(output)
        found = self._search(text)
        if not found and self.negate and isinstance(output, dict | list):  # JSON's escapes can hide a match
            found = self._search(values_as_text(output))
        if found and self.negate:
            return failed("FORBIDDEN_TEXT", f"{quoted(found[0])} matches the pattern")
        return PASSED if found or self.negate else failed("PATTERN_ABSENT", f"nothing matches {quoted(self.pattern)}")

    def _search(self, text: str) -> re.Match[str] | None:
        return re.search(self.pattern, text, re.IGNORECASE if self.ignore_case else 0)
