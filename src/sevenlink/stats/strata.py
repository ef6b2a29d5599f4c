"""Bounds the mean label that people would give all outputs, from their labels of a stratified sample."""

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
    """A stratified sample of outputs for people to label, as arrays with an entry for every output.

    Within a stratum, every distinct output had the same chance to be drawn.
    """

    strata: Groups  # such as the judge's verdict
    drawn: NDArray[np.bool_]
    labels: Floats  # from 0 to 1; NaN where a drawn output has none
    groups: Groups  # the cluster or the case
    copies: Groups  # the same code for outputs that are drawn and labelled as one
    cap: int | None = None


class Strata:
    """Estimates and bounds the mean of people's labels from a stratified sample.

    A stratum is a set of outputs, such as those that the judge passed. Two rates are tallied by cluster for each
    stratum: its mean label, and its share of the outputs. The share ignores earlier strata. With strata A, B and C, the
    shares are A / (A + B + C) and B / (B + C), and C needs none.
    """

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
        """Return the size of the imaginary worst-case cluster that is added when a stratum's mean label is bounded.

        `members` marks the stratum's outputs. The size is 1, a whole cluster, if all of them were sampled or no output
        was. Otherwise it is the largest of the sampled fraction, the typical sampled weight of a cluster, and an
        allowance for identical outputs that occur in many cases.
        """
        if self._drawn[members].all():
            return 1.0
        sizes, fraction = self._sum(self._homes, self._drawn), float(self._drawn.mean())
        heaviest = np.sort(np.bincount(self._copies, self._weights * members))[::-1]
        heavy = np.minimum(heaviest, fraction * np.cumsum(heaviest)).max()
        return float(max(fraction, heavy, (sizes**2).sum() / sizes.sum())) if sizes.any() else 1.0

    def means(self, labels: Floats) -> list[Tally]:
        """Return a `Tally` for each stratum, whose rate is the mean of the labels in that stratum's sample.

        `labels` has an entry for every output. Those that were not sampled or are NaN are left out.
        """
        counted, values = self._drawn & ~np.isnan(labels), np.nan_to_num(labels)
        tallies = []
        for members, unseen in zip(self._members, self._unseen):
            codes = self._codes if self._drawn[members].all() else self._homes
            among = members & counted
            tallies.append(Tally(self._sum(codes, among * values), self._sum(codes, among), unseen))
        return tallies

    def mixture(self, means: list[Tally]) -> Mixture:
        """Return the confidence distribution for the lower bound of the overall mean label, over two or more strata.

        It combines each stratum's mean label, given in `means`, with the stratum's uncertain share of the outputs.
        """
        last = Mixture(self.shares[-1].low(), self.shares[-1].up(), means[-2].low(), means[-1].low())
        earlier = reversed(list(zip(self.shares[:-1], means)))
        return reduce(
            lambda rest, each: Mixture(each[0].low(), each[0].up(), each[1].low(), rest.as_one_rate()), earlier, last
        )

    def level(self, means: list[Tally], alpha: float) -> float:
        """Return the alpha to use for the bound, lowered if shared clusters make the strata's estimates correlated.

        `means` holds each stratum's tally of labels, from the method `means`.
        """
        filled = sum(members * (mean.rate or 0.0) for members, mean in zip(self._members, means))
        between = Tally(self._sum(self._codes, np.asarray(filled)), self._sum(self._codes, np.ones(len(self._codes))))
        influences = [between.influence(), *(weight * mean.influence() for weight, mean in zip(self.weights, means))]
        return float(ndtr(ndtri(alpha) * shared_spread(influences)))

    def lower(self, labels: Floats, alpha: float) -> float:
        """Return the lower confidence bound on the mean label of all outputs, sampled or not.

        A sampled output without a label counts as 0.
        """
        means = self.means(np.nan_to_num(labels))
        if len(means) == 1:
            totals, sizes, unseen = means[0]
            largest = max(unseen, sizes.max())
            return lower_bound(totals[sizes > 0] / largest, sizes[sizes > 0] / largest, alpha)
        return crossing(self.mixture(means).chance_at_most, self.level(means, alpha), 0.0, 1.0)

    def estimate(self, labels: Floats) -> float | None:
        """Return the mean of the strata's mean labels, weighted by their sizes, or None if no output has a label.

        A stratum with no label is left out.
        """
        known = [(w, mean.rate) for w, mean in zip(self.weights, self.means(labels)) if mean.rate is not None]
        return min(sum(w * rate for w, rate in known) / sum(w for w, _ in known), 1.0) if known else None


def own_labels(sample: Sample, alpha: float, method: str = OWN_LABELS) -> Interval:
    """Return the interval of the mean label that people would give all outputs, from their labels of a sample.

    The judge's verdicts serve only to divide the outputs into strata. So a poor judge widens the interval, but cannot
    make it invalid.

    A pass/fail judge gives two strata: the outputs that it passed, and all others, including those without a verdict. A
    pairwise judge gives its wins, ties and losses, and the pairs of identical outputs. The lower bound is the
    alpha-quantile of the `Mixture` of the strata's mean labels.

    A sampled output without a label counts as a failure for the lower bound, and as a pass for the upper. So does a
    case without an output. `method` is the name to put in the result, and changes no figure.
    """
    if not len(sample.strata):
        return Interval(None, 0.0, 1.0, method)
    strata, labels = Strata(sample), sample.labels
    return Interval(strata.estimate(labels), strata.lower(labels, alpha), 1 - strata.lower(1 - labels, alpha), method)
