"""`pass_rate`: the share of outputs whose score reaches the criterion's `pass_at`."""

import numpy as np

from sevenlink import stats
from sevenlink.analysis.metrics.mean import Mean
from sevenlink.analysis.scores import Series


class PassRate(Mean):
    def series(self, source: Series) -> Series:
        """Scores with no mark to reach are left without a range, for which there is no interval."""
        if (np.isnan(source.passed) & ~np.isnan(source.values)).any():
            return source._replace(bounds=(None, None))
        return source._replace(values=source.passed, bounds=(0, 1), binary=True)

    def interval(self, series: Series, alpha: float, baseline: Series | None = None) -> stats.Interval:
        if not series.binary:
            raise stats.Refusal("no_pass_mark", "Nothing says which scores pass. Declare `pass_at`.")
        return super().interval(series, alpha, baseline)
