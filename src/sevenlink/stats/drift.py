"""Tests whether a judge that is asked again gives other verdicts than it did, allowing for a judge that varies."""

from functools import reduce

import numpy as np

from sevenlink.stats.interval import Floats

LEVEL = 0.002  # of each of three one-sided tests
_STEPS = 4  # a verdict is a multiple of a quarter: a pairwise judge's is the mean of two orders


def has_drifted(labels: Floats, earlier: Floats, again: Floats) -> bool:
    """Return whether the earlier verdicts surely differ from the new ones, of which `again` has a column per asking.

    If the judge is unchanged, an output's earlier verdict is as likely to be any one of its verdicts. An exact
    permutation test asks whether the earlier ones passed more, passed less, or agreed more with people. An output that
    lacks a verdict is left out.
    """
    verdicts = np.column_stack([earlier, again])
    is_whole = ~np.isnan(verdicts).any(axis=1)
    verdicts, labels = verdicts[is_whole], labels[is_whole]
    agreeing = 1 - abs(verdicts - labels[:, None])
    return any(_chance_of_so_high(values) <= LEVEL for values in (verdicts, 1 - verdicts, agreeing))


def _chance_of_so_high(values: Floats) -> float:
    """Return the chance that one value taken at random from each row sums to at least the first column's sum."""
    steps = np.rint(values * _STEPS).astype(np.int64)
    chances = (np.bincount(row, minlength=_STEPS + 1) / len(row) for row in steps)
    return float(reduce(np.convolve, chances, np.ones(1))[steps[:, 0].sum() :].sum())
