"""Compare two stored runs as `sevenlink compare` does, for the viewer and the history, and decide and store nothing."""

from typing import NamedTuple

from sevenlink.analysis.compare import comparisons
from sevenlink.analysis.scores import Scores
from sevenlink.engine.job import Options
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.runs.baselines import paired_with_run, score_records
from sevenlink.runs.from_run import from_run
from sevenlink.store.objects import Store
from sevenlink.summary import Comparison


class Paired(NamedTuple):
    """The spec and the records that result from comparing two stored runs."""

    spec: Spec
    records: Records  # the candidate's, with a `baseline` and a `compare` record for the other run

    @property
    def comparisons(self) -> list[Comparison]:
        """Return the change in each metric, without the ids of the cases that changed."""
        rows = self.records["compare"].table().drop_columns(["improved", "regressed"]).to_pylist()
        return [Comparison(**row, improved=[], regressed=[]) for row in rows]


def compare_runs(store: Store, candidate: Bundle, baseline: Bundle, *, with_slices: bool = True) -> Paired:
    """Pair two COMPLETE runs by preparing the job that `compare` would run, and estimate the changes."""
    job = paired_with_run(from_run(store, candidate, None, Options(), "compare"), baseline)
    spec = job.spec if with_slices else job.spec.model_copy(update={"slices": ()})
    records = score_records(candidate) | {"baseline": job.records["baseline"]}
    records |= {name: candidate.record(name) for name in ("all_cases", "diagnose") if candidate.has(name)}
    return Paired(spec, records | {"compare": Record.of("compare", comparisons(Scores(spec, records)))})
