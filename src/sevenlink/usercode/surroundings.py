"""All else that could shape what users' code does: the environment, and the files of the project, as one digest."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sevenlink.core.values import digest
from sevenlink.usercode.places import project_folder, result_files
from sevenlink.usercode.tracing import BY_PATH

MOST_FILES = 50_000  # a larger project is not gone through, and so always counts as changed

_BOOKKEEPING = re.compile(r"_|OLDPWD|SHLVL|PYTEST_CURRENT_TEST|(PREFECT|SEVENLINK)_\w*")
_SKIPPED = re.compile(
    r"\.git|\.sevenlink|\.prefect|\.DS_Store|__pycache__|node_modules|\.\w+_cache|.*-(wal|shm|journal)"
)
_NOT_PROJECT = {"pyvenv.cfg", "conda-meta", "bagit.txt"}  # a folder with one of these is an environment or a bundle


class Surroundings:
    """A file is known by its size and times. One that the import has rewritten is known by what it held before."""

    def __init__(self, root: Path, left_out: Iterable[str], rewritten: dict[str, str]) -> None:
        self._rewritten = rewritten
        self._top = os.path.realpath(project_folder(root))
        self._left_out = {*map(os.path.realpath, left_out), *result_files}
        self._variables = {name: value for name, value in os.environ.items() if not _BOOKKEEPING.fullmatch(name)}
        self._files: dict[str, str] = {}
        self._walk()

    def digest(self) -> str:
        return digest([self._variables, self._files, self._rewritten])[:32]

    def accept(self, written: Iterable[str]) -> None:
        """Take these files as the code has left them, so that its own log is no change."""
        self._rewritten = {path: BY_PATH["file"](path) for path in self._rewritten}
        for path in {*map(os.path.realpath, written)} - self._left_out:
            name, state = os.path.basename(path), None
            if (path in self._files or path.startswith(self._top + os.sep)) and not _SKIPPED.fullmatch(name):
                with suppress(OSError):
                    state = _state(os.stat(path))
                self._files.pop(path, None)
                self._files.update({path: state} if state else {})

    def _walk(self) -> None:
        folders, seen, streams = [self._top], {self._top}, _redirected_output()
        while folders:
            if len(self._files) + len(seen) > MOST_FILES:
                self._files = {"": os.urandom(8).hex()}
                return
            for entry in _entries(folders.pop()):
                path = entry.path
                if entry.is_symlink():
                    path = self._files[entry.path] = os.path.realpath(path)
                with suppress(OSError):
                    if path in self._left_out or path in seen:
                        continue
                    if entry.is_dir():
                        seen.add(path)
                        folders.append(path)
                    elif ((found := entry.stat()).st_dev, found.st_ino) not in streams:
                        self._files[path] = _state(found)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not _SKIPPED.fullmatch(entry.name)]
    except OSError:
        return []
    return entries if _NOT_PROJECT.isdisjoint(entry.name for entry in entries) else []


def _state(found: os.stat_result) -> str:
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _redirected_output() -> set[tuple[int, int]]:
    """The files that the shell sends our output to."""
    files = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
                files.add((found.st_dev, found.st_ino))
    return files
