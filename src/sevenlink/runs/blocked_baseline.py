"""A change that a comparison blocked must not pass by being compared with itself."""

from dataclasses import replace

from sevenlink.engine.job import Job
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.evidence.signoffs import signed_off
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Summary
from sevenlink.vocabulary import Action

_COMPARISONS = ("non_inferiority", "superiority", "equivalence")
_LATER_COMPARISONS = 20  # how many of those that follow a run are read, to see whether one blocked it


def guarded(job: Job, baseline: Bundle, reference: str) -> Job:
    """The job, knowing which outputs or system must not pass against this baseline. Its spec has the baseline."""
    summary = baseline.summary()
    is_retry = reference.startswith("latest") and "parent" not in job.about  # and no new decision on a stored run
    is_latest_blocked = is_retry and summary.action == Action.BLOCK
    is_blocked = _was_blocked_by_comparison(job.store, summary)
    if not (is_blocked or is_latest_blocked) or signed_off(job.store, summary, baseline).signoffs:
        return job
    job = replace(
        job,
        blocked_observations=baseline.record("observe").sha256,
        blocked_system=summary.system_fingerprint if is_blocked and _fingerprint_tells(job, baseline) else None,
    )
    if job.suite:  # what its system is will be known once that has been observed
        return job
    if "suite" not in job.documents and baseline.record("measure").sha256 == job.records["measure"].sha256:
        job = replace(job, blocked_observations=job.records["observe"].sha256)
    return replace(job, spec=job.spec_after(job.nodes))


def _fingerprint_tells(job: Job, baseline: Bundle) -> bool:
    """Imported and recorded outputs come from a system that is not seen. The same ones stand for the same system."""
    if "suite" not in job.documents:
        return False
    if "recorded" not in job.documents["suite"]["system"]:
        return True
    theirs = {case_id: hash(recorded) for case_id, recorded in baseline.record("cases").rows("case_id", "recorded")}
    ours = ((case_id, hash(recorded)) for case_id, recorded in job.records["cases"].rows("case_id", "recorded"))
    return all(theirs.get(case_id, recorded) == recorded for case_id, recorded in ours)


def _is_blocked_by_comparison(summary: Summary) -> bool:
    """A rule that had no baseline compared nothing: such a run is how a suite gets its first one."""
    compared = (each for each in summary.decisions if each.kind in _COMPARISONS and each.reason != "no_baseline")
    return any(map(summary.is_blocked_by, compared))


def _was_blocked_by_comparison(store: Store, summary: Summary) -> bool:
    """In the run itself, or by `compare` or `gate --baseline` afterwards, unless that was signed off."""
    if _is_blocked_by_comparison(summary):
        return True
    entries = register.entries(store, summary.suite, kinds=None)
    since = next((entry.stamp for entry in entries if entry.id == summary.run_id), "")
    later = [entry for entry in entries if entry.kind == "compare" and entry.finished and entry.stamp > since]
    for entry in later[-_LATER_COMPARISONS:]:
        recorded = register.read(store, entry)["summary"]
        if recorded["parent"] == summary.run_id and _is_blocked_by_comparison(Summary.model_validate(recorded)):
            bundle = open_bundle(store, entry)
            return not signed_off(store, bundle.summary(), bundle).signoffs
    return False
