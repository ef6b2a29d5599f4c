"""Defines how each kind of metric, such as a mean, a quantile or F1, gets its interval.

To add a kind, write a class here, and list it in `_KINDS` and in `records.metrics.METRIC_KINDS`.
"""

from math import comb
from typing import Any, ClassVar

import numpy as np

from sevenlink import stats
from sevenlink.analysis.scores import Floats, Indexes, Predictions, Series
from sevenlink.records.metrics import ClassMetric, Metric
from sevenlink.stats import classes
from sevenlink.stats.classes import Units, auroc
from sevenlink.stats.means import clusters, per_case
from sevenlink.stats.quantiles import cluster_quantile, difference
from sevenlink.stats.rounds import mean_in_rounds


class MetricKind:
    """The base class for a kind of metric. A kind says which values it summarises and how to bound them."""

    cluster_note: ClassVar[str] = "The estimate is the mean of cluster means."
    sizes_comparisons: ClassVar[bool] = True  # `units_needed` also holds for differences from a baseline

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def series(self, source: Series) -> Series:
        """Convert raw scores to the values that this kind of metric summarises, such as 1 and 0 for a pass rate."""
        return source._replace(bounds=self.metric.range, binary=False) if self.metric.range else source

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        """Return the metric's interval from the scores of eligible cases, or raise `stats.Refusal` if there is none.

        With a baseline, the interval is for the difference.
        """
        raise NotImplementedError

    def fewest_cases(self, alpha: float, *, has_maximum: bool) -> int | None:
        """Return how many cases this kind of metric needs to have a bound at all, or None if it has no such minimum.

        A quantile has such a minimum. For the other kinds, the number of cases needed depends on the rule's limit.
        `has_maximum` is True if the rule needs an upper bound, and False if it needs a lower bound.
        """
        return None

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        """Estimate the sample size needed to meet `limit` with 80% power, or None if no practical size suffices.

        The size is in cases or clusters, and `values` has the observed value of each so far. `bounds` is their possible
        range. `sign` is 1 if the limit is a minimum, and -1 if it is a maximum. `is_rate` says that the values are
        independent passes and failures.
        """
        raise NotImplementedError


def cap(metric: Metric, series: Series) -> int | None:
    """Return the metric's `max_group_size` if the cases have clusters and the metric has `weight: case`, else None.

    Raise `Refusal` if that size is needed and was not declared.
    """
    if metric.weight == "group" or series.groups is None:
        return None
    if metric.max_group_size is None:
        raise stats.Refusal(
            "no_cluster_cap",
            "Weighting by case needs a cap. Declare `max_group_size`, the most cases that a cluster could have.",
        )
    return metric.max_group_size


def groups_in_rounds(metric: Metric, series: Series) -> Indexes | None:
    """Return each case's cluster for use under `scope: suite`, or None without clusters or with `weight: case`.

    The cases are fixed under that scope, so weighting by case needs no cap on the size of a cluster.
    """
    return series.groups if metric.weight == "group" else None


class Mean(MetricKind):
    """The mean of a criterion's scores or of a usage figure. The values must have a known range."""

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        floor, ceiling = series.bounds
        if floor is None or ceiling is None:
            advice = "Declare `range: [lowest, highest]`, or have the evaluator return True or False."
            raise stats.Refusal("no_range", f"A mean has no valid interval without a range. {advice}")
        if series.rounds:
            theirs, groups = baseline.values if baseline else None, groups_in_rounds(self.metric, series)
            return mean_in_rounds(series.values, (floor, ceiling), alpha, baseline=theirs, groups=groups)
        bounds, most = (floor, ceiling), cap(self.metric, series)
        if baseline:
            return stats.paired(series.values, baseline.values, bounds, alpha, groups=series.groups, cap=most)
        return stats.mean(series.values, bounds, alpha, binary=series.binary, groups=series.groups, cap=most)

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        """Estimate the sample size at which the mean meets `limit` with 80% power, or None if none is practical.

        `values` has the observed value of each case or cluster, and `bounds` is their possible range. `sign` is 1 if
        the limit is a minimum, and -1 if it is a maximum. `is_rate` says that the values are independent passes and
        failures.
        """
        if is_rate:
            return stats.cases_needed((sign < 0) + sign * limit, (sign < 0) + sign * float(values.mean()), alpha)
        mirrored = bounds if sign > 0 else (-bounds[1], -bounds[0])
        return stats.units_needed(np.sort(sign * values), mirrored, sign * limit, alpha)


class PassRate(Mean):
    """The share of outputs whose score reaches the criterion's pass mark."""

    def series(self, source: Series) -> Series:
        """Replace scores by 1 for a pass and 0 for a failure.

        Scores that have no pass mark are left without a range, so they get no interval.
        """
        if (np.isnan(source.passed) & ~np.isnan(source.values)).any():
            return source._replace(bounds=(None, None))
        return source._replace(values=source.passed, bounds=(0, 1), binary=True)

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        if not series.binary:
            raise stats.Refusal("no_pass_mark", "Nothing says which scores pass. Declare `pass_at`.")
        return super().interval(series, alpha, baseline)


class EveryReplicate(Mean):
    """The metric pass^k: the chance that a case passes in all of k trials."""

    def chance(self, passes: int, trials: int, k: int) -> float:
        """Return the share of all ways to draw k of a case's trials in which every trial passed.

        The case passed `passes` of its `trials`. The share is an unbiased estimate of the chance in k new trials.
        """
        return comb(passes, k) / comb(trials, k)

    def series(self, source: Series) -> Series:
        """Replace each case's scores by one value: the estimate of its chance to pass all of k trials.

        A case counts as missing if its chance depends on how its missing trials would have ended. If the run has fewer
        than k trials, all cases are missing. In the subclass for pass@k, the chance is that of passing any.
        """
        trials = source.passed.shape[1]
        k = self.metric.k or trials
        if k > trials:  # a baseline can have fewer
            unknown = np.full((len(source.passed), 1), np.nan)
            return source._replace(values=unknown, passed=unknown, bounds=(None, None))
        chances = np.array([self.chance(passes, trials, k) for passes in range(trials + 1)])
        least, most = chances[(source.passed == 1).sum(axis=1)], chances[(source.passed != 0).sum(axis=1)]
        values = np.where(least == most, least, np.nan)[:, None]
        passed = np.where(most < 1, 0.0, np.where(least == 1, 1.0, np.nan))[:, None]
        return source._replace(values=values, passed=passed, bounds=(0, 1), binary=k == trials)

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        if any(side is not None and side.bounds[0] is None for side in (series, baseline)):
            raise stats.Refusal("too_few_trials", f"A run has fewer than {self.metric.k} trials of each case (`k`).")
        return super().interval(series, alpha, baseline)


class AnyReplicate(EveryReplicate):
    """The metric pass@k: the chance that a case passes in at least one of k trials."""

    def chance(self, passes: int, trials: int, k: int) -> float:
        """Estimate the chance that at least one of k new trials passes, for a case that passed `passes` of `trials`.

        This is equation 1 of Chen and others (2021), "Evaluating large language models trained on code".
        """
        return (comb(trials, k) - comb(trials - passes, k)) / comb(trials, k)


class Quantile(MetricKind):
    """A quantile of a criterion's scores or of a usage figure, such as the 95th percentile of latency."""

    cluster_note: ClassVar[str] = "Each cluster has the same weight."
    sizes_comparisons: ClassVar[bool] = False

    @property
    def share(self) -> float:
        assert self.metric.quantile is not None
        return self.metric.quantile

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        values = series.values
        if series.groups is not None or values.shape[1] > 1 or (baseline and baseline.values.shape[1] > 1):
            if series.version > 1:
                return self._over_clusters(series, alpha, baseline)
            advice = "Declare a `mean` metric with a `range`, or use a suite without group_id and replicates."
            raise stats.Refusal(
                "dependent_quantile", f"A quantile has no valid interval over clustered or replicated cases. {advice}"
            )
        if baseline:
            return stats.quantile_difference(values[:, 0], baseline.values[:, 0], self.share, alpha, series.bounds)
        return stats.quantile(values[:, 0], self.share, alpha, series.bounds)

    def _over_clusters(self, series: Series, alpha: float, baseline: Series | None) -> stats.Interval:
        def of(side: Series, level: float) -> stats.Interval:
            weighting: dict[str, Any] = {"groups": series.groups, "cap": cap(self.metric, series)}
            return cluster_quantile(side.values, self.share, level, series.bounds, **weighting)

        if baseline is None:
            return of(series, alpha)
        return difference(of(series, alpha / 2), of(baseline, alpha / 2), "gaffke_quantile_difference@1")

    def fewest_cases(self, alpha: float, *, has_maximum: bool) -> int | None:
        return stats.quantile_cases_needed(self.share if has_maximum else 1 - self.share, alpha)

    def units_needed(
        self, values: Floats, bounds: tuple[float, float], limit: float, sign: int, alpha: float, *, is_rate: bool
    ) -> int | None:
        share = 1 - self.share if sign > 0 else self.share
        return stats.cases_needed(share, float((sign * values >= sign * limit).mean()), alpha)


class OfClasses(Mean):
    """The base class for the metrics of a classification: precision, recall, F1 and their means over classes."""

    cluster_note: ClassVar[str] = "Each cluster has the same weight."

    @property
    def of_class(self) -> str | None:
        assert isinstance(self.metric, ClassMetric)
        return self.metric.of_class

    def read(self, series: Series, baseline: Series | None) -> tuple[Predictions, Units]:
        if baseline and not self.metric.form.compares:
            raise stats.Refusal("no_paired_interval", f"There is no paired interval for {self.metric.id}.")
        assert series.predictions
        if series.groups is None:
            return series.predictions, Units.of_cases(len(series.values))
        most = cap(self.metric, series)
        codes, full = clusters(series.groups, most)
        sizes = full[codes] if most else series.predictions.cluster_sizes.astype(np.float64)
        return series.predictions, Units(codes, sizes, are_clusters=True)

    def code(self, predictions: Predictions) -> int:
        if self.of_class not in predictions.names:
            raise stats.Refusal("no_class", f"{self.metric.id} has a value for each class, and none for the whole.")
        return predictions.names.index(self.of_class)


class Precision(OfClasses):
    """The share of the predictions of one class that are right."""

    counts_own_cases: ClassVar[bool] = False

    def series(self, source: Series) -> Series:
        """Return the scores of only the cases that affect this class's metric.

        Those are the cases predicted as the class, those with a missing prediction, which could have been any class,
        and for F1 also the cases that truly have the class.
        """
        found = source.predictions
        if found is None or self.of_class not in found.names:
            return source
        code = self.code(found)
        bears = ((found.predicted == code) | (found.predicted == classes.MISSING)).any(axis=1)
        return source.take((bears | (found.truth == code) if self.counts_own_cases else bears).nonzero()[0])

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        return classes.precision(found.truth, found.predicted, self.code(found), units, alpha)


class Recall(OfClasses):
    """The share of one class's cases that are predicted rightly."""

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        """Return the interval of a class's recall or, with a baseline, of the change in it.

        The series has only the cases of that class, so a change from the baseline is bounded like a change in a pass
        rate.
        """
        if series.rounds:
            return super().interval(series, alpha, baseline)
        found, units = self.read(series, baseline)
        code = self.code(found)
        if baseline:
            return super().interval(series, alpha, baseline)
        return classes.recall(found.truth, found.predicted, code, units, alpha)


class F1(Precision):
    """The harmonic mean of one class's precision and recall."""

    counts_own_cases: ClassVar[bool] = True

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        return classes.f1(found.truth, found.predicted, self.code(found), units, alpha)


class MacroF1(OfClasses):
    """The mean of F1 over all classes. Its interval is only approximate."""

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        return classes.macro_f1(found.truth, found.predicted, found.fewest_classes, units, alpha)


class MacroRecall(OfClasses):
    """The mean of recall over all classes."""

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        found, units = self.read(series, baseline)
        sides = per_case(series.values, (0, 1))
        if baseline:
            old, old_least, old_most = per_case(baseline.values, (0, 1))
            sides = (sides[0] - old, sides[1] - old_most, sides[2] - old_least)
        return classes.macro_mean(sides, -1 if baseline else 0, found.truth, found.fewest_classes, units, alpha)


class Auroc(MetricKind):
    """The area under the ROC curve: the chance that a true case is given a higher probability than a false one."""

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        if baseline:
            raise stats.Refusal("no_paired_interval", f"There is no paired interval for {self.metric.id}.")
        if series.groups is not None:
            advice = f"Gate on {self.metric.source}, which is the Brier score."
            raise stats.Refusal("dependent_auroc", f"AUROC has no valid interval over clustered cases. {advice}")
        assert series.forecasts
        is_true, said = series.forecasts
        # An output without a probability has the worst score, and so loses all its pairs. If `Scores.supposing` gave
        # it the best score, it wins them all.
        beyond = np.where((series.values == 0) == is_true[:, None], 2.0, -1.0)
        values = np.where(np.isnan(series.values), np.nan, np.where(np.isnan(said), beyond, said))
        return auroc(values[is_true], values[~is_true], alpha)


_KINDS: dict[str, type[MetricKind]] = {
    "mean": Mean,
    "pass_rate": PassRate,
    "every_replicate": EveryReplicate,
    "any_replicate": AnyReplicate,
    "quantile": Quantile,
    "precision": Precision,
    "recall": Recall,
    "f1": F1,
    "macro_f1": MacroF1,
    "macro_recall": MacroRecall,
    "auroc": Auroc,
}


def kind_of(metric: Metric) -> MetricKind:
    return _KINDS[metric.type](metric)
