"""The baseline's outputs, which a pairwise judge is shown beside the run's own."""

from collections.abc import Iterator
from dataclasses import replace

from sevenlink.analysis.facts import CONTENT
from sevenlink.engine.job import Given, Job
from sevenlink.records.record import Record, Records


def with_baseline_outputs(job: Job, earlier: Job, baseline: Records) -> Job:
    """`job` is `earlier` with its new baseline. Stored scores cannot be judged again, so they fit only their own."""
    if job.suite:
        return job.adding(given=Given(baseline_outputs=_paired(job.cases, job.suite.replicates, baseline)))
    before, now = earlier.spec.baseline, job.spec.baseline
    if now is None or (before and not before.is_not_judged and earlier.about["baseline"] == job.about["baseline"]):
        return job
    unjudged = now.model_copy(update={"is_not_judged": True})
    return replace(job, spec=job.spec.model_copy(update={"baseline": unjudged}))


def _paired(cases: Record, replicates: int, baseline: Records) -> Record:
    """A row for each observation. Cases pair as in a comparison, and the baseline's replicates are taken in turn."""

    def keys(record: Record) -> Iterator[tuple[str, str]]:
        return zip((case_id for (case_id,) in record.rows("case_id")), CONTENT.of(record).to_pylist())

    places = {key: place for place, key in enumerate(keys(baseline["cases"]))}
    outputs = baseline["observe"].table("output")["output"]
    each = len(outputs) // len(baseline["cases"])
    rows = (
        (key[0], replicate, outputs[places[key] * each + replicate % each].as_py() if key in places else None)
        for key in keys(cases)
        for replicate in range(replicates)
    )
    return Record.write("baseline_outputs", rows)
