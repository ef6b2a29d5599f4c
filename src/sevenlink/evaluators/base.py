"""Defines the base classes of evaluators, and the helpers that they share for reading values and building answers.

`Evaluator` is the base of all. `Comparing` is the base of those that compare the output with references, which are the
accepted answers in a case's expected value.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field

from sevenlink.calls.stage import Answer, Args, Stage, staged
from sevenlink.core.concealing import has_marks
from sevenlink.core.display import clip
from sevenlink.core.model import Name
from sevenlink.core.values import ABSENT, as_text, dumps, loads, lookup, storable
from sevenlink.records.metrics import Weighting
from sevenlink.records.spec import Criterion
from sevenlink.records.where import Where
from sevenlink.usercode.project import Project

# These settings change how scores are summed up, but no score.
_NOT_SCORING = {"criterion", "where", "if_no_expected", "pass_at", "as_written", *Weighting.model_fields}

_STARTS_LIST = re.compile(r"""\s*\[\s*(["'“”„‘’]|\]\s*\Z)""")
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_PRINTED_LIST = re.compile(rf"\s*\[\s*(?:{_QUOTED}\s*+,?\s*+)++\]\s*")  # by pandas or, without commas, by NumPy

CASES_CHECKED = 2000  # how many cases are searched for signs of a mistake in the suite
PASSED = Answer(None, 1.0, True)


def failed(code: str, reason: str) -> Answer:
    """Return the answer for a failed case, with a reason code and an explanation."""
    return Answer(storable(reason), 0.0, False, code)


def quoted(value: Any) -> str:
    """Return a value shortened and in quotes, for use in a message."""
    return repr(clip(as_text(value), 60))


def is_blank(value: Any) -> bool:
    """Return whether a value is absent, null, or text that holds only white space."""
    return value is ABSENT or value is None or (isinstance(value, str) and not value.strip())


def is_written_list(value: Any) -> bool:
    """Return whether a value is text that looks like a list of quoted items, such as ["a", "b"].

    Text with unquoted items, such as [1] or [draft], does not count, because the brackets may belong to the answer. An
    empty list, [], does count.
    """
    return isinstance(value, str) and bool(_STARTS_LIST.match(value)) and value.rstrip().endswith("]")


def as_list(value: Any) -> Any:
    """Parse text that holds a list of quoted items, written as JSON or as Python or NumPy prints it.

    Any other value, and text that cannot be parsed, is returned unchanged.
    """
    if is_written_list(value):
        with suppress(ValueError, RecursionError):
            return loads(dumps(json.loads(value)))
        if _PRINTED_LIST.fullmatch(value):
            with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="error"):
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, value)]
    return value


def each_of(expected: Any) -> list[Any]:
    """Return a list unchanged, and any other value as a list of one item."""
    return expected if isinstance(expected, list) else [expected]


def values_as_text(value: Any) -> str:
    """Return the values in an object or list, at any depth, one per line, without JSON's keys, quotes and escapes.

    Any other value is returned as text, and None as the empty string.
    """
    if isinstance(value, dict | list):
        return "\n".join(map(values_as_text, value.values() if isinstance(value, dict) else value))
    return "" if value is None else as_text(value)


def _field(text: str, path: str) -> tuple[Any, str]:
    """Look up `path` in the JSON `text`, and return the value both parsed and as JSON, or (ABSENT, "") if not found."""
    value = lookup(loads(text), path)
    return value, "" if value is ABSENT else dumps(value)


class Evaluator(Weighting):
    """The base class of evaluators. A built-in evaluator declares its `type` and settings, and defines `score`."""

    version: ClassVar[int] = 1  # raise it when `score` changes, and keep the old class in earlier.py
    recomputable: ClassVar[bool] = True  # needs nothing but the bundle, so `verify` scores again
    may_judge: ClassVar[bool] = False  # if true, the evaluator counts as a judge when it is seen to call a model
    needs_tool_calls: ClassVar[bool] = False  # if true, a transcript is scored only if it shows all tool calls
    expected_optional: ClassVar[bool] = False  # if true, only `expected_field` or `if_no_expected` requires one

    type: str
    """A built-in type, or one that an installed package offers."""
    criterion: Name
    """The name of what is measured, and of its metric."""
    field: str | None = None
    """The path in the output to evaluate. Without it, the whole output. An output that lacks the field fails."""
    expected_field: str | None = None
    """The path in the case's `expected` to compare with. Without it, the whole value."""
    if_no_expected: Literal["error", "exclude"] = "error"
    """`error` refuses a dataset in which an expected value is empty. `exclude` makes those cases ineligible."""
    where: Where = Field(default_factory=dict)
    """Only cases with these values in their metadata, input or expected value are eligible. The others need no expected
    value, and are not scored."""
    pass_at: float | None = None
    """For a score on a range, the mark at which a case counts as passed. Without it, only the worst score is listed
    as failed, and only the best passes in a count of passes or failures."""
    as_written: bool = False
    """Take the evaluator's settings as they stand, even if they look like a mistake or an output nearly matches."""

    @property
    def judge(self) -> bool:
        """Return whether a model gives the scores. Such an evaluator must be validated against people's labels."""
        return False

    @property
    def states_direction(self) -> bool:
        """Return whether the settings say which scores are good, whatever the criterion's name suggests."""
        return "lower_is_better" in self.model_fields_set

    @property
    def needs_expected(self) -> bool:
        """Return whether each eligible case must have an expected value."""
        return not self.expected_optional or bool({"expected_field", "if_no_expected"} & self.model_fields_set)

    @property
    def parts_read(self) -> tuple[str, ...]:
        """Return the names of the values, such as "input" or "transcript", that the evaluator needs for each case.

        The output and the expected value are always read, and are not listed. `reading.PARTS` has all the names.
        """
        return ()

    @property
    def fourth_part(self) -> str:
        """Return the name of the value that is passed to `reads` as its fourth argument, `stages`.

        By default it is "stages", the lists of documents that a `rag` system retrieved. A subclass may ask for
        "transcript" or "baseline" (the baseline run's output) in its place.
        """
        return "stages"

    @property
    def needs_stages(self) -> str | None:
        """Return the name of a setting if the evaluator needs a `rag` system's retrieved documents, or else None.

        Other kinds of system do not supply those documents. With such a system, the user must fill in this setting,
        such as "context_field". It says where in the output or input the documents are.
        """
        return None

    @property
    def origin(self) -> str:
        """Return a phrase for where the scores come from, such as "a judge". The default is the evaluator's type.

        `verify` shows the phrase for scores that it cannot compute again.
        """
        return self.type

    def unaffected_by(self, intervention: str, least_top_k: int) -> str | None:
        """Return a message if an experiment on a `rag` system can show nothing about this evaluator, or else None.

        The experiment reruns failed cases with one part of the system changed. `intervention` names the change, such as
        "gold-context" or "top-k". For example, "top-k" cannot change a score of the retrieved list, because it acts
        only after that list is made. `least_top_k` is the smaller of the two values of `top_k`, before and after the
        change.
        """
        return None

    def mistyped(self) -> str | None:
        """Return a message if a setting looks like a typing mistake that would let every output pass, or else None."""
        return None

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        """Return a message if some outputs may have passed only because of a mistake in the suite, or else None.

        `jobs` yields the evaluator's arguments for each output. The message must not quote the content of a case.
        """
        return None

    def slip(self, jobs: Iterator[Args]) -> str | None:
        """Return a warning if a mistake in the suite would explain why outputs fail, or else None.

        `jobs` yields the evaluator's arguments for each output.
        """
        return None

    def doubt_and_slip(self, jobs: Callable[[], Iterator[Args]]) -> tuple[str | None, str | None]:
        """Return the results of `doubt` and `slip`. Each call of `jobs` gives a new iterator of their argument.

        An evaluator overrides this if it finds both in one pass over the outputs.
        """
        return self.doubt(jobs()), self.slip(jobs())

    @property
    def needs_transcript(self) -> bool:
        """Return whether the evaluator needs a transcript, so that a case without one counts as not measured."""
        return "transcript" in self.parts_read

    def surely_fails(self, messages: str, expected: str | None) -> bool:
        """Return whether an incomplete transcript already fails, whatever its missing part holds. The default is False.

        An incomplete transcript is scored only if this is true. `messages` is the transcript and `expected` the case's
        expected value, both as JSON.
        """
        return False

    @property
    def bounds(self) -> tuple[float, float] | None:
        """Return the lowest and highest possible score, or None if the evaluator only passes or fails."""
        return None

    def check_expected(self, expected: Any) -> str | None:
        """Return a phrase that says why a case's expected value cannot be used, or None if it can.

        It is called only for cases that have an expected value.
        """
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        """Score one output against the expected value of its case."""
        raise NotImplementedError

    def inlined(self, project: Project) -> Self:
        """Return a copy with the content of any files that the settings name, so that a bundle needs no other file."""
        return self

    def in_conversation(self, *, is_recorded: bool = False) -> Self:
        """Return the evaluator with the defaults that apply when each case is a conversation of several turns.

        `is_recorded` says that the outputs were recorded earlier, so that only some cases may have a transcript.
        """
        return self

    def parts(self) -> dict[str, Any]:
        """Return the evaluator's version and the settings that affect scores, each under a readable name.

        They make up the evaluator's fingerprint, the digest that decides whether a cached score can be reused.
        """
        return {f"setting {name}": value for name, value in self.settings(exclude=_NOT_SCORING).items()} | {
            "evaluator version": self.version
        }

    def selection(self) -> dict[str, Any]:
        """Return {"where": ...} with the evaluator's filter on cases, or {} if it has none.

        The result goes into the cache key of the measure step. The filter changes which cases are scored, but changes
        no score, so it is not part of the evaluator's fingerprint.
        """
        return self.model_dump(mode="json", include={"where"}, exclude_defaults=True)

    def scorer(self, project: Project) -> Stage:
        """Return the result of `stage`, after filling in the secrets that the settings refer to as `${NAME}`."""
        return staged(self, lambda each: {"": each.stage(project)}, keys_count=True)[""]

    @property
    def is_recomputable(self) -> bool:
        """Return whether `verify` can compute the scores again from the evidence bundle alone.

        It cannot if the class sets `recomputable` to False, as those that call a model or the user's code do, or if the
        settings refer to secrets, which a bundle never holds.
        """
        return self.recomputable and not has_marks(self)

    def stage(self, project: Project) -> Stage:
        """Return a `Stage`: the function that scores one output, with the values that identify it in the cache.

        The function takes the arguments that `reads` returns. By default it parses the first two and calls `score`.
        """
        score = self.score
        return Stage(lambda output, expected, *_: score(loads(output), loads(expected)), self.parts())

    def expected(self, expected_json: str | None) -> str | None:
        """Return the part of a case's expected value that `expected_field` names, as JSON, or None if absent or blank.

        Without `expected_field`, `expected_json` is returned unchanged.
        """
        if expected_json is None or not self.expected_field:
            return expected_json
        value, text = _field(expected_json, self.expected_field)
        return None if is_blank(value) else text

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        """Return the arguments with which one output is scored, or None if the output lacks the evaluator's `field`.

        The four arguments are the output (or its `field`), the expected value, the input and `stages`. By default,
        `stages` holds the documents that a `rag` system retrieved. All are JSON text, both as parameters and in the
        result, where a missing one is "null".

        The score is cached under the returned arguments. So the score must not depend on anything else about the case.
        """
        if self.field:
            value, output = _field(output, self.field)
            if value is ABSENT:
                return None
        return output, expected or "null", input_json or "null", stages or "null"

    def with_further(self, job: Args, further: dict[str, str]) -> Args:
        """Return `job`, the arguments that `reads` returned, with the values of `further` appended.

        `further` maps the name of each additional value that the evaluator needs, such as "transcript" or "metadata",
        to that value as JSON.
        """
        return *job, *further.values()

    def describe(self, fingerprint: str) -> Criterion:
        """Return a `Criterion` with this evaluator's name, range and pass mark, for the steps that analyse scores.

        `fingerprint` is the digest that identifies the evaluator's settings and code, and is stored in the result.
        """
        shared = {name: getattr(self, name) for name in ("type", "pass_at", "where", *Weighting.model_fields)}
        return Criterion(name=self.criterion, range=self.bounds, judge=self.judge, fingerprint=fingerprint, **shared)


class Comparing(Evaluator):
    """The base class of evaluators that compare the output with one accepted answer (a reference) or a list of them.

    An empty list counts as no expected value. A list may also be typed into a spreadsheet's cell as text.
    """

    version: ClassVar[int] = 2

    def expected(self, expected_json: str | None) -> str | None:
        text = super().expected(expected_json)
        if text is None or "[" not in text or not isinstance(value := as_list(loads(text)), list):
            return text
        return None if all(map(is_blank, value)) else dumps(value)

    def check_expected(self, expected: Any) -> str | None:
        if is_written_list(expected):
            return 'looks like a list, but cannot be read as one; write it like ["a", "b"], with straight quotes,'
        return next(filter(None, map(self.check_reference, each_of(expected))), None)

    def check_reference(self, reference: Any) -> str | None:
        """Return why one accepted answer in a case's expected value cannot be used, or None if it can."""
        if isinstance(reference, dict):
            keys = ", ".join(map(quoted, list(reference)[:5])) or "none"
            return f"has keys that {self.type} does not understand ({keys}); pick one with `expected_field`,"
        if isinstance(reference, list):
            return "has a list within its list of references"
        return "has an empty item in its list of references" if is_blank(reference) else None


def without_settings(parts: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return the parts of an evaluator's fingerprint without the named settings, which change no score."""
    left_out = {f"setting {name}" for name in names}
    return {name: value for name, value in parts.items() if name not in left_out}


def type_names(evaluator: type[Evaluator]) -> tuple[str, ...]:
    """Return the values of `type` that select this evaluator class in a suite."""
    return get_args(evaluator.model_fields["type"].annotation)
