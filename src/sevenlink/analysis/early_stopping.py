"""Early stopping: when a run makes interim analyses, at which error level, and whether it may then stop."""

import math
from collections.abc import Iterable
from itertools import accumulate

from sevenlink.records.order import position
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record
from sevenlink.records.spec import InterimAnalysis
from sevenlink.vocabulary import State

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
