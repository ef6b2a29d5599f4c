"""All that the links after measure need to know: criteria, metrics, slices and the policy. No code, no system."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from sevenlink.core.model import Model, Name, Range
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.classes import EACH_CLASS, Labelling, label
from sevenlink.records.where import Where
from sevenlink.vocabulary import State

TRANSCRIPT_SOURCES = ("tool_calls", "turns")
USAGE_SOURCES = (
    *("latency_ms", "tokens", "input_tokens", "output_tokens", "cost", "judge_tokens", "judge_cost"),
    *TRANSCRIPT_SOURCES,
)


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


class Weighting(Model):
    weight: Literal["group", "case"] = "group"
    """With `group_id`, whether each cluster or each case counts once. `case` needs `max_group_size`."""
    max_group_size: int | None = Field(default=None, ge=1)
    """The most cases that a cluster could ever have. It must not be read off the data."""
    lower_is_better: bool = False
    """For scores such as toxicity. A Python evaluator's True then marks a failure."""


class Criterion(Weighting):
    """What is known of a criterion once it has been measured."""

    name: Name
    type: str
    range: Range | None = None  # None for pass or fail, and for numbers whose range was not declared
    pass_at: float | None = None
    judge: bool = False
    fingerprint: str = ""
    where: Where = Field(default_factory=dict)
    installed: bool = False  # its evaluator is a package's
    classes: Labelling | None = None  # of a classification

    @property
    def is_imported(self) -> bool:
        return self.type == "imported"

    @property
    def is_pairwise(self) -> bool:
        return self.type == "pairwise_judge"

    def reaches_mark(self, score: float) -> bool:
        """For a score on its range. Without `pass_at`, only the best score passes."""
        mark = (self.range or (0, 1))[not self.lower_is_better] if self.pass_at is None else self.pass_at
        return score <= mark if self.lower_is_better else score >= mark

    @property
    def may_be_any_number(self) -> bool:
        """A function's score need not be pass or fail, though no range is declared."""
        return self.range is None and (self.installed or self.type == "python")


class MetricForm(NamedTuple):
    """What it takes to check a kind of metric in a suite. Its methods are in analysis/metrics/."""

    settings: tuple[str, ...] = ()  # the fields of Metric that it needs, and that go with no kind that lacks them
    of_passes: bool = False  # a share of cases that pass a criterion, whatever the scale and direction of its scores
    takes_k: bool = False
    per_class: bool = False  # it has a value for each class, and none for the whole
    compares: bool = True  # the scores of its own cases are all that it needs, and a baseline has those
    is_approximate: bool = False


METRIC_KINDS = {
    "mean": MetricForm(),
    "quantile": MetricForm(settings=("quantile",)),
    "every_replicate": MetricForm(of_passes=True, takes_k=True),
    "any_replicate": MetricForm(of_passes=True, takes_k=True),
    "pass_rate": MetricForm(of_passes=True),
}
CLASS_KINDS = {  # nobody declares these: a classification has them all, as NAME.KIND
    "macro_recall": MetricForm(of_passes=True),
    "macro_f1": MetricForm(of_passes=True, compares=False, is_approximate=True),
    "precision": MetricForm(of_passes=True, per_class=True, compares=False),
    "recall": MetricForm(of_passes=True, per_class=True),
    "f1": MetricForm(of_passes=True, per_class=True, compares=False),
}

if TYPE_CHECKING:
    MetricType = str
else:
    MetricType = Literal[*METRIC_KINDS]


class Metric(Weighting):
    """The mean of each criterion is a metric already, under the criterion's name. This declares another."""

    id: Name
    """The name by which rules refer to the metric."""
    type: MetricType
    """`mean` and `quantile` are of the source's values. `pass_rate` is the share of outputs that reach the criterion's
    `pass_at`. `every_replicate` (pass^k) and `any_replicate` (pass@k) are the chance that a case passes in all, or in
    any, of `k` trials."""
    source: Name
    """A criterion, or `latency_ms`, `tokens`, `input_tokens`, `output_tokens`, `cost`, `judge_tokens`, `judge_cost`,
    `tool_calls` or `turns`. A reused output keeps the latency with which it was made."""
    quantile: float | None = Field(default=None, gt=0, lt=1)
    """For `type: quantile`, which one, such as 0.95."""
    k: int | None = Field(default=None, ge=1)
    """For `every_replicate` and `any_replicate`. The default is all the trials of a case; more are refused."""
    range: Range | None = None
    """For the mean of a source that has no range of its own: its lowest and highest possible value."""

    @property
    def form(self) -> MetricForm:
        return METRIC_KINDS[self.type]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.k is not None and not self.form.takes_k:
            raise ValueError("`k` goes with `type: every_replicate` or `any_replicate`")
        for name, form in METRIC_KINDS.items():
            for setting in form.settings:
                if (setting in self.form.settings) != (getattr(self, setting) is not None):
                    raise ValueError(f"`{setting}` goes with `type: {name}`, and only with it")
        return self


class ClassMetric(Metric):
    id: str
    type: str
    of_class: str | None = None  # set for one value of a metric that has one for each class

    @property
    def form(self) -> MetricForm:
        return CLASS_KINDS[self.type]


class Rule(Model):
    """A rule has `min` or `max` (or both), `max_failures`, `kind`, or just `requires_manual_review`."""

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
    """For a comparison. The default is the metric's own direction: lower is better for latency, tokens and cost."""
    each: _Each | None = None
    """Decide for every value of this slice or, with `class`, for every class of a classification."""
    where: Where = Field(default_factory=dict)
    """Decide only on the cases with these values in their metadata, input or expected value."""
    requires_manual_review: bool = False
    """The rule never passes by itself: a person must sign off."""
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
        if self.kind is None and (self.margin is not None or self.lower_is_better is not None):
            raise ValueError("`margin` and `lower_is_better` go with a `kind` of comparison")
        return self


class JudgeBar(Model):
    """What the lower bounds must reach for a judge to count as validated."""

    min_agreement: float = Field(default=0.70, ge=0, le=1)
    """For the share of labels that the judge matches."""
    min_hit_rate: float = Field(default=0.50, ge=0, le=1)
    """For the share of people's passes that it passes, and for the share of their failures that it fails."""


class Policy(Model):
    confidence_level: float = Field(default=0.95, ge=0.5, lt=1)
    """The confidence level of every interval."""
    rules: tuple[Rule, ...] = ()
    """What must hold for a release. Without rules, nothing is gated."""
    block_on: tuple[State, ...] | None = None
    """The decisions that block. The default is FAIL, INSUFFICIENT_EVIDENCE and MANUAL_REVIEW, less those in
    `warn_on`."""
    warn_on: tuple[State, ...] = ()
    """The decisions that only warn. An undecided rule with over half of its cases missing blocks all the same."""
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

    @property
    def blocking(self) -> set[State]:
        return set(State) - {State.PASS, *self.warn_on} if self.block_on is None else set(self.block_on)


class Baseline(Model):
    """What a comparison needs to know of the other run, besides its scores."""

    criteria: tuple[Criterion, ...]
    is_blocked_self: bool = False  # `latest` turned out to be a blocked run of these very observations
    is_not_judged: bool = False  # it was named after the run, so a pairwise judge saw other outputs, or none


class Look(Model):
    """How far into the seeded order a run that may stop early has come."""

    seed: int
    clusters: int
    cases: int
    of: int
    share: float = Field(gt=0, le=1)  # of the error that the confidence level allows

    @property
    def is_early(self) -> bool:
        return self.cases < self.of


class SuiteConflict(ConfigError):
    """Parts of a suite that do not fit each other. `place` is the key to blame."""

    def __init__(self, place: tuple[str | int, ...], message: str) -> None:
        super().__init__("invalid_suite", message)
        self.place = place


class Spec(Model):
    """A link is given only the fields that its key covers; the others keep these defaults."""

    criteria: tuple[Criterion, ...] = ()
    metrics: tuple[Metric, ...] = ()
    slices: tuple[SlicePath, ...] = ()
    confidence_level: float = 0.95
    policy: Policy = Field(default_factory=Policy)
    baseline: Baseline | None = None
    assumptions: tuple[str, ...] = ()  # made while reading another tool's scores
    look: Look | None = None

    @property
    def whole_alpha(self) -> float:
        """The one-sided error."""
        return (1 - self.confidence_level) / 2

    @property
    def alpha(self) -> float:
        """That of an interval on the run's cases. A run that may stop early shares the whole among its looks."""
        return self.whole_alpha * (self.look.share if self.look else 1)

    @property
    def early_look(self) -> Look | None:
        """The look, if it leaves cases unreached."""
        return self.look if self.look and self.look.is_early else None

    def criterion(self, name: str) -> Criterion | None:
        return next((criterion for criterion in self.criteria if criterion.name == name), None)

    @property
    def classifications(self) -> list[Criterion]:
        return [criterion for criterion in self.criteria if criterion.classes]

    def all_metrics(self) -> dict[str, Metric]:
        """Each criterion's own mean, then the metrics of classifications, then the declared ones."""
        shared = set(Weighting.model_fields)
        own = [Metric(id=c.name, type="mean", source=c.name, **c.model_dump(include=shared)) for c in self.criteria]
        own += [
            ClassMetric(id=f"{c.name}.{kind}", type=kind, source=c.name, **c.model_dump(include=shared))
            for c in self.classifications
            for kind in CLASS_KINDS
        ]
        return {metric.id: metric for metric in (*own, *self.metrics)}

    def lower_is_better(self, metric: Metric) -> bool:
        criterion = self.criterion(metric.source)
        return metric.lower_is_better or criterion is None or (criterion.lower_is_better and not metric.form.of_passes)

    @property
    def is_limited(self) -> bool:
        return any(each.where for each in self.criteria) or any(each.where for each in self.policy.rules)

    def limits_on(self, rule: Rule) -> list[Where]:
        """The `where` of the rule and that of its evaluator, of those that have one."""
        criterion = self.criterion(self.all_metrics()[rule.metric].source) if rule.metric else None
        return [where for where in (rule.where, criterion and criterion.where) if where]

    def under(self, policy: Policy) -> "Spec":
        """This spec with a policy that has been checked against it. A slice that a rule names is reported too."""
        slices = tuple(dict.fromkeys([*self.slices, *(rule.slice_path for rule in policy.rules if rule.slice_path)]))
        spec = self.model_copy(update={"policy": policy, "slices": slices, "confidence_level": policy.confidence_level})
        spec._check_metrics()
        spec._check_rules()
        return spec

    def _check_metrics(self) -> None:
        criteria = [criterion.name for criterion in self.criteria]
        names = [*criteria, *(metric.id for metric in self.metrics)]
        derived = {f"{each.name}.{kind}" for each in self.classifications for kind in CLASS_KINDS}
        for i, name in enumerate(names):
            place = ("evaluators", i, "criterion") if i < len(criteria) else ("metrics", i - len(criteria), "id")
            if name in names[:i] or name in derived:
                raise SuiteConflict(place, f"there is already a criterion or metric named {name!r}")
        for i, criterion in enumerate(self.criteria):
            low, high = criterion.range or (-float("inf"), float("inf"))
            if criterion.pass_at is not None and not low <= criterion.pass_at <= high:
                raise SuiteConflict(("evaluators", i, "pass_at"), f"the mark is outside the range [{low:g}, {high:g}]")
        for i, metric in enumerate(self.metrics):
            sources = criteria if metric.form.of_passes else [*criteria, *USAGE_SOURCES]
            if metric.source not in sources:
                raise SuiteConflict(
                    ("metrics", i, "source"), f"unknown source {metric.source!r}. {nearest(metric.source, sources)}"
                )

    def _check_rules(self) -> None:
        metrics, ids = self.all_metrics(), Counter[str]()
        for i, rule in enumerate(self.policy.rules):
            ids[rule.id] += 1
            if ids[rule.id] > 1:
                raise SuiteConflict(("gate", "rules", i, "id"), f"there is already a rule named {rule.id!r}")
            if rule.metric is None:
                continue
            if rule.metric not in metrics:
                raise SuiteConflict(
                    ("gate", "rules", i, "metric"), f"unknown metric {rule.metric!r}. {nearest(rule.metric, metrics)}"
                )
            metric = metrics[rule.metric]
            criterion = self.criterion(metric.source)
            if rule.max_failures is not None and criterion is None:
                raise SuiteConflict(("gate", "rules", i, "metric"), "max_failures counts the failures of a criterion")
            if misfit := _misfit_with_classes(rule, metric, criterion):
                raise SuiteConflict(("gate", "rules", i, "metric"), misfit)
            if rule.kind and criterion and criterion.is_pairwise:
                advice = "Give it a `min`, such as 0.5 for no worse than the baseline."
                raise SuiteConflict(("gate", "rules", i, "kind"), f"{metric.id} is a comparison already. {advice}")
            bounds = metric.range or (criterion and criterion.range)
            if metric.form.of_passes or (criterion and not bounds and not criterion.may_be_any_number):
                bounds = (0, 1)
            for key, value in (("min", rule.min), ("max", rule.max)):
                if bounds and value is not None and not bounds[0] <= value <= bounds[1]:
                    scale = f"[{bounds[0]:g}, {bounds[1]:g}]" + ("; 80% is written 0.80" if bounds == (0, 1) else "")
                    raise SuiteConflict(
                        ("gate", "rules", i, key), f"{value:g} is outside the range of {metric.id}, {scale}"
                    )
            if bounds and rule.margin is not None and rule.margin >= bounds[1] - bounds[0]:
                raise SuiteConflict(
                    ("gate", "rules", i, "margin"), f"{rule.margin:g} spans the whole range of {metric.id}"
                )


def _misfit_with_classes(rule: Rule, metric: Metric, criterion: Criterion | None) -> str | None:
    name, is_derived = metric.source, metric.type in CLASS_KINDS
    if rule.is_of_classes and not (criterion and criterion.classes):
        return f"{metric.id} has no classes. Those come from an evaluator of `type: classification`"
    if metric.form.per_class and not rule.is_of_classes:
        return f"{metric.id} has a value for each class. Add `class: VALUE` or `each: class`"
    if is_derived and rule.is_of_classes and not metric.form.per_class:
        return f"{metric.id} is a mean over all classes. For one class, use {name}.precision, .recall or .f1"
    if is_derived and rule.max_failures is not None:
        return f"max_failures counts the failures of a criterion. Write `metric: {name}`, which also takes `class`"
    if rule.kind and not metric.form.compares:
        return f"{metric.id} cannot be compared with a baseline. {name}, {name}.recall and {name}.macro_recall can"
    return None
