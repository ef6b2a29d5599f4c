"""Keep a change that a comparison blocked from passing by being compared with itself."""

from dataclasses import replace

from sevenlink.engine.job import Job
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.evidence.signoffs import signed_off
from sevenlink.evidence.trust import is_trusted
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Summary
from sevenlink.vocabulary import BASELINE_NOT_RUN, NO_BASELINE, Action

_COMPARISONS = ("non_inferiority", "superiority", "equivalence")
_LATER_COMPARISONS = 20  # how many comparisons made after a run are read, to see whether one blocked it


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
