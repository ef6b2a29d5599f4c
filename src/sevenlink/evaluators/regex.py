"""Defines the `regex` evaluator."""

import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from sevenlink.calls.stage import Answer
from sevenlink.core.values import as_text
from sevenlink.evaluators.base import PASSED, failed, quoted, values_as_text
from sevenlink.evaluators.searching import Reading, Searching, is_pattern, literal_pattern, matches_in, plain_pattern

_LOOKS_AROUND = re.compile(r"\$|\\[ZzB]|\(\?<?[=!]")
_ANCHORED = re.compile(r"(?<!\[)\^|\\A")
_SPECIAL = re.compile(r"[.^$*+?(\[{\\]")
_LIST_MARK = re.compile(r"[,;\n]|\\\|")  # the last is how grep writes "or"
_OUTSIDE_CLASS = r"(?s)\A(?:\\.|\[(?:\\.|[^\]\\])*\]|[^\\\[])*?"


def _compiles(pattern: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of [[:digit:]], which `mistyped` explains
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
    """Passes if the pattern is found somewhere in the output. An object or a list is searched as JSON."""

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

    @property
    def states_direction(self) -> bool:
        return "(?!" in self.pattern or self.pattern.startswith("^[^") or super().states_direction

    def mistyped(self) -> str | None:
        slips = {
            "ends in a line break, which a YAML block adds": r".\n\Z",
            "stands between slashes, which are matched as they are": r"\A/.*/[gimsx]*\Z",
            r"has a doubled backslash, as in \\d, which matches a backslash": r"(?<!\\)\\\\[dwsb]",
            r"has text after $, the end of the output (write \$ for a dollar sign)": (
                _OUTSIDE_CLASS + r"\$(\w|\\[dw]|\[(0-9|\\d))"
            ),
            "has a space in a count, as in {1, 3}, which makes it plain text": (
                _OUTSIDE_CLASS + r"\{(?=[\d,]* ) *\d+ *(, *\d* *)?\}"
            ),
            r"has a POSIX class, which Python lacks (write \d for [[:digit:]])": r"(?<!\\)\[:[a-z]{4,6}:\]",
        }
        found = [what for what, sign in slips.items() if self.forbids and re.search(sign, self.pattern)]
        if not self.forbids and re.search(self.pattern, "") and not _LOOKS_AROUND.search(self.pattern):
            found.append("matches the empty text, and so every output")
        return f"The pattern of {self.criterion} {found[0]}." if found else super().mistyped()

    def score(self, output: Any, _expected: Any, /) -> Answer:
        text = "" if output is None else as_text(output)
        found = self._search(text)
        if not found and self.negate and isinstance(output, dict | list):  # JSON's escapes can hide a match
            found = self._search(values_as_text(output))
        if found and self.negate:
            return failed("FORBIDDEN_TEXT", f"{quoted(found[0])} matches the pattern")
        return PASSED if found or self.negate else failed("PATTERN_ABSENT", f"nothing matches {quoted(self.pattern)}")

    def _search(self, text: str) -> re.Match[str] | None:
        return next(matches_in(self.pattern, self._plain_pattern, text, self.ignore_case), None)

    def _readings(self, expected: Any) -> Iterator[Reading]:
        yield from self._in_any_case([self.pattern])
        choices = self.pattern.split("|")
        choices = choices if all(map(is_pattern, choices)) else [self.pattern]
        if special := [each for each in choices if _SPECIAL.search(each)]:
            advice = "It has the `pattern` as plain text: put a backslash before marks such as ( and +."
            yield self._reading(advice, literal_pattern(special))
        items = [each.strip() for each in _LIST_MARK.split(self.pattern)]
        are_words = all("|" not in each and plain_pattern(each) and is_pattern(each) for each in items)
        if len(items) > 1 and are_words and is_pattern(listed := "|".join(items)):
            yield self._reading("It has a part of the `pattern`: put only | between alternatives.", listed)

    @cached_property
    def _passes_by_absence(self) -> bool:
        return self.forbids or bool(re.search(self.pattern, ""))  # such as ^(?!Sorry)

    @cached_property
    def _sees_each_value(self) -> bool:
        return self.negate and not (_ANCHORED.search(self.pattern) or _LOOKS_AROUND.search(self.pattern))

    def _searched(self, output: Any) -> set[str]:
        return super()._searched(output) | ({as_text(output)} if isinstance(output, dict | list) else set())

    @cached_property
    def _plain_pattern(self) -> str | None:
        return plain_pattern(self.pattern) if self.forbids else None
