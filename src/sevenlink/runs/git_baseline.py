"""Find the commit that a baseline such as `git:main` means."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sevenlink.calls.stage import files_of
from sevenlink.core.git import (
    GitError,
    descends,
    files_changed_since,
    git,
    is_ci,
    is_shallow,
    resolved,
    shallow_error,
    top_folder,
)
from sevenlink.engine.job import AllowedRun, GitBaseline, Job
from sevenlink.errors import ConfigError
from sevenlink.runs.baseline_scores import has_masks, needs_scoring_again, with_cases_put_back
from sevenlink.runs.commit_runs import clean_commit_of
from sevenlink.runs.last_allowed import Line, chain_of, finished_runs, is_aside, is_bad, is_good
from sevenlink.runs.tracked_files import among, change_nothing, declared_name, files_between, suite_at
from sevenlink.summary import Summary
from sevenlink.vocabulary import GIT_PREFIX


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
    if commit == resolved(top, "HEAD") and (is_ci() or change_nothing(job, top, files_changed_since(top, commit))):
        return None
    return GitBaseline(reference, top, commit)


def before_the_change(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit to use as the baseline when no run has been allowed yet, or None if there is no such commit.

    That is the commit that the branch had before this push, if CI or the reflog names it, or else HEAD's first parent.
    If the branch's latest runs were blocked, it is the commit before those. If the suite was renamed, it is that of
    the last run that was allowed under the former name. Raise ConfigError if the clone lacks the commit.
    """
    try:
        top = top_folder(job.declared().root)
    except GitError:
        return None
    head = resolved(top, "HEAD")
    pushed_onto = _before_the_push(head) if head else None
    commit = resolved(top, pushed_onto or _before_the_move(top, reference.removeprefix(GIT_PREFIX)) or "HEAD^")
    if head and commit:
        line = Line(top, head)
        commit, allowed = _before_blocked_runs(job, line, commit), None
        name = _name_at(job, top, commit)
        if name != job.name and (run := next(chain_of(job.store, name, job.variant, line), None)):
            commit, allowed = run[1]["summary"]["commit"], AllowedRun(run[1]["summary"])
        return GitBaseline(reference, top, commit, stands_in_for_last_allowed=True, allowed=allowed)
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
        elif summary.baseline and summary.commit != line.commit and not is_aside(job.store, entry, record):
            break
    return commit


def _name_at(job: Job, top: Path, commit: str) -> str:
    return declared_name(suite_at(job, top, commit)) or job.name


def _changes_gated_system(job: Job, top: Path, earlier: str, later: str | None) -> bool:
    """Return whether the commit `earlier` has the job's suite file, and `later` changed more than docs and tests."""
    if not (later and suite_at(job, top, earlier)):
        return False
    return not change_nothing(job, top, files_between(top, earlier, later))


def stored_commit(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit of the job's stored baseline, or None if it has none or a schedule or event started the run."""
    commit = job.stored_baseline and job.stored_baseline.summary.commit
    if not commit or job.options.origin.get("trigger"):
        return None
    return GitBaseline(reference, top_folder(job.declared().root), commit)


def with_other_suite(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit of the job's stored baseline if the suite's files changed since then, and otherwise None.

    The suite's files include its dataset and the code of its evaluators, and may be any for a suite that is
    declared in Python. The result is always None in a run that a schedule or an event started.
    """
    if (earlier := stored_commit(job, reference)) is None:
        return None
    named = [*job.named_files, *files_of(job.scorers.values())]
    changed = files_changed_since(earlier.top, earlier.commit)
    is_edited = among(job.declared().root, named, earlier.top, changed) or (changed and job.declared().file is None)
    return earlier if is_edited else None


def to_run_again(job: Job, reference: str) -> GitBaseline | None:
    """Return the stored baseline's commit, to be run again, if that run lacks outputs that the comparison needs.

    It does if cases were edited or removed since, or if it has fewer rounds than the job may need. A round is one call
    of every case. Neither counts for a `recorded` system. It does too if its outputs are masked, and have to be scored
    again because the suite changed.

    The result is None if no rule compares with the baseline. It is None too in a run that a schedule or an event
    started, since only a stored baseline can show that a model has drifted.
    """
    spec, stored, suite = job.spec, job.stored_baseline, job.declared()
    if not (stored and spec.comparison_rules and (earlier := stored_commit(job, reference))):
        return None
    rounds, cases = spec.baseline and spec.baseline.rounds, stored.records["cases"]
    is_called = not suite.system.recorded
    is_masked = has_masks(stored.records) and (needs_scoring_again(job) or with_other_suite(job, reference))
    is_whole = not (is_masked or (is_called and rounds and rounds < spec.policy.max_rounds))
    is_edited = is_called and cases.sha256 != job.all_cases.sha256 and with_cases_put_back(job.all_cases, cases)[1]
    if is_whole and not is_edited:
        return None
    allowed = AllowedRun(stored.summary.model_dump(), stored, is_whole)
    return replace(earlier, stands_in_for_last_allowed=True, allowed=allowed)
