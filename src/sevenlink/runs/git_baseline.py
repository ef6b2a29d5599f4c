"""Work out which commit `git:REF` means, and find its stored run or make a temporary copy that runs as it did then.

The repository is only read: there is no worktree to register, and its index stays as it is.
"""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sevenlink.calls.stage import Stage
from sevenlink.core.git import GitError, descends, files_changed_since, git, is_shallow, resolved, shallow_error
from sevenlink.engine.job import GitBaseline, Job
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
from sevenlink.vocabulary import Status

PREFIX = "git:"
_CLOCKS_DIFFER_S = 86_400

_EXPORT_S = 900
_SUBMODULE = "160000"  # its mode in a tree

_TEXT_FILES = (".py", ".env", ".json", ".toml", ".yaml", ".yml")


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


def before_the_change(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit that stands in for last-allowed while there is none, or None if HEAD is the first commit.

    That is the commit that the branch had before this push, if CI or the reflog names it, or else the first parent.
    """
    try:
        top = _top(job)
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
    """Return the commit that a pull, fetch or merge last moved the branch forward from, if this clone recorded it."""
    before = resolved(top, f"{branch}@{{1}}") or resolved(top, f"origin/{branch}@{{1}}")
    return before if before and descends(top, "HEAD^", before) else None


def _before_blocked_runs(job: Job, line: Line, commit: str) -> str:
    """Return `commit` or, if the latest runs on the line were blocked, the earlier commit that they fell short of.

    Otherwise the next push would pass against the loss.
    """
    for entry, record in finished_runs(job.store, job.name, job.variant):
        if not record["summary"]["decisions"] or not line.holds(record["summary"]):
            continue
        summary = Summary.model_validate(record["summary"])
        if is_bad(summary) and not is_good(job.store, entry, record):
            earlier = _commit_of(job, summary.baseline) or resolved(line.folder, f"{summary.commit}^")
            commit = earlier if earlier and descends(line.folder, commit, earlier) else commit
        elif summary.baseline and summary.commit != line.commit:
            break
    return commit


def _commit_of(job: Job, run_id: str | None) -> str | None:
    entries = (each for each in register.entries(job.store, job.name, kinds=None) if each.id == run_id)
    return next((register.read(job.store, each)["summary"].get("commit") for each in entries), None)


def with_other_suite(job: Job, reference: str) -> GitBaseline | None:
    """Return the commit of the job's stored baseline if the suite, its cases or its evaluators changed since then."""
    commit = job.stored_baseline and job.stored_baseline.summary.commit
    if not commit or job.options.origin.get("trigger"):
        return None
    top = _top(job)
    changed = {top / name for name in files_changed_since(top, commit)}
    named = [*job.named_files, *files_of(job.scorers.values())]
    is_edited = any(
        path.is_relative_to(each) or path.match(str(each))
        for each in {(job.declared().root / name).resolve() for name in named}
        for path in changed
    )
    return GitBaseline(reference, top, commit) if is_edited else None


def files_of(stages: Iterable[Stage], opened: Iterable[Mapping[str, str]] = ()) -> list[str]:
    """Return the files in the fingerprints of these stages and in what they `opened`, from the suite's folder."""
    parts = [part for each in (*(stage.parts for stage in stages), *opened) for part in each]
    return [part.partition("file ")[2] for part in parts if part.startswith(("file ", "declared file "))]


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


class CannotRun(Exception):
    """The old system cannot be run as it was. `why` quotes no case, and `detail` may."""

    def __init__(self, why: str, detail: str = "") -> None:
        super().__init__(why, detail)
        self.why, self.detail = why, detail


class OldCheckout:
    """The tracked files of `commit`, in the temporary folder `folder`. `top` is the user's own checkout."""

    def __init__(self, top: Path, commit: str) -> None:
        self.top, self.commit = top, commit
        self.shared_beside_tracked: dict[Path, set[str]] = {}  # by listed folder with tracked files, what was copied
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
        """Copy in the untracked `.env*` files, and the untracked files that match `patterns` from the folder `root`."""
        others = _names(self.top, "ls-files", "-z", "--others", "--directory")
        names = {name for name in others if Path(name).name.startswith(".env") and not name.endswith("/")}
        for path in (found for pattern in patterns for found in _matching(root, pattern)):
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
        """Return all that the copy holds now."""
        return set(self.folder.rglob("*"))

    @cached_property
    def files(self) -> list[str]:
        return _names(self.top, "ls-tree", "-r", "-z", "--name-only", self.commit)

    @cached_property
    def changed_files(self) -> set[str]:
        """Return the files that differ in the user's checkout, new ones included, by their paths from its top."""
        edited = files_changed_since(self.top, self.commit)
        return {*edited, *_names(self.top, "ls-files", "-z", "--others", "--exclude-standard")}

    def counterpart(self, path: str | Path) -> Path:
        """Return the place in the copy of a path in the user's checkout. Any other path is returned as it is."""
        real = Path(os.path.realpath(path))
        return self.folder / real.relative_to(self.top) if real.is_relative_to(self.top) else Path(path)

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables, with each path in the user's checkout replaced by the copy's, if the copy has it."""

        def moved(part: str) -> str:
            if not os.path.isabs(part) or self.counterpart(part) == Path(part):
                return part
            return str(self.counterpart(part)) if self.counterpart(part).exists() else part

        kept = {name: value for name, value in variables.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
        return {name: os.pathsep.join(map(moved, value.split(os.pathsep))) for name, value in kept.items()}


def _names(top: Path, *arguments: str) -> list[str]:
    return [name for name in git(top, *arguments, timeout_s=_EXPORT_S).split("\0") if name]


def _matching(root: Path, pattern: str) -> list[Path]:
    from glob import glob

    names = (
        [pattern] if (root / pattern).exists() else glob(pattern, root_dir=root, recursive=True, include_hidden=True)
    )
    return [Path(os.path.normpath(root / name)) for name in names]


def _export(top: Path, commit: str, folder: Path) -> None:
    """Write a commit's files, and those of its submodules, as a repository that borrows the objects of `top`.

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
    """Where the copy is, and how the user's checkout differs from it."""

    top: Path  # the user's checkout
    folder: Path  # the copy of it
    changed_files: set[str]
    own_modules: set[str]  # the repository's packages of which today's version is installed
    built_folders: frozenset[Path] = frozenset()  # those of the copy that `system.build` wrote in
    reports: frozenset[str] = frozenset()  # the paths that today's run writes its results to

    def check(self, root: Path, used: Mapping[str, list[str]]) -> None:
        """Raise CannotRun unless the old code had its own files and packages. `used` is from its footprint."""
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
        """Raise CannotRun if a variable, or a file that the old code used, could lead a process to today's checkout.

        What a child process reads cannot be seen. `touched` is from the footprint. With `has_own_path`, Python's import
        path leads to the copy, so a variable may name a virtual environment.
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
        """Refuse a system that looked in vain for an ignored file, since it may have done worse without it."""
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
        """Refuse a system that listed a folder of which the copy lacks an ignored part.

        Python lists the folders that it imports from. There only files count and, since a program's imports look like
        its other listings, for a program only those of a type that it read there.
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
        """Refuse a system if the copy lacks an ignored file of its `depends_on`, which it may read unseen."""
        for pattern in patterns if root.is_relative_to(self.folder) else ():
            for found in _matching(self.top / root.relative_to(self.folder), pattern):
                self._check_has([found, *found.rglob("*")])

    def _check_has(self, paths: Iterable[Path]) -> None:
        """Refuse if the copy lacks one of these paths of the user's checkout, apart from hidden files and leftovers.

        A folder that the build wrote in is taken to be whole, since what a build makes may have other names today.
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
