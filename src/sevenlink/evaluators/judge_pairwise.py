"""Defines the `pairwise_judge` evaluator, with which a model compares this run's output with the baseline's."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sevenlink.calls.completions import Json
from sevenlink.calls.stage import Answer, Args, CallError, Stage
from sevenlink.core.values import digest, loads
from sevenlink.evaluators.judge import Unclear, WithRubric, conclusion, in_json, kept_reason
from sevenlink.usercode.project import Project

_FOR_A = {"a": 1.0, "tie": 0.5, "b": 0.0}
_WORDS = {1.0: "WIN", 0.5: "TIE", 0.0: "LOSS"}
ORDERS = {f"{_WORDS[first]}_{_WORDS[second]}": (first, second) for first in _WORDS for second in _WORDS}
"""Maps a case's reason code to the scores of this run's output when it was shown first and when shown second."""


class PairwiseJudge(WithRubric):
    """Asks a model whether this run's output or the baseline's is better, once in each order.

    A win scores 1, a tie one half and a loss 0. A case scores the mean of the two orders.
    """

    task: ClassVar[str] = "comparing two outputs of AI systems, A and B,"

    type: Literal["pairwise_judge"]
    pass_at: float | None = Field(default=0.5)
    """The score at which a case counts as passed. By default it passes unless it is worse than the baseline's."""

    @model_validator(mode="after")
    def _higher_is_better(self) -> Self:
        if self.lower_is_better:
            raise ValueError("a pairwise judge's score is the share of wins, so `lower_is_better` does not go with it")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("input", "baseline")

    @property
    def fourth_part(self) -> str:
        return "baseline"

    def unaffected_by(self, intervention: str, least_top_k: int) -> str:
        return "it compares with a baseline, which a diagnosis does not have"

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        """Return the judge's arguments: this run's output, the expected value, the input and the baseline's output.

        The parameter `stages` holds the baseline's output here. Both outputs are narrowed to the evaluator's `field`.
        If the baseline's output lacks that field it becomes null, and if this run's lacks it the result is None.
        """
        theirs = super().reads(stages or "null", None, None, None)
        return super().reads(output, expected, input_json, theirs[0] if theirs else None)

    def stage(self, project: Project) -> Stage:
        """Return a stage whose call asks the judge twice, once in each order, and averages this run's two scores.

        If only the second request fails, a retry does not repeat the first. As a call makes two requests, the stage has
        half the rate limit and twice the timeout.
        """
        one_order, answered = super().stage(project), dict[str, Answer]()

        def call(ours: str, expected: str, given: str, theirs: str) -> Answer:
            key = digest([ours, expected, given, theirs])
            first = answered.pop(key, None) or one_order.call(ours, expected, given, theirs)
            try:
                second = one_order.call(theirs, expected, given, ours)
            except CallError as error:
                error.tokens = _tokens(first, error.tokens)
                answered[key] = first._replace(input_tokens=None, output_tokens=None)
                raise
            scores = first.score or 0.0, 1 - (second.score or 0.0)
            reason = f"Shown as A: {first.text or 'no reason'}\nShown as B: {second.text or 'no reason'}"
            tokens = _tokens(first, (second.input_tokens, second.output_tokens))
            return Answer(reason, sum(scores) / 2, None, "_".join(_WORDS[score] for score in scores), *tokens)

        pace, timeout_s = one_order.requests_per_minute, one_order.timeout_s
        return replace(
            one_order, call=call, requests_per_minute=pace and pace / 2, timeout_s=timeout_s and 2 * timeout_s
        )

    @property
    def form(self) -> str:
        return (
            'Reply with one JSON object and nothing else. Its key "reason" is a sentence or two, and its key "winner" '
            'is "A" if output_a meets the rubric better, "B" if output_b does, and "tie" if neither does. '
            "Their order and their length are no reason."
        )

    @property
    def verdict_schema(self) -> Json:
        return {"winner": {"type": "string", "enum": ["A", "B", "tie"]}}

    def _material(self, args: Args) -> dict[str, Any]:
        first, expected, given, second = map(loads, args)
        case = {"input": given} if expected is None else {"input": given, "expected": expected}
        return case | {"output_a": first, "output_b": second}

    def _answer(self, reply: str, material: str) -> Answer:
        winner, reason = in_json(conclusion(reply, material), "winner", material)
        if not isinstance(winner, str) or winner.lower() not in _FOR_A:
            raise Unclear('"winner" is not "A", "B" or "tie"')
        return Answer(kept_reason(reason), _FOR_A[winner.lower()])


def _tokens(first: Answer, more: tuple[int | None, int | None]) -> tuple[int | None, int | None]:
    """Return the input and output token counts of `first` plus those in `more`. A sum is None if both terms are."""

    def add(a: int | None, b: int | None) -> int | None:
        return None if a is None and b is None else (a or 0) + (b or 0)

    return add(first.input_tokens, more[0]), add(first.output_tokens, more[1])
