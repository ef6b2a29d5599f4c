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
    """Return the analyses that a run on these cases may make, in order. The last one covers all cases.

    Each holds exactly a prefix of the seeded order, with all replicates, whatever is cached or finishes first. By the
    union bound, the chance that a bound errs at any of them is at most alpha. Whether a judge is validated is decided
    once, at the whole alpha.
    """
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


def is_surely_blocked(policy: Policy, decisions: list[dict[str, Any]]) -> bool:
    """Return whether a rule with `scope: suite` blocks for a reason that no further round would take away."""
    blocking = (each for each in decisions if each["state"] in policy.blocking or each["harm"])
    return any(each["state"] == State.FAIL or each["reason"] in (MISSING_CASES, CACHING) for each in blocking)


def needs_another_round(spec: Spec, decisions: list[dict[str, Any]], *, baseline_follows: bool) -> bool:
    """Return whether another round could settle the gate. With `baseline_follows`, the baseline runs it too."""
    assert spec.rounds
    baseline_has_more = baseline_follows or bool(spec.baseline and (spec.baseline.rounds or 0) > spec.rounds.made)
    comparing = {rule.id for rule in spec.comparison_rules}
    return not is_surely_blocked(spec.policy, decisions) and any(
        each["reason"] == "interval_too_wide"
        and each["method"].startswith("rounds")
        and (baseline_has_more or each["rule"] not in comparing)
        for each in decisions
    )
