"""The `regex` evaluator, and the base class that it shares with `contains`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.values import ABSENT, as_text, loads, lookup
from sevenlink.evaluators.base import PASSED, Evaluator, failed, quoted
from sevenlink.evaluators.references import values_as_text
from sevenlink.readers.messages import json_within
from sevenlink.usercode.code import Project


class Searching(Evaluator):
    """The base of `contains` and `regex`, which can forbid a text and can search every reply of a conversation."""

    negate: bool = False
    replies: Literal["last", "all"] | None = None
    """`all` also searches each earlier reply in the transcript. It is the default for `negate` in a `conversation`."""

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("transcript",) if self.replies == "all" else ()

    def in_conversation(self) -> Self:
        return self.model_copy(update={"replies": "all"}) if self.negate and not self.replies else self

    def slip(self, jobs: Iterator[Args]) -> str | None:
        if self.negate and self.lower_is_better:
            return f"{self.criterion} has both `negate` and `lower_is_better`, so a case passes if it is found."
        return self.mistyped(jobs) if self.negate else None

    def mistyped(self, jobs: Iterator[Args]) -> str | None:
        """Return a warning if the forbidden text looks mistyped. It would never be found, so every case would pass."""
        raise NotImplementedError

    def stage(self, project: Project) -> Stage:
        return Stage(self._score_replies, self.parts()) if self.replies == "all" else super().stage(project)

    def _score_replies(self, output: str, expected: str, _input: str, _stages: str, transcript: str) -> Answer:
        """Score the output and each of the assistant's replies.

        The first in which the text is found decides the case.
        """
        answers = [self.score(each, loads(expected)) for each in (loads(output), *self._replies(loads(transcript)))]
        return next((each for each in answers if each.passed != self.negate), answers[0])

    def _replies(self, transcript: list[dict[str, Any]]) -> Iterator[Any]:
        """Yield the `field` of each of the assistant's replies, or the whole reply if it lacks that field."""
        for message in transcript:
            if message["role"] == "assistant" and message["content"]:
                parsed = json_within(message["content"])
                reply = parsed if isinstance(parsed, dict | list) else message["content"]
                part = lookup(reply, self.field)
                yield reply if part is ABSENT else part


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
