"""The base class of all evaluators, and helpers for building their answers."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field

from sevenlink.calls.stage import Answer, Args, Stage, has_marks, staged
from sevenlink.core.model import Name
from sevenlink.core.values import ABSENT, as_text, clip, dumps, loads, lookup, storable
from sevenlink.records.metrics import Weighting
from sevenlink.records.spec import Criterion
from sevenlink.records.where import Where
from sevenlink.usercode.project import Project

# These settings change how scores are summed up, but no score.
_NOT_SCORING = {"criterion", "where", "if_no_expected", "pass_at", "as_written", *Weighting.model_fields}

PASSED = Answer(None, 1.0, True)


def failed(code: str, reason: str) -> Answer:
    """Return the answer for a failed case, with a reason code and an explanation."""
    return Answer(storable(reason), 0.0, False, code)


def quoted(value: Any) -> str:
    """Return a value shortened and in quotes, for use in a message."""
    return repr(clip(as_text(value), 60))


def is_blank(value: Any) -> bool:
    return value is ABSENT or value is None or (isinstance(value, str) and not value.strip())


def _field(text: str, path: str) -> tuple[Any, str]:
    """Return the value at a path in a JSON text, and that value as JSON (empty if it is absent)."""
    value = lookup(loads(text), path)
    return value, "" if value is ABSENT else dumps(value)


class Evaluator(Weighting):
    """The base class of evaluators. A built-in evaluator declares its `type` and settings, and defines `score`."""

    version: ClassVar[int] = 1  # raise it when `score` changes, and keep the old class in earlier.py
    recomputable: ClassVar[bool] = True  # needs nothing but the bundle, so `verify` scores again
    may_judge: ClassVar[bool] = False  # it is a judge if its calls are seen to ask a model
    needs_tool_calls: ClassVar[bool] = False  # a transcript must be the agent's own report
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
    """Its settings are meant as they stand, although they look like a slip or nearly match something else."""

    @property
    def judge(self) -> bool:
        """Return whether the suite says that a model gives the scores, so that people's labels must vouch for them."""
        return False

    @property
    def needs_expected(self) -> bool:
        """Return whether each eligible case must have an expected value."""
        return not self.expected_optional or bool({"expected_field", "if_no_expected"} & self.model_fields_set)

    @property
    def parts_read(self) -> tuple[str, ...]:
        """Return the parts of a case (see `reading.PARTS`) that the evaluator reads besides output and expected."""
        return ()

    @property
    def fourth_part(self) -> str:
        """Return the part of a case that `reads` gets after the output, the expected value and the input."""
        return "stages"

    @property
    def needs_stages(self) -> str | None:
        """Return None, unless the evaluator needs the documents of a `rag` system.

        In that case, return the name of the setting that could supply the documents instead.
        """
        return None

    @property
    def origin(self) -> str:
        """Return words that name the source of the scores, for when `verify` cannot run the evaluator again."""
        return self.type

    def unaffected_by(self, intervention: str, least_top_k: int) -> str | None:
        """Return why an intervention on the system's stages cannot test this evaluator's scores, or None if it can."""
        return None

    def mistyped(self) -> str | None:
        """Return a sentence on a setting that looks like a slip by which every output would pass, or else None."""
        return None

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        """Return a sentence if these calls may have passed by a slip in the suite. It must quote nothing of a case."""
        return None

    def slip(self, jobs: Iterator[Args]) -> str | None:
        """Return a warning if a mistake in the suite would explain why these calls fail, or else None."""
        return None

    @property
    def needs_transcript(self) -> bool:
        """Return whether a case that has no transcript is missing."""
        return "transcript" in self.parts_read

    def surely_fails(self, messages: str, expected: str | None) -> bool:
        """Return whether a transcript fails whatever it may lack, and so is scored. Both arguments are JSON."""
        return False

    @property
    def bounds(self) -> tuple[float, float] | None:
        """Return the lowest and highest possible score, or None if the evaluator only passes or fails."""
        return None

    def check_expected(self, expected: Any) -> str | None:
        """Return why a case's expected value cannot be used, or None if it can. The value is never absent here."""
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        """Score one output against the expected value of its case."""
        raise NotImplementedError

    def inlined(self, project: Project) -> Self:
        """Return the evaluator with the files that it names read in, so that the suite in the bundle is complete."""
        return self

    def in_conversation(self, *, is_recorded: bool = False) -> Self:
        """Return the evaluator with the defaults that apply when cases are conversations, or may be recorded ones."""
        return self

    def parts(self) -> dict[str, Any]:
        """Return what makes up the evaluator's fingerprint: its version and the settings that affect a score."""
        return {f"setting {name}": value for name, value in self.settings(exclude=_NOT_SCORING).items()} | {
            "evaluator version": self.version
        }

    def selection(self) -> dict[str, Any]:
        """Return the `where` setting for the measure link's cache key.

        It changes which cases are eligible but no score, so it is not in the fingerprint.
        """
        return self.model_dump(mode="json", include={"where"}, exclude_defaults=True)

    def scorer(self, project: Project) -> Stage:
        """Return the evaluator's `stage`, built with the real values of the secrets that its settings refer to."""
        return staged(self, lambda each: {"": each.stage(project)}, keys_count=True)[""]

    @property
    def is_recomputable(self) -> bool:
        """Return whether `verify` can score again from the bundle alone.

        It cannot if the settings refer to secrets, because a bundle holds none.
        """
        return self.recomputable and not has_marks(self)

    def stage(self, project: Project) -> Stage:
        """Return the `Stage` that scores one output. Its call takes the arguments that `reads` returns."""
        score = self.score
        return Stage(lambda output, expected, *_: score(loads(output), loads(expected)), self.parts())

    def expected(self, expected_json: str | None) -> str | None:
        """Return the case's expected value for this criterion as JSON, or None if the case has none."""
        if expected_json is None or not self.expected_field:
            return expected_json
        value, text = _field(expected_json, self.expected_field)
        return None if is_blank(value) else text

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        """Return all that one score depends on: output, expected value, input and stages, each as JSON. Return None if
        the output lacks the evaluator's `field`.
        """
        if self.field:
            value, output = _field(output, self.field)
            if value is ABSENT:
                return None
        return output, expected or "null", input_json or "null", stages or "null"

    def with_further(self, job: Args, further: dict[str, str]) -> Args:
        """Return what `reads` gave, with the further parts that the evaluator reads, each as JSON under its name."""
        return *job, *further.values()

    def describe(self, fingerprint: str) -> Criterion:
        """Return the `Criterion` that describes this evaluator to the later links."""
        shared = {name: getattr(self, name) for name in ("type", "pass_at", "where", *Weighting.model_fields)}
        return Criterion(name=self.criterion, range=self.bounds, judge=self.judge, fingerprint=fingerprint, **shared)


def type_names(evaluator: type[Evaluator]) -> tuple[str, ...]:
    """Return the values of `type` that select this evaluator class in a suite."""
    return get_args(evaluator.model_fields["type"].annotation)
