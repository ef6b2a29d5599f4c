"""The two searches for groups of bad cases: which cases they are, which is tested, and how they failed, which is not.

A bad case is one that failed or got worse. Every mask here has a place for each case of the run.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from sevenlink.analysis.patterns.traits import Mask, Traits, evenly
from sevenlink.analysis.scores import Indexes
from sevenlink.stats.association import Fisher

FEWEST, MOST_GROUPS = 3, 5
NEARLY_SAME = 0.8  # the cases that two groups share, out of those that either has

_NEARLY_ALL, _SMALLEST_SHARE = 0.9, 0.05
_MOST_TRAITS, _MOST_COMPARED = 300, 2000
_ENOUGH_TRAITS = 4  # a group that shares this many is as surely one group as any


class Group(NamedTuple):
    """Bad cases with a trait in common. `traits` are all that they share, by kind, the defining one first."""

    cases: Mask
    others: int  # the cases that are not bad, and have the defining trait
    traits: dict[str, list[str]]


def overlap(one: Mask, other: Mask) -> float:
    return int((one & other).sum()) / max(int((one | other).sum()), 1)


def tested_groups(
    candidates: Sequence[Traits], bad: Mask, good: Mask, clusters: Indexes | None, alpha: float
) -> Iterator[Group]:
    """Yield the groups whose trait is commoner among bad cases than chance allows, by Bonferroni's bound."""
    left, fisher = bad | good, Fisher(len(bad))
    kinds = np.repeat(np.arange(len(candidates)), [len(each.names) for each in candidates])
    for _ in range(MOST_GROUPS):
        units, strata = _units(left, bad, clusters)
        having, both = (np.concatenate([each.counts(among) for each in candidates]) for among in (units, units & bad))
        kept = np.flatnonzero(having >= FEWEST)
        best = fisher.strongest(int(units.sum()), int((units & bad).sum()), having[kept], both[kept])
        if best is None:
            return
        kind = kinds[kept[best]]
        traits, code = candidates[kind], int(kept[best] - kinds.searchsorted(kind))
        has = traits.having(code, len(bad))
        tables = (
            np.bincount(strata[units & each], minlength=strata.max() + 1) for each in (units, bad, has, bad & has)
        )
        if fisher.p(zip(*tables)) * len(kept) > alpha:
            return
        yield Group(has & bad & left, int((has & good).sum()), {traits.kind: [traits.names[code].as_py()]})
        left &= ~has


def _units(left: Mask, bad: Mask, clusters: Indexes | None) -> tuple[Mask, Indexes]:
    """Return the one case that stands for each cluster, which is a bad one if it has any, and each case's stratum.

    A large cluster has a bad case more often than a small one, so clusters are compared with those of their size.
    """
    if clusters is None:
        return left, np.zeros(len(left), np.int64)
    cases = np.flatnonzero(left)
    scattered = cases.astype(np.uint32) * np.uint32(2654435769)  # so that no place within a cluster is preferred
    scattered = (scattered ^ (scattered >> 15)) * np.uint32(2246822519)
    cases = cases[np.lexsort((scattered, ~bad[cases]))]
    units = np.zeros(len(left), bool)
    units[cases[np.unique(clusters[cases], return_index=True)[1]]] = True
    sizes = np.bincount(clusters, left)[clusters]
    return units, np.round(3 * np.log2(np.maximum(sizes, 1))).astype(np.int64)


def described_groups(candidates: Sequence[Traits], bad: Mask, good: Mask, *, of_all: bool = False) -> Iterator[Group]:
    """Yield groups of bad cases that share traits which good cases lack. No case is in two groups.

    One word can join unlike failures by accident. So a group ranks higher if several traits select it, and if its word
    comes from the output and not from the evaluator. A trait that nearly all bad cases have would hide smaller groups,
    so such traits are used only with `of_all`, which ignores all others.
    """
    total = int(bad.sum())
    least, most = (_NEARLY_ALL, np.inf) if of_all else (_SMALLEST_SHARE, _NEARLY_ALL)
    fewest = max(FEWEST, least * total)
    telling = sorted(_telling(candidates, bad, good, fewest, most * total), key=lambda each: -each[0])[:_MOST_TRAITS]
    if not telling:
        return
    cases = np.flatnonzero(bad)
    has, others = np.zeros((len(telling), len(cases)), bool), np.zeros(len(telling), np.int64)
    for kind, traits in enumerate(candidates):
        places = np.full(len(traits.names), -1)
        for place, (_, own_kind, code) in enumerate(telling):
            places[code if own_kind == kind else slice(0)] = place
        is_telling = places[traits.codes] >= 0
        rows, found = traits.rows[is_telling], places[traits.codes[is_telling]]
        has[found[bad[rows]], cases.searchsorted(rows[bad[rows]])] = True
        others += np.bincount(found[good[rows]], minlength=len(telling))
    compared, whole = evenly(np.arange(len(cases)), _MOST_COMPARED), has.sum(axis=1)
    is_of_output = np.array([candidates[kind].kind == "output" for _, kind, _ in telling])
    for _ in range(MOST_GROUPS):
        sizes, some = has.sum(axis=1), has[:, compared].astype(np.float32)
        shared = some @ some.T
        alike = (shared >= NEARLY_SAME * (shared.diagonal() + shared.diagonal()[:, None] - shared)).sum(axis=1)
        alike += is_of_output
        is_open = (sizes >= fewest) & (2 * sizes > whole)  # the rest of an earlier group's trait is no new group
        best = int((sizes**3.0 * np.minimum(alike, _ENOUGH_TRAITS) ** 2 * is_open).argmax())
        if not is_open[best]:
            return
        members, named = has[best].copy(), dict[str, list[str]]()
        for place in dict.fromkeys([best, *np.flatnonzero(has[:, members].all(axis=1) & is_open)]):
            _, kind, code = telling[place]
            named.setdefault(candidates[kind].kind, []).append(candidates[kind].names[code].as_py())
        chosen = np.zeros(len(bad), bool)
        chosen[cases[members]] = True
        yield Group(chosen, int(others[best]), named)
        has[:, members] = False


def _telling(
    candidates: Sequence[Traits], bad: Mask, good: Mask, fewest: float, limit: float
) -> Iterator[tuple[int, int, int]]:
    """Yield the count, kind and code of each trait that is common among bad cases and rare among good ones.

    At least `fewest` and under `limit` bad cases must have it. Passing cases often have no reason, so a word from a
    reason must also be rare in their outputs.
    """
    total, rest = int(bad.sum()), int(good.sum())
    in_good = [each.counts(good) for each in candidates]
    for kind, traits in enumerate(candidates):
        counts = traits.counts(bad)
        codes = np.flatnonzero((counts >= fewest) & (counts < limit))
        counts, others = counts[codes], in_good[kind][codes]
        if traits.kind == "reason":
            at = pc.index_in(traits.names.take(codes), candidates[0].names).fill_null(-1).to_numpy()
            others = np.maximum(others, np.append(in_good[0], 0)[at])
        is_rare = (2 * others <= counts) & (2 * others * total <= counts * rest)
        yield from ((count, kind, code) for count, code in zip(counts[is_rare].tolist(), codes[is_rare].tolist()))
