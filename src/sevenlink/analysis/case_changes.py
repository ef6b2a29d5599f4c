"""Lists the cases that broke, were fixed or are flaky on both sides, from the rounds that a run shares with its
baseline.
"""

from collections.abc import Iterator

import numpy as np

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.infer import Fields
from sevenlink.analysis.scores import Scores

_LEAST_CHANGE = 0.249  # a quarter of a case's rounds, but for rounding. A slip in one of many rounds is no change.
_BEYOND_FLAKY = 2 / 3  # a case whose share of passes moved this far has changed, even if both sides are flaky


def case_changes(scores: Scores) -> Iterator[Fields]:
    """Yield the rows of the case_changes record. Within each list, the largest change comes first.

    A round in which a case was missing counts neither among its passes nor among its rounds.
    """
    pairs, metrics = Pairs(scores), scores.spec.all_metrics()
    for criterion in scores.spec.criteria:
        sides = None if criterion.is_pairwise else pairs.sides(metrics[criterion.name], slice(None))
        if sides is None:
            continue
        ours, theirs, chosen = sides
        passes, old_passes = ((side.passed == 1).sum(axis=1) for side in (ours, theirs))
        rounds, old_rounds = ((~np.isnan(side.passed)).sum(axis=1) for side in (ours, theirs))
        with np.errstate(invalid="ignore"):
            share, old_share = passes / rounds, old_passes / old_rounds
        change = share - old_share
        is_flaky = (share % 1 > 0) & (old_share % 1 > 0) & (abs(change) < _BEYOND_FLAKY)
        has_moved = (abs(change) >= _LEAST_CHANGE) & ~is_flaky
        lists = {"broke": has_moved & (change < 0), "fixed": has_moved & (change > 0), "flaky": is_flaky}
        for kind, is_listed in lists.items():
            rows = np.flatnonzero(is_listed)
            rows = rows[np.argsort(-abs(change[rows]), kind="stable")]
            for row, case_id in zip(rows, scores.named(chosen[rows])):
                yield {
                    "criterion": criterion.name,
                    "kind": kind,
                    "case_id": case_id,
                    "passes": int(passes[row]),
                    "rounds": int(rounds[row]),
                    "baseline_passes": int(old_passes[row]),
                    "baseline_rounds": int(old_rounds[row]),
                    "count": len(rows),
                }
