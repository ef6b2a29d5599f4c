"""Decides when a run may stop: after an interim analysis of some of its cases, or after a round of all cases."""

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
EARLY_SHARE, LAST_SHARE = 0.2, 0.8  # the shares of alpha for all interim analyses together, and for the last


def schedule(clusters: int) -> list[tuple[int, float]]:
    """Return the number of clusters and the share of alpha for each interim analysis and for the final one.

    `clusters` is the number in the whole suite, and the final analysis covers them all. The interim ones start at 50
    clusters, grow by half each time up to half of the suite, and share 20% of alpha. The list is empty for a suite of
    under 100, which is too small to stop early.
    """
    sizes, size = [], FIRST_INTERIM_CASES
    while 2 * size <= clusters:
        sizes.append(size)
        size = math.ceil(size * GROWTH)
    return [*((size, EARLY_SHARE / len(sizes)) for size in sizes), (clusters, LAST_SHARE)] if sizes else []


def interim_analyses(cases: Record, seed: int) -> list[InterimAnalysis]:
    """Return the points at which a run on these cases checks whether it can stop. The last one covers all cases.

    The list is empty if the suite is too small to stop early.

    The seed puts the cases in a random order. Each analysis covers the first N cases of that order, with all their
    replicates. N is fixed in advance, so it does not matter which calls are cached or finish first.

    Alpha is divided among the analyses. So the chance that a bound is wrong at any of them is at most alpha. The
    validation of a judge is decided only once, and uses the undivided alpha.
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
    """Return whether any rule blocks for a reason that more rounds of calls cannot remove.

    Those reasons are a FAIL, missing cases, and rounds that a cache answered.
    """
    blocking = (each for each in decisions if each["state"] in policy.blocking or each["harm"])
    return any(each["state"] == State.FAIL or each["reason"] in (MISSING_CASES, CACHING) for each in blocking)


def needs_another_round(spec: Spec, decisions: list[dict[str, Any]], *, baseline_follows: bool) -> bool:
    """Return whether a run with `scope: suite` should call every case once more.

    It should not if a rule blocks for a reason that more rounds cannot remove, such as a FAIL. Otherwise it should if
    another round could help at least one rule. That takes all of these:

    - The rule is undecided only because its interval is too wide.
    - The rule's interval uses the extra rounds.
    - For a comparison, the baseline already has the next round, or will run it too (`baseline_follows`).
    """
    assert spec.rounds
    baseline_has_more = baseline_follows or bool(spec.baseline and (spec.baseline.rounds or 0) > spec.rounds.made)
    comparing = {rule.id for rule in spec.comparison_rules}
    return not is_surely_blocked(spec.policy, decisions) and any(
        each["reason"] == "interval_too_wide"
        and each["method"].startswith("rounds")
        and (baseline_has_more or each["rule"] not in comparing)
        for each in decisions
    )
