"""Work out which commit `git:REF` means, and find its stored run or make a temporary copy that runs as it did then.

The repository is only read: there is no worktree to register, and its index stays as it is.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sevenlink.core.git import GitError, files_changed_since, git, is_shallow, resolved, shallow_error
from sevenlink.engine.job import GitBaseline, Job
from sevenlink.errors import ConfigError
from sevenlink.runs.last_allowed import finished_runs, is_good
from sevenlink.store import register
from sevenlink.store.register import Entry
from sevenlink.usercode import packages
from sevenlink.usercode.files import ABSENT
from sevenlink.usercode.footprint import state_of
from sevenlink.usercode.places import BOOKKEEPING, is_own
from sevenlink.usercode.processes import Processes
from sevenlink.vocabulary import State, Status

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


class CannotRun(Exception):
    """The old system cannot be run as it was. `why` quotes no case, and `detail` may."""

    def __init__(self, why: str, detail: str = "") -> None:
        super().__init__(why, detail)
        self.why, self.detail = why, detail


class OldCheckout:
    """The tracked files of `commit`, in the temporary folder `folder`. `top` is the user's own checkout."""

    def __init__(self, top: Path, commit: str) -> None:
        self.top, self.commit = top, commit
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
                names.update(_names(self.top, "ls-files", "-z", "--others", "--", within))
        # A link, such as a workspace's in node_modules, must lead to the copy's file and not to today's.
        for name in sorted(names, key=lambda name: ((self.top / name).is_symlink(), name)):
            source, copy = self.top / name, self.folder / name
            if source.exists() and not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if source.is_symlink() and self.counterpart(source) != source and self.counterpart(source).exists():
                    copy.symlink_to(self.counterpart(source))
                else:
                    (shutil.copytree if source.is_dir() else shutil.copy2)(source, copy)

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
                    self._check_not_emptied(Path(os.path.normpath(root / subject)))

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

    def _check_not_emptied(self, folder: Path) -> None:
        """Refuse a system that listed a folder which is empty in the copy only because git ignores its files."""
        if folder.is_relative_to(self.folder) and not any(folder.glob("[!.]*")):
            for each in (self.top / folder.relative_to(self.folder)).glob("[!.]*"):
                self._check_not_lacking(folder / each.name)

    def _check_package(self, module: str) -> None:
        if module in self.own_modules:
            raise CannotRun(f"it imports today's installed copy of {module}. Have `system.build` make its own")
        installed = packages.distributions_of(module)
        if why := packages.other_version(installed, self.changed_files, self.folder, self.top):
            raise CannotRun(why)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
