"""Computes confidence intervals that do not rely on large samples. This package knows only numbers.

Throughout, `alpha` is the one-sided error, NaN is a missing value, and `groups` holds a cluster code per case. The
interval of macro F1 is approximate, and the level of those from `melding.py` is measured and not proven. No result
depends on the order of the cases or on random numbers. docs/reference/statistics.md has the methods.
"""

from sevenlink.stats.interval import Interval, Refusal
from sevenlink.stats.judges import Agreement, agreement, judge_adjusted
from sevenlink.stats.means import mean, paired, rate
from sevenlink.stats.planning import best_case, cases_needed, quantile_cases_needed, units_needed
from sevenlink.stats.quantiles import quantile, quantile_difference

__all__ = [
    "Agreement",
    "Interval",
    "Refusal",
    "agreement",
    "best_case",
    "cases_needed",
    "judge_adjusted",
    "mean",
    "paired",
    "quantile",
    "quantile_cases_needed",
    "quantile_difference",
    "rate",
    "units_needed",
]
