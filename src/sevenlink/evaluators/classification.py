"""Defines the evaluators of predictions: `classification` checks a class, and `probability` gives a Brier score."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal

from sevenlink.calls.stage import Answer, Args
from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.core.values import loads
from sevenlink.evaluators.base import CASES_CHECKED, PASSED, Evaluator, failed, is_written_list, quoted
from sevenlink.records.metrics import PREDICTED, Forecasting, Labelling, label, probability, truth
from sevenlink.records.spec import Criterion

_BETTER_THAN_A_COIN = math.nextafter(0.25, 0)


class Classification(Evaluator):
    """Passes if the output is the expected class, so the criterion is accuracy.

    It adds the metrics `NAME.precision`, `NAME.recall` and `NAME.f1` for each class, and `NAME.macro_recall` and
    `NAME.macro_f1`.
    """

    version: ClassVar[int] = 2

    type: Literal["classification"]
    ignore_case: bool = False
    """Ignore letter case. Classes are then named in lower case."""
    lower_is_better: Literal[False] = False
    """Higher is always better here."""

    def labelling(self) -> Labelling:
        return Labelling(expected_field=self.expected_field, ignore_case=self.ignore_case, whole_numbers=True)

    @cached_property
    def _label(self) -> Callable[[Any], str]:
        return self.labelling().label

    def check_expected(self, expected: Any) -> str | None:
        if isinstance(expected, dict):
            return "is an object, not a class; pick a key with `expected_field`,"
        if isinstance(expected, list) or is_written_list(expected):
            return "is a list, but a case has one class; for several accepted answers use exact_match,"
        if len(label(expected, self.ignore_case)) > limits.CLASS_NAME:
            return f"is longer than the limit of {limits.CLASS_NAME} characters for a class"
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        said = self._label(output)
        if said == self._label(expected):
            return PASSED
        code = PREDICTED + clip(said, limits.CLASS_NAME + 1) if said else "EMPTY_OUTPUT"  # too long to be a class
        return failed(code, f"expected {quoted(expected)}, got {quoted(output)}")

    def slip(self, jobs: Iterator[Args]) -> str | None:
        pairs = [(loads(output), loads(expected)) for output, expected, *_ in islice(jobs, CASES_CHECKED)]
        if pairs and all(isinstance(output, dict | list) for output, _ in pairs):
            return f"The outputs are objects or lists, which are no classes of {self.criterion}. Pick a `field`."
        wrong = (pair for pair in pairs if self.score(*pair) is not PASSED)
        if any(label(output, True) == label(expected, True) for output, expected in wrong):
            return f"Some outputs fail {self.criterion} only by their letter case. See `ignore_case`."
        if pairs and {self._label(each) for each, _ in pairs}.isdisjoint(self._label(each) for _, each in pairs):
            return f"The outputs are no classes of {self.criterion}. Do they name the classes as the cases do?"
        return None

    def describe(self, fingerprint: str) -> Criterion:
        return super().describe(fingerprint).model_copy(update={"classes": self.labelling()})


class Probability(Evaluator):
    """Scores an output that is the probability that the expected value is true.

    The criterion is the Brier score, from 0 (best) to 1. It adds the metric `NAME.auroc`.
    """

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
