"""Finds the missing cases that an exception in the user's own code explains, and says what to do about them."""

from collections import defaultdict
from typing import Any

import numpy as np

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.scores import Scores
from sevenlink.core.exceptions import own_exception
from sevenlink.core.values import count
from sevenlink.records.metrics import Metric

_OWNERS = {"system_exception": "your code", "system_exit": "your code", "evaluator_exception": "your evaluator"}


def crash_advice(scores: Scores, metric: Metric, cases: Any) -> str | None:
    """Return advice on the commonest exception of users' code among these cases, or None if there was none.

    The advice leaves out the exception's message, which could quote a case.
    """
    criterion = scores.spec.criterion(metric.source)
    table = scores.measured(criterion or scores.spec.criteria[0], "code", "reason")
    replicates, chosen = len(table) // scores.cases, set(np.arange(scores.cases)[cases].tolist())
    crashes: dict[str, set[int]] = defaultdict(set)
    for slot, (code, reason) in enumerate(zip(table["code"].to_pylist(), table["reason"].to_pylist())):
        is_crash = code in _OWNERS and slot // replicates in chosen and (criterion or code.startswith("system"))
        exception = own_exception(reason or "") if is_crash else None
        if exception:
            crashes[f"{_OWNERS[code]} raised {exception}"].add(slot // replicates)
    if not crashes:
        return None
    commonest = min(crashes, key=lambda what: (-len(crashes[what]), what))
    crashed = np.array(sorted(crashes[commonest]))
    others = f", and there {'is' if len(crashes) == 2 else 'are'} {count(len(crashes) - 1, 'other exception')}"
    found = f"{commonest} on {count(len(crashed), 'case')}{others * (len(crashes) > 1)}"
    return f"Look at your change: {found}. {_in_baseline(scores, metric, crashed)}See: sevenlink inspect RUN --missing"


def _in_baseline(scores: Scores, metric: Metric, crashed: Any) -> str:
    sides = Pairs(scores).sides(metric, crashed) if "baseline" in scores.records else None
    if sides is None:
        return ""
    if not len(sides[2]):
        return "The baseline does not have those cases. "
    also = int((~sides[1].complete).sum())
    return f"The baseline had an error on {also:,} of them too. " if also else "The baseline did not have this error. "
