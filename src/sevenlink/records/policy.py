"""Defines the policy of a gate: the rules that must hold for a release, and which decisions block it."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from sevenlink.core.model import Model, Name
from sevenlink.records.metrics import EACH_CLASS, label
from sevenlink.records.where import Where
from sevenlink.vocabulary import State


def _slice_path(path: str) -> str:
    if path.partition(".")[0] not in ("metadata", "input", "expected", "group_id"):
        raise ValueError(f"a slice is a path in metadata, input or expected, or group_id; perhaps metadata.{path}")
    return path


def _class_name(value: Any) -> str:
    if isinstance(value, list | dict) or not label(value):
        raise ValueError("name one class; for all of them, write `each: class`")
    return label(value)


SlicePath = Annotated[str, AfterValidator(_slice_path)]
_Each = Annotated[str, AfterValidator(lambda path: path if path == EACH_CLASS else _slice_path(path))]
_ClassName = Annotated[str, BeforeValidator(_class_name, json_schema_input_type=str | float | bool)]


class Rule(Model):
    """A condition for a release. It has `min` or `max` or both, `max_failures`, `kind`, or `requires_manual_review`."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: Name
    """The rule's name in decisions and reports."""
    metric: Name | None = None
    """A criterion, or the id of a metric."""
    min: float | None = None
    """Passes when the interval's lower bound is at least this."""
    max: float | None = None
    """Passes when the interval's upper bound is at most this."""
    max_failures: int | None = Field(default=None, ge=0)
    """Passes when at most this many cases fail, even if all missing ones would. It is for cases that must never
    fail."""
    kind: Literal["superiority", "non_inferiority", "equivalence"] | None = None
    """Compares with a baseline. The change must be surely better than 0 or `margin` (`superiority`), surely no worse
    than `margin` (`non_inferiority`), or surely within `margin` either way (`equivalence`)."""
    margin: float | None = Field(default=None, ge=0)
    """For a comparison, in the metric's own unit: 0.05 is five points of a pass rate."""
    lower_is_better: bool | None = None
    """The default is the metric's own direction: lower is better for latency, tokens and cost."""
    each: _Each | None = None
    """Decide for every value of this slice or, with `class`, for every class of a classification."""
    where: Where = Field(default_factory=dict)
    """Decide only on the cases with these values in their metadata, input or expected value."""
    requires_manual_review: bool = False
    """The rule never passes by itself: a person must sign off."""
    as_written: bool = False
    """Its `min`, `where`, `each` or `class` is meant as it stands, although it looks like a slip. Also, its judge's
    labels stand for all outputs, although `labels export` did not draw them, and a file may lack cases of its
    baseline."""
    class_: _ClassName | None = Field(default=None, alias="class")
    """Decide for this class of a classification."""

    @property
    def slice_path(self) -> str | None:
        return None if self.each == EACH_CLASS else self.each

    @property
    def is_of_classes(self) -> bool:
        return self.class_ is not None or self.each == EACH_CLASS

    @property
    def is_on_a_part(self) -> bool:
        return bool(self.each or self.where or self.class_)

    def prefers_lower(self, lower_is_better: bool) -> bool:
        """Return whether this rule takes lower values as better. If it does not say, `lower_is_better` decides."""
        return lower_is_better if self.lower_is_better is None else self.lower_is_better

    def limits(self, lower_is_better: bool) -> tuple[float | None, float | None]:
        """Return the lowest and highest value that the rule accepts, each None if there is no such limit.

        For `max_failures` the value is a count of failed cases, and for a comparison it is candidate minus baseline.
        `lower_is_better` is the metric's direction, which the rule may override.
        """
        if self.kind is None:
            return self.min, self.max if self.max_failures is None else self.max_failures
        margin = self.margin or 0.0
        if self.kind == "equivalence":
            return -margin, margin
        gain = margin if self.kind == "superiority" else -margin
        return (None, 0.0 - gain) if self.prefers_lower(lower_is_better) else (gain + 0.0, None)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        tests = (
            (self.min is not None or self.max is not None) + (self.max_failures is not None) + (self.kind is not None)
        )
        if tests > 1 or not (tests or self.requires_manual_review):
            raise ValueError("a rule has one of: min or max, max_failures, kind, requires_manual_review")
        if self.metric is None and (tests or self.is_on_a_part):
            raise ValueError("the rule needs a `metric`")
        if self.class_ and self.each == EACH_CLASS:
            raise ValueError("a rule has `class` or `each: class`, not both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.kind in ("non_inferiority", "equivalence") and self.margin is None:
            raise ValueError(f"{self.kind} needs a `margin`")
        if self.kind is None and self.margin is not None:
            raise ValueError("`margin` goes with a `kind` of comparison")
        if self.lower_is_better is not None and (self.max_failures is not None or not tests):
            raise ValueError("a rule's `lower_is_better` goes with `min`, `max` or `kind`")
        return self


class JudgeBar(Model):
    """How well a judge must agree with people's labels to count as validated. Each limit is on a lower bound."""

    min_agreement: float = Field(default=0.70, ge=0, le=1)
    """For the share of labels that the judge matches."""
    min_hit_rate: float = Field(default=0.50, ge=0, le=1)
    """For the share of people's passes that it passes, and for the share of their failures that it fails."""


class Policy(Model):
    confidence_level: float = Field(default=0.95, ge=0.5, lt=1)
    """The confidence level of every interval."""
    rules: tuple[Rule, ...] = ()
    """What must hold for a release. Without rules, nothing is gated."""
    scope: Literal["traffic", "suite"] = "traffic"
    """What the intervals are about: traffic like these cases, or only the suite's own cases. With `suite`, the run
    calls every case again, round by round, until the rules are decided."""
    max_rounds: int = Field(default=20, ge=1, le=1000)
    """With `scope: suite`, the most times that each case is called."""
    block_on: tuple[State, ...] | None = None
    """The decisions that block. The default is FAIL, INSUFFICIENT_EVIDENCE and MANUAL_REVIEW, less those in
    `warn_on`."""
    warn_on: tuple[State, ...] = ()
    """The decisions that only warn. A comparison that is surely worse than its baseline blocks all the same, and so
    does a rule that missing cases keep from being decided."""
    max_unpaired: float = Field(default=0.10, ge=0, le=1)
    """The share of added, removed and changed cases above which a comparison goes to a person."""
    allow_changed_evaluators: bool = False
    """Decide a comparison although the baseline was measured by another evaluator."""
    require_validated_judges: bool = True
    """With false, a judge that was never validated may gate, and every report says so."""
    judge_bar: JudgeBar = Field(default_factory=JudgeBar)
    """How good a judge must be to count as validated."""
    stop_early: bool = False
    """Take the cases in a seeded order, and stop as soon as every rule passes or a blocking one fails."""
    allow_approximate: bool = False
    """Let a rule be decided on an interval that is not proven to hold its level: that of macro F1."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if State.PASS in (*self.blocking, *self.warn_on):
            raise ValueError("PASS can neither block nor warn")
        if both := set(self.block_on or ()) & set(self.warn_on):
            raise ValueError(f"{min(both)} is in both block_on and warn_on")
        return self

    def only_adds_to(self, earlier: "Policy") -> bool:
        """Return whether this policy is an `earlier` one that had rules, with at most some further rules."""
        is_kept = all(rule in self.rules for rule in earlier.rules)
        return bool(earlier.rules) and is_kept and self.model_copy(update={"rules": earlier.rules}) == earlier

    @property
    def blocking(self) -> set[State]:
        return set(State) - {State.PASS, *self.warn_on} if self.block_on is None else set(self.block_on)
