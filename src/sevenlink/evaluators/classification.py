"""The `classification` evaluator, which checks that the output names the case's expected class."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal

from sevenlink.calls.stage import Answer, Args
from sevenlink.core import limits
from sevenlink.core.values import clip, loads
from sevenlink.evaluators.base import PASSED, Evaluator, failed, quoted
from sevenlink.evaluators.references import is_written_list
from sevenlink.records.classes import PREDICTED, Labelling, label
from sevenlink.records.spec import Criterion

_CASES_CHECKED = 2000  # how many cases are searched for signs of a mistake in the suite


class Classification(Evaluator):
    """The output is the expected class. The criterion is accuracy. It adds the metrics `NAME.precision`, `NAME.recall`
    and `NAME.f1` for each class, and `NAME.macro_recall` and `NAME.macro_f1`."""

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
        pairs = [(loads(output), loads(expected)) for output, expected, *_ in islice(jobs, _CASES_CHECKED)]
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
