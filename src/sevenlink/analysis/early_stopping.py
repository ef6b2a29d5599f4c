"""When a run makes interim analyses and at which error level, and whether it may stop after one or after a round."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from sevenlink.records.order import position
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record
from sevenlink.records.spec import InterimAnalysis, Spec
from sevenlink.vocabulary import CACHING, MISSING_CASES, State

FIRST_INTERIM_CASES, GROWTH = 50, 1.5
EARLY_SHARE, LAST_SHARE = 0.2, 0.8  # of alpha


def schedule(clusters: int) -> list[tuple[int, float]]:
    """Return the number of clusters and the share of alpha for each interim analysis and for the final one.

    The list is empty if the suite is too small to stop early.
    """
    sizes, size = [], FIRST_INTERIM_CASES
    while 2 * size <= clusters:
        sizes.append(size)
        size = math.ceil(size * GROWTH)
    return [*((size, EARLY_SHARE / len(sizes)) for size in sizes), (clusters, LAST_SHARE)] if sizes else []


def interim_analyses(cases: Record, seed: int) -> list[InterimAnalysis]:
    """Return the analyses that a run on these cases may make, in order. The last one covers all cases."""
    places = position(seed).of(cases).to_pylist()
    sizes = [0] * (max(places) + 1)
    for place in places:
        sizes[place] += 1
    reached = list(accumulate(sizes))
    return [
        InterimAnalysis(seed=seed, clusters=clusters, cases=reached[clusters - 1], of=len(places), share=share)
        for clusters, share in schedule(len(sizes))
    ]


def is_settled(policy: Policy, states: Iterable[str]) -> bool:
    """Return whether the run may stop: either every rule passes, or a rule fails and the policy blocks on that."""
    found = set(states)
    return found == {State.PASS} or State.FAIL in found & policy.blocking


def needs_another_round(
    spec: Spec, decisions: list[dict[str, Any]], *, baseline_follows: bool, makes_all: bool
) -> bool:
    """Return whether a run with `scope: suite` goes on after these decisions, if it has rounds left.

    `baseline_follows` says that the baseline runs each round too. With `makes_all`, only a sure block stops the run.
    """
    assert spec.rounds
    for each in decisions:
        blocks = each["state"] in spec.policy.blocking or each["harm"]
        if blocks and (each["state"] == State.FAIL or each["reason"] in (MISSING_CASES, CACHING)):
            return False
    baseline_has_more = baseline_follows or bool(spec.baseline and (spec.baseline.rounds or 0) > spec.rounds.made)
    comparing = {rule.id for rule in spec.comparison_rules}
    return makes_all or any(
        each["reason"] == "interval_too_wide"
        and each["method"].startswith("rounds")
        and (baseline_has_more or each["rule"] not in comparing)
        for each in decisions
    )
