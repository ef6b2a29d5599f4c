"""Searches an output for a text or a pattern. `Searching` is the base class of `contains` and `regex`.

A forbidden text is also found if the output writes it with curly quotes, other dashes or Markdown emphasis.
"""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, Self

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.values import ABSENT, loads, lookup, texts_within
from sevenlink.evaluators.base import Evaluator, values_as_text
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
_SHORT_WORD = 3  # a near match up to this long must be a whole word, while a longer one may be a word's stem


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


@lru_cache(maxsize=1024)
def plain_pattern(pattern: str) -> str | None:
    """Return a regular expression with the curly apostrophes in its words made straight, to match `plain_marks` text.

    The result is None if the pattern holds no word, since it may then be about the punctuation itself.
    """
    return _TYPED_APOSTROPHE.sub("'", pattern) if _WORD.search(_ESCAPE_OR_CLASS.sub(" ", pattern)) else None


@lru_cache(maxsize=1024)
def is_pattern(text: str) -> bool:
    """Return whether a text is a regular expression that Python accepts without a warning, and that "" does not fit."""
    try:
        with warnings.catch_warnings(action="error"):
            return not re.search(text, "")
    except (re.error, OverflowError, RecursionError, Warning):
        return False


def literal_pattern(texts: Iterable[str]) -> str:
    """Return a regular expression that finds any of the texts as it stands, apart from the spacing between words."""
    return "|".join(
        r"\s+".join(map(re.escape, re.split(r"\s+", each))) if any(map(str.isalnum, each)) else re.escape(each)
        for each in (unicodedata.normalize("NFC", text) for text in texts)
    )


def matches_in(pattern: str, plain: str | None, text: str, ignore_case: bool) -> Iterator[re.Match[str]]:
    """Yield the matches of `pattern` in a text, and then those of `plain` in the text without its typography."""
    flags = re.IGNORECASE if ignore_case else 0
    yield from re.finditer(pattern, text, flags)
    if plain:
        unmarked = plain_marks(text)
        for each in sorted({unmarked, without_emphasis(unmarked)} - ({text} if plain == pattern else set())):
            yield from re.finditer(plain, each, flags)


def _is_inside_word(found: re.Match[str]) -> bool:
    """Return whether a match starts inside a word, or is short and ends inside one, as "ai" does in "wait" or "aim"."""

    def is_joined(at: int) -> bool:
        before, after = found.string[at - 1 : at], found.string[at : at + 1]
        return (before.isupper() and after.isupper()) or (before.lower().islower() and after.islower())

    return is_joined(found.start()) or (len(found[0]) <= _SHORT_WORD and is_joined(found.end()))


class Reading(NamedTuple):
    """Another way to read a forbidden text or pattern, such as a list, with the advice for a user who meant that."""

    advice: str
    patterns: list[str]  # an output must match each of these regular expressions
    ignore_case: bool

    def finds(self, text: str) -> bool:
        """Return whether every pattern matches the text somewhere other than inside another word."""
        forms = [text, text.casefold()] if self.ignore_case and not text.isascii() else [text]
        return all(
            any(
                found[0] and not _is_inside_word(found)
                for form in forms
                for found in matches_in(pattern, plain_pattern(pattern), form, self.ignore_case)
            )
            for pattern in self.patterns
        )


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
    def states_direction(self) -> bool:
        return self.negate or super().states_direction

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
        @lru_cache(maxsize=1024)
        def readings(expected_json: str) -> list[Reading]:
            return list(self._readings(loads(expected_json)))

        for job in jobs if self._passes_by_absence else ():
            if hidden := self._hidden_by_json(job):
                return hidden
            others = readings(job[1] if self.needs_expected else "null") if self.forbids else []
            if not others:
                continue
            texts = self._texts(*job)
            searched = [text for each in texts for text in self._searched(each)]
            for reading in others:
                if any(map(reading.finds, searched)) and not self._finds(texts, loads(job[1])):
                    problem = f"An output passes {self.criterion}, though it nearly has what is forbidden."
                    return f"{problem} {reading.advice}"
        return None

    @property
    def _passes_by_absence(self) -> bool:
        """Return whether an output is good because it lacks something, so that a search that misses lets it pass."""
        return self.forbids

    @property
    def _sees_each_value(self) -> bool:
        """Return whether `score` finds in an object or list whatever it would find in one of its texts alone."""
        return True

    def _hidden_by_json(self, job: Args) -> str | None:
        """Return a message if an output passes as a whole, although one of the texts within it would fail.

        That happens to an anchored pattern in an object, and to what JSON escapes in an output that is JSON text.
        """
        if job[0].startswith(("{", "[")) and not self._sees_each_value:
            output = whole = loads(job[0])
            advice = "Name the part to search with `field`."
        elif job[0].startswith(('"{', '"[')) and ("\\\\" in job[0] or not self._sees_each_value):
            whole = json_within(output := loads(job[0]))
            advice = "It is JSON text: have the system return the object, and name the part to search with `field`."
        else:
            return None
        expected = loads(job[1])

        def fails(value: Any) -> bool:
            return self.score(value, expected).passed == self.lower_is_better

        if isinstance(whole, dict | list) and any(map(fails, texts_within(whole))) and not fails(output):
            return f"An output passes {self.criterion} as a whole, though one of the texts within it fails. {advice}"
        return None

    def _readings(self, expected: Any) -> Iterator[Reading]:
        """Yield the other things that the user may have meant to forbid in a case with this expected value.

        If one of them is in an output that this evaluator passes, `doubt` shows the user its advice.
        """
        raise NotImplementedError

    def _in_any_case(self, patterns: list[str]) -> Iterator[Reading]:
        """Yield the reading of `patterns` that ignores letter case, unless the suite states `ignore_case`."""
        if "ignore_case" not in self.model_fields_set:
            yield Reading("The letter case differs: state `ignore_case`.", patterns, True)

    def _reading(self, advice: str, pattern: str) -> Reading:
        """Return a reading of one pattern, which ignores letter case unless the suite states `ignore_case: false`."""
        return Reading(advice, [pattern], self.ignore_case or "ignore_case" not in self.model_fields_set)

    def _searched(self, output: Any) -> set[str]:
        """Return the texts of an output in which the other readings are looked for."""
        return {values_as_text(output)}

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
