"""Find the stored run of a commit, which serves as the baseline where that commit cannot be run as it was."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sevenlink.core.git import committed_at, git
from sevenlink.engine.job import GitBaseline, Job
from sevenlink.runs.last_allowed import Run, finished_runs, is_good
from sevenlink.runs.tracked_files import change_nothing, files_between, suite_at
from sevenlink.store import register
from sevenlink.store.register import Entry
from sevenlink.vocabulary import Status

_CLOCKS_DIFFER_S = 86_400
_SKIPPED_COMMITS = 20  # how many commits are tried in the search for a stored run


def clean_commit_of(job: Job, run_id: str | None) -> str | None:
    """Return the commit of a stored run of the job's suite, or None if the run is gone or had uncommitted edits."""
    entries = (each for each in register.entries(job.store, job.name, kinds=None) if each.id == run_id)
    summary: dict[str, Any] = next((register.read(job.store, each)["summary"] for each in entries), {})
    return None if summary.get("dirty") else summary.get("commit")


def run_of_commit(job: Job, baseline: GitBaseline) -> Entry | None:
    """Return a complete stored run of the baseline's commit or of an equivalent earlier commit, or None.

    A commit that CI skipped has no run. Its nearest ancestor with a run then serves, if the two differ only in
    documentation, tests or workflows.
    """
    top = baseline.top
    commits = git(top, "rev-list", "--first-parent", f"--max-count={_SKIPPED_COMMITS}", baseline.commit).split()
    for commit in commits:
        if not change_nothing(job, top, files_between(top, commit, commits[0])):
            break
        if entry := _run_at(job, top, commit):
            return entry
    return None


def _run_at(job: Job, top: Path, commit: str) -> Entry | None:
    """Return the newest complete run of the job's suite and variant at a commit, preferring one that passed, or None.

    A run does not count if it had uncommitted edits, stopped early, had its content removed, or overrode a config value
    that this job does not. Overriding the version is allowed.
    """
    ours, found = {*job.declared()._overridden, "version"}, None
    for entry, record in _runs_at(job, top, commit):
        summary = record["summary"]
        is_whole = summary["status"] == Status.COMPLETE and not summary.get("stopped_early") and "removed" not in record
        if is_whole and not summary.get("dirty") and ours.issuperset(record.get("checkout", {}).get("overridden", ())):
            if is_good(job.store, entry, record):
                return entry
            found = found or entry
    return found


def _runs_at(job: Job, top: Path, commit: str) -> Iterator[Run]:
    """Yield the finished runs of the job's suite and variant that were made at a commit, newest first."""
    for entry, record in finished_runs(job.store, job.name, job.variant, committed_at(top, commit) - _CLOCKS_DIFFER_S):
        if entry.kind == "run" and record["summary"].get("commit") == commit:
            yield entry, record


def how_to_store_a_run(job: Job, baseline: GitBaseline) -> str:
    """Return the advice for a baseline commit of which no stored run can serve."""
    for _, record in _runs_at(job, baseline.top, baseline.commit):
        if record["summary"].get("dirty"):
            name = record.get("checkout", {}).get("uncommitted") or "a file"
            return (
                f"The stored run of that commit cannot serve, since its checkout had uncommitted changes in {name}. "
                "Run the suite there without those changes, with this store, and have git ignore what a job generates."
            )
    if job.declared().file and not suite_at(job, baseline.top, baseline.commit):
        return "That commit has no suite. Merge this one by itself, and later changes are compared with its run."
    otherwise = "sign this run off to start from it" if baseline.stands_in_for_last_allowed else "name another baseline"
    return f"No run of that commit is stored. Run the suite there, with this store, or {otherwise}."
