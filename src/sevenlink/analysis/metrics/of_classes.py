"""What the metrics of a classification share."""

from typing import ClassVar

import numpy as np

from sevenlink import stats
from sevenlink.analysis.metrics.mean import Mean, cap
from sevenlink.analysis.predictions import Predictions
from sevenlink.analysis.scores import Series
from sevenlink.records.metrics import ClassMetric
from sevenlink.stats.classes import Units
from sevenlink.stats.means import clusters


class OfClasses(Mean):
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
        codes, full = clusters(series.groups, most := cap(self.metric, series))
        sizes = full[codes] if most else series.predictions.cluster_sizes.astype(np.float64)
        return series.predictions, Units(codes, sizes, are_clusters=True)

    def code(self, predictions: Predictions) -> int:
        if self.of_class not in predictions.names:
            raise stats.Refusal("no_class", f"{self.metric.id} has a value for each class, and none for the whole.")
        return predictions.names.index(self.of_class)
