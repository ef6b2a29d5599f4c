"""Find the commit that a baseline such as `git:main` means, and make a temporary copy of it that can be run.

The checks here refuse a copy that may not behave as the commit did. The user's repository is only read.
"""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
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
from sevenlink.usercode import packages
from sevenlink.usercode.files import ABSENT, is_skipped
from sevenlink.usercode.footprint import state_of
from sevenlink.usercode.places import BOOKKEEPING, is_own
from sevenlink.usercode.processes import Processes
from sevenlink.usercode.project import matching_paths
from sevenlink.vocabulary import Status

PREFIX = "git:"
_CLOCKS_DIFFER_S = 86_400

_EXPORT_S = 900
_SUBMODULE = "160000"  # its mode in a tree

_TEXT_FILES = (".py", ".env", ".json", ".toml", ".yaml", ".yml")


def merge_base(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit where HEAD branched off from the `git:REF` reference, to be run as the baseline.

    The result is None if there is no change of code to test: in a run that a schedule or an event started, or if HEAD
    is itself that commit and has no uncommitted edits.
    """
    name = reference.removeprefix(PREFIX)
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
    if commit == resolved(top, "HEAD") and not git(top, "--no-optional-locks", "status", "--porcelain", "-uno"):
        return None
    return GitBaseline(reference, top, commit)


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
    commit = resolved(top, pushed_onto or _before_the_move(top, reference.removeprefix(PREFIX)) or "HEAD^")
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
    """Return `commit` or, if the branch's latest runs were blocked, the earlier commit that they were compared with.

    Otherwise the next push would be compared with the blocked change, and pass although the loss is still there.
    """
    for entry, record in finished_runs(job.store, job.name, job.variant):
        if not record["summary"]["decisions"] or not line.holds(record["summary"]):
            continue
        summary = Summary.model_validate(record["summary"])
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

    A round is one call of every case. Otherwise the result is None. It is None too in a run that a schedule or an event
    started, since only a stored baseline can show that a model has drifted.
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
    """Return the newest complete stored run of the baseline's commit, preferring one that passed, or None.

    A run does not count if it had uncommitted edits, stopped early, or overrode a config value that this job does not.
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

        A path that does not exist in the copy is left as it is.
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


@dataclass(frozen=True)
class Copy:
    """Checks that the copy of an earlier commit ran on its own files and packages, and not on today's."""

    top: Path  # the user's checkout
    folder: Path  # the copy of it
    changed_files: set[str]
    own_modules: set[str]  # the repository's packages of which today's version is installed
    built_folders: frozenset[Path] = frozenset()  # those of the copy that `system.build` wrote in
    reports: frozenset[str] = frozenset()  # the paths that today's run writes its results to

    def check(self, root: Path, used: Mapping[str, list[str]]) -> None:
        """Raise CannotRun if the earlier commit's code used today's files or packages, or missed an ignored file.

        `used` lists the files, folders and packages that the code was seen to use.
        """
        for name, (state, *elsewhere) in used.items():
            kind, _, subject = name.partition(" ")
            if kind == "package":
                self._check_package(subject)
            elif kind in ("file", "folder", "path"):
                for path in {os.path.normpath(root / subject), *elsewhere}:
                    self._check_not_new(kind, Path(os.path.realpath(path)))
                if state == ABSENT and not elsewhere:
                    self._check_not_lacking(Path(os.path.normpath(root / subject)))
                elif state == ABSENT:
                    self._check_not_lacking(Path(elsewhere[0]))
                elif kind == "folder":
                    self._check_listing(Path(os.path.normpath(root / subject)), root, used)

    def check_child_processes(self, touched: Iterable[str], *, has_own_path: bool = False) -> None:
        """Raise CannotRun if a process that the earlier commit's code started could have read today's checkout.

        What a child process reads cannot be seen, so this looks for the checkout's path in the environment variables
        and in the files that the code `touched`. With `has_own_path`, which says that the system has its own Python
        whose imports lead to the copy, a variable may name a virtual environment in the checkout.
        """
        for name, value in os.environ.items():
            paths = (Path(part) for part in value.split(os.pathsep) if os.path.isabs(part) and is_own(part))
            if has_own_path:
                paths = (each for each in paths if not any((at / "pyvenv.cfg").exists() for at in (each, each.parent)))
            if not BOOKKEEPING.fullmatch(name) and any(
                each.is_relative_to(self.top) for each in paths if each.exists()
            ):
                raise CannotRun(
                    f"it starts a process, and {name} leads to today's checkout. List that place in "
                    "`system.shared_files`, or give `system.build` the command that makes it"
                )
        for name in touched:
            if name.endswith(_TEXT_FILES) and f"{self.top}{os.sep}" in _text(self.folder / name):
                raise CannotRun(f"it starts a process, and {name} has the path of today's checkout. Make that relative")

    def _check_not_new(self, kind: str, path: Path) -> None:
        if kind == "path" or not path.is_relative_to(self.top) or not path.exists():
            return
        name = path.relative_to(self.top)
        if state_of(kind, str(path)) != state_of(kind, str(self.folder / name)):
            raise CannotRun(
                f"it read {name} from today's checkout. Have it find its files by relative paths, and list those that "
                "git ignores in `system.shared_files`"
            )

    def _check_not_lacking(self, path: Path) -> None:
        """Raise CannotRun if a path is missing from the copy only because git ignores it, and today's checkout has it.

        The earlier commit's code may have done worse without that file, which would make the comparison unfair.
        """
        if not path.is_relative_to(self.folder.parent.parent) or os.path.lexists(path) or "__pycache__" in path.parts:
            return
        name = os.path.relpath(path, self.folder)
        is_new = any(each == name or each.startswith(f"{name}/") for each in self.changed_files)
        if (self.top / name).exists() and not is_new:
            raise CannotRun(
                f"it looked for {name}, which git does not track. List that in `system.shared_files`, or give "
                "`system.build` the command that makes it"
            )

    def _check_listing(self, folder: Path, root: Path, used: Mapping[str, list[str]]) -> None:
        """Raise CannotRun if the earlier commit's code listed `folder`, and the copy lacks git-ignored entries of it.

        Python also lists each folder that it imports from. So in a folder with Python files that were read, missing
        subfolders are accepted. If the system is a separate program, so are missing files of a type that it did not
        read.
        """
        if not folder.is_relative_to(self.folder):
            return
        today = list((self.top / folder.relative_to(self.folder)).glob("*"))
        read = [Path(os.path.normpath(root / name.removeprefix("file "))) for name in used if name.startswith("file ")]
        if any(each.suffix == ".py" and each.is_relative_to(folder) for each in read):
            is_program = any(name.startswith("program ") for name in used)
            types = {each.suffix for each in read if each.parent == folder}
            today = [each for each in today if each.is_file() and (each.suffix in types or not is_program)]
        self._check_has(today)

    def check_declared(self, root: Path, patterns: Iterable[str]) -> None:
        """Raise CannotRun if a file in the system's `depends_on` is ignored by git, and so missing from the copy."""
        for pattern in patterns if root.is_relative_to(self.folder) else ():
            for found in matching_paths(self.top / root.relative_to(self.folder), pattern):
                self._check_has([found, *found.rglob("*")])

    def _check_has(self, paths: Iterable[Path]) -> None:
        """Raise CannotRun if one of these paths in the user's checkout is ignored by git, and so missing from the copy.

        Hidden files, caches and reports do not count. Nor does anything in a folder that the build command wrote to,
        since the files that a build makes may have other names today.
        """
        for path in sorted(each for each in paths if each.is_relative_to(self.top)):
            name = path.relative_to(self.top)
            is_leftover = any(is_skipped(part) or part.endswith(".egg-info") for part in name.parts)
            if is_leftover or path.name.startswith(".") or str(path) in self.reports:
                continue
            nearest = next(each for each in (self.folder / name).parents if each.exists())
            if nearest not in self.built_folders:
                self._check_not_lacking(self.folder / name)

    def _check_package(self, module: str) -> None:
        if module in self.own_modules:
            raise CannotRun(f"it imports today's installed copy of {module}. Have `system.build` make its own")
        installed = packages.distributions_of(module)
        if why := packages.other_version(installed, self.changed_files, self.folder, self.top):
            raise CannotRun(why)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
