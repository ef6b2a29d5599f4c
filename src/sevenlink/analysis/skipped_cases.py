"""What the cases that an early look has not reached mean for its counts and its decisions."""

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
    """Unreached cases count in a metric's `total`, and are outside `eligible`."""
    if scores.whole is scores:
        return rows
    totals = {label: _size(scores.whole, cases) for label, cases in scores.whole.whole_and_slices()}
    return [row | {"total": totals.get(row["slice"], row["total"])} for row in rows]


def _size(scores: Scores, cases: Any) -> int:
    return len(np.arange(scores.cases)[cases])


def at_early_stop(scores: Scores, rule: Rule, reached: Any, whole: Any, fields: Fields) -> Fields:
    """A decision on the cases `reached`, which stand for the cases `whole` of the dataset."""
    total, state = _size(scores.whole, whole), fields["state"]
    if not (left := total - _size(scores, reached)) and state != State.INSUFFICIENT_EVIDENCE:
        return fields
    message = f"{fields['message']} {left:,} of its {count(total, 'case')} were not reached."
    if fields.get("total") is not None and not rule.kind:
        fields = fields | {"total": total}
    if fields.get("method") == "count@1":
        fields = fields | {"upper": fields["upper"] + left}
    is_open = state == State.INSUFFICIENT_EVIDENCE and fields["reason"] in _OWED_TO_SIZE
    if is_open or (state == State.PASS and _needs_all(scores, rule, whole)):
        return fields | {"state": State.INSUFFICIENT_EVIDENCE, "reason": STOPPED_EARLY, "message": message}
    return fields


def _needs_all(scores: Scores, rule: Rule, whole: Any) -> bool:
    """Whether a pass must wait: for a count, or since the unreached cases could send the rule to a person."""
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
    return Pairs(scores.whole).lacking(metric, own) > scores.spec.policy.max_unpaired * len(own)
