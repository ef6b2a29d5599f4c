"""Defines the `regex` evaluator, and the base class `Searching` that it shares with `contains`.

A forbidden text is also found if the output writes it with curly quotes, other dashes or Markdown emphasis.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.values import ABSENT, as_text, loads, lookup
from sevenlink.evaluators.base import PASSED, Evaluator, failed, quoted, values_as_text
from sevenlink.readers.parts import json_within
from sevenlink.usercode.project import Project

_PLAIN = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′´", "'")
    | dict.fromkeys("“”„‟″", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)
_EMPHASIS = re.compile(r"[*`]|(?<!\w)_++|(?<=[^\W_])_++(?!\w)")
_SPACE = re.compile(r"\s{2,}|[^\S ]")
_TYPED_APOSTROPHE = re.compile(r"(?<=[^\W\d_])’(?=[^\W\d_])")
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[[^\]]*\]")
_WORD = re.compile(r"[^\W\d_]{2}")

_LOOKS_AROUND = re.compile(r"\$|\\[ZzB]|\(\?<?[=!]")


def plain_marks(text: str) -> str:
    """Replace curly quotes and dashes by their ASCII forms, remove invisible characters, and normalise to NFKC."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_PLAIN))


def without_emphasis(text: str) -> str:
    """Return the text without Markdown's emphasis marks: asterisks, backticks, and underscores at a word's edge."""
    return _EMPHASIS.sub("", text) if "*" in text or "`" in text or "_" in text else text


def is_typeset_within(wanted: str, text: str) -> bool:
    """Return whether `text` contains `wanted`, ignoring typography such as curly quotes, emphasis and line breaks.

    The result is False if `wanted` has no letter or digit. That is because a user who forbids a mark, such as a long
    dash, means exactly that character.
    """
    if not any(character.isalpha() or character.isdecimal() for character in wanted):
        return False
    wanted, text = (_SPACE.sub(" ", plain_marks(each)) for each in (wanted, text))
    return wanted in text or wanted in without_emphasis(text)


def plain_pattern(pattern: str) -> str | None:
    """Return a regular expression with the curly apostrophes in its words made straight, to match `plain_marks` text.

    The result is None if the pattern holds no word, since it may then be about the punctuation itself.
    """
    return _TYPED_APOSTROPHE.sub("'", pattern) if _WORD.search(_ESCAPE_OR_CLASS.sub(" ", pattern)) else None


class Searching(Evaluator):
    """The base of `contains` and `regex`, which can forbid a text and can search every reply of a conversation."""

    version: ClassVar[int] = 3

    negate: bool = False
    ignore_case: bool = False
    replies: Literal["last", "all", "recorded"] | None = None
    """`all` also searches each earlier reply in the transcript, and `recorded` does so where a case has one. With
    `negate`, they are the defaults for a `conversation` and for a `recorded` system."""

    @property
    def forbids(self) -> bool:
        """Return whether the text that is searched for is forbidden, so that finding it counts against the output."""
        return self.negate or self.lower_is_better

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("transcript",) if self.replies in ("all", "recorded") else ()

    @property
    def needs_transcript(self) -> bool:
        return self.replies == "all"

    def parts(self) -> dict[str, Any]:
        return super().parts() | ({"forbids": True} if self.lower_is_better else {})

    def in_conversation(self, *, is_recorded: bool = False) -> Self:
        if self.replies or not self.forbids:
            return self
        return self.model_copy(update={"replies": "recorded" if is_recorded else "all"})

    def mistyped(self) -> str | None:
        if self.negate and self.lower_is_better:
            return f"{self.criterion} has both `negate` and `lower_is_better`, so a case passes if it is found."
        return None

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        readings = dict(self._looser()) if self.forbids else {}
        for job in jobs if readings else ():
            texts, expected = self._texts(*job), loads(job[1])
            for advice, looser in readings.items():
                if looser._finds(texts, expected) and not self._finds(texts, expected):
                    return f"An output passes {self.criterion}, though it nearly has what is forbidden. {advice}"
        return None

    def _looser(self) -> Iterator[tuple[str, Self]]:
        """Yield (advice, copy) pairs. Each copy is a less strict form of this evaluator, such as one that ignores case.

        `doubt` tries each copy on the outputs. If a copy finds a forbidden text that this evaluator missed, `doubt`
        shows the user the advice that goes with that copy.
        """
        if "ignore_case" not in self.model_fields_set:
            advice = "The letter case differs: state `ignore_case`."
            yield advice, self.model_copy(update={"ignore_case": True})

    def _finds(self, texts: list[Any], expected: Any) -> bool:
        return any(self.score(each, expected).passed != self.negate for each in texts)

    def _texts(self, output: str, _expected: str, _input: str, _stages: str, transcript: str = "null") -> list[Any]:
        return [loads(output), *self._replies(loads(transcript) or [])]

    def stage(self, project: Project) -> Stage:
        return Stage(self._score_replies, self.parts()) if self.parts_read else super().stage(project)

    def _score_replies(self, *job: str) -> Answer:
        """Search the output and the assistant's replies in the transcript, and return one `Answer` for the case.

        The answer is for the first of these texts that contains a match. If none does, the answer is for the output.
        `job` holds the evaluator's arguments as JSON, with the transcript last.
        """
        answers = [self.score(each, loads(job[1])) for each in self._texts(*job)]
        return next((each for each in answers if each.passed != self.negate), answers[0])

    def _replies(self, transcript: list[dict[str, Any]]) -> Iterator[Any]:
        """Yield each non-empty reply of the assistant, parsed if it is a JSON object or list.

        If the evaluator has a `field` and the reply holds it, only that field is yielded.
        """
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

    def mistyped(self) -> str | None:
        slips = {
            "ends in a line break, which a YAML block adds": r".\n\Z",
            "stands between slashes, which are matched as they are": r"\A/.*/[gimsx]*\Z",
            r"has a doubled backslash, as in \\d, which matches a backslash": r"(?<!\\)\\\\[dwsb]",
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
        flags = re.IGNORECASE if self.ignore_case else 0
        found = re.search(self.pattern, text, flags)
        if found or not self._plain_pattern:
            return found
        plain = plain_marks(text)
        others = {plain, without_emphasis(plain)} - ({text} if self._plain_pattern == self.pattern else set())
        return next(filter(None, (re.search(self._plain_pattern, each, flags) for each in sorted(others))), None)

    @cached_property
    def _plain_pattern(self) -> str | None:
        return plain_pattern(self.pattern) if self.forbids else None
