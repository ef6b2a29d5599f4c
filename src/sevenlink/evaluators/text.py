"""Defines the evaluators exact_match, contains and token_f1."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from pydantic import field_validator

from sevenlink.calls.stage import Answer, Args
from sevenlink.core.values import as_text, lazy_pattern, loads, whole_as_int
from sevenlink.evaluators.base import (
    CASES_CHECKED,
    PASSED,
    Comparing,
    Evaluator,
    as_list,
    each_of,
    failed,
    is_blank,
    quoted,
    values_as_text,
)
from sevenlink.evaluators.searching import Reading, Searching, is_pattern, is_typeset_within, literal_pattern
from sevenlink.evaluators.splitting import squad_tokens, tokens, words

_SEPARATOR = lazy_pattern(r"[;\n]|(?<!<)\|(?!>)|,(?!\d{3})")  # but not the bars of a token such as <|end|>
_AROUND_ITEM = " \t\r[]'\"“”‘’•"
_WILDCARD = lazy_pattern(r"\*?([^*]{2,}[^*\s])\*")
_REGEX_SYNTAX = lazy_pattern(r"\\[dwsb.]|\.[*+]|\](\+|\{\d)|\(\?[i:]|\(\w[\w ]*\|[\w |]+\)|\A\^\w")
_NUMBER = lazy_pattern(r"\d+([.,]\d+)*")
_UNEXPANDED = lazy_pattern(r"\$[A-Z_][A-Z_\d]*|\{\{ *(input|config|expected|metadata)\b.*\}\}")


def _shared(one: list[str], other: list[str]) -> int:
    """Count the words that two lists share. A repeated word counts as often as it occurs in the list with fewer."""
    distinct = set(one)
    if len(distinct) == len(one):
        return len(distinct.intersection(other))
    return (Counter(one) & Counter(other)).total()


def _plain(text: str, ignore_case: bool) -> str:
    text = unicodedata.normalize("NFC", text)
    return text.casefold() if ignore_case else text


def _is_only_in_other_numbers(number: str, text: str) -> bool:
    """Return whether a number never stands by itself in a text, but at most inside other numbers.

    For example, the 1 in 15, 1.5 or 1,000 is inside another number, while 1.0 counts as the number 1.
    """
    zeros = "0*" if "." in number else ""
    return not re.search(rf"(?<!\d)(?<!\d\.){re.escape(number)}{zeros}(?!\d|\.\d*[1-9]|,\d{{3}})", text)


def _scalar_text(value: Any) -> str:
    """Return a scalar as text for comparing, so that the number 7 equals the text "7" from a spreadsheet."""
    return as_text(whole_as_int(value))


class ExactMatch(Comparing):
    """Passes if the output equals the expected value, or one of a list of them, apart from surrounding space."""

    type: Literal["exact_match"]
    ignore_case: bool = False
    """Ignore letter case."""
    normalize: bool | Literal["squad"] = False
    """Also ignore letter case, spacing, English articles, and punctuation that changes no meaning.
    `squad` is SQuAD's own rule, which drops all ASCII punctuation, so that 1.5 equals 15."""
    literal: bool = False
    """The expected value is the one answer, as it stands: a list holds no alternatives, and may be empty."""

    def expected(self, expected_json: str | None) -> str | None:
        return Evaluator.expected(self, expected_json) if self.literal else super().expected(expected_json)

    def check_expected(self, expected: Any) -> str | None:
        return None if self.literal or not isinstance(expected, str) else super().check_expected(expected)

    def check_reference(self, reference: Any) -> str | None:
        return None

    def _equal(self, output: Any, expected: Any) -> bool:
        if isinstance(output, list) and isinstance(expected, list):
            return len(output) == len(expected) and all(map(self._equal, output, expected))
        if isinstance(output, dict) and isinstance(expected, dict):
            return output.keys() == expected.keys() and all(self._equal(output[key], expected[key]) for key in output)
        if isinstance(output, list | dict) or isinstance(expected, list | dict):
            return False
        got, wanted = _scalar_text(output), _scalar_text(expected)
        if self.normalize:
            if self.normalize == "squad":
                return squad_tokens(got) == squad_tokens(wanted)
            return tokens(got) == tokens(wanted) or words(got) == words(wanted)
        got, wanted = (each.lower() if each in ("TRUE", "True", "FALSE", "False") else each for each in (got, wanted))
        return _plain(got.strip(), self.ignore_case) == _plain(wanted.strip(), self.ignore_case)

    def slip(self, jobs: Iterator[Args]) -> str | None:
        first = [job[:2] for job in islice(jobs, CASES_CHECKED)]
        unlike = (out.startswith("{") != wanted.startswith("{") for part in (first, jobs) for out, wanted, *_ in part)
        if first and all(unlike):
            return (
                f"In every case, {self.criterion} compares an object with a value that is none, so nothing can "
                "match. Pick a part of the output with `field`, or of the expected value with `expected_field`."
            )
        lists = [(loads(output), loads(expected)) for output, expected in first if output.startswith("[")]
        if not self.literal and any(self._is_one_listed(*pair) for pair in lists):
            return (
                f"Some outputs are lists of one accepted answer, and fail {self.criterion}: a list must equal the "
                "whole expected list. If its first item is the answer, pick it with `field`, as in `field: '0'`."
            )
        return None

    def _is_one_listed(self, output: list[Any], expected: Any) -> bool:
        """Return whether a failing output is a list of one item that would pass by itself."""
        return len(output) == 1 and not self._equal(output, expected) and self.score(output[0], expected) is PASSED

    def score(self, output: Any, expected: Any, /) -> Answer:
        if (isinstance(output, str) and output == expected) or self._equal(output, expected):
            return PASSED
        is_choice = isinstance(expected, list) and not self.literal and not isinstance(output, list | dict)
        if is_choice and any(self._equal(output, each) for each in expected):
            return PASSED
        if is_choice and self._equal(as_list(output), expected):  # both were typed into cells
            return PASSED
        return failed(
            "EMPTY_OUTPUT" if is_blank(output) else "MISMATCH", f"expected {quoted(expected)}, got {quoted(output)}"
        )


class Contains(Searching, Comparing):
    """Passes if the output contains the expected text, or all of a list of them."""

    type: Literal["contains"]
    value: str | list[str] | None = None
    """What to look for in every case, in place of its expected value."""
    match: Literal["all", "any"] = "all"
    """How many of a list must be there."""
    ignore_case: bool = False
    """Ignore letter case."""
    negate: bool = False
    """Pass when none of it is there."""

    @field_validator("value")
    @classmethod
    def _not_empty(cls, value: str | list[str] | None) -> str | list[str] | None:
        if value == [] or "" in each_of(value):
            raise ValueError("an empty text is in every output; give the text to look for")
        return value

    @property
    def needs_expected(self) -> bool:
        return self.value is None

    def mistyped(self) -> str | None:
        for forbidden in each_of(self.value or []) if self.forbids else ():
            if _UNEXPANDED.fullmatch(forbidden):
                return f"{self.criterion} looks for {quoted(forbidden)} as it stands. Only ${{NAME}} is filled in."
        return super().mistyped()

    def _readings(self, expected: Any) -> Iterator[Reading]:
        given = expected if self.value is None else self.value
        texts = [as_text(each) for each in each_of(given)]
        folded = [each.casefold() for each in texts]
        needs_all = self.match == "all" and not self.negate
        yield from self._in_any_case(
            [literal_pattern([each]) for each in folded] if needs_all else [literal_pattern(folded)]
        )
        if isinstance(given, str) and _SEPARATOR.search(given):
            items = {each.removeprefix("- ").strip(_AROUND_ITEM) for each in _SEPARATOR.split(given)} - {""}
            source = "a case's expected value" if self.value is None else "the `value`"
            advice = f'It has a part of {source}: write that as a list, of one text or of several, like ["a", "b"].'
            yield self._reading(advice, literal_pattern(sorted(items)))
            texts += sorted(each for each in items if _WILDCARD.fullmatch(each))
        for text in texts:
            if _REGEX_SYNTAX.search(text) and is_pattern(text):
                yield self._reading("The text matches as a regular expression: for that, use `type: regex`.", text)
            elif stem := _WILDCARD.fullmatch(text):
                advice = "The text matches if * is a wildcard, which it is not: leave the * out."
                yield self._reading(advice, rf"{literal_pattern([stem[1]])}\w*")

    def _holds(self, text: str, wanted: str) -> bool:
        text, wanted = _plain(text, self.ignore_case), _plain(wanted, self.ignore_case)
        if self.forbids:
            return wanted in text or is_typeset_within(wanted, text)
        return wanted in text and not (_NUMBER.fullmatch(wanted) and _is_only_in_other_numbers(wanted, text))

    def score(self, output: Any, expected: Any, /) -> Answer:
        wanted, text = each_of(expected if self.value is None else self.value), values_as_text(output)
        there = [self._holds(text, as_text(item)) for item in wanted]
        if self.negate:
            return failed("FORBIDDEN_TEXT", f"contains {quoted(wanted[there.index(True)])}") if any(there) else PASSED
        if self.match == "any":
            return PASSED if any(there) else failed("TEXT_ABSENT", f"contains none of {quoted(wanted)}")
        return PASSED if all(there) else failed("TEXT_ABSENT", f"does not contain {quoted(wanted[there.index(False)])}")


class TokenF1(Comparing):
    """Scores the overlap of words with the expected text, from 0 to 1. With a list of texts, the best one counts."""

    type: Literal["token_f1"]
    range: tuple[Literal[0], Literal[1]] = (0, 1)
    """The lowest and highest score."""
    normalize: Literal[True, "squad"] = True
    """Words are read as by exact_match's `normalize`. With `squad`, the score is SQuAD's F1."""

    @property
    def bounds(self) -> tuple[float, float]:
        return (0, 1)

    def score(self, output: Any, expected: Any, /) -> Answer:
        split = squad_tokens if self.normalize == "squad" else tokens
        text = values_as_text(output)
        got, best = split(text), 0.0
        for reference in map(as_text, each_of(expected)):
            wanted = split(reference)
            best = max(best, 2 * _shared(got, wanted) / max(len(got) + len(wanted), 1))
            if split is tokens and 0 < best < 1 and words(text) == words(reference):  # "vitamin a" and "Vitamin A"
                best = 1
        if best == 1:
            return Answer(None, 1.0)
        return Answer(
            f"expected {quoted(expected)}, got {quoted(output)}",
            best,
            None,
            "PARTIAL_OVERLAP" if best else "NO_OVERLAP",
        )
