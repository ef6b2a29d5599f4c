"""Finds the reasons to send a rule to a person for manual review, each as a reason code and a message.

A refusal means that the rule cannot be decided on its interval. A doubt means that it was decided, but that the
decision may not mean what the suite's author thinks, so it must not let a release through.
"""

from typing import Any

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.infer import Fields, estimate
from sevenlink.analysis.judge_methods import ALL_LABELLED, Judging
from sevenlink.core.display import count
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Policy, Rule
from sevenlink.records.spec import NO_COMPARISON, NO_DIRECTION, UNKNOWN_DIRECTION, Spec
from sevenlink.vocabulary import CACHING, CASES_VANISHED, State, is_surely_worse, state_of, state_of_value


def refusal_to_decide(
    judging: Judging, rule: Rule, metric: Metric, cases: Any, fields: Fields
) -> tuple[str, str] | None:
    """Return a reason code and message if the rule cannot be decided on its interval, and otherwise None.

    The rule then goes to manual review. The reasons are: no valid interval, rounds that a cache answered, an
    approximate interval that the policy does not allow, an unfit baseline, and a judge that is not validated. `fields`
    holds the rule's interval, and `cases` indexes its cases.
    """
    spec, policy = judging.scores.spec, judging.scores.spec.policy
    if fields.get("refusal"):
        return fields["refusal"], fields["note"]
    if spec.rounds and rule.max_failures is None:
        theirs = spec.baseline.cached_cases if spec.baseline and rule in spec.comparison_rules else 0
        if cached := spec.rounds.cached_cases or theirs:
            whose = "" if spec.rounds.cached_cases else " of the baseline"
            return CACHING, (
                f"In later rounds, {count(cached, 'case')}{whose} called no model or got an old reply. "
                "That points to caching in the app or a gateway, and rounds must be new draws."
            )
    if metric.form.is_approximate and not policy.allow_approximate:
        advice = f"Gate on {metric.source}.macro_recall, or set `allow_approximate: true` under `gate`."
        return "approximate_interval", f"The interval of {metric.id} is only approximate. {advice}"
    if (rule.kind or judging.is_pairwise(metric)) and spec.baseline and spec.baseline.is_blocked_self:
        return (
            "compared_with_itself",
            "The baseline is a blocked run of this same system. Use last-allowed, or sign that run off.",
        )
    if rule.kind and spec.baseline and (refusal := _refusal_to_compare(judging.pairs(), rule, metric, cases, fields)):
        return refusal
    return None if fields.get("assumption") == ALL_LABELLED else judging.objection(rule, metric)


def _refusal_to_compare(pairs: Pairs, rule: Rule, metric: Metric, cases: Any, fields: Fields) -> tuple[str, str] | None:
    """Return a reason code and message if a comparison with the baseline cannot be trusted, or else None.

    `fields` holds the comparison. There are two reasons:

    - `evaluator_changed`: the baseline had another evaluator, and the policy lacks `allow_changed_evaluators`.
    - `too_few_pairs`: the share of the baseline's cases that were removed is above the policy's `max_unpaired`. For
      older runs, whose `Baseline.pairing` is 1, added and edited cases count too.
    """
    scores, spec, policy = pairs.scores, pairs.scores.spec, pairs.scores.spec.policy
    if fields["evaluator_changed"] and not policy.allow_changed_evaluators:
        advice = (
            "Run the baseline's system with this suite and compare with that, or set `allow_changed_evaluators: true`."
        )
        return "evaluator_changed", f"The baseline measured {metric.source} with another evaluator. {advice}"
    unpaired, had = fields["added"] + fields["removed"] + fields["changed"], scores.whole.cases
    if pairs.allows_added:
        if fields["removed"] > policy.max_unpaired * (had - fields["added"] + fields["removed"]):
            advice = "Use a `git:` baseline, sign this run off, or raise `max_unpaired`."
            return "too_few_pairs", f"{fields['removed']:,} of the baseline's cases were removed. {advice}"
    elif unpaired / (scores.whole.cases + fields["removed"]) > policy.max_unpaired:
        which = f"{fields['added']} added, {fields['removed']} removed, {fields['changed']} changed"
        return (
            "too_few_pairs",
            (
                f"Too many cases do not pair up ({which}). Run the baseline's system on these cases, "
                "or raise `max_unpaired`."
            ),
        )
    # A rule on a few cases may have only new ones, even though the suite as a whole pairs up.
    if not pairs.allows_added and (spec.limits_on(rule) or rule.is_of_classes):
        unpaired, eligible = pairs.unpaired(metric, cases)
        if eligible and unpaired / eligible > policy.max_unpaired:
            return "too_few_pairs", (
                f"Of the rule's {count(eligible, 'case')}, {unpaired:,} do not pair up. "
                "Run the baseline's system on these cases, or raise `max_unpaired`."
            )
    is_macro = metric.type == "macro_recall" and not pairs.allows_added
    if is_macro and (new := pairs.classes_without_pairs(metric, cases)):
        advice = "Run the baseline's system on these cases."
        return "too_few_pairs", f"No case pairs up in {new:,} of the classes of {metric.id}. {advice}"
    return None


def doubt_about(
    spec: Spec, rule: Rule, metric: Metric, fields: Fields, change: Fields | None
) -> tuple[str, str] | None:
    """Return the reason code and message of the first sign that a rule may not test what was meant, or else None.

    The signs are checked in this order. A rule with `max_failures` gets only the first check.

    - One of `spec.doubts` applies to this rule's metric.
    - The estimate meets the rule if clusters have equal weight, but not if cases do, and the suite states no `weight`.
    - No possible result could fail the rule, as with a maximum of 5 for a rate.

    `fields` is the decision. `change` is the metric's comparison with the baseline, if there is one.
    """
    for doubt in spec.doubts:
        if doubt.reason == NO_COMPARISON and not _has_regressed(change):
            continue
        if doubt.reason in (NO_DIRECTION, UNKNOWN_DIRECTION) and not _rests_on_direction(rule, metric, fields):
            continue
        if doubt.reason == UNKNOWN_DIRECTION and not is_surely_worse(fields, lower_is_better=True):
            continue
        if doubt.source in (None, metric.source, metric.id):
            return doubt.reason, doubt.message
    if rule.max_failures is not None:
        return None
    if _is_weight_in_doubt(spec, metric, fields):
        figures = f"{fields['estimate']:.3g} if each cluster counts once, and {fields['per_case']:.3g} by case"
        advice = "Give its evaluator or metric `weight: group`, or `weight: case` with `max_group_size`."
        return "weight_not_stated", f"{'The change in ' * bool(rule.kind)}{metric.id} is {figures}. {advice}"
    ends = (fields.get("floor"), fields.get("ceiling"))
    if None not in ends and all(state_of_value(end, fields) == State.PASS for end in ends):
        scale = f"{metric.id} can only be from {ends[0]:g} to {ends[1]:g}"
        return "cannot_fail", f"{scale}, so the rule cannot fail. Correct its limit; 5% is written 0.05."
    return None


def _has_regressed(change: Fields | None) -> bool:
    """Return whether `change`, a metric's comparison with the baseline, shows it to be surely worse.

    The result is False if there is no comparison, or if the two runs had different evaluators.
    """
    if not change or change["evaluator_changed"]:
        return False
    return is_surely_worse(change, lower_is_better=change["lower_is_better"])


def _is_weight_in_doubt(spec: Spec, metric: Metric, fields: Fields) -> bool:
    """Return whether the estimate meets the rule only because clusters, not cases, have equal weight by default.

    The result is False if the suite states the metric's `weight`.
    """
    is_declared = any(each.id == metric.id for each in spec.metrics)
    if fields.get("per_case") is None or (metric.id if is_declared else metric.source) in spec.weighted:
        return False
    return (
        state_of_value(fields["estimate"], fields) == State.PASS
        and state_of_value(fields["per_case"], fields) != State.PASS
    )


def _rests_on_direction(rule: Rule, metric: Metric, fields: Fields) -> bool:
    """Return whether the interval in `fields` would not pass a comparison rule if lower values were better.

    The result is False if the rule is no comparison, or if it or its metric states which direction is better.
    """
    if not rule.kind or rule.lower_is_better is not None or metric.lower_is_better:
        return False
    return state_of(fields.get("lower"), fields.get("upper"), *rule.limits(True)) != State.PASS


def doubt_about_lost_cases(
    pairs: Pairs, rule: Rule, metric: Metric, cases: Any, fields: Fields
) -> tuple[str, str] | None:
    """Return a reason code and message if cases that only the baseline has could change a comparison, or else None.

    The check applies only if the candidate is a file or a stored run, since no system can then be called on those
    cases. The rule is decided again, with those cases counted as missing for the candidate. Anything but a PASS gives
    the doubt.

    The check is skipped if the rule has `as_written`, or if the policy's `max_unpaired` is above its default.
    """
    spec = pairs.scores.spec
    is_accepted = rule.as_written or spec.policy.max_unpaired > Policy().max_unpaired
    lost, is_final = fields.get("removed"), bool(spec.baseline and spec.baseline.cannot_put_back)
    if not (lost and is_final) or is_accepted:
        return None
    if sides := pairs.with_lost_cases(metric, cases):
        found = estimate(metric, sides[0], spec.alpha, sides[1])
        if state_of(found.get("lower"), found.get("upper"), fields["min"], fields["max"]) == State.PASS:
            return None
    message = (
        f"The candidate lacks {count(lost, 'case')} of the baseline, which could decide the rule. "
        "Score them too or, if they are left out on purpose, give the rule `as_written: true`."
    )
    return CASES_VANISHED, message
