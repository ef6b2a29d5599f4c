"""Finds the reason, if there is one, why a rule that would not block may not mean what it says."""

from sevenlink.analysis.infer import Fields
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule
from sevenlink.records.spec import NO_COMPARISON, Spec


def doubt_about(
    spec: Spec, rule: Rule, metric: Metric, fields: Fields, change: Fields | None, if_picked: float | None
) -> tuple[str, str] | None:
    """Return the reason code and message of the first doubt about a decision, or None.

    `fields` are those of the decision, and `change` is the metric's comparison with the baseline. `if_picked`
    is what a judged rate would be if the labelled outputs were picked by their verdict.
    """
    for doubt in spec.doubts:
        if doubt.reason == NO_COMPARISON and not _is_surely_worse(change):
            continue
        if doubt.source in (None, metric.source):
            return doubt.reason, doubt.message
    if rule.max_failures is not None:
        return None
    if _is_weight_in_doubt(spec, metric, fields):
        figures = f"{fields['estimate']:.3g} if each cluster counts once, and {fields['per_case']:.3g} by case"
        advice = "Give its evaluator or metric `weight: group`, or `weight: case` with `max_group_size`."
        return "weight_not_stated", f"{'The change in ' * bool(rule.kind)}{metric.id} is {figures}. {advice}"
    if if_picked is not None and _is_within(fields["estimate"], fields) and not _is_within(if_picked, fields):
        found = f"If the labelled outputs were picked by the judge's verdict, {metric.id} is about {if_picked:.3g}."
        advice = "Label a sample from `labels export` or, if they were not, give the rule `as_written: true`."
        return "labels_not_drawn", f"{found} {advice}"
    ends = (fields.get("floor"), fields.get("ceiling"))
    if None not in ends and all(_is_within(end, fields) for end in ends):
        scale = f"{metric.id} can only be from {ends[0]:g} to {ends[1]:g}"
        return "cannot_fail", f"{scale}, so the rule cannot fail. Correct its limit; 5% is written 0.05."
    return None


def _is_surely_worse(change: Fields | None) -> bool:
    if not change or change["evaluator_changed"]:
        return False
    return bool((change["lower"] or 0) > 0 if change["lower_is_better"] else (change["upper"] or 0) < 0)


def _is_weight_in_doubt(spec: Spec, metric: Metric, fields: Fields) -> bool:
    """Return whether the rule is met by the mean of clusters but not by that of cases, and the suite chose neither."""
    is_declared = any(each.id == metric.id for each in spec.metrics)
    if fields.get("per_case") is None or (metric.id if is_declared else metric.source) in spec.weighted:
        return False
    return _is_within(fields["estimate"], fields) and not _is_within(fields["per_case"], fields)


def _is_within(value: float | None, fields: Fields) -> bool:
    least, most = fields["min"], fields["max"]
    return value is not None and (least is None or value >= least) and (most is None or value <= most)
