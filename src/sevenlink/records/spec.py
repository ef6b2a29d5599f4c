"""Defines the spec of a run: the criteria, metrics, slices and policy that the links after measure need.

The spec holds no code, and nothing about the system under test.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from pydantic import Field

from sevenlink.core.model import Model, Name, Range
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.metrics import (
    AUROC,
    CLASS_KINDS,
    DERIVED_KINDS,
    USAGE_SOURCES,
    ClassMetric,
    Forecasting,
    Labelling,
    Metric,
    Weighting,
)
from sevenlink.records.policy import Policy, Rule, SlicePath
from sevenlink.records.where import Where

NO_COMPARISON = "no_comparison"  # the reason of a doubt that holds only for a metric that is surely worse
NO_DIRECTION = "direction_not_stated"  # the reason of a doubt that holds only for a comparison in which a score rose
UNKNOWN_DIRECTION = "direction_unknown"  # the same, but only if the score surely rose


class Criterion(Weighting):
    """Describes what one evaluator measured: its name, scale, pass mark and the cases that it applies to."""

    name: Name
    type: str
    range: Range | None = None  # None for pass or fail, and for numbers whose range was not declared
    pass_at: float | None = None
    judge: bool = False
    fingerprint: str = ""
    where: Where = Field(default_factory=dict)
    installed: bool = False  # its evaluator is a package's
    classes: Labelling | None = None  # of a classification
    forecasts: Forecasting | None = None  # of a probability

    @property
    def derived_kinds(self) -> tuple[str, ...]:
        """Return the kinds of metric that the criterion has besides its mean, each under the id NAME.KIND.

        A classification has kinds such as precision and F1, a probability has AUROC, and other criteria have none.
        """
        return tuple(CLASS_KINDS) if self.classes else (AUROC,) if self.forecasts else ()

    @property
    def is_imported(self) -> bool:
        return self.type == "imported"

    @property
    def is_pairwise(self) -> bool:
        return self.type == "pairwise_judge"

    @property
    def pass_mark(self) -> float | None:
        """Return the score needed to pass: `pass_at`, or else the best score of the range, or else None."""
        best = self.range[0 if self.lower_is_better else 1] if self.range else None
        return best if self.pass_at is None else self.pass_at

    def reaches_mark(self, score: Any) -> Any:
        """Return whether a score, or each in an array, is at least the pass mark or, if lower is better, at most it.

        The mark is `pass_at`, or else the best score of the range. Without a range, scores are taken to be from 0 to 1.
        """
        mark = float(not self.lower_is_better) if self.pass_mark is None else self.pass_mark
        return score <= mark if self.lower_is_better else score >= mark

    @property
    def may_be_any_number(self) -> bool:
        """Return whether the criterion declares no range and its evaluator is a Python function or an installed one.

        Such scores can be any number, and not only from 0 to 1.
        """
        return self.range is None and (self.installed or self.type == "python")


class Baseline(Model):
    """Describes the baseline run of a comparison: its criteria, and how it relates to this run. It holds no scores."""

    criteria: tuple[Criterion, ...]
    is_blocked_self: bool = False  # `latest` turned out to be a blocked run of these very observations
    is_not_judged: bool = False  # it was named after the run, so a pairwise judge saw other outputs, or none
    rounds: int | None = None  # with `scope: suite`, how many it has
    cached_cases: int = 0  # the number of cases whose answers seem to have come from a cache in later rounds
    pairing: int = 1  # from 2, added cases never send a comparison to a person, and edited ones that fail are missing
    has_ids_from_inputs: bool = False  # so a case whose input is edited gets another id
    is_scored_alike: bool = False  # this run's own evaluators scored it
    is_masked: bool = False  # some of its outputs could not be scored again, since a secret was masked in them
    is_same_code: bool = False  # its system has the same code and settings
    changed_model: str | None = None  # with the same code: "from A to B", if another model answered
    cannot_put_back: bool = False  # the candidate is a file or a stored run, so cases that it lacks cannot be called


class BaselineReview(Model):
    """The problems that a person must review when the baseline is a git commit or a variant.

    The sentences in its fields never quote a case.
    """

    not_run: str | None = None  # why there is no baseline, and what to do
    unmet: tuple[str, ...] = ()  # a sentence on each rule of the merge base's own suite that the candidate fails
    edited: tuple[str, ...] = ()  # what was edited in that suite


class InterimAnalysis(Model):
    """A point at which a run checks whether it can stop early.

    It says how many clusters and cases have run by then, and which share of the allowed error rate this check may use.
    """

    seed: int
    clusters: int
    cases: int
    of: int
    share: float = Field(gt=0, le=1)  # of the error that the confidence level allows

    @property
    def is_early(self) -> bool:
        return self.cases < self.of


class Rounds(Model):
    """How many rounds a run with `scope: suite` has made, and any signs that a cache answered them.

    A round is one call of every case. Such a run repeats rounds until its rules are decided.
    """

    made: int = Field(ge=1)
    replicates: int = Field(ge=1)  # the first rounds, which a run about traffic would have made too
    most: int | None = None  # the most rounds that the run could have made, if it called the system
    cached_cases: int = 0  # the number of cases whose answers seem to have come from a cache in later rounds
    follows_caching: bool = False  # the suite's last run had such cases, or a doubt that it had, and no sign-off


class Doubt(Model):
    """A sign that a rule may not test what its author meant.

    If a rule with such a doubt would otherwise let the release through, it is sent to a person for review.
    """

    reason: str
    message: str  # it quotes nothing of a case, and says what settles the doubt
    source: str | None = None  # the criterion or metric that it is about; None for all


class SuiteConflict(ConfigError):
    """Raised when parts of a suite contradict each other. `place` is the path of the key to blame."""

    def __init__(self, place: tuple[str | int, ...], message: str) -> None:
        super().__init__("invalid_suite", message)
        self.place = place


class Spec(Model):
    """What the analysis needs to know about a run: its criteria, metrics, slices, policy and baseline.

    Each link (a step of the run) gets a copy with only the fields that are in its cache key. The other fields keep
    their defaults.
    """

    criteria: tuple[Criterion, ...] = ()
    metrics: tuple[Metric, ...] = ()
    slices: tuple[SlicePath, ...] = ()
    caseless_slices: tuple[SlicePath, ...] = ()  # those in which values that differ only in letter case are one
    confidence_level: float = 0.95
    policy: Policy = Field(default_factory=Policy)
    baseline: Baseline | None = None
    assumptions: tuple[str, ...] = ()  # made while reading another tool's scores
    look: InterimAnalysis | None = None
    doubts: tuple[Doubt, ...] = ()
    baseline_review: BaselineReview = Field(default_factory=BaselineReview)
    weighted: tuple[str, ...] = ()  # the criteria and metrics whose `weight` is stated
    directed: tuple[str, ...] = ()  # the criteria whose evaluator says that a high score is good
    rounds: Rounds | None = None  # only with `scope: suite`

    @property
    def whole_alpha(self) -> float:
        """Return the one-sided error rate that the confidence level allows for the whole run."""
        return (1 - self.confidence_level) / 2

    @property
    def alpha(self) -> float:
        """Return the one-sided error rate for an interval on the run's cases.

        A run that may stop early divides `whole_alpha` among its interim analyses and the final one.
        """
        return self.whole_alpha * (self.look.share if self.look else 1)

    @property
    def early_analysis(self) -> InterimAnalysis | None:
        """Return the interim analysis that this spec is for, if only some of the cases have run, and otherwise None."""
        return self.look if self.look and self.look.is_early else None

    def doubting(self, doubts: Iterable[Doubt]) -> "Spec":
        """Return a copy of this spec with these doubts (reasons to have a person review a rule) added once each."""
        return self.model_copy(update={"doubts": tuple(dict.fromkeys([*self.doubts, *doubts]))})

    @property
    def unmarked(self) -> set[str]:
        """Return the names of the graded criteria for which nothing says which scores pass.

        An example is a score from 1 to 5 with no `pass_at`. A pairwise judge is never included. Nor is a criterion
        whose passes or failures are counted, by a metric such as `pass_rate` or by a rule with `max_failures`.
        """
        counted = {rule.metric for rule in self.policy.rules if rule.max_failures is not None}
        counted |= {metric.source for metric in self.metrics if metric.form.of_passes or metric.id in counted}
        scales = (each for each in self.criteria if each.range and each.pass_at is None and not each.is_pairwise)
        return {each.name for each in scales} - counted

    def with_judges(self, names: Collection[str]) -> "Spec":
        """Return a copy of this spec in which the named criteria are also marked as being scored by a judge."""
        criteria = (each.model_copy(update={"judge": True}) if each.name in names else each for each in self.criteria)
        return self.model_copy(update={"criteria": tuple(criteria)})

    def criterion(self, name: str) -> Criterion | None:
        return next((criterion for criterion in self.criteria if criterion.name == name), None)

    @property
    def classifications(self) -> list[Criterion]:
        return [criterion for criterion in self.criteria if criterion.classes]

    def all_metrics(self) -> dict[str, Metric]:
        """Return all metrics by id: each criterion's mean, then its derived ones, then the declared ones."""
        shared = set(Weighting.model_fields)
        own = [Metric(id=c.name, type="mean", source=c.name, **c.model_dump(include=shared)) for c in self.criteria]
        shared.remove("lower_is_better")
        own += [
            ClassMetric(id=f"{c.name}.{kind}", type=kind, source=c.name, **c.model_dump(include=shared))
            for c in self.criteria
            for kind in c.derived_kinds
        ]
        return {metric.id: metric for metric in (*own, *self.metrics)}

    def lower_is_better(self, metric: Metric) -> bool:
        criterion = self.criterion(metric.source)
        return metric.lower_is_better or criterion is None or (criterion.lower_is_better and not metric.form.of_passes)

    @property
    def comparison_rules(self) -> list[Rule]:
        """Return the rules that need a baseline: those with a `kind`, and those on a pairwise judge."""
        metrics, pairwise = self.all_metrics(), {each.name for each in self.criteria if each.is_pairwise}
        return [
            each for each in self.policy.rules if each.kind or (each.metric and metrics[each.metric].source in pairwise)
        ]

    @property
    def is_limited(self) -> bool:
        return any(each.where for each in self.criteria) or any(each.where for each in self.policy.rules)

    def limits_on(self, rule: Rule) -> list[Where]:
        """Return the `where` filters that select a rule's cases: its own and its evaluator's, less any empty one."""
        criterion = self.criterion(self.all_metrics()[rule.metric].source) if rule.metric else None
        return [where for where in (rule.where, criterion and criterion.where) if where]

    def under(self, policy: Policy) -> "Spec":
        """Return a copy of this spec with `policy` as its policy, or raise SuiteConflict for an invalid rule or metric.

        The copy takes the policy's confidence level, and adds the slices that its rules name to `slices`. It keeps
        `rounds` only if the policy has `scope: suite`.
        """
        slices = reported_slices(self.slices, policy)
        rounds = self.rounds if policy.scope == "suite" else None
        spec = self.model_copy(
            update={"policy": policy, "slices": slices, "confidence_level": policy.confidence_level, "rounds": rounds}
        )
        spec._check_metrics()
        spec._check_rules()
        return spec

    def _check_metrics(self) -> None:
        criteria = [criterion.name for criterion in self.criteria]
        names = [*criteria, *(metric.id for metric in self.metrics)]
        derived = {f"{each.name}.{kind}" for each in self.criteria for kind in each.derived_kinds}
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


def reported_slices(declared: Iterable[str], policy: Policy) -> tuple[str, ...]:
    """Return the paths by which a run's results are sliced: the `declared` ones, then those that rules name."""
    return tuple(dict.fromkeys([*declared, *(rule.slice_path for rule in policy.rules if rule.slice_path)]))


def _misfit_with_classes(rule: Rule, metric: Metric, criterion: Criterion | None) -> str | None:
    name, is_derived = metric.source, metric.type in DERIVED_KINDS
    if rule.is_of_classes and not (criterion and criterion.classes):
        return f"{metric.id} has no classes. Those come from an evaluator of `type: classification`"
    if metric.form.per_class and not rule.is_of_classes:
        return f"{metric.id} has a value for each class. Add `class: VALUE` or `each: class`"
    if is_derived and rule.is_of_classes and not metric.form.per_class:
        return f"{metric.id} is a mean over all classes. For one class, use {name}.precision, .recall or .f1"
    if is_derived and rule.max_failures is not None:
        advice = f"Write `metric: {name}`" + ", which also takes `class`" * (metric.type != AUROC)
        return f"max_failures counts the failures of a criterion. {advice}"
    if rule.kind and not metric.form.compares:
        others = name if metric.type == AUROC else f"{name}, {name}.recall and {name}.macro_recall"
        return f"{metric.id} cannot be compared with a baseline. {others} can"
    return None
