"""`every_replicate`: the share of cases that pass in all their replicates."""

from typing import ClassVar

import numpy as np

from sevenlink.analysis.metrics.mean import Mean
from sevenlink.analysis.scores import Series


class EveryReplicate(Mean):
    allows_for_judge: ClassVar[bool] = False

    def series(self, source: Series) -> Series:
        """One observed failure settles a case, whatever else is missing."""
        settled = np.where((source.passed == 0).any(axis=1), 0.0, source.passed.min(axis=1))[:, None]
        return source._replace(values=settled, passed=settled, bounds=(0, 1), binary=True)
