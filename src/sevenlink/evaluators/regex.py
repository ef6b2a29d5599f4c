"""regex: a pattern is found in the output."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from sevenlink.calls.stage import Answer, Args
from sevenlink.core.values import as_text
from sevenlink.evaluators.base import PASSED, failed, quoted
from sevenlink.evaluators.references import values_as_text
from sevenlink.evaluators.searching import Searching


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


class Regex(Searching):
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

    def mistyped(self, jobs: Iterator[Args]) -> str | None:
        slips = {
            "ends in a line break, which a YAML block adds": r".\n\Z",
            "stands between slashes, which are matched as they are": r"\A/.*/[gimsx]*\Z",
            r"has a doubled backslash, as in \\d, which matches a backslash": r"(?<!\\)\\\\[dwsb]",
        }
        found = (what for what, sign in slips.items() if re.search(sign, self.pattern))
        return next((f"The pattern of {self.criterion} {what}." for what in found), None)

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
