"""Selects the cases that a rule is decided on: all, those that match its `where`, or those of each slice or class."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sevenlink.analysis.facts import is_within, slice_value
from sevenlink.analysis.scores import NO_CASES, Scores, usual_spellings
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.metrics import EACH_CLASS, Labelling, Metric
from sevenlink.records.policy import Rule
from sevenlink.records.record import Records
from sevenlink.records.spec import Criterion, Spec
from sevenlink.records.where import show_where


class Part(NamedTuple):
    """The metric and the cases that one decision is about."""

    metric: Metric  # `of_class` is set if the decision is about one class
    cases: Any


def selected(scores: Scores, rule: Rule) -> NDArray[np.bool_] | None:
    """Return, for each case, whether it matches the `where` of both the rule and its evaluator.

    The result is None if neither has a `where`.
    """
    if not (wheres := scores.spec.limits_on(rule)):
        return None
    masks = [is_within(where).of(scores.records["cases"]).to_numpy(zero_copy_only=False) for where in wheres]
    return np.asarray(np.all(masks, axis=0))


def cases_of(scores: Scores, rule: Rule) -> dict[str | None, Any]:
    """Return the cases of each of the rule's decisions (one per slice or class), keyed by the decision's label.

    The cases are an array of indexes or a slice object. The label is None for a rule on all cases. Cases outside the
    rule's `where` are left out. After an early stop, a slice that was not reached is included, with no cases.
    """
    if rule.is_of_classes:
        return {name: part.cases for name, part in class_parts(scores, rule).items()}
    if scores.whole is scores:
        return _cases_of(scores, rule)
    reached = _cases_of(scores, rule)
    return {label: reached.get(label, NO_CASES) for label in _cases_of(scores.whole, rule)}


def parts_of(scores: Scores, rule: Rule) -> dict[str | None, Part]:
    """Return the metric and the cases of each of the rule's decisions (one per slice or class), keyed by label.

    The label is None for a rule on all cases. The rule must have a metric.
    """
    if rule.is_of_classes:
        return dict(class_parts(scores, rule).items())
    metric = scores.spec.all_metrics()[rule.metric or ""]
    return {name: Part(metric, cases) for name, cases in cases_of(scores, rule).items()}


def by_class(
    scores: Scores, metric: Metric, cases: Any = slice(None), codes: Iterable[int] | None = None
) -> dict[str, Part]:
    """Return the metric and the cases for each class of a classification, keyed by `class=NAME`.

    Only `cases` are considered. If `codes` is given, only those classes are returned. For a metric such as recall, a
    class gets just the cases whose true class it is. A metric such as precision also depends on the cases of other
    classes, so there every class gets all of `cases`.
    """
    known, truth = scores.classes(_classification(scores, metric))
    among, parts = np.arange(scores.cases)[cases], {}
    own = truth[among]
    for code in range(len(known.names)) if codes is None else codes:
        of_class = metric.model_copy(update={"of_class": known.names[code]}) if metric.form.per_class else metric
        parts[f"{EACH_CLASS}={known.names[code]}"] = Part(
            of_class, among[own == code] if metric.form.compares else cases
        )
    return parts


def _classification(scores: Scores, metric: Metric) -> Criterion:
    criterion = scores.spec.criterion(metric.source)
    assert criterion
    return criterion


def class_parts(scores: Scores, rule: Rule) -> dict[str, Part]:
    """Return the metric and the cases for each class that a rule covers, and for each slice if it has slices.

    The keys are the decisions' labels. A combination of class and slice is included if it occurs anywhere in the
    dataset, even among cases that an early stop skipped.
    """
    metric = scores.spec.all_metrics()[rule.metric or ""]
    criterion = _classification(scores, metric)
    known, truth = scores.whole.classes(criterion)
    codes = set(range(len(known.names))) if rule.class_ is None else {_code(scores, rule, criterion)}
    reached = _cases_of(scores, rule)
    there = {name: codes & set(truth[cases].tolist()) for name, cases in _cases_of(scores.whole, rule).items()}
    return {
        ", ".join(filter(None, [name, within])): part
        for within, some in (there if any(there.values()) else dict.fromkeys(there, codes)).items()
        for name, part in by_class(scores, metric, reached.get(within, NO_CASES), sorted(some)).items()
    }


def _code(scores: Scores, rule: Rule, criterion: Criterion) -> int:
    names = scores.whole.classes(criterion)[0].names
    name = (criterion.classes or Labelling()).label(rule.class_)
    if name not in names:
        lack = f"no case of {criterion.name} has the class {name!r}, which the rule {rule.id} names"
        raise ConfigError("bad_class", f"{lack}. {nearest(name, names)}")
    return names.index(name)


def _cases_of(scores: Scores, rule: Rule) -> dict[str | None, Any]:
    whole: dict[Any, Any] = scores.slices(rule.slice_path) if rule.slice_path else {None: slice(None)}
    if not (rule.slice_path or rule.where) or (within := selected(scores, rule)) is None:
        return whole
    limit = f"where {show_where(rule.where)}" if rule.where else None
    parts = {label: np.arange(scores.cases)[cases][within[cases]] for label, cases in whole.items()}
    kept = {label: cases for label, cases in parts.items() if len(cases)} or parts  # a rule is never left undecided
    return {", ".join(filter(None, [label, limit])): cases for label, cases in kept.items()}


def largest_part(scores: Scores, rule: Rule) -> int:
    """Return the most cases that any one decision of the rule is about."""
    within = selected(scores, rule)
    counted = np.ones(scores.cases, bool) if within is None else within
    return max((int(counted[cases].sum()) for cases in cases_of(scores, rule).values()), default=0)


def caseless_slices(spec: Spec, records: Records) -> tuple[str, ...]:
    """Return the paths of the slices whose values are to be merged where they differ only in letter case.

    Those are the slices that have such values and that a rule names in `each`, unless such a rule has `as_written`.
    """
    paths = {rule.slice_path for rule in spec.policy.rules}
    paths -= {rule.slice_path for rule in spec.policy.rules if rule.as_written}
    usual = {path: usual_spellings(slice_value(path).of(records["cases"])) for path in spec.slices if path in paths}
    return tuple(path for path, spellings in usual.items() if spellings.keys() != set(spellings.values()))
