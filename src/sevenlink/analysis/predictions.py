"""A classification's true and predicted classes, as codes."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.analysis.facts import class_name, class_token
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion

Codes = NDArray[np.int64]


class Classes(NamedTuple):
    """Those that the eligible cases of the whole dataset have. A class's code is its place here."""

    names: list[str]
    tokens: Any  # an Arrow array of what `class_token` gives for each

    @classmethod
    def of(cls, criterion: Criterion, cases: Record) -> "Classes":
        named = class_name(criterion).of(cases)
        names = sorted(named.drop_null().unique().to_pylist(), key=_numbers_first)
        return cls(names, class_token(criterion).of(cases).take(pc.index_in(pa.array(names, pa.string()), named)))

    def codes(self, tokens: Any) -> Codes:
        """-1 for what is no class."""
        return np.asarray(pc.index_in(tokens, self.tokens).fill_null(-1).to_numpy(), np.int64)


def _numbers_first(name: str) -> tuple[bool, int, str]:
    return not name.isdecimal(), len(name) * name.isdecimal(), name


class Predictions(NamedTuple):
    """In the codes of `stats.classes`, with a row per case."""

    names: list[str]
    truth: Codes
    predicted: Codes
    cluster_sizes: Codes  # the eligible cases of each case's cluster
    fewest_classes: int  # that a mean over classes must allow for: all, where some may not have been reached

    def take(self, cases: Any) -> "Predictions":
        return self._replace(
            truth=self.truth[cases], predicted=self.predicted[cases], cluster_sizes=self.cluster_sizes[cases]
        )

    def confusion(self) -> Counter[tuple[int, int]]:
        """The number of outputs for each true and predicted code."""
        eligible = self.take(self.truth >= 0)
        return Counter(
            zip(eligible.truth.repeat(self.predicted.shape[1]).tolist(), eligible.predicted.ravel().tolist())
        )
