"""What every evaluator shares."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field

from sevenlink.calls.marked import has_marks, staged
from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.model import Name
from sevenlink.core.values import ABSENT, as_text, clip, dumps, loads, lookup, storable
from sevenlink.records.metrics import Weighting
from sevenlink.records.spec import Criterion
from sevenlink.records.where import Where
from sevenlink.usercode.code import Project

# These settings change how scores are summed up, but no score.
_NOT_SCORING = {"criterion", "where", "if_no_expected", "weight", "max_group_size", "lower_is_better", "pass_at"}

PASSED = Answer(None, 1.0, True)


def failed(code: str, reason: str) -> Answer:
    return Answer(storable(reason), 0.0, False, code)


def quoted(value: Any) -> str:
    return repr(clip(as_text(value), 60))


def is_blank(value: Any) -> bool:
    return value is ABSENT or value is None or (isinstance(value, str) and not value.strip())


def _field(text: str, path: str) -> tuple[Any, str]:
    """The value at a path in some JSON, and its own JSON."""
    value = lookup(loads(text), path)
    return value, "" if value is ABSENT else dumps(value)


class Evaluator(Weighting):
    """A built-in evaluator declares its `type` and settings, and defines `score`."""

    version: ClassVar[int] = 1  # raise it when `score` changes, and keep the old class in earlier/
    recomputable: ClassVar[bool] = True  # needs nothing but the bundle, so `verify` scores again
    judge: ClassVar[bool] = False
    needs_tool_calls: ClassVar[bool] = False  # a transcript must be the agent's own report
    expected_optional: ClassVar[bool] = False  # needs an expected value only where the suite says something of it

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
    """For a score on a range, the mark at which a case counts as passed. The default is the best score."""

    @property
    def needs_expected(self) -> bool:
        return not self.expected_optional or bool({"expected_field", "if_no_expected"} & self.model_fields_set)

    @property
    def parts_read(self) -> tuple[str, ...]:
        """The names in `reading.PARTS` that it needs, besides output and expected."""
        return ()

    @property
    def needs_stages(self) -> str | None:
        """If it needs a system whose stages hand on documents, the setting that would do instead."""
        return None

    @property
    def origin(self) -> str:
        """Who gave the scores, for one that `verify` cannot run."""
        return self.type

    def unaffected_by(self, intervention: str, least_top_k: int) -> str | None:
        """Why an intervention on the system's stages cannot test its scores, if it cannot."""
        return None

    def slip(self, jobs: Iterator[Args]) -> str | None:
        """A warning, if a slip in the suite would explain the scores of these calls."""
        return None

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The declared range of a score; None for pass or fail."""
        return None

    def check_expected(self, expected: Any) -> str | None:
        """Why an expected value that is there cannot be used, if it cannot."""
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        raise NotImplementedError

    def inlined(self, project: Project) -> Self:
        """The same evaluator with the files that it names read into it, so that the bundle's suite is complete."""
        return self

    def in_conversation(self) -> Self:
        """The same evaluator with the defaults that it has where each case is a conversation."""
        return self

    def parts(self) -> dict[str, Any]:
        return {f"setting {name}": value for name, value in self.settings(exclude=_NOT_SCORING).items()} | {
            "evaluator version": self.version
        }

    def selection(self) -> dict[str, Any]:
        """What the measure link's key needs of `where`, which changes who is eligible but no score."""
        return self.model_dump(mode="json", include={"where"}, exclude_defaults=True)

    def scorer(self, project: Project) -> Stage:
        """Its `stage`, with the secrets that its settings mark."""
        return staged(self, lambda each: {"": each.stage(project)}, keys_count=True)[""]

    @property
    def is_recomputable(self) -> bool:
        """A bundle lacks the secrets that its settings mark."""
        return self.recomputable and not has_marks(self)

    def stage(self, project: Project) -> Stage:
        """The stage's call takes what `reads` gives."""
        score = self.score
        return Stage(lambda output, expected, *_: score(loads(output), loads(expected)), self.parts())

    def expected(self, expected_json: str | None) -> str | None:
        """The case's expected value for this criterion, as JSON, or None if it has none."""
        if expected_json is None or not self.expected_field:
            return expected_json
        value, text = _field(expected_json, self.expected_field)
        return None if is_blank(value) else text

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        """All that a score depends on: output, expected, input and stages, as JSON. None if the field is absent."""
        if self.field:
            value, output = _field(output, self.field)
            if value is ABSENT:
                return None
        return output, expected or "null", input_json or "null", stages or "null"

    def describe(self, fingerprint: str) -> Criterion:
        shared = {name: getattr(self, name) for name in ("type", "pass_at", "where", *Weighting.model_fields)}
        return Criterion(name=self.criterion, range=self.bounds, judge=self.judge, fingerprint=fingerprint, **shared)


def type_names(evaluator: type[Evaluator]) -> tuple[str, ...]:
    return get_args(evaluator.model_fields["type"].annotation)
