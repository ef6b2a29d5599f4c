"""Defines the kinds of metric, and the settings with which a suite declares a metric.

It also says how a value is read as a class or as a probability, for the metrics that count those.
"""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sevenlink.core.model import Model, Name, Range
from sevenlink.core.values import as_name

TRANSCRIPT_SOURCES = ("tool_calls", "turns")
USAGE_SOURCES = (
    *("latency_ms", "tokens", "input_tokens", "output_tokens", "cost", "judge_tokens", "judge_cost", "attempts"),
    *TRANSCRIPT_SOURCES,
)

EACH_CLASS = "class"  # as a rule's `each`, and before the = of a slice's label
PREDICTED = "predicted="  # starts the `code` of a wrong prediction, whose label follows
_WHOLE_NUMBER = re.compile(r"-?\d+\.0+")

_TRUTHS = {"true": True, "1": True, "1.0": True, "yes": True, "false": False, "0": False, "0.0": False, "no": False}


class Weighting(Model):
    weight: Literal["group", "case"] = "group"
    """With `group_id`, whether each cluster or each case counts once. `case` needs `max_group_size`."""
    max_group_size: int | None = Field(default=None, ge=1)
    """The most cases that a cluster could ever have. It must not be read off the data."""
    lower_is_better: bool = False
    """For scores such as toxicity. A Python evaluator's True then marks a failure."""


class MetricForm(NamedTuple):
    """The properties of a kind of metric that are needed to validate a suite.

    The statistics of each kind are in analysis/metric_kinds.py.
    """

    settings: tuple[str, ...] = ()  # the fields of Metric that this kind needs, and that other kinds refuse
    of_passes: bool = False  # a share of cases that pass a criterion, whatever the scale and direction of its scores
    takes_k: bool = False
    per_class: bool = False  # it has a value for each class, and none for the whole
    compares: bool = True  # it can be compared with a baseline, since it needs only per-case scores
    is_approximate: bool = False
    in_rounds: bool = False  # it can be decided with `scope: suite`

    @property
    def compares_as_a_whole(self) -> bool:
        return self.compares and not self.per_class


METRIC_KINDS = {
    "mean": MetricForm(in_rounds=True),
    "quantile": MetricForm(settings=("quantile",)),
    "every_replicate": MetricForm(of_passes=True, takes_k=True),
    "any_replicate": MetricForm(of_passes=True, takes_k=True),
    "pass_rate": MetricForm(of_passes=True, in_rounds=True),
}
CLASS_KINDS = {  # a suite does not declare these: every classification has them, as NAME.KIND
    "macro_recall": MetricForm(of_passes=True),
    "macro_f1": MetricForm(of_passes=True, compares=False, is_approximate=True),
    "precision": MetricForm(of_passes=True, per_class=True, compares=False),
    "recall": MetricForm(of_passes=True, per_class=True, in_rounds=True),
    "f1": MetricForm(of_passes=True, per_class=True, compares=False),
}
AUROC = "auroc"  # every probability evaluator has this metric, as NAME.auroc
DERIVED_KINDS = CLASS_KINDS | {AUROC: MetricForm(of_passes=True, compares=False)}

if TYPE_CHECKING:
    MetricType = str
else:
    MetricType = Literal[*METRIC_KINDS]


class Metric(Weighting):
    """A further metric, such as a quantile. The mean of each criterion is a metric already, under its name."""

    id: Name
    """The name by which rules refer to the metric."""
    type: MetricType
    """`mean` and `quantile` are of the source's values. `pass_rate` is the share of outputs that reach the criterion's
    `pass_at`. `every_replicate` (pass^k) and `any_replicate` (pass@k) are the chance that a case passes in all, or in
    any, of `k` trials."""
    source: Name
    """A criterion, or `latency_ms`, `tokens`, `input_tokens`, `output_tokens`, `cost`, `judge_tokens`, `judge_cost`,
    `tool_calls`, `turns` or `attempts`. A reused output keeps the latency with which it was made."""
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
    """A metric that a classification or probability evaluator adds automatically, such as NAME.precision.

    The suite does not declare it.
    """

    id: str
    type: str
    of_class: str | None = None  # set for one value of a metric that has one for each class

    @property
    def form(self) -> MetricForm:
        return DERIVED_KINDS[self.type]


class Labelling(Model):
    """The settings that say how a classification evaluator reads a class from a case's expected value."""

    expected_field: str | None = None
    ignore_case: bool = False
    whole_numbers: bool = False  # whether the text 1.0 is the class 1, as it is from version 2 of the evaluator

    def label(self, value: Any) -> str:
        text = label(value, self.ignore_case)
        return text.partition(".")[0] if self.whole_numbers and _WHOLE_NUMBER.fullmatch(text) else text


def label(value: Any, ignore_case: bool = False) -> str:
    """Return a value as a class label in normal form, so that a spreadsheet's 7.0 and TRUE become "7" and "true".

    Surrounding spaces are removed, and with `ignore_case` the text is case-folded. None becomes "", which means no
    class.
    """
    text = "" if value is None else as_name(value)
    return text.casefold() if ignore_case or text in ("TRUE", "True", "FALSE", "False") else text


class Forecasting(Model):
    """The settings that say which field of an output holds a predicted probability, and which holds the true outcome.

    The true outcome is in the case's expected value.
    """

    field: str | None = None
    expected_field: str | None = None


def probability(value: Any) -> float | None:
    """Return the value as a float if it is a number from 0 to 1 or the text of one, and otherwise None."""
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and 0 <= float(value) <= 1:
            return float(value)
    return None


def truth(value: Any) -> bool | None:
    return _TRUTHS.get(label(value, ignore_case=True))
