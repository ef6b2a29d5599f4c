"""Find the commit that a baseline such as `git:main` means, and the stored run of a commit."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sevenlink.calls.stage import files_of
from sevenlink.core.git import (
    GitError,
    committed_at,
    descends,
    earlier_name,
    files_changed_since,
    git,
    git_listing,
    is_ci,
    is_shallow,
    resolved,
    shallow_error,
    top_folder,
)
from sevenlink.core.values import digest
from sevenlink.engine.job import GitBaseline, Job
from sevenlink.engine.reuse import is_within
from sevenlink.errors import ConfigError
from sevenlink.runs.baseline_scores import has_masks, needs_scoring_again, with_cases_put_back
from sevenlink.runs.last_allowed import Line, RunRecord, finished_runs, is_bad, is_good
from sevenlink.store import register
from sevenlink.store.register import Entry
from sevenlink.summary import Summary
from sevenlink.usercode.footprint import state_of
from sevenlink.usercode.project import matching_paths
from sevenlink.vocabulary import GIT_PREFIX, Status

NO_BEHAVIOUR = re.compile(r"(^|/)(__pycache__|docs|tests?|\.github)/|(^|/)(README|CHANGELOG|LICENSE)[^/]*$")
JOB_FILE = re.compile(
    r"(^|/)(\.env|\.gitlab-ci|Makefile|Dockerfile|Jenkinsfile)|\.(env|sh)$"
    r"|(\.github/|\.circleci/|compose|pipelines).*\.ya?ml$"
)
"""Matches the files that set variables and start services, such as a CI workflow."""
_CLOCKS_DIFFER_S = 86_400
_SKIPPED_COMMITS = 20  # how many commits are tried in the search for a stored run


def merge_base(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit at which HEAD branched off from REF in `git:REF` (the merge base), to be run as the baseline.

    The result is None if there is no change of code to test. That is so in three cases:
    - A schedule or an event started the run.
    - HEAD is the merge base, and any uncommitted edits touch only documentation, tests and workflows.
    - HEAD is the merge base, and this is a CI job. Any uncommitted edits are then taken to come from CI's own steps.

    Raise ConfigError if the suite is in no git checkout, or if REF or the merge base cannot be found.
    """
    name = reference.removeprefix(GIT_PREFIX)
    if job.options.origin.get("trigger"):
        return None
    try:
        top = top_folder(job.declared().root)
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
    if commit == resolved(top, "HEAD") and (is_ci() or _change_nothing(job, top, files_changed_since(top, commit))):
        return None
    return GitBaseline(reference, top, commit)


def _change_nothing(job: Job, top: Path, names: list[str]) -> bool:
    """Return whether all these files are documentation, tests or workflows, and no part of the suite or its system."""
    own = [*job.named_files, *files_of([*job.stages.values(), *job.scorers.values()])]
    return all(map(NO_BEHAVIOUR.search, names)) and not among(job.declared().root, own, top, names)


def tracked_digests(job: Job) -> dict[str, str]:
    """Return a digest of the repository's `jobs`, such as workflows, and one of the `others` that may build a service.

    Documentation, tests and the files of the suite and its evaluators are left out. The result is empty outside git.
    """
    try:
        top = top_folder(job.declared().root)
        lines = (line.split("\t", 1) for line in git_listing(top, "ls-files", "-z", "--stage"))
        states = {name: state for state, name in lines}
        states |= {name: state_of("file", str(top / name)) for name in files_changed_since(top, "HEAD")}
    except GitError:
        return {}
    named = (*job.named_files, *files_of(job.scorers.values()))
    own = {os.path.relpath(job.declared().root / each, top) for each in named}
    return {
        "jobs": digest([each for each in states.items() if JOB_FILE.search(each[0])]),
        "others": digest([each for each in states.items() if not (each[0] in own or NO_BEHAVIOUR.search(each[0]))]),
    }


def before_the_change(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit to use as the baseline when no run has been allowed yet, or None if there is no such commit.

    That is the commit that the branch had before this push, if CI or the reflog names it, or else HEAD's first parent.
    If the branch's latest runs were blocked, it is the commit before those. Raise ConfigError if the clone lacks it.
    """
    try:
        top = top_folder(job.declared().root)
    except GitError:
        return None
    head = resolved(top, "HEAD")
    pushed_onto = _before_the_push(head) if head else None
    commit = resolved(top, pushed_onto or _before_the_move(top, reference.removeprefix(GIT_PREFIX)) or "HEAD^")
    if head and commit:
        commit = _before_blocked_runs(job, Line(top, head), commit)
        return GitBaseline(reference, top, commit, stands_in_for_last_allowed=True)
    if is_shallow(top):
        raise shallow_error("it has no commit before this change to compare with")
    if pushed_onto:
        advice = f"Run `git fetch origin {pushed_onto}`, or name another baseline."
        raise ConfigError("commit_not_found", f"the clone lacks the commit that this push replaced. {advice}")
    return None


def _before_the_push(head: str) -> str | None:
    """Return the commit that the branch had before `head` was pushed, if GitHub Actions or GitLab CI names one."""
    before, after = os.environ.get("CI_COMMIT_BEFORE_SHA"), os.environ.get("CI_COMMIT_SHA")
    if os.environ.get("GITHUB_EVENT_NAME") == "push":
        with suppress(KeyError, OSError, ValueError):
            event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            before, after = event["before"], event["after"]
    return before if before and before.strip("0") and after == head else None  # a new branch has only zeros


def _before_the_move(top: Path, branch: str) -> str | None:
    """Return the commit that `branch` had before its last update, from git's reflog.

    The result is None if the reflog has none, or if that commit is not an ancestor of HEAD.
    """
    before = resolved(top, f"{branch}@{{1}}") or resolved(top, f"origin/{branch}@{{1}}")
    return before if before and descends(top, "HEAD^", before) else None


def _before_blocked_runs(job: Job, line: Line, commit: str) -> str:
    """Return the commit to use as the baseline: `commit`, or an earlier one if the branch's latest runs were blocked.

    For example, commit B was compared with A and blocked, and now C is pushed. Compared with B, C would pass although
    it still has B's regression. So A is returned. If the commit of B's baseline is unknown, B's parent is returned.

    The same holds if B changed the system and was never compared, because A could not be run or the run broke off.

    Only runs of commits in the git history `line` count, also under the name that the suite had at `commit`.
    A run that tested only uncommitted edits is ignored.
    """
    names = dict.fromkeys([job.name, _name_at(job, line.folder, commit)])
    for entry, record in (run for name in names for run in finished_runs(job.store, name, job.variant)):
        meant = record.get("checkout", {}).get("baseline_commit")
        if not (record["summary"]["decisions"] or meant) or not line.holds(record["summary"] | {"dirty": False}):
            continue
        summary = Summary.model_validate(record["summary"])
        earlier = clean_commit_of(job, summary.baseline) or meant
        if summary.dirty and earlier in (None, summary.commit):
            continue  # it tested only the uncommitted edits
        is_untested = meant and not summary.baseline and _changes_gated_system(job, line.folder, meant, summary.commit)
        if (is_untested or is_bad(summary)) and not is_good(job.store, entry, record):
            earlier = earlier or resolved(line.folder, f"{summary.commit}^")
            commit = earlier if earlier and descends(line.folder, commit, earlier) else commit
        elif summary.baseline and summary.commit != line.commit:
            break
    return commit


def _suite_at(job: Job, top: Path, commit: str) -> str:
    """Return the text of the job's suite file at a commit, or an empty string if that commit has no such file."""
    file = job.declared().file
    with suppress(GitError):
        if file and file.is_relative_to(top):
            return git(top, "cat-file", "blob", f"{commit}:{earlier_name(top, commit, str(file.relative_to(top)))}")
    return ""


def _name_at(job: Job, top: Path, commit: str) -> str:
    return declared_name(_suite_at(job, top, commit)) or job.name


def declared_name(text: str) -> str | None:
    """Return the `name` in the text of a suite file, which is not parsed since it may be of an earlier release."""
    found = re.search(r"""(?m)^name: *["']?(.+?)["']? *(#.*)?$""", text)
    return found[1] if found else None


def _changes_gated_system(job: Job, top: Path, earlier: str, later: str | None) -> bool:
    """Return whether the commit `earlier` has the job's suite file, and `later` changed more than docs and tests."""
    if not (later and _suite_at(job, top, earlier)):
        return False
    return not _change_nothing(job, top, _files_between(top, earlier, later))


def _files_between(top: Path, earlier: str, later: str) -> list[str]:
    return git_listing(top, "diff-tree", "-r", "-z", "--name-only", earlier, later)


def clean_commit_of(job: Job, run_id: str | None) -> str | None:
    """Return the commit of a stored run of the job's suite, or None if the run is gone or had uncommitted edits."""
    entries = (each for each in register.entries(job.store, job.name, kinds=None) if each.id == run_id)
    summary: dict[str, Any] = next((register.read(job.store, each)["summary"] for each in entries), {})
    return None if summary.get("dirty") else summary.get("commit")


def with_other_suite(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit of the job's stored baseline if the suite's files changed since then, and otherwise None.

    The suite's files include its dataset and the code of its evaluators, and may be any for a suite that is
    declared in Python. The result is always None in a run that a schedule or an event started.
    """
    commit = job.stored_baseline and job.stored_baseline.summary.commit
    if not commit or job.options.origin.get("trigger"):
        return None
    top = top_folder(job.declared().root)
    named = [*job.named_files, *files_of(job.scorers.values())]
    changed = files_changed_since(top, commit)
    is_edited = among(job.declared().root, named, top, changed) or (changed and job.declared().file is None)
    return GitBaseline(reference, top, commit) if is_edited else None


def among(root: Path, patterns: Iterable[str], top: Path, names: Iterable[str]) -> set[str]:
    """Return the files in `names` that match one of `patterns`, which are files, folders or globs.

    The patterns are relative to the folder `root`, and the names to `top`. The files need not exist any more.
    """
    places = {place.resolve() for each in patterns for place in (root / each, *matching_paths(root, each))}
    return {name for name in names if any(is_within(str(top / name), str(place)) for place in places)}


def to_run_again(job: Job, reference: str) -> GitBaseline | None:
    """Return the stored baseline's commit, to be run again, if that run lacks outputs that the comparison needs.

    It does if cases were edited or removed since, or if it has fewer rounds than the job may need. A round is one call
    of every case. Neither counts for a `recorded` system. It does too if its outputs are masked, and have to be scored
    again because the suite changed.

    The result is None if no rule compares with the baseline. It is None too in a run that a schedule or an event
    started, since only a stored baseline can show that a model has drifted.
    """
    spec, stored, suite = job.spec, job.stored_baseline, job.declared()
    if not (stored and stored.summary.commit and spec.comparison_rules) or job.options.origin.get("trigger"):
        return None
    again = GitBaseline(reference, top_folder(suite.root), stored.summary.commit, stands_in_for_last_allowed=True)
    if has_masks(stored.records) and (needs_scoring_again(job) or with_other_suite(job, reference)):
        return again
    if suite.system.recorded:
        return None
    rounds, cases = spec.baseline and spec.baseline.rounds, stored.records["cases"]
    if rounds and rounds < spec.policy.max_rounds:
        return again
    is_edited = cases.sha256 != job.all_cases.sha256 and with_cases_put_back(job.all_cases, cases)[1]
    return replace(again, stored=stored) if is_edited else None


def run_of_commit(job: Job, baseline: GitBaseline) -> Entry | None:
    """Return a complete stored run of the baseline's commit or of an equivalent earlier commit, or None.

    A commit that CI skipped has no run. Its nearest ancestor with a run then serves, if the two differ only in
    documentation, tests or workflows.
    """
    top = baseline.top
    commits = git(top, "rev-list", "--first-parent", f"--max-count={_SKIPPED_COMMITS}", baseline.commit).split()
    for commit in commits:
        if not _change_nothing(job, top, _files_between(top, commit, commits[0])):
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


def _runs_at(job: Job, top: Path, commit: str) -> Iterator[tuple[Entry, RunRecord]]:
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
    if job.declared().file and not _suite_at(job, baseline.top, baseline.commit):
        return "That commit has no suite. Merge this one by itself, and later changes are compared with its run."
    otherwise = "sign this run off to start from it" if baseline.stands_in_for_last_allowed else "name another baseline"
    return f"No run of that commit is stored. Run the suite there, with this store, or {otherwise}."
