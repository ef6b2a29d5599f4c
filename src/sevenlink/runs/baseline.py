"""Gives a job the run, or the scores, that it is compared with."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sevenlink.core.values import as_text, clip, count, loads
from sevenlink.engine.job import Given, Job
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.records.metrics import USAGE_SOURCES
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Baseline, Criterion, Spec
from sevenlink.runs.blocked_baseline import guarded
from sevenlink.runs.corrected import baseline_criteria
from sevenlink.store.baselines import find_baseline
from sevenlink.store.register import LATEST


def with_baseline(job: Job, reference: str) -> Job:
    """The job as it is, if it asks for last-allowed and no run has been allowed yet."""
    if (entry := find_baseline(job.store, reference, job.name, job.options.variant)) is None:
        return job
    bundle = open_bundle(job.store, entry)
    summary = bundle.summary()
    if summary.suite != job.name and job.kind == "run":
        job = job.adding(warnings=[f"The baseline {entry.id} is a run of another suite, {summary.suite}."])
    if summary.variant and summary.variant != job.variant:
        job = job.adding(warnings=[f"The baseline {entry.id} is a run of the variant {summary.variant}."])
    job = job.adding(warnings=_dropped(job.all_cases, score_records(bundle)))
    provenance = job.provenance.copy()
    provenance.pop("baseline_source", None)
    compared = paired_with_run(replace(job, provenance=provenance), bundle)
    return guarded(named(compared, reference), bundle, reference)


def paired_with_run(job: Job, baseline: Bundle) -> Job:
    """Give the job a stored run as its baseline. Every comparison with a stored run pairs through this function."""
    records = score_records(baseline)
    criteria = baseline_criteria(job, baseline.spec().criteria, records)
    is_from_file = "source" in job.provenance or "source" in baseline.statement()["predicate"]
    return compared_with(job, baseline.summary().run_id, criteria, records, is_from_file=is_from_file)


def score_records(bundle: Bundle) -> dict[str, Record]:
    """Return the records from which a run's metrics are computed."""
    return {name: bundle.record(name) for name in ("cases", "observe", "transcript", "measure") if bundle.has(name)}


def named(job: Job, reference: str) -> Job:
    """The job with its baseline's name, if that was asked for by one."""
    is_name = not (LATEST.fullmatch(reference) or (job.about["baseline"] or "").startswith(reference))
    return job.adding(about={"baseline_name": reference}) if is_name else job


def _dropped(cases: Record, baseline: Records) -> list[str]:
    """A warning, if cases that the baseline passed are gone: deleting them would hide that they now fail."""
    import pyarrow.compute as pc

    ours, theirs = (record.table("case_id")["case_id"] for record in (cases, baseline["cases"]))
    if not len(gone := theirs.filter(pc.invert(pc.is_in(theirs, ours)))):
        return []
    scores = baseline["measure"].table("case_id", "status", "passed")
    not_failed = pc.and_(pc.equal(scores["status"], "observed"), pc.fill_null(scores["passed"], True))
    if not (passed := gone.filter(pc.is_in(gone, scores["case_id"].filter(not_failed))).to_pylist()):
        return []
    listed = clip(", ".join(passed[:20]), 60)
    return [f"The dataset no longer has {count(len(passed), 'case')} that the baseline passed: {listed}"]


def compared_with(job: Job, name: str, criteria: tuple[Criterion, ...], records: Records, *, is_from_file: bool) -> Job:
    """`criteria` and `records` are the baseline's. `is_from_file` says that either side's scores came from a file."""
    if is_from_file:
        records = {**records, "cases": Record.write("cases", _filled_in(records["cases"], job.all_cases))}
    spec, record = _baseline_scores(job.spec, criteria, records)
    given = replace(job.given, new_outputs=None)  # those were new beside another baseline
    compared = replace(job, spec=spec, given=given, earlier_outputs=records["observe"])
    compared = compared.adding(given=Given(baseline=record), about={"baseline": name, "baseline_name": None})
    if not any(each.is_pairwise for each in spec.criteria):
        return compared
    from sevenlink.runs.baseline_outputs import with_baseline_outputs

    return with_baseline_outputs(compared, job, records)


def _filled_in(baseline_cases: Record, cases: Record) -> Iterator[tuple[Any, ...]]:
    """Yield the baseline's cases, with the candidate's input and expected value wherever those may be the same."""
    ours = {case_id: content for case_id, *content in cases.rows("case_id", "input", "expected")}
    for case_id, *content in baseline_cases.rows("case_id", "input", "expected"):
        agreed = (a if _may_be_same(a, b) else b for a, b in zip(ours.get(case_id, content), content))
        yield case_id, *agreed, None, None, None


def _may_be_same(ours: str | None, theirs: str | None) -> bool:
    """A file need not repeat a case's input or expected value, and a spreadsheet holds any value as text."""
    if ours == theirs or ours in (None, "null") or theirs in (None, "null"):
        return True
    return as_text(loads(ours or "")) == as_text(loads(theirs or ""))


def _baseline_scores(spec: Spec, criteria: tuple[Criterion, ...], records: Records) -> tuple[Spec, Record]:
    """The spec with this baseline, and the baseline's values for the sources of its metrics."""
    from sevenlink.analysis.compare import baseline_record
    from sevenlink.analysis.scores import Scores

    known = {*USAGE_SOURCES, *(criterion.name for criterion in criteria)}
    sources = {metric.source for metric in spec.all_metrics().values()} & known
    record = baseline_record(Scores(Spec(criteria=criteria), records), sources)
    return spec.model_copy(update={"baseline": Baseline(criteria=criteria)}), record
