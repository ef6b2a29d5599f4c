"""Reads people's labels of a run's own outputs, which outrank the judge's verdicts on those outputs."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink.records.record import Record

_OVERRULED: dict[float, dict[str, Any]] = {
    1.0: {"status": "observed", "code": None, "reason": "People passed this output."},
    0.0: {"status": "observed", "code": "LABELLED_FAIL", "reason": "People failed this output."},
}
_UNSETTLED: dict[str, Any] = {
    "status": "missing",
    "code": "labels_unsettled",
    "reason": "People disagree on this output.",
}


class Labelled(NamedTuple):
    """One criterion's rows of the `labelled` record, with an entry for each labelled observation."""

    slots: NDArray[np.int64]  # its row in the observe record
    passed: NDArray[np.float64]  # NaN where people disagree
    scores: NDArray[np.float64]  # NaN where they gave no grade
    is_newest: NDArray[np.bool_]  # whether it was labelled for the run that was labelled last
    contents: Any

    @classmethod
    def of(cls, record: Record | None, criterion: str, ids: Any, replicates: int) -> "Labelled | None":
        if record is None:
            return None
        table = record.table().filter((pc.field("criterion") == criterion) & (pc.field("replicate") < replicates))
        if not len(table):
            return None

        def numbers(column: Any) -> NDArray[np.float64]:
            return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))

        slots = numbers(pc.index_in(table["case_id"], ids)) * replicates + numbers(table["replicate"])
        labels, grades, is_newest = (numbers(table[name]) for name in ("label", "score", "is_newest"))
        return cls(slots.astype(np.int64), labels, grades, is_newest == 1, table["content"].combine_chunks())

    def overrulings(self, verdicts: NDArray[np.float64]) -> dict[int, dict[str, Any]]:
        """Return, by slot, the fields that replace the measure record's where people did not say as the judge did."""
        differs = self.passed != verdicts.ravel()[self.slots]
        pairs = zip(self.slots[differs].tolist(), self.passed[differs].tolist())
        return {slot: _OVERRULED.get(passed, _UNSETTLED) for slot, passed in pairs}
