"""The `probability` evaluator, which gives the Brier score of a predicted probability."""

import math
from typing import Any, Literal

from sevenlink.calls.stage import Answer
from sevenlink.evaluators.base import Evaluator, quoted
from sevenlink.records.probabilities import Forecasting, probability, truth
from sevenlink.records.spec import Criterion

_BETTER_THAN_A_COIN = math.nextafter(0.25, 0)


class Probability(Evaluator):
    """The output is the probability that the expected value is true. The criterion is the Brier score, from 0 (best) to
    1. It adds the metric `NAME.auroc`."""

    type: Literal["probability"]
    lower_is_better: Literal[True] = True
    """Lower is always better here."""
    pass_at: float | None = None
    """The Brier score at which a case counts as passed. By default it passes if it gives what is true over one half."""

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, 1

    def check_expected(self, expected: Any) -> str | None:
        return "is none of true, false, 1, 0, yes and no" if truth(expected) is None else None

    def score(self, output: Any, expected: Any, /) -> Answer:
        said, is_true = probability(output), bool(truth(expected))
        if said is None:
            return Answer(f"{quoted(output)} is not a number from 0 to 1", 1.0, None, "NOT_A_PROBABILITY")
        code = None if said == is_true else "TOO_LOW" if is_true else "TOO_HIGH"
        return Answer(code and f"expected {str(is_true).lower()}, got {said:g}", (said - is_true) ** 2, None, code)

    def describe(self, fingerprint: str) -> Criterion:
        forecasts = Forecasting(field=self.field, expected_field=self.expected_field)
        mark = _BETTER_THAN_A_COIN if self.pass_at is None else self.pass_at
        return super().describe(fingerprint).model_copy(update={"forecasts": forecasts, "pass_at": mark})
