"""Stopping early: when a run looks at its results, at which level, and whether it may then stop."""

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
    """Each look's number of clusters, and its share of alpha. None at all for a suite that is too small."""
    sizes, size = [], FIRST_INTERIM_CASES
    while 2 * size <= clusters:
        sizes.append(size)
        size = math.ceil(size * GROWTH)
    return [*((size, EARLY_SHARE / len(sizes)) for size in sizes), (clusters, LAST_SHARE)] if sizes else []


def interim_analyses(cases: Record, seed: int) -> list[InterimAnalysis]:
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
    """Every rule passes, or one fails and that blocks."""
    found = set(states)
    return found == {State.PASS} or State.FAIL in found & policy.blocking
