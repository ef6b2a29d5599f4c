"""Tests whether a judge's verdicts on the same outputs have changed over time."""

from functools import reduce

import numpy as np

from sevenlink.stats.interval import Floats

LEVEL = 0.002  # the significance level of each of the three one-sided tests in `has_drifted`
_STEPS = 4  # a verdict is a multiple of a quarter: a pairwise judge's is the mean of two orders


def has_drifted(labels: Floats, earlier: Floats, again: Floats) -> bool:
    """Return whether a judge's verdicts on the same labelled outputs have changed significantly since `earlier`.

    `again` holds the new verdicts, with a column for each time that the judge was asked again. Three exact permutation
    tests, each at the level 0.002, ask whether the earlier verdicts passed more, passed less, or agreed more with
    people's `labels`. One significant test is enough. An output that lacks any verdict is left out.
    """
    verdicts = np.column_stack([earlier, again])
    is_whole = ~np.isnan(verdicts).any(axis=1)
    verdicts, labels = verdicts[is_whole], labels[is_whole]
    agreeing = 1 - abs(verdicts - labels[:, None])
    return any(_permutation_p_value(values) <= LEVEL for values in (verdicts, 1 - verdicts, agreeing))


def _permutation_p_value(values: Floats) -> float:
    """Return the chance that one value taken at random from each row sums to at least the first column's sum."""
    steps = np.rint(values * _STEPS).astype(np.int64)
    chances = (np.bincount(row, minlength=_STEPS + 1) / len(row) for row in steps)
    return float(reduce(np.convolve, chances, np.ones(1))[steps[:, 0].sum() :].sum())
