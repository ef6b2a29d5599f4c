"""Find the baseline that the user named, such as a run, a commit or a variant, and add it to a job.

This also makes sure that a blocked change cannot pass by being compared with its own blocked run.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sevenlink.core.display import clip, count
from sevenlink.core.git import top_folder
from sevenlink.core.values import epoch_seconds
from sevenlink.engine.job import AllowedRun, GitBaseline, Given, Job, StoredBaseline, VariantBaseline
from sevenlink.errors import ConfigError, Untrusted
from sevenlink.evidence.baselines import LAST_ALLOWED, usable
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.signoffs import signed_off
from sevenlink.evidence.trust import is_trusted, open_bundle, require_signed_name
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import BaselineReview
from sevenlink.runs import git_baseline, last_allowed
from sevenlink.runs.baseline_scores import compared_with, paired_with_run, score_records, scored_alike
from sevenlink.runs.gateways import check_gateway_is_declared
from sevenlink.runs.last_allowed import Line, Run, is_blocked_by_comparison
from sevenlink.runs.tracked_files import with_tracked_files
from sevenlink.runs.unread_config import check_config_is_read
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.store.register import LATEST, Entry
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant
from sevenlink.summary import Summary
from sevenlink.tasks.measure import MeasureSettings
from sevenlink.usercode.project import Project
from sevenlink.vocabulary import GIT_PREFIX, VARIANT_PREFIX, Action

_LATER_COMPARISONS = 20  # how many comparisons made after a run are read, to see whether one blocked it


def guarded(job: Job, baseline: Bundle, reference: str) -> Job:
    """Return the job with a guard, so that a blocked system cannot pass by being compared with its own blocked run.

    `reference` is the name that the user gave for `baseline`. The job's spec must already have that baseline. The guard
    is added in two cases, unless a person signed the baseline run off:
    - A comparison blocked the baseline run.
    - Any rule blocked the baseline run, and `reference` starts with `latest`. This case does not apply to a job that
      decides again on a stored run.

    A guarded job cannot pass if its outputs equal the baseline run's. In the first case, it also cannot pass if its
    system has the same fingerprint, provided that equal fingerprints prove the systems to be the same.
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
    """Return whether equal fingerprints would prove that the job and the baseline run have the same system.

    That is False for imported results, whose system is unknown, and for recorded outputs that differ between the two.
    """
    if "suite" not in job.documents:
        return False
    if "recorded" not in job.documents["suite"]["system"]:
        return True
    theirs = {case_id: hash(recorded) for case_id, recorded in baseline.record("cases").rows("case_id", "recorded")}
    ours = ((case_id, hash(recorded)) for case_id, recorded in job.records["cases"].rows("case_id", "recorded"))
    return all(theirs.get(case_id, recorded) == recorded for case_id, recorded in ours)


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


def with_baseline(job: Job, reference: str) -> Job:
    """Return the job with the baseline that `reference` names: a stored run, `git:REF` or `variant:NAME`.

    A commit or a variant is only recorded in the job here, and is run later. If `git:REF` finds no change of code to
    test, `last-allowed` is used instead. If no run has been allowed yet either, the commit before the latest change is
    used.

    `last-allowed` also adds an older, second baseline (see `with_anchor`). If `reference` is `last-allowed` and no run
    has been allowed yet, the job is returned unchanged. If that run's content was removed, its commit is run again.

    If no trusted key signed the stored run, a job that runs a suite is marked for a person's review. Any other job
    raises Untrusted.
    """
    if job.suite and reference.startswith(VARIANT_PREFIX):
        return _with_variant(job, job.suite, reference)
    try:
        if job.suite and reference.startswith(GIT_PREFIX):
            return _with_commit(job, reference)
        if reference == LAST_ALLOWED:
            best = next(runs := allowed_runs(job), None)
            return _with_last_allowed(job, best, runs) if best else job
        entry = find_baseline(job.store, reference, job.name, job.options.variant, is_new_run=job.kind == "run")
        assert entry
        return with_stored_run(job, entry, reference)
    except Untrusted as error:
        if job.suite is None:
            raise
        return with_untrusted_baseline(job, error)


def _line(job: Job) -> Line | None:
    commit = job.about.get("commit")
    return Line(job.suite.root if job.suite else Path(), commit) if commit else None


def allowed_runs(job: Job) -> Iterator[Run]:
    """Yield the runs that can be the job's baseline `last-allowed`, the best first."""
    return last_allowed.good_runs(job.store, job.name, job.options.variant, _line(job))


def _with_last_allowed(job: Job, best: Run, others: Iterator[Run]) -> Job:
    entry, record = best
    if job.suite and "removed" in record:
        return _in_place_of_removed(job, record["summary"])
    return with_anchor(with_stored_run(job, entry, LAST_ALLOWED), chain([best], others))


def _in_place_of_removed(job: Job, summary: dict[str, Any]) -> Job:
    """Return the job with the commit of the last allowed run as its baseline, since that run's content was removed.

    An older run cannot serve, because it may be worse. So outside git, the comparisons are marked for review.
    """
    problem = f"The content of the last allowed run, {summary['run_id']}, was removed"
    if not job.about.get("commit"):
        review = BaselineReview(not_run=f"{problem}. Sign this run off to start from it.")
        return job.with_spec(baseline_review=review)
    commit = GitBaseline(
        LAST_ALLOWED,
        top_folder(job.declared().root),
        summary["commit"],
        stands_in_for_last_allowed=True,
        allowed=AllowedRun(summary),
    )
    return _with_live(job, commit).adding(warnings=[f"{problem}, so its commit is run again."])


def with_untrusted_baseline(job: Job, error: Untrusted) -> Job:
    """Return the job with a warning that its baseline is not trusted, and its comparisons marked for review."""
    message = f"The baseline cannot serve a signed run: {error.message}."
    return job.adding(warnings=[message]).with_spec(baseline_review=BaselineReview(not_run=message))


def find_baseline(store: Store, reference: str, suite: str, variant: str | None, *, is_new_run: bool) -> Entry | None:
    """Return the stored run that `reference` names, or None for `last-allowed` if no run has been allowed yet.

    With `is_new_run`, `latest` skips runs that failed their rules, so that a retry is not compared with one, unless
    there is no other. Raise ConfigError for `git:` and `variant:`, which have to be run.
    """
    if reference.startswith((VARIANT_PREFIX, GIT_PREFIX)):
        advice = "Give it to `sevenlink run`, or name a stored run."
        raise ConfigError(
            "bad_parameter", f"the baseline {reference} has to be run, and this command runs nothing. {advice}"
        )
    if reference == LAST_ALLOWED:
        return next((entry for entry, _ in last_allowed.good_runs(store, suite, variant, None)), None)
    require_signed_name(store, reference, suite)
    entry = last_allowed.latest_unless_bad(store, suite, variant) if is_new_run and reference == "latest" else None
    return usable(store, entry or register.find(store, reference, suite, variant))


def _with_commit(job: Job, reference: str) -> Job:
    commit = git_baseline.merge_base(job, reference)
    job = _without_replies_that_failed(with_tracked_files(job))
    if commit is None:
        best = next(runs := last_allowed.chain_of(job.store, job.name, job.options.variant, _line(job)), None)
        compared = _with_last_allowed(job, best, runs) if best else job
        if isinstance(compared.live_baseline, GitBaseline):
            job, commit = compared, replace(compared.live_baseline, reference=reference)
        elif compared.spec.baseline is None:
            commit = git_baseline.before_the_change(job, reference)
        elif commit := git_baseline.to_run_again(compared, reference):
            job = _with_anchor_of(compared, job)
        elif earlier := git_baseline.stored_commit(compared, reference):
            check_gateway_is_declared(job, earlier)
        if commit is None:
            return replace(compared, earlier_suite=git_baseline.with_other_suite(compared, reference))
    check_gateway_is_declared(job, commit)
    warnings = []
    if any(name != "version" for name in job.declared()._overridden):
        warnings.append("Config values that were set from outside do not apply to the baseline, which runs as it was.")
    return _with_live(job, commit).adding(warnings=warnings)


def _without_replies_that_failed(job: Job) -> Job:
    """Return the job, set to ask the model anew if the latest run of its branch did not pass a comparison.

    The model may have had a bad hour. Its replies would keep the branch blocked, and flatter any change beside them. A
    retry of the same commit does reuse them, so that it cannot pass by luck.
    """
    line = _line(job)
    failed = line and last_allowed.latest_failure(job.store, job.name, job.options.variant, line)
    if not (line and failed and failed.models.system and failed.finished_at):
        return job
    is_retry = failed.commit == line.commit and not job.about.get("dirty")
    return job if is_retry else job.with_options(failed_at=min(epoch_seconds(failed.finished_at), job.started))


def _with_variant(job: Job, suite: Suite, reference: str) -> Job:
    name = reference.removeprefix(VARIANT_PREFIX)
    variant = as_variant(suite.model_copy(update={"system": suite._declared_system or suite.system}), name)
    project = Project(suite.root)
    stages = variant.system.stages(project, suite.seed)
    check_config_is_read(variant, project, stages)
    return _with_live(job, VariantBaseline(reference, name, variant.system, stages))


def _with_live(job: Job, baseline: GitBaseline | VariantBaseline) -> Job:
    version = next((stage.server_version for stage in job.stages.values()), None)
    options = replace(job.options, reply_group=job.id, group_version=version)
    return replace(job, live_baseline=baseline, options=options)


def with_stored_run(job: Job, entry: Entry, reference: str) -> Job:
    """Return the job with the stored run `entry` as its baseline. `reference` is the name that the user gave for it.

    Warnings are added if that run is of another suite or variant, or passed cases that have since been deleted. If it
    was blocked, the job is guarded against passing with the same system.
    """
    bundle = open_bundle(job.store, entry)
    summary, records = bundle.summary(), score_records(bundle)
    if summary.suite != job.name and job.kind == "run":
        job = job.adding(warnings=[f"The baseline {entry.id} is a run of another suite, {summary.suite}."])
    if summary.variant and summary.variant != job.variant:
        job = job.adding(warnings=[f"The baseline {entry.id} is a run of the variant {summary.variant}."])
    job = job.adding(warnings=_dropped_case_warnings(job.all_cases, records))
    provenance = job.provenance.copy()
    provenance.pop("baseline_source", None)
    settings = bundle.document("suite") if bundle.has("suite") else None
    stored = StoredBaseline(summary, bundle.spec().criteria, records, settings)
    compared = paired_with_run(replace(job, provenance=provenance, stored_baseline=stored), bundle)
    return guarded(named(compared, reference), bundle, reference)


def with_anchor(job: Job, runs: Iterator[Run]) -> Job:
    """Return the job with the scores of a second, older baseline (the anchor). Its baseline is `last-allowed`.

    `runs` are the allowed runs, the best first. Each is the baseline of the next, and the anchor is the first run in
    that chain. Comparing with it too shows small losses that add up. The job is unchanged if the last allowed run
    had other evaluators, or its content was removed.
    """
    config = MeasureSettings.of(job).key() if job.suite else job.nodes["measure"].config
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
    """Return the job with `records` as its baseline: the scores of a commit or variant that was just run.

    `run_id` is the id of that run. Its scores count as given by the job's own evaluators, and the job keeps its anchor.
    """
    assert job.live_baseline
    compared = compared_with(job, run_id, job.spec.criteria, records, is_from_file=False)
    return _with_anchor_of(job, scored_alike(compared)).adding(about={"baseline_name": job.live_baseline.reference})


def _with_anchor_of(other: Job, job: Job) -> Job:
    return job.adding(given=Given(anchor=other.given.anchor), about={"anchor": other.about.get("anchor")})


def named(job: Job, reference: str) -> Job:
    """Return the job with `reference`, the user's name for its baseline, as its `baseline_name`.

    The job is unchanged if `reference` is the baseline's run id or the start of it, or a form of `latest`.
    """
    is_name = not (LATEST.fullmatch(reference) or (job.about["baseline"] or "").startswith(reference))
    return job.adding(about={"baseline_name": reference}) if is_name else job


def _dropped_case_warnings(cases: Record, baseline: Records) -> list[str]:
    """Return a warning if cases that the baseline passed were deleted, which could hide that they now fail.

    `cases` are today's. A case counts as passed if the baseline has at least one score for it that is not a failure.
    """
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
