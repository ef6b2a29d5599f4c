"""Works out whether a rule can pass at all, given the number of cases and, under `scope: suite`, of rounds.

`feasibility` answers before any call is made. `is_kept_from_passing` and `rounds_to_pass` use the scores so far.
"""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from sevenlink import stats
from sevenlink.analysis.infer import Fields, estimate
from sevenlink.analysis.metric_kinds import groups_in_rounds, kind_of
from sevenlink.analysis.scores import Scores, Series
from sevenlink.analysis.selection import parts_of
from sevenlink.core.display import count
from sevenlink.records.metrics import DERIVED_KINDS, Metric
from sevenlink.records.policy import Rule
from sevenlink.stats.rounds import per_unit, rounds_needed
from sevenlink.vocabulary import State, state_of

_ROUNDING = 1e-12


def feasibility(scores: Scores) -> list[dict[str, object]]:
    """Return a row for each rule, with `can_pass` (would perfect results pass it?) and an explaining `text`.

    Only the number of cases and their clusters and classes matter, not their scores. A rule with `each` is assessed on
    its smallest slice. A rule that always goes to a person cannot pass, and an equivalence rule is assessed on results
    equal to the baseline's.
    """
    rows: list[dict[str, object]] = []
    for rule in scores.spec.policy.rules:
        if rule.requires_manual_review or rule.metric is None:
            can_pass, text = False, "always goes to a person"
        else:
            metric = scores.spec.all_metrics()[rule.metric]
            criterion = scores.spec.criterion(metric.source)
            judged = criterion and criterion.judge and scores.spec.policy.require_validated_judges
            series, where = (scores.about_traffic if judged else scores.for_metric(metric)).series(metric.source), ""
            if metric.type in DERIVED_KINDS:
                series = _all_right(series)
            if rule.is_on_a_part:
                sizes = {label: (_size(series, *part), part) for label, part in parts_of(scores, rule).items()}
                label = min(sizes, key=lambda label: sizes[label][0])
                metric, cases = sizes[label][1]
                series, where = (
                    series.take(cases),
                    f" (for the smallest slice, {label})" if rule.each else f" ({label})",
                )
            can_pass, text = _rule_feasibility(scores, rule, metric, series.take(series.eligible))
            text += where + ("; the judge must be validated, and allowing for its errors takes more" if judged else "")
        rows.append({"rule": rule.id, "can_pass": can_pass, "text": text})
    return rows


def _size(series: Series, metric: Metric, cases: Any) -> int:
    return int(kind_of(metric).series(series.take(cases)).eligible.sum())


def _all_right(series: Series) -> Series:
    """Return the scores that a classification or a probability would have if every prediction were right."""
    if series.forecasts:
        sure = series.forecasts._replace(probabilities=np.ones_like(series.values) * series.forecasts.is_true[:, None])
        return series._replace(values=np.zeros_like(series.values), forecasts=sure)
    assert series.predictions
    right = np.ones_like(series.predictions.predicted)
    predictions = series.predictions._replace(predicted=right * series.predictions.truth[:, None])
    return series._replace(values=right.astype(float), passed=right.astype(float), predictions=predictions)


def _class_rule_feasibility(scores: Scores, rule: Rule, metric: Metric, perfect: Series) -> tuple[bool, str]:
    if metric.form.is_approximate and not scores.spec.policy.allow_approximate:
        return False, "goes to a person: its interval is approximate, and `allow_approximate` is not set"
    best = estimate(metric, perfect, scores.spec.alpha, perfect if rule.kind else None)
    have, least = count(best["units"], best["unit"]), rule.limits(False)[0]
    if rule.kind:
        is_same = rule.kind != "superiority" and state_of(best["lower"], best["upper"], least, None) == State.PASS
        gets = f"with {have}, a candidate that equals the baseline gets +/-{math.ceil(best['upper'] * 1000) / 1000:g}"
        return is_same or rule.kind != "equivalence", gets
    if least is not None and best["lower"] < least:
        return False, f"cannot pass with {have}, even if all are perfect"
    return True, f"can pass with {have}"


def _feasibility_in_rounds(
    scores: Scores, rule: Rule, known: dict[str, Any], limits: tuple[float | None, float | None]
) -> tuple[bool, str]:
    """Return whether a rule with `scope: suite` can pass within `max_rounds`, and a text with the rounds it needs.

    The count assumes perfect results or, for non-inferiority and equivalence, results equal to the baseline's. `known`
    holds the number of cases or clusters and the metric's range, as fields from `estimate`. `limits` holds the rule's
    minimum and maximum.
    """
    (floor, ceiling), (least, most) = (known["floor"], known["ceiling"]), limits
    best, who = ceiling if most is None else floor if least is None else (least + most) / 2, "the best results need"
    if rule.kind:
        floor, ceiling = floor - ceiling, ceiling - floor
        best = ceiling if most is None else floor
    if rule.kind in ("non_inferiority", "equivalence"):
        best, who = 0.0, "a candidate that equals the baseline needs"
    needed = rounds_needed(np.full((known["units"], 1), best), (floor, ceiling), limits, scores.spec.alpha)
    have, allowed = count(known["units"], known["unit"]), scores.spec.policy.max_rounds
    if needed is None:
        return False, f"cannot pass with {have}, in any number of rounds"
    return needed <= allowed, f"with {have}, {who} {count(needed, 'round')}, and max_rounds is {allowed:,}"


def _rule_feasibility(scores: Scores, rule: Rule, metric: Metric, series: Series) -> tuple[bool, str]:
    spec, alpha = scores.spec, scores.spec.alpha
    least, most = rule.limits(spec.lower_is_better(metric))
    if not len(series.values) and spec.limits_on(rule):
        return False, "cannot pass: none of its cases is eligible"
    if rule.max_failures is not None:
        return True, f"passes with at most {count(rule.max_failures, 'case')} failed or missing"
    kind = kind_of(metric)
    series = kind.series(series)
    known = estimate(metric, series._replace(values=np.full_like(series.values, np.nan)), alpha)
    if known.get("refusal"):
        return False, f"goes to a person. {known['note']}"
    if series.rounds:
        return _feasibility_in_rounds(scores, rule, known, (least, most))
    if metric.type in DERIVED_KINDS:
        return _class_rule_feasibility(scores, rule, metric, series)
    units, have = known["units"], count(known["units"], known["unit"])
    needed = kind.fewest_cases(alpha / (2 if rule.kind else 1), has_maximum=most is not None)
    if needed is not None:
        return (
            units >= needed,
            f"{'can' if units >= needed else 'cannot'} pass: it needs {needed} cases at the least, and has {units:,}",
        )
    floor, ceiling = known["floor"], known["ceiling"]
    if rule.kind:
        slack = (ceiling - floor) * (1 - stats.best_case(units, alpha))
        same = rule.kind != "superiority" and state_of(-slack, slack, least, most) == State.PASS
        verdict = "" if rule.kind == "superiority" else f", which {'passes' if same else 'does not pass'}"
        return (
            same or rule.kind != "equivalence",
            f"with {have}, a candidate that equals the baseline gets +/-{math.ceil(slack * 1000) / 1000:g}{verdict}",
        )
    # `reach` is the share of the range, counted from its worse end, that the bound has to cover.
    reach = max((least - floor) if least is not None else 0, (ceiling - most) if most is not None else 0) / (
        ceiling - floor
    )
    if stats.best_case(units, alpha) < reach:
        enough = (
            f"{math.ceil(math.log(alpha) / math.log(reach)):,} perfect ones would"
            if reach < 1
            else "none would; for that, use max_failures"
        )
        return False, f"cannot pass with {have}, even if all are perfect; {enough}"
    if known["method"].startswith("clopper") and (least is None or most is None):
        needed = bisect_left(range(units + 1), True, key=lambda k: (stats.rate(k, 0, units, alpha).lower or 0) >= reach)
        return (
            True,
            f"passes with {f'at least {needed:,}' if most is None else f'at most {units - needed:,}'} of {have}",
        )
    return True, f"can pass with {have}"


def _paired(ours: Series, theirs: Series | None) -> tuple[Series, Series | None]:
    """Return the candidate's and the baseline's scores, cut to the eligible cases and to the rounds that both have.

    `ours` is the candidate's and `theirs` the baseline's. If `theirs` is None, only the candidate's are cut, and None
    is returned beside them.
    """
    if theirs is None:
        return ours.take(ours.eligible).first(ours.rounds), None
    eligible, shared = ours.eligible & theirs.eligible, min(ours.values.shape[1], theirs.values.shape[1])
    return ours.take(eligible).first(shared), theirs.take(eligible).first(shared)


def is_kept_from_passing(
    metric: Metric, ours: Series, theirs: Series | None, fields: Fields, *, observed_pass: bool
) -> bool:
    """Return whether missing scores alone would keep a rule from passing, however many rounds were run.

    The share of missing scores is assumed to stay as it is, and each counts as the worst possible value. The observed
    scores are assumed to be perfect or, in a comparison, no worse than the baseline's. For example, with 10% missing, a
    pass rate can never be shown to reach 0.95.

    `observed_pass` says that the observed scores alone pass the rule. They are then assumed to stay at the estimate.
    `ours` holds the candidate's scores and `theirs` the baseline's. `fields` is the decision.
    """
    ours, theirs = _paired(ours, theirs)
    estimate, (floor, ceiling) = fields["estimate"] or 0.0, (end or 0.0 for end in ours.bounds)
    for sign, limit, worst, best in ((1, fields["min"], floor, ceiling), (-1, fields["max"], ceiling, floor)):
        if limit is None:
            continue
        is_missing, at_worst, hoped = np.isnan(ours.values), np.nan_to_num(ours.values, nan=worst), best
        if theirs:
            is_missing = is_missing | np.isnan(theirs.values)
            at_worst, hoped = at_worst - np.nan_to_num(theirs.values, nan=best), sign * max(sign * estimate, 0)
        hoped = estimate if observed_pass else hoped
        reachable = per_unit(np.where(is_missing, at_worst, hoped), groups_in_rounds(metric, ours)).mean()
        if sign * hoped > sign * limit + _ROUNDING >= sign * reachable:
            return True
    return False


def rounds_to_pass(metric: Metric, ours: Series, theirs: Series | None, decision: Fields, alpha: float) -> int | None:
    """Estimate how many rounds of calls in all would pass a rule, or return None if no practical number would.

    The results are assumed to stay as they are. `ours` holds the candidate's scores, and `theirs` the baseline's if the
    rule is a comparison. `decision` supplies the rule's limits and the metric's range.
    """
    ours, theirs = _paired(ours, theirs)
    values = per_unit(ours.values - (theirs.values if theirs else 0), groups_in_rounds(metric, ours))
    bounds, limits = (decision["floor"], decision["ceiling"]), (decision["min"], decision["max"])
    return rounds_needed(values, bounds, limits, alpha)
