"""Refuses a rule that the worst possible scores would pass, since such a rule gates nothing."""

import math

from sevenlink.core.values import count
from sevenlink.errors import ConfigError
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule
from sevenlink.records.record import Record
from sevenlink.records.spec import Spec
from sevenlink.vocabulary import State


def check_rules_can_fail(spec: Spec, cases: Record) -> None:
    """Raise ConfigError for the first rule that cannot fail."""
    metrics, policy = spec.all_metrics(), spec.policy
    if policy.rules and policy.block_on and State.FAIL not in (*policy.block_on, *policy.warn_on):
        advice = "Add FAIL to it, or to `warn_on` if a failed rule may be released."
        raise ConfigError("cannot_fail", f"`block_on` replaces the default, so a FAIL would be allowed. {advice}")
    for rule in spec.policy.rules:
        if rule.metric is None or rule.requires_manual_review:
            continue
        metric = metrics[rule.metric]
        why = (
            _mark_passes_all(spec, rule, metric)
            or _allows_every_failure(spec, rule, cases)
            or _margin_spans_all(spec, rule, metric)
            or _worst_is_within(spec, rule, metric)
        )
        if why:
            raise ConfigError("cannot_fail", f"the rule {rule.id} cannot fail: {why}")


def _bounds(spec: Spec, metric: Metric) -> tuple[float, float]:
    """Return the lowest and highest value on which the metric could be decided.

    A mean with no range is decided only if its scores are True or False.
    """
    criterion = spec.criterion(metric.source)
    if metric.form.of_passes:
        return 0, 1
    if metric.range or criterion is None:
        return metric.range or (0, math.inf)
    if criterion.may_be_any_number and metric.type != "mean":
        return -math.inf, math.inf
    return criterion.range or (0, 1)


def _mark_passes_all(spec: Spec, rule: Rule, metric: Metric) -> str | None:
    criterion = spec.criterion(metric.source)
    counts_passes = rule.max_failures is not None or metric.form.of_passes
    if counts_passes and criterion and criterion.range and all(map(criterion.reaches_mark, criterion.range)):
        return f"every score of {criterion.name} reaches its `pass_at`, which is the worst of its range."
    return None


def _allows_every_failure(spec: Spec, rule: Rule, cases: Record) -> str | None:
    if not rule.max_failures:
        return None
    from sevenlink.analysis.scores import Scores  # which loads NumPy
    from sevenlink.analysis.selection import largest_part

    most = largest_part(Scores(spec, {"cases": cases}), rule)
    if rule.max_failures < most:
        return None
    return f"`max_failures` is {rule.max_failures:,}, and it is decided on at most {count(most, 'case')}. Lower it."


def _margin_spans_all(spec: Spec, rule: Rule, metric: Metric) -> str | None:
    low, high = _bounds(spec, metric)
    if rule.margin is None or rule.margin < high - low or rule.kind == "superiority":
        return None
    return f"its `margin` spans all that {metric.id} can be without a `range`. Five points of a rate are 0.05."


def _worst_is_within(spec: Spec, rule: Rule, metric: Metric) -> str | None:
    if rule.min is None and rule.max is None:
        return None
    low, high = _bounds(spec, metric)
    is_lower = spec.lower_is_better(metric) if rule.lower_is_better is None else rule.lower_is_better
    bad_side, good_side = ("max", "min") if is_lower else ("min", "max")

    def stops_the_worst(each: Rule) -> bool:
        return (each.max is not None and each.max < high) if is_lower else (each.min is not None and each.min > low)

    if stops_the_worst(rule):
        return None
    if getattr(rule, bad_side) is not None:
        worst = f"{high if is_lower else low:g}, the worst that {metric.id} can be"
        advice = "5% is written 0.05, and scores on another scale need a `range`."
        return f"`{bad_side}: {getattr(rule, bad_side):g}` allows {worst}. {advice}"
    if any(stops_the_worst(other) for other in spec.policy.rules if _is_other_end(rule, other)):
        return None
    return (
        f"it has only a `{good_side}`, and {'lower' if is_lower else 'higher'} is better for {metric.id}. "
        f"Write `{bad_side}`, or give the rule `lower_is_better: {str(not is_lower).lower()}`."
    )


def _is_other_end(rule: Rule, other: Rule) -> bool:
    """Return whether two rules on the same cases together keep a metric within a band."""
    least, most = (other.min, rule.max) if rule.min is None else (rule.min, other.max)
    is_band = least is not None and most is not None and least < most
    return is_band and all(getattr(rule, key) == getattr(other, key) for key in ("metric", "where", "each", "class_"))
