"""Adjusts counts and decisions for the cases that a run skipped because it stopped early."""

from typing import Any

import numpy as np

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.infer import Fields
from sevenlink.analysis.scores import Scores
from sevenlink.analysis.selection import selected
from sevenlink.core.values import count
from sevenlink.records.policy import Rule
from sevenlink.vocabulary import STOPPED_EARLY, State

_OWED_TO_SIZE = ("interval_too_wide", "missing_cases", "no_eligible_cases")


def with_totals(scores: Scores, rows: list[Fields]) -> list[Fields]:
    """Add the skipped cases to each metric's `total`. They do not count as `eligible`."""
    if scores.whole is scores:
        return rows
    totals = {label: _size(scores.whole, cases) for label, cases in scores.whole.whole_and_slices()}
    return [row | {"total": totals.get(row["slice"], row["total"])} for row in rows]


def _size(scores: Scores, cases: Any) -> int:
    return len(np.arange(scores.cases)[cases])


def at_early_stop(scores: Scores, rule: Rule, reached: Any, whole: Any, fields: Fields) -> Fields:
    """Adjust a decision for the cases that the run skipped by stopping early.

    `whole` holds all of the rule's cases, and `reached` holds those that were run. A decision that needs the skipped
    cases becomes undecided, with the reason `stopped_early`.
    """
    total, state = _size(scores.whole, whole), fields["state"]
    skipped = total - _size(scores, reached)
    if not skipped and state != State.INSUFFICIENT_EVIDENCE:
        return fields
    message = f"{fields['message']} {skipped:,} of its {count(total, 'case')} were not reached."
    if fields.get("total") is not None and not rule.kind:
        fields = fields | {"total": total}
    if fields.get("method") == "count@1":
        fields = fields | {"upper": fields["upper"] + skipped}
    is_open = state == State.INSUFFICIENT_EVIDENCE and fields["reason"] in _OWED_TO_SIZE
    if is_open or (state == State.PASS and _needs_all(scores, rule, whole)):
        return fields | {"state": State.INSUFFICIENT_EVIDENCE, "reason": STOPPED_EARLY, "message": message}
    return fields


def _needs_all(scores: Scores, rule: Rule, whole: Any) -> bool:
    """Return whether the rule may pass only after all its cases have run.

    That holds if it counts failures, or if the skipped cases could send it to manual review.
    """
    if rule.max_failures is not None:
        return True
    metric, groups = scores.spec.all_metrics()[rule.metric or ""], scores.whole.groups
    if (
        groups is not None
        and metric.weight == "case"
        and np.bincount(groups[whole]).max() > (metric.max_group_size or 0)
    ):
        return True
    if not rule.kind or ((within := selected(scores.whole, rule)) is None and not rule.is_of_classes):
        return False
    own = np.arange(scores.whole.cases)[whole][slice(None) if within is None else within[whole]]
    pairs = Pairs(scores.whole)
    return not pairs.allows_added and pairs.lacking(metric, own) > scores.spec.policy.max_unpaired * len(own)
