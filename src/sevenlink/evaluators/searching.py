"""What `contains` and `regex` share: they can forbid a text, and search every reply of a conversation."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.values import ABSENT, loads, lookup
from sevenlink.evaluators.base import Evaluator
from sevenlink.readers.messages import json_within
from sevenlink.usercode.code import Project


class Searching(Evaluator):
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
        """A warning if what is forbidden looks mistyped. It would never be found, and every case would pass."""
        raise NotImplementedError

    def stage(self, project: Project) -> Stage:
        return Stage(self._score_replies, self.parts()) if self.replies == "all" else super().stage(project)

    def _score_replies(self, output: str, expected: str, _input: str, _stages: str, transcript: str) -> Answer:
        """One reply that has it settles the case."""
        answers = [self.score(each, loads(expected)) for each in (loads(output), *self._replies(loads(transcript)))]
        return next((each for each in answers if each.passed != self.negate), answers[0])

    def _replies(self, transcript: list[dict[str, Any]]) -> Iterator[Any]:
        """A reply that lacks the `field` is searched whole."""
        for message in transcript:
            if message["role"] == "assistant" and message["content"]:
                parsed = json_within(message["content"])
                reply = parsed if isinstance(parsed, dict | list) else message["content"]
                yield reply if (part := lookup(reply, self.field)) is ABSENT else part
