"""The mean that people would give, from their labels of a random sample of the judged outputs themselves."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from sevenlink.stats.gaffke import lower_bound
from sevenlink.stats.interval import Floats, Groups, Interval
from sevenlink.stats.means import clusters
from sevenlink.stats.melding import Mixture, Tally, crossing, shared_spread

OWN_LABELS, LABELS_ALONE = "judge_own_labels@1", "labels_alone@1"


class Sample(NamedTuple):
    """An entry for each output. Within a stratum, every distinct output had the same chance to be drawn."""

    strata: Groups  # such as the judge's verdict
    drawn: NDArray[np.bool_]
    labels: Floats  # from 0 to 1; NaN where a drawn output has none
    groups: Groups  # the cluster or the case
    copies: Groups  # the same code for outputs that are drawn and labelled as one
    cap: int | None = None


class Strata:
    """A sample as tallies by cluster: each stratum's share among it and the later ones, and people's mean in it."""

    def __init__(self, sample: Sample) -> None:
        self._codes, full = clusters(sample.groups, sample.cap)
        self._weights, self._drawn, self._count = 1 / full[self._codes], sample.drawn, len(full)
        _, first, self._copies = np.unique(sample.copies, return_index=True, return_inverse=True)
        self._homes = self._codes[first][self._copies]  # copies in several clusters are one piece of evidence
        names = np.unique(sample.strata)
        self._members = [sample.strata == name for name in names]
        self._unseen = [self._unseen_size(members) for members in self._members]
        self.shares = [
            Tally(self._sum(self._codes, sample.strata == name), self._sum(self._codes, sample.strata >= name))
            for name in names[:-1]
        ]
        self.weights = [float(self._weights[members].sum() / self._weights.sum()) for members in self._members]

    def _sum(self, codes: Groups, values: Floats | NDArray[np.bool_]) -> Floats:
        return np.bincount(codes, self._weights * values, self._count).astype(np.float64)

    def _unseen_size(self, members: NDArray[np.bool_]) -> float:
        """The weight that the sample would give to a cluster, or to a heavy output, which it happens to lack."""
        if self._drawn[members].all():
            return 1.0
        sizes, fraction = self._sum(self._homes, self._drawn), float(self._drawn.mean())
        heaviest = np.sort(np.bincount(self._copies, self._weights * members))[::-1]
        heavy = np.minimum(heaviest, fraction * np.cumsum(heaviest)).max()
        return float(max(fraction, heavy, (sizes**2).sum() / sizes.sum())) if sizes.any() else 1.0

    def means(self, labels: Floats) -> list[Tally]:
        """Over the drawn outputs whose label is not NaN."""
        counted, values = self._drawn & ~np.isnan(labels), np.nan_to_num(labels)
        tallies = []
        for members, unseen in zip(self._members, self._unseen):
            codes = self._codes if self._drawn[members].all() else self._homes
            among = members & counted
            tallies.append(Tally(self._sum(codes, among * values), self._sum(codes, among), unseen))
        return tallies

    def mixture(self, means: list[Tally]) -> Mixture:
        """For two strata or more."""
        last = Mixture(self.shares[-1].low(), self.shares[-1].up(), means[-2].low(), means[-1].low())
        earlier = reversed(list(zip(self.shares[:-1], means)))
        return reduce(
            lambda rest, each: Mixture(each[0].low(), each[0].up(), each[1].low(), rest.as_doubt()), earlier, last
        )

    def level(self, means: list[Tally], alpha: float) -> float:
        """Alpha, made smaller where the strata's means and shares move together from cluster to cluster."""
        filled = sum(members * (mean.rate or 0.0) for members, mean in zip(self._members, means))
        between = Tally(self._sum(self._codes, np.asarray(filled)), self._sum(self._codes, np.ones(len(self._codes))))
        influences = [between.influence(), *(weight * mean.influence() for weight, mean in zip(self.weights, means))]
        return float(ndtr(ndtri(alpha) * shared_spread(influences)))

    def lower(self, labels: Floats, alpha: float) -> float:
        means = self.means(np.nan_to_num(labels))
        if len(means) == 1:
            totals, sizes, unseen = means[0]
            largest = max(unseen, sizes.max())
            return lower_bound(totals[sizes > 0] / largest, sizes[sizes > 0] / largest, alpha)
        return crossing(self.mixture(means).chance_at_most, self.level(means, alpha), 0.0, 1.0)

    def estimate(self, labels: Floats) -> float | None:
        """A stratum with no label plays no part in it."""
        known = [(w, mean.rate) for w, mean in zip(self.weights, self.means(labels)) if mean.rate is not None]
        return min(sum(w * rate for w, rate in known) / sum(w for w, _ in known), 1.0) if known else None


def own_labels(sample: Sample, alpha: float, method: str = OWN_LABELS) -> Interval:
    """It assumes nothing of whatever made the strata: a poor judge only makes it wider."""
    if not len(sample.strata):
        return Interval(None, 0.0, 1.0, method)
    strata, labels = Strata(sample), sample.labels
    return Interval(strata.estimate(labels), strata.lower(labels, alpha), 1 - strata.lower(1 - labels, alpha), method)
