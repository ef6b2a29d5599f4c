"""Give a job its baseline: the stored run, or the imported scores, that it is compared with.

The module also pairs outputs for pairwise judges, guards against baselines that were blocked, and keeps a baseline
usable after an evaluator was corrected.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sevenlink.analysis.facts import CONTENT
from sevenlink.calls.stage import Args, CallError, Stage
from sevenlink.core.values import as_text, clip, count, digest, loads
from sevenlink.engine.job import GitBaseline, Given, Job, StoredBaseline, VariantBaseline
from sevenlink.errors import ConfigError, Untrusted
from sevenlink.evaluators import AnyEvaluator, reading
from sevenlink.evaluators.base import Evaluator
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.evidence.signoffs import signed_off
from sevenlink.evidence.trust import is_trusted, require_signed_name
from sevenlink.records.metrics import USAGE_SOURCES
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Baseline, BaselineReview, Criterion, Spec
from sevenlink.runs import git_baseline, last_allowed
from sevenlink.runs.last_allowed import Line
from sevenlink.store import register
from sevenlink.store.baselines import LAST_ALLOWED, usable
from sevenlink.store.objects import Store
from sevenlink.store.register import LATEST, Entry
from sevenlink.suite.cases import _id_from as id_from
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant
from sevenlink.summary import Summary
from sevenlink.tasks.measure import MeasureSettings
from sevenlink.usercode.code import Project
from sevenlink.vocabulary import BASELINE_NOT_RUN, NO_BASELINE, Action, State

VARIANT_PREFIX = "variant:"
_COMPARISONS = ("non_inferiority", "superiority", "equivalence")
_LATER_COMPARISONS = 20  # how many comparisons made after a run are read, to see whether one blocked it


def with_baseline(job: Job, reference: str) -> Job:
    """Return the job with the baseline that `reference` names.

    A commit or a variant is only noted here, and is run beside the candidate. The job is returned unchanged if it asks
    for last-allowed and no run has been allowed yet.
    """
    if job.suite and reference.startswith(VARIANT_PREFIX):
        return _with_variant(job, job.suite, reference)
    if job.suite and reference.startswith(git_baseline.PREFIX):
        return _with_commit(job, reference)
    try:
        variant, is_new_run = job.options.variant, job.kind == "run"
        entry = find_baseline(job.store, reference, job.name, variant, _line(job), is_new_run=is_new_run)
        return job if entry is None else with_anchor(with_stored_run(job, entry, reference), reference)
    except Untrusted as error:
        if job.suite is None:
            raise
        return with_untrusted_baseline(job, error)


def with_untrusted_baseline(job: Job, error: Untrusted) -> Job:
    """Return the job without a baseline, and with its comparisons left to a person."""
    message = f"The baseline cannot serve a signed run: {error.message}."
    return job.adding(warnings=[message]).with_spec(baseline_review=BaselineReview(not_run=message))


def find_baseline(
    store: Store, reference: str, suite: str, variant: str | None, line: Line | None = None, *, is_new_run: bool
) -> Entry | None:
    """Return the stored run that `reference` names, or None for `last-allowed` if no run has been allowed yet.

    For a new run, `latest` passes over the runs that failed, or a retry would be compared with what it retries.
    """
    if reference.startswith((VARIANT_PREFIX, git_baseline.PREFIX)):
        advice = "Give it to `sevenlink run`, or name a stored run."
        raise ConfigError(
            "bad_parameter", f"the baseline {reference} has to be run, and this command runs nothing. {advice}"
        )
    if reference == LAST_ALLOWED:
        return next((entry for entry, _ in last_allowed.good_runs(store, suite, variant, line)), None)
    require_signed_name(store, reference, suite)
    entry = (
        last_allowed.latest_unless_bad(store, suite, variant, _is_bad) if is_new_run and reference == "latest" else None
    )
    return usable(store, entry or register.find(store, reference, suite, variant))


def _is_bad(summary: Summary) -> bool:
    return is_blocked_by_comparison(summary) or any(each.state == State.FAIL for each in summary.decisions)


def _line(job: Job) -> Line | None:
    commit = job.about.get("commit")
    return Line(job.suite.root if job.suite else Path(), commit) if commit else None


def _with_commit(job: Job, reference: str) -> Job:
    commit = git_baseline.merge_base(job, reference)
    if commit is None:
        compared = with_baseline(job, LAST_ALLOWED)
        if compared.spec.baseline is None:
            commit = git_baseline.first_parent(job, reference)
        elif commit := git_baseline.to_run_for_more_rounds(compared, reference):
            job = _with_anchor_of(compared, job)
        if commit is None:
            return compared
    warnings = []
    if any(name != "version" for name in job.declared()._overridden):
        warnings.append("Config values that were set from outside do not apply to the baseline, which runs as it was.")
    return _with_live(job, commit).adding(warnings=warnings)


def _with_variant(job: Job, suite: Suite, reference: str) -> Job:
    name = reference.removeprefix(VARIANT_PREFIX)
    variant = as_variant(suite.model_copy(update={"system": suite._declared_system or suite.system}), name)
    stages = variant.system.stages(Project(suite.root), suite.seed)
    return _with_live(job, VariantBaseline(reference, name, variant.system, stages))


def _with_live(job: Job, baseline: GitBaseline | VariantBaseline) -> Job:
    options = replace(job.options, reply_group=job.id, group_version=job.declared().system.version)
    return replace(job, live_baseline=baseline, options=options)


def with_stored_run(job: Job, entry: Entry, reference: str) -> Job:
    """Return the job with a stored run as its baseline. `reference` is what the user asked for."""
    bundle = open_bundle(job.store, entry)
    summary, records = bundle.summary(), score_records(bundle)
    if summary.suite != job.name and job.kind == "run":
        job = job.adding(warnings=[f"The baseline {entry.id} is a run of another suite, {summary.suite}."])
    if summary.variant and summary.variant != job.variant:
        job = job.adding(warnings=[f"The baseline {entry.id} is a run of the variant {summary.variant}."])
    job = job.adding(warnings=_dropped_case_warnings(job.all_cases, records))
    provenance = job.provenance.copy()
    provenance.pop("baseline_source", None)
    stored = StoredBaseline(summary, bundle.spec().criteria, records)
    compared = paired_with_run(replace(job, provenance=provenance, stored_baseline=stored), bundle)
    return guarded(named(compared, reference), bundle, reference)


def with_anchor(job: Job, reference: str) -> Job:
    """Give a job whose baseline is last-allowed the scores of the run with which that chain of baselines began."""
    if reference != LAST_ALLOWED:
        return job
    config = MeasureSettings.of(job).key() if job.suite else job.nodes["measure"].config
    runs = last_allowed.good_runs(job.store, job.name, job.options.variant, _line(job))
    evaluators = last_allowed.evaluators_of([{"link": "measure", "config": config}])
    holder = last_allowed.anchor_holder(job.store, runs, evaluators)
    if holder is None:
        return job
    bundle = open_bundle(job.store, holder)
    summary = bundle.summary()
    if summary.anchor and not signed_off(job.store, summary, bundle).signoffs:
        return job.adding(given=Given(anchor=bundle.record("anchor")), about={"anchor": summary.anchor})
    is_baseline = holder.id == job.about["baseline"]
    record = (job if is_baseline else paired_with_run(job, bundle)).given.baseline
    return job.adding(given=Given(anchor=record), about={"anchor": holder.id})


def with_own_run(job: Job, run_id: str, records: Records) -> Job:
    """Return the job with the run of a commit or a variant, scored by the job's evaluators, as its baseline."""
    assert job.live_baseline
    compared = compared_with(job, run_id, job.spec.criteria, records, is_from_file=False)
    return _with_anchor_of(job, scored_alike(compared)).adding(about={"baseline_name": job.live_baseline.reference})


def _with_anchor_of(other: Job, job: Job) -> Job:
    return job.adding(given=Given(anchor=other.given.anchor), about={"anchor": other.about.get("anchor")})


def scored_alike(job: Job) -> Job:
    """Note in the job that its own evaluators scored the baseline."""
    return job.with_baseline_spec(is_scored_alike=True)


def needs_scoring_again(job: Job) -> bool:
    """Return whether the stored baseline was scored by other evaluators, or against other values, than today's."""
    stored, baseline = job.stored_baseline, job.spec.baseline
    if stored is None or baseline is None or any(each.is_imported for each in stored.criteria):
        return False
    if not all(each in baseline.criteria for each in job.spec.criteria if not each.is_pairwise):
        return True
    if stored.records["cases"].sha256 == job.all_cases.sha256:
        return False
    today = {row[0]: hash(row) for row in job.all_cases.rows("case_id", "expected", "metadata")}
    rows = stored.records["cases"].rows("case_id", "expected", "metadata")
    return any(today.get(row[0], hash(row)) != hash(row) for row in rows)


def with_new_scores(job: Job, records: Records) -> Job:
    """Return the job with its stored baseline's outputs as today's evaluators scored them.

    If outputs that used to pass now all fail a criterion, they are of another form than it reads. Any candidate would
    beat them, so that criterion counts as not measured.
    """
    from sevenlink.analysis.scores import Scores

    assert job.stored_baseline and job.spec.baseline
    then, now = (
        Scores(Spec(criteria=criteria), each)
        for criteria, each in (
            (job.stored_baseline.criteria, job.stored_baseline.records),
            (job.spec.criteria, records),
        )
    )

    def is_all_worst(scores: Scores, criterion: Criterion) -> bool:
        series = scores.series(criterion.name)
        seen = series.values[series.values == series.values]
        return bool(len(seen) and (seen == series.bounds[criterion.lower_is_better]).all())

    unreadable = {each.name for each in job.spec.criteria if is_all_worst(now, each)}
    unreadable -= {each.name for each in then.spec.criteria if is_all_worst(then, each)}
    _, record = _baseline_scores(job.spec, job.spec.criteria, records, unreadable)
    rescored = replace(job, baseline_records=records).adding(given=Given(baseline=record))
    rescored = scored_alike(rescored.with_baseline_spec(criteria=job.spec.criteria))
    return rescored if job.given.baseline_outputs is None else with_baseline_outputs(rescored, job, records)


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
    """Record the baseline's name in the job, if `reference` is a name rather than a run id or `latest`."""
    is_name = not (LATEST.fullmatch(reference) or (job.about["baseline"] or "").startswith(reference))
    return job.adding(about={"baseline_name": reference}) if is_name else job


def _dropped_case_warnings(cases: Record, baseline: Records) -> list[str]:
    """Return a warning if cases that the baseline passed were deleted, which could hide that they now fail."""
    import pyarrow.compute as pc

    ours, theirs = (record.table("case_id")["case_id"] for record in (cases, baseline["cases"]))
    gone = theirs.filter(pc.invert(pc.is_in(theirs, ours)))
    if not len(gone):
        return []
    scores = baseline["measure"].table("case_id", "status", "passed")
    not_failed = pc.and_(pc.equal(scores["status"], "observed"), pc.fill_null(scores["passed"], True))
    passed = gone.filter(pc.is_in(gone, scores["case_id"].filter(not_failed))).to_pylist()
    if not passed:
        return []
    listed = clip(", ".join(passed[:20]), 60)
    return [f"The dataset no longer has {count(len(passed), 'case')} that the baseline passed: {listed}"]


def compared_with(job: Job, name: str, criteria: tuple[Criterion, ...], records: Records, *, is_from_file: bool) -> Job:
    """Return the job with a baseline that consists of the given criteria and records.

    `is_from_file` says that the scores of either side were imported from a file.
    """
    if is_from_file:
        records = {**records, "cases": Record.write("cases", _filled_in(records["cases"], job.all_cases))}
    spec, record = _baseline_scores(job.spec, criteria, records)
    given = replace(job.given, new_outputs=None, anchor=None)  # those belong to another baseline
    compared = replace(job, spec=spec, given=given, earlier_outputs=records["observe"], baseline_records=records)
    compared = compared.adding(
        given=Given(baseline=record), about={"baseline": name, "baseline_name": None, "anchor": None}
    )
    if not any(each.is_pairwise for each in spec.criteria):
        return compared

    return with_baseline_outputs(compared, job, records)


def _filled_in(baseline_cases: Record, cases: Record) -> Iterator[tuple[Any, ...]]:
    """Yield the baseline's cases, with the candidate's input and expected value wherever those may be the same."""
    ours = {case_id: content for case_id, *content in cases.rows("case_id", "input", "expected")}
    for case_id, *content in baseline_cases.rows("case_id", "input", "expected"):
        agreed = (a if _may_be_same(a, b) else b for a, b in zip(ours.get(case_id, content), content))
        yield case_id, *agreed, None, None, None


def _may_be_same(ours: str | None, theirs: str | None) -> bool:
    """Return whether two JSON values of a case may be the same value.

    A missing value matches anything, since a file need not repeat inputs or expected values. Values are compared as
    text, since that is how a spreadsheet holds them.
    """
    if ours == theirs or ours in (None, "null") or theirs in (None, "null"):
        return True
    return as_text(loads(ours or "")) == as_text(loads(theirs or ""))


def _baseline_scores(
    spec: Spec, criteria: tuple[Criterion, ...], records: Records, left_out: Collection[str] = ()
) -> tuple[Spec, Record]:
    """Return the spec with the baseline added, and a record of the baseline's values that the metrics need."""
    from sevenlink.analysis.compare import baseline_record
    from sevenlink.analysis.scores import Scores

    known = {*USAGE_SOURCES, *(criterion.name for criterion in criteria)}.difference(left_out)
    sources = {metric.source for metric in spec.all_metrics().values()} & known
    record = baseline_record(Scores(Spec(criteria=criteria), records), sources)
    rounds = len(records["observe"]) // len(records["cases"]) if spec.policy.scope == "suite" else None
    baseline = Baseline(criteria=criteria, rounds=rounds, pairing=2, has_ids_from_inputs=_has_ids_from_inputs(records))
    review = spec.baseline_review.model_copy(update={"not_run": None})
    return spec.model_copy(update={"baseline": baseline, "baseline_review": review}), record


def _has_ids_from_inputs(records: Records) -> bool:
    case_id, input_json = next(records["cases"].rows("case_id", "input"))
    return bool(case_id == id_from(input_json, 1))


def with_baseline_outputs(job: Job, earlier: Job, baseline: Records) -> Job:
    """Give the job the baseline's outputs, which a pairwise judge is shown beside the run's own.

    `earlier` is the job before it got this baseline. Stored scores cannot be judged again, so any baseline other than
    the one that they were judged against is marked as not judged.
    """
    if job.suite:
        return job.adding(given=Given(baseline_outputs=_paired(job.cases, job.suite.replicates, baseline)))
    before, now = earlier.spec.baseline, job.spec.baseline
    if now is None or (before and not before.is_not_judged and earlier.about["baseline"] == job.about["baseline"]):
        return job
    unjudged = now.model_copy(update={"is_not_judged": True})
    return replace(job, spec=job.spec.model_copy(update={"baseline": unjudged}))


def _paired(cases: Record, replicates: int, baseline: Records) -> Record:
    """Return a record with the baseline's output for each case and replicate of the run.

    Cases pair by id and content, as in a comparison, and the baseline's replicates are used in rotation.
    """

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


# A change that a comparison blocked must not pass by being compared with itself.


def guarded(job: Job, baseline: Bundle, reference: str) -> Job:
    """Mark in the job the outputs or the system that must not pass, if its baseline was blocked and not signed off.

    The job's spec must already have the baseline.
    """
    summary = baseline.summary()
    is_retry = reference.startswith("latest") and "parent" not in job.about  # and no new decision on a stored run
    is_latest_blocked = is_retry and summary.action == Action.BLOCK
    is_blocked = _was_blocked_by_comparison(job.store, summary)
    if not (is_blocked or is_latest_blocked) or signed_off(job.store, summary, baseline).signoffs:
        return job
    job = replace(
        job,
        blocked_observations=baseline.record("observe").sha256,
        blocked_system=summary.system_fingerprint
        if is_blocked and _fingerprint_identifies_system(job, baseline)
        else None,
    )
    if job.suite:  # the system's fingerprint is known only after the observe link has run
        return job
    if "suite" not in job.documents and baseline.record("measure").sha256 == job.records["measure"].sha256:
        job = replace(job, blocked_observations=job.records["observe"].sha256)
    return replace(job, spec=job.spec_after(job.nodes))


def _fingerprint_identifies_system(job: Job, baseline: Bundle) -> bool:
    """Return whether an equal fingerprint shows that the job has the same system as the baseline.

    The system behind imported or recorded outputs is not visible. Recorded outputs count as the same system only if
    they are identical.
    """
    if "suite" not in job.documents:
        return False
    if "recorded" not in job.documents["suite"]["system"]:
        return True
    theirs = {case_id: hash(recorded) for case_id, recorded in baseline.record("cases").rows("case_id", "recorded")}
    ours = ((case_id, hash(recorded)) for case_id, recorded in job.records["cases"].rows("case_id", "recorded"))
    return all(theirs.get(case_id, recorded) == recorded for case_id, recorded in ours)


def is_blocked_by_comparison(summary: Summary) -> bool:
    """Return whether a rule that compares with a baseline blocked the run.

    A rule that had no baseline does not count, because such a run is how a suite gets its first baseline.
    """
    compared = (
        each
        for each in summary.decisions
        if each.kind in _COMPARISONS and each.reason not in (NO_BASELINE, BASELINE_NOT_RUN)
    )
    return any(map(summary.is_blocked_by, compared))


def _was_blocked_by_comparison(store: Store, summary: Summary) -> bool:
    """Return whether a comparison blocked the run, either in the run itself or afterwards.

    A later `compare` or `gate --baseline` does not count if it was signed off.
    """
    if is_blocked_by_comparison(summary):
        return True
    entries = register.entries(store, summary.suite, kinds=None)
    since = next((entry.stamp for entry in entries if entry.id == summary.run_id), "")
    later = [entry for entry in entries if entry.kind == "compare" and entry.finished and entry.stamp > since]
    for entry in (each for each in later[-_LATER_COMPARISONS:] if is_trusted(store, each)):
        recorded = register.read(store, entry)["summary"]
        if recorded["parent"] == summary.run_id and is_blocked_by_comparison(Summary.model_validate(recorded)):
            bundle = open_bundle(store, entry)
            return not signed_off(store, bundle.summary(), bundle).signoffs
    return False


# Lets a stored run still serve after one of its evaluators was corrected, where the correction changes no score.


def baseline_criteria(job: Job, criteria: tuple[Criterion, ...], records: Records) -> tuple[Criterion, ...]:
    """Return the baseline's criteria, updated to the job's evaluator versions wherever that changes no score."""
    ours = {each.name: each.fingerprint for each in job.spec.criteria}

    def forward(criterion: Criterion) -> Criterion:
        if ours.get(criterion.name, criterion.fingerprint) == criterion.fingerprint:
            return criterion
        found = _scorer(job, criterion.name)
        is_ours = found and found[1].scope == ours[criterion.name]  # a stored run may be of an earlier version too
        return brought_forward(criterion, *found, records) if found and is_ours else criterion

    return tuple(map(forward, criteria))


def _scorer(job: Job, name: str) -> tuple[Evaluator, Stage] | None:
    """Return the evaluator and the scoring stage of the named criterion, or None if they are not available.

    They come from the job's suite or, if the job decides again on a stored run, from the suite in that run's bundle.
    """
    if job.suite and name in job.scorers:
        return next(each for each in job.suite.evaluators if each.criterion == name), job.scorers[name]
    for settings in job.documents.get("suite", {}).get("evaluators", ()):
        if settings.get("criterion") == name:
            with suppress(ValidationError, ConfigError):
                evaluator: Evaluator = TypeAdapter(AnyEvaluator).validate_python(settings)
                return (evaluator, evaluator.stage(Project(Path(os.devnull)))) if evaluator.is_recomputable else None
    return None


def brought_forward(criterion: Criterion, evaluator: Evaluator, stage: Stage, records: Records) -> Criterion:
    """Give a stored criterion today's fingerprint, if only the evaluator's version differs and no score changes."""
    earlier = {digest(stage.parts | {"evaluator version": version}) for version in range(1, evaluator.version)}
    if not evaluator.is_recomputable or criterion.fingerprint not in earlier:
        return criterion
    rows = (row[1:] for row in records["measure"].rows("criterion", "status", "score") if row[0] == criterion.name)
    outcomes = bytearray()
    for job, stored in zip(reading.jobs(evaluator, records, outcomes), rows):
        if stored != (_scored(stage, job) if job else reading.uncalled(evaluator, outcomes[-1])[:2]):
            return criterion
    return criterion.model_copy(update={"fingerprint": stage.scope})


def _scored(stage: Stage, job: Args) -> tuple[str, float | None]:
    try:
        return "observed", stage.call(*job).score
    except (CallError, RecursionError):
        return "missing", None
