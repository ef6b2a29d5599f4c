"""Check that the copy of an earlier commit ran on its own files and packages, and not on today's."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sevenlink.runs.changed_files import text_of
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.usercode import packages
from sevenlink.usercode.files import ABSENT, is_skipped
from sevenlink.usercode.footprint import state_of
from sevenlink.usercode.places import BOOKKEEPING, is_own
from sevenlink.usercode.project import matching_paths

_TEXT_FILES = (".py", ".env", ".json", ".toml", ".yaml", ".yml")


@dataclass(frozen=True)
class Copy:
    """The copy of an earlier commit, with what is needed to tell its files from those of today's checkout."""

    top: Path  # the user's checkout
    folder: Path  # the copy of it
    changed_files: set[str]
    own_modules: set[str]  # the repository's packages of which today's version is installed
    built_folders: frozenset[Path] = frozenset()  # those of the copy that `system.build` wrote in
    reports: frozenset[str] = frozenset()  # the paths that today's run writes its results to

    def check(self, root: Path, used: Mapping[str, list[str]]) -> None:
        """Raise CannotRun if the earlier commit's code used today's files or packages, or lacked a git-ignored file.

        `used` lists the files, folders and packages that the code was seen to use, with paths relative to `root`. The
        code may read a file or folder in today's checkout if the copy has the same content. It may not use an installed
        package that is built from this repository. Nor may it use a package whose installed version may differ from the
        one that the earlier commit requires.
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

        Sevenlink cannot see what a child process reads. So it searches for the path of today's checkout in the
        environment variables and in `touched`, the files that the code used.

        Pass `has_own_path=True` if the system runs in its own Python interpreter, which imports from the copy. A
        variable that points to a virtual environment in today's checkout is then accepted.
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
            if name.endswith(_TEXT_FILES) and f"{self.top}{os.sep}" in text_of(self.folder / name):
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
        """Raise CannotRun if `folder` in the copy lacks git-ignored entries that it has in today's checkout.

        The earlier commit's code listed this folder, so the missing entries may have changed its outputs. But Python
        itself lists each folder that it imports from. So the check is looser if a `.py` file was read in or below the
        folder. Missing subfolders are then accepted. If the system is a separate program, a missing file is accepted
        too, unless the program read a file with the same extension in that folder.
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
        """Raise CannotRun if a file in the system's `depends_on` is ignored by git, and so missing from the copy.

        `patterns` are the files, folders and globs listed there, relative to `root`, the suite's folder in the copy.
        """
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
