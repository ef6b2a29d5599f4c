"""Check that the system in a copy of an earlier commit ran as it was then, judging by what its code was seen to use."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sevenlink.runs.old_checkout import CannotRun
from sevenlink.usercode import own_packages, packages
from sevenlink.usercode.files import ABSENT
from sevenlink.usercode.footprint import state_of
from sevenlink.usercode.places import BOOKKEEPING, is_own

_TEXT_FILES = (".py", ".env", ".json", ".toml", ".yaml", ".yml")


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
        """Refuse a system that listed a folder which git keeps only by a hidden file, and whose content it ignores."""
        if folder.is_relative_to(self.folder) and not any(folder.glob("[!.]*")):
            for each in (self.top / folder.relative_to(self.folder)).glob("[!.]*"):
                self._check_not_lacking(folder / each.name)

    def _check_package(self, module: str) -> None:
        if module in self.own_modules:
            raise CannotRun(f"it imports today's installed copy of {module}. Have `system.build` make its own")
        installed = packages.distributions_of(module)
        if why := own_packages.other_version(installed, self.changed_files, self.folder, self.top):
            raise CannotRun(why)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
