"""Defines the `checks` evaluator, with which each case lists its own built-in evaluators for its output to pass."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import ValidationError
from pydantic.json_schema import SkipJsonSchema

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core import limits
from sevenlink.core.values import dumps, loads
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators.base import PASSED, Evaluator, each_of, failed, is_blank, quoted, type_names
from sevenlink.evaluators.numeric import NumericMatch
from sevenlink.evaluators.reading import ABSENT, uncalled
from sevenlink.evaluators.regex import Regex
from sevenlink.evaluators.schema import JsonSchema
from sevenlink.evaluators.searching import Searching
from sevenlink.evaluators.text import Contains, ExactMatch, TokenF1
from sevenlink.records.metrics import Weighting
from sevenlink.usercode.project import Project

# When one of these raises its version, so must `Checks`.
KINDS: dict[str, type[Evaluator]] = {
    type_names(each)[0]: each for each in (ExactMatch, Contains, Regex, NumericMatch, JsonSchema, TokenF1)
}
_OF_THE_SUITE = {"criterion", "where", "expected_field", "if_no_expected", "replies", *Weighting.model_fields}
_NO_PROJECT = Project(Path(os.devnull))


class _Check(NamedTuple):
    """One check of a case: its evaluator, its expected value as JSON (None if it needs none) and its scoring call."""

    evaluator: Evaluator
    value: str | None
    call: Callable[..., Answer]

    def job(self, output: str, transcript: tuple[str, ...]) -> Args | None:
        """Return the arguments with which this check scores an output, or None if the output lacks the check's `field`.

        `transcript` is empty or holds the transcript's JSON. It is appended only if the check searches earlier replies.
        """
        job = self.evaluator.reads(output, self.value, None, None)
        return job and (*job, *(transcript if self.evaluator.parts_read else ()))

    def failure(self, output: str, transcript: tuple[str, ...]) -> Answer | None:
        """Score an output with this check. Return the failing answer, or None if the output passes."""
        job = self.job(output, transcript)
        if job is None:
            row = uncalled(self.evaluator, ABSENT)
            return Answer(row.reason, code=row.code)
        answer = self.call(*job)
        return None if self.evaluator.describe("").reaches_mark(answer.score or 0) else answer


def _check(name: str, settings: Any, replies: str | None) -> _Check:
    """Build the check called `name` from the settings that a case gives for it.

    `replies` matters only to a check that forbids a text. With None, the check keeps its own setting. With "all" or
    "recorded", it also searches the earlier replies of a conversation by default.

    Raise ValueError if the settings cannot be used. The message is the end of a sentence about the check, such as "has
    the unknown type 'x'".
    """
    if not isinstance(settings, dict) or not isinstance(settings.get("type"), str):
        raise ValueError('is not an object with a `type`, such as {"type": "contains", "value": "refund"}')
    kind = KINDS.get(settings["type"])
    if kind is None:
        raise ValueError(f"has the unknown type {quoted(settings['type'])}. {nearest(settings['type'], KINDS)}")
    if misplaced := settings.keys() & {*_OF_THE_SUITE, "schema_file"}:
        raise ValueError(f"has `{min(misplaced)}`, which only an evaluator of the suite takes")
    own = {key: value for key, value in settings.items() if key != "value" or key in kind.model_fields}
    try:
        evaluator = kind.model_validate(own | {"criterion": name})
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"has a wrong `{(*first['loc'], 'setting')[0]}` ({first['msg']})") from None
    if "value" in settings.keys() - own.keys() and not evaluator.needs_expected:
        raise ValueError(f"has a `value`, which {evaluator.type} does not take")
    if evaluator.pass_at is not None and not (evaluator.bounds and 0 < evaluator.pass_at <= 1):
        raise ValueError("has a `pass_at`, which is for token_f1, above 0 and at most 1")
    value = None
    if evaluator.needs_expected:
        value = None if is_blank(settings.get("value")) else evaluator.expected(dumps(settings["value"]))
        problem = "is absent or empty" if value is None else evaluator.check_expected(loads(value))
        if problem:
            raise ValueError(f"has a `value` that {problem.rstrip(',')}")
    if replies and isinstance(evaluator, Searching):
        evaluator = evaluator.in_conversation(is_recorded=replies == "recorded")
    try:
        call = evaluator.stage(_NO_PROJECT).call
    except ConfigError as error:
        raise ValueError(f"cannot be used ({error.message})") from None
    slip = None if evaluator.as_written else evaluator.mistyped()
    if slip:
        raise ValueError(f"looks mistyped ({slip} If it is meant so, give it `as_written: true`)")
    return _Check(evaluator, value, call)


@lru_cache(maxsize=1024)
def _checks(expected_json: str, replies: str | None) -> list[_Check]:
    checks, listed = [], each_of(loads(expected_json))
    if len(listed) > limits.CHECKS:
        raise ValueError(f"lists more than {limits.CHECKS} checks, which is the limit,")
    for number, settings in enumerate(listed, 1):
        try:
            checks.append(_check(f"check {number}", settings, replies))
        except ValueError as error:
            raise ValueError(f"is a list of checks, of which number {number} {error},") from None
    return checks


class Checks(Evaluator):
    """Runs the built-in evaluators that a case lists as its expected value. The case passes if all of them do."""

    type: Literal["checks"]
    lower_is_better: Literal[False] = False
    """Higher is always better here."""
    replies: SkipJsonSchema[Literal["all", "recorded"] | None] = None
    """Filled in for a run: which earlier replies a check with `negate` searches too."""

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("transcript",) if self.replies else ()

    @property
    def needs_transcript(self) -> bool:
        return self.replies == "all"

    def in_conversation(self, *, is_recorded: bool = False) -> Self:
        return self.model_copy(update={"replies": "recorded" if is_recorded else "all"})

    def expected(self, expected_json: str | None) -> str | None:
        text = super().expected(expected_json)
        if text and text.startswith('"'):  # JSON, typed into a cell
            with suppress(ValueError, RecursionError):
                text = dumps(loads(loads(text)))
        return None if text in ("[]", "null") else text

    def check_expected(self, expected: Any) -> str | None:
        try:
            _checks(dumps(expected), self.replies)
        except ValueError as error:
            return str(error)
        return None

    def stage(self, project: Project) -> Stage:
        return Stage(self._score, self.parts())

    def _score(self, output: str, expected: str, _input: str, _stages: str, *transcript: str) -> Answer:
        for check in _checks(expected, self.replies):
            failure = check.failure(output, transcript)
            if failure:
                name = f"{check.evaluator.criterion} ({check.evaluator.type})"
                return failed(failure.code or "CHECK_FAILED", f"{name}: {failure.text}")
        return PASSED

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        for output, expected, _input, _stages, *transcript in jobs:
            for check in _checks(expected, self.replies):
                job = None if check.evaluator.as_written else check.job(output, tuple(transcript))
                if job and (doubt := check.evaluator.doubt(iter([job]))):
                    return f"In {self.criterion}: {doubt}"
        return None
