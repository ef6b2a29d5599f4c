"""Make a temporary copy of an earlier commit that can be run. The user's repository is only read."""

import os
import shutil
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from sevenlink.core.git import (
    GitError,
    files_changed_since,
    git,
    git_listing,
    is_ci,
)
from sevenlink.usercode.processes import Processes
from sevenlink.usercode.project import matching_paths, same_place_in

_EXPORT_S = 900
_SUBMODULE = "160000"  # its mode in a tree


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
        others = git_listing(self.top, "ls-files", "-z", "--others", "--directory")
        names = {name for name in others if Path(name).name.startswith(".env") and not name.endswith("/")}
        for path in (found for pattern in patterns for found in matching_paths(root, pattern)):
            if path.is_relative_to(self.top):
                within = f":(literal){path.relative_to(self.top)}"
                untracked = set(git_listing(self.top, "ls-files", "-z", "--others", "--", within))
                names |= untracked
                self.shared |= untracked
                if untracked and path.is_dir() and git_listing(self.top, "ls-files", "-z", "--", within):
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
        return git_listing(self.top, "ls-tree", "-r", "-z", "--name-only", self.commit)

    @cached_property
    def changed_files(self) -> set[str]:
        """Return the files in the user's checkout that differ from the earlier commit.

        Outside CI, that includes the files that git neither tracks nor ignores. In CI those are no part of the change.
        """
        untracked = [] if is_ci() else git_listing(self.top, "ls-files", "-z", "--others", "--exclude-standard")
        return {*files_changed_since(self.top, self.commit), *untracked}

    def counterpart(self, path: str | Path) -> Path:
        """Convert a path in the user's checkout to the same path in the copy. Any other path is returned unchanged."""
        return same_place_in(self.folder, self.top, path) or Path(path)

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
    for entry in git_listing(top, "ls-tree", "-r", "-z", commit) if (folder / ".gitmodules").exists() else ():
        facts, _, name = entry.partition("\t")
        if facts.startswith(_SUBMODULE) and (top / name / ".git").exists():
            _export(top / name, facts.split()[2], folder / name)
