"""Find the commit that a baseline such as `git:main` means, and make a temporary copy of it that can be run.

The user's repository is only read.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sevenlink.calls.stage import files_of
from sevenlink.core.git import (
    GitError,
    descends,
    files_changed_since,
    git,
    is_shallow,
    resolved,
    shallow_error,
    top_folder,
)
from sevenlink.engine.job import GitBaseline, Job
from sevenlink.engine.reuse import is_within
from sevenlink.errors import ConfigError
from sevenlink.runs.last_allowed import Line, finished_runs, is_bad, is_good
from sevenlink.store import register
from sevenlink.store.register import Entry
from sevenlink.summary import Summary
from sevenlink.usercode.processes import Processes
from sevenlink.usercode.project import matching_paths
from sevenlink.vocabulary import GIT_PREFIX, Status

NO_BEHAVIOUR = re.compile(r"(^|/)(__pycache__|docs|tests?|\.github)/|(^|/)(README|CHANGELOG|LICENSE)[^/]*$")
_CI_VARIABLES = ("CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION")
_CLOCKS_DIFFER_S = 86_400
_SKIPPED_COMMITS = 20  # how many commits are tried in the search for a stored run

_EXPORT_S = 900
_SUBMODULE = "160000"  # its mode in a tree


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
    is_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)
    if commit == resolved(top, "HEAD") and (is_ci or _change_nothing(job, top, files_changed_since(top, commit))):
        return None
    return GitBaseline(reference, top, commit)


def _change_nothing(job: Job, top: Path, names: list[str]) -> bool:
    """Return whether all these files are documentation, tests or workflows, and no part of the suite or its system."""
    own = [*job.named_files, *files_of([*job.stages.values(), *job.scorers.values()])]
    return all(map(NO_BEHAVIOUR.search, names)) and not among(job.declared().root, own, top, names)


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

    Only runs of commits in the git history `line` count. A run that tested only uncommitted edits is ignored.
    """
    for entry, record in finished_runs(job.store, job.name, job.variant):
        if not record["summary"]["decisions"] or not line.holds(record["summary"] | {"dirty": False}):
            continue
        summary = Summary.model_validate(record["summary"])
        if summary.dirty and clean_commit_of(job, summary.baseline) in (None, summary.commit):
            continue  # it tested only the uncommitted edits
        if is_bad(summary) and not is_good(job.store, entry, record):
            earlier = clean_commit_of(job, summary.baseline) or resolved(line.folder, f"{summary.commit}^")
            commit = earlier if earlier and descends(line.folder, commit, earlier) else commit
        elif summary.baseline and summary.commit != line.commit:
            break
    return commit


def clean_commit_of(job: Job, run_id: str | None) -> str | None:
    """Return the commit of a stored run of the job's suite, or None if the run is gone or had uncommitted edits."""
    entries = (each for each in register.entries(job.store, job.name, kinds=None) if each.id == run_id)
    summary: dict[str, Any] = next((register.read(job.store, each)["summary"] for each in entries), {})
    return None if summary.get("dirty") else summary.get("commit")


def with_other_suite(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit of the job's stored baseline if the suite's files changed since then, and otherwise None.

    The suite's files include its dataset and the code of its evaluators. The result is always None in a run that a
    schedule or an event started.
    """
    commit = job.stored_baseline and job.stored_baseline.summary.commit
    if not commit or job.options.origin.get("trigger"):
        return None
    top = top_folder(job.declared().root)
    named = [*job.named_files, *files_of(job.scorers.values())]
    is_edited = among(job.declared().root, named, top, files_changed_since(top, commit))
    return GitBaseline(reference, top, commit) if is_edited else None


def among(root: Path, patterns: Iterable[str], top: Path, names: Iterable[str]) -> set[str]:
    """Return the files in `names` that match one of `patterns`, which are files, folders or globs.

    The patterns are relative to the folder `root`, and the names to `top`. The files need not exist any more.
    """
    places = {place.resolve() for each in patterns for place in (root / each, *matching_paths(root, each))}
    return {name for name in names if any(is_within(str(top / name), str(place)) for place in places)}


def to_run_for_more_rounds(job: Job, reference: str) -> GitBaseline | None:
    """Return the stored baseline's commit, to be run again, if that run has fewer rounds than the job may need.

    A round is one call of every case. The result is None if that run has enough rounds, if no rule compares with the
    baseline, or if the system is `recorded`. It is None too in a run that a schedule or an event started, since only a
    stored baseline can show that a model has drifted.
    """
    spec, stored = job.spec, job.stored_baseline
    have = spec.baseline and spec.baseline.rounds
    is_short = have and have < spec.policy.max_rounds and spec.comparison_rules and not job.declared().system.recorded
    if not is_short or stored is None or not stored.summary.commit or job.options.origin.get("trigger"):
        return None
    return GitBaseline(
        reference, top_folder(job.declared().root), stored.summary.commit, stands_in_for_last_allowed=True
    )


def run_of_commit(job: Job, baseline: GitBaseline) -> Entry | None:
    """Return a complete stored run of the baseline's commit or of an equivalent earlier commit, or None.

    A commit that CI skipped has no run. Its nearest ancestor with a run then serves, if the two differ only in
    documentation, tests or workflows.
    """
    top = baseline.top
    commits = git(top, "rev-list", "--first-parent", f"--max-count={_SKIPPED_COMMITS}", baseline.commit).split()
    for commit in commits:
        if not _change_nothing(job, top, _names(top, "diff-tree", "-r", "-z", "--name-only", commit, commits[0])):
            break
        if entry := _run_at(job, top, commit):
            return entry
    return None


def _run_at(job: Job, top: Path, commit: str) -> Entry | None:
    """Return the newest complete run of the job's suite and variant at a commit, preferring one that passed, or None.

    A run does not count if it had uncommitted edits, stopped early, had its content removed, or overrode a config value
    that this job does not. Overriding the version is allowed.
    """
    committed = int(git(top, "rev-list", "--max-count=1", "--timestamp", commit).split()[0])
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


class CannotRun(Exception):
    """A baseline commit or variant cannot be run faithfully.

    `why` gives the reason without quoting any case, so it can always be printed. `detail` may quote one.
    """

    def __init__(self, why: str, detail: str = "") -> None:
        super().__init__(why, detail)
        self.why, self.detail = why, detail


class OldCheckout:
    """A temporary copy, in `folder`, of the files of an earlier commit. `top` is the user's own checkout."""

    def __init__(self, top: Path, commit: str) -> None:
        self.top, self.commit = top, commit
        self.shared_beside_tracked: dict[Path, set[str]] = {}  # the files copied into partly tracked folders
        self.shared: set[str] = set()  # all the files that were copied because the suite names them
        self.processes = Processes()
        made = self.processes.make_folder("sevenlink-baseline-")
        if made is None:
            self.close()
            raise CannotRun("no temporary folder could be made. Check TMPDIR")
        self.scratch = made
        self.folder = self.scratch / "checkout" / top.name

    def close(self) -> None:
        """End the processes that were started here, and remove the copy."""
        self.processes.close()

    def export(self) -> None:
        try:
            _export(self.top, self.commit, self.folder)
        except (GitError, OSError) as error:
            raise CannotRun("its files could not be taken from git", str(error)) from None

    def share(self, root: Path, patterns: Iterable[str]) -> None:
        """Copy files that git does not track, and that the earlier commit needs, from the user's checkout to the copy.

        Those are all `.env*` files, and the files that match `patterns`, which are relative to `root`.
        """
        others = _names(self.top, "ls-files", "-z", "--others", "--directory")
        names = {name for name in others if Path(name).name.startswith(".env") and not name.endswith("/")}
        for path in (found for pattern in patterns for found in matching_paths(root, pattern)):
            if path.is_relative_to(self.top):
                within = f":(literal){path.relative_to(self.top)}"
                untracked = set(_names(self.top, "ls-files", "-z", "--others", "--", within))
                names |= untracked
                self.shared |= untracked
                if untracked and path.is_dir() and _names(self.top, "ls-files", "-z", "--", within):
                    self.shared_beside_tracked[path] = untracked
        # A link, such as a workspace's in node_modules, must lead to the copy's file and not to today's.
        for name in sorted(names, key=lambda name: ((self.top / name).is_symlink(), name)):
            source, copy = self.top / name, self.folder / name
            if source.exists() and not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if source.is_symlink() and self.counterpart(source) != source and self.counterpart(source).exists():
                    copy.symlink_to(self.counterpart(source))
                else:
                    (shutil.copytree if source.is_dir() else shutil.copy2)(source, copy)

    def paths(self) -> set[Path]:
        """Return the paths of all files and folders that are now in the copy of the earlier commit."""
        return set(self.folder.rglob("*"))

    @cached_property
    def files(self) -> list[str]:
        return _names(self.top, "ls-tree", "-r", "-z", "--name-only", self.commit)

    @cached_property
    def changed_files(self) -> set[str]:
        """Return the files in the user's checkout that differ from the earlier commit, including untracked ones.

        Files that git ignores are left out.
        """
        edited = files_changed_since(self.top, self.commit)
        return {*edited, *_names(self.top, "ls-files", "-z", "--others", "--exclude-standard")}

    def counterpart(self, path: str | Path) -> Path:
        """Convert a path in the user's checkout to the same path in the copy. Any other path is returned unchanged."""
        real = Path(os.path.realpath(path))
        return self.folder / real.relative_to(self.top) if real.is_relative_to(self.top) else Path(path)

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return environment variables for running the copy: paths into the user's checkout now lead into the copy.

        A path that does not exist in the copy is left as it is. `GIT_DIR` and `GIT_INDEX_FILE` are left out, since they
        would lead git to the user's checkout.
        """

        def moved(part: str) -> str:
            if not os.path.isabs(part) or self.counterpart(part) == Path(part):
                return part
            return str(self.counterpart(part)) if self.counterpart(part).exists() else part

        kept = {name: value for name, value in variables.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
        return {name: os.pathsep.join(map(moved, value.split(os.pathsep))) for name, value in kept.items()}


def _names(top: Path, *arguments: str) -> list[str]:
    return [name for name in git(top, *arguments, timeout_s=_EXPORT_S).split("\0") if name]


def _export(top: Path, commit: str, folder: Path) -> None:
    """Write the files of a commit and its submodules to `folder`, as a git repository that shares `top`'s objects.

    `git archive` would leave out the files that are marked export-ignore, and a build may ask git for its version.
    """
    own = folder / ".git"
    for name in ("objects/info", "refs"):
        (own / name).mkdir(parents=True)
    common = top / git(top, "rev-parse", "--git-common-dir")
    (own / "objects/info/alternates").write_text(f"{common / 'objects'}\n")
    (own / "HEAD").write_text(f"{commit}\n")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", own)
    settings = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false")
    index = {"GIT_INDEX_FILE": str(own / "index")}
    git(top, *settings, "read-tree", commit, timeout_s=_EXPORT_S, variables=index)
    git(top, *settings, "checkout-index", "--all", f"--prefix={folder}/", timeout_s=_EXPORT_S, variables=index)
    for entry in _names(top, "ls-tree", "-r", "-z", commit) if (folder / ".gitmodules").exists() else ():
        facts, _, name = entry.partition("\t")
        if facts.startswith(_SUBMODULE) and (top / name / ".git").exists():
            _export(top / name, facts.split()[2], folder / name)
