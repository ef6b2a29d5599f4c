"""Work out which commit `git:REF` means, and find the stored run of a commit."""

from contextlib import suppress
from pathlib import Path

from sevenlink.core.git import GitError, git, is_shallow, resolved, shallow_error
from sevenlink.engine.job import GitBaseline, Job
from sevenlink.errors import ConfigError
from sevenlink.runs.last_allowed import finished_runs, is_good
from sevenlink.store import register
from sevenlink.store.register import Entry
from sevenlink.vocabulary import State, Status

PREFIX = "git:"
_CLOCKS_DIFFER_S = 86_400


def merge_base(job: Job, reference: str) -> GitBaseline | None:
    """Return the merge base of the reference and HEAD, or None where there is no change of code to compare.

    That is so in scheduled and event runs, and where the clean checkout is itself the merge base.
    """
    name = reference.removeprefix(PREFIX)
    if job.options.origin.get("trigger"):
        return None
    try:
        top = _top(job)
    except GitError as error:
        raise ConfigError("not_in_git", f"the baseline {reference} needs a suite in a git checkout: {error}") from None
    other = resolved(top, name) or resolved(top, f"origin/{name}")
    if other is None:
        if is_shallow(top):
            raise shallow_error(f"it has no {name}")
        advice = "Name a branch, tag or commit, as in git:main, and fetch it if need be."
        raise ConfigError("ref_not_found", f"the repository has no {name!r} for the baseline. {advice}")
    try:
        commit = git(top, "merge-base", other, "HEAD")
    except GitError:
        if is_shallow(top):
            raise shallow_error(f"its history does not reach the merge base with {name}") from None
        raise ConfigError("no_merge_base", f"{name} and HEAD have no commit in common") from None
    if commit == resolved(top, "HEAD") and not git(top, "--no-optional-locks", "status", "--porcelain", "-uno"):
        return None
    return GitBaseline(reference, top, commit)


def first_parent(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit before HEAD, or None if there is none.

    Commits whose stored run failed a rule are passed over, or the next commit would pass against the loss.
    """
    with suppress(GitError):
        top = _top(job)
        found = None
        while commit := resolved(top, f"{found.commit if found else 'HEAD'}^"):
            found = GitBaseline(reference, top, commit, stands_in_for_last_allowed=True)
            if not _has_failed(job, found):
                break
        if found:
            return found
        if is_shallow(top):
            raise shallow_error("it has no commit before HEAD to compare with")
    return None


def to_run_for_more_rounds(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit of the job's stored baseline if that run has fewer rounds than the job may need.

    A scheduled or event run keeps the stored one, since only that can show a model that has drifted.
    """
    spec, stored = job.spec, job.stored_baseline
    have = spec.baseline and spec.baseline.rounds
    is_short = have and have < spec.policy.max_rounds and spec.comparison_rules and not job.declared().system.recorded
    if not is_short or stored is None or not stored.summary.commit or job.options.origin.get("trigger"):
        return None
    return GitBaseline(reference, _top(job), stored.summary.commit, stands_in_for_last_allowed=True)


def _top(job: Job) -> Path:
    return Path(git(job.declared().root, "rev-parse", "--show-toplevel")).resolve()


def _has_failed(job: Job, baseline: GitBaseline) -> bool:
    entry = run_of_commit(job, baseline)
    if entry is None:
        return False
    record = register.read(job.store, entry)
    has_fail = any(each["state"] == State.FAIL for each in record["summary"]["decisions"])
    return has_fail and not is_good(job.store, entry, record)


def run_of_commit(job: Job, baseline: GitBaseline) -> Entry | None:
    """Return the newest whole run of a clean checkout of the commit, and a good one if there is one.

    A run counts only if it set no config value from outside that this job does not set.
    """
    commit = baseline.commit
    committed = int(git(baseline.top, "rev-list", "--max-count=1", "--timestamp", commit).split()[0])
    ours, found = {*job.declared()._overridden, "version"}, None
    for entry, record in finished_runs(job.store, job.name, job.variant, since=committed - _CLOCKS_DIFFER_S):
        summary = record["summary"]
        is_whole = summary["status"] == Status.COMPLETE and not summary.get("stopped_early") and "removed" not in record
        is_of_commit = entry.kind == "run" and summary.get("commit") == commit and not summary.get("dirty")
        if is_whole and is_of_commit and ours.issuperset(record.get("checkout", {}).get("overridden", ())):
            if is_good(job.store, entry, record):
                return entry
            found = found or entry
    return found
