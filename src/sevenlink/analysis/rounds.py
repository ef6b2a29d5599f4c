"""Predicts whether further rounds could pass a rule under `scope: suite`, and how many rounds that would take."""

import numpy as np

from sevenlink.analysis.infer import Fields
from sevenlink.analysis.metric_kinds import groups_in_rounds
from sevenlink.analysis.scores import Series
from sevenlink.records.metrics import Metric
from sevenlink.stats import rounds

_ROUNDING = 1e-12


def _paired(ours: Series, theirs: Series | None) -> tuple[Series, Series | None]:
    """Return the candidate's and the baseline's scores, cut to the eligible cases and to the rounds that both have."""
    if theirs is None:
        return ours.take(ours.eligible).first(ours.rounds), None
    eligible, shared = ours.eligible & theirs.eligible, min(ours.values.shape[1], theirs.values.shape[1])
    return ours.take(eligible).first(shared), theirs.take(eligible).first(shared)


def is_kept_from_passing(
    metric: Metric, ours: Series, theirs: Series | None, fields: Fields, *, observed_pass: bool
) -> bool:
    """Return whether missing cases alone, at their present rate, keep a rule from passing in any number of rounds.

    `ours` and `theirs` are the candidate's and the baseline's scores, and `fields` the decision. Missing values are put
    at their worst. The others are assumed to be perfect or, in a comparison, no worse than the baseline's. If they pass
    the rule by themselves (`observed_pass`), they are assumed to stay at the estimate instead.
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
        reachable = rounds.per_unit(np.where(is_missing, at_worst, hoped), groups_in_rounds(metric, ours)).mean()
        if sign * hoped > sign * limit + _ROUNDING >= sign * reachable:
            return True
    return False


def rounds_to_pass(metric: Metric, ours: Series, theirs: Series | None, decision: Fields, alpha: float) -> int | None:
    """Estimate how many rounds of calls in all would pass a rule, or return None if no practical number would.

    The results are assumed to stay as they are. `ours` holds the candidate's scores, and `theirs` the baseline's if the
    rule is a comparison.
    """
    ours, theirs = _paired(ours, theirs)
    values = rounds.per_unit(ours.values - (theirs.values if theirs else 0), groups_in_rounds(metric, ours))
    bounds, limits = (decision["floor"], decision["ceiling"]), (decision["min"], decision["max"])
    return rounds.rounds_needed(values, bounds, limits, alpha)
