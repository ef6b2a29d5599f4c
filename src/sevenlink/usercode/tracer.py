"""Collects the traces of one piece of users' code. `hooks.py` tells it what the code does."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sevenlink.core.secrets import is_credential, remember, remember_credentials
from sevenlink.usercode import hooks, key_files, packages, variables
from sevenlink.usercode.case_files import Mentions, current_call
from sevenlink.usercode.places import is_device, is_of_the_machine, is_own, project_folder
from sevenlink.usercode.tracing import ALSO, BY_NAME, BY_PATH, COMPLETE, PER_CASE, PRESENT, Traces, split

# A compiled module is loaded once in a process, so its digest at that time stands for all later runs.
_compiled: dict[str, str] = {}


class Tracer:
    """Collects what is read while it is watching. What the code also writes, such as a log, is not an input."""

    def __init__(self, root: Path, other_folder: Path | None = None) -> None:
        self.modules: set[str] = set()  # the top-level names of the code's own copies of modules
        self.sources: set[str] = set()  # the Python files that it is known to have read itself
        self.state: set[int] = set()  # the ids of the objects in which a function object could keep what it read
        self.imported: set[str] = set()  # top-level modules
        self.variables_read: set[str | bytes] = set()  # of which it need not be told again
        self.written: set[str] = set()
        self.databases: set[str] = set()
        self.with_own_file: set[bytes] = set()  # the keys of the calls that read a file which they name
        self.by_name: dict[str, str] = {COMPLETE: ""}  # the traces that are not of paths
        self._root = root
        self._project = tuple(os.path.join(each, "") for each in (project_folder(root), other_folder) if each)
        self._read: dict[tuple[str, str], tuple[str, object]] = {}
        self._inherited: set[str] = set()  # written, but there before the code touched it
        self._relative: set[str] = set()
        self._shared: set[str] = set()  # files that are not of single cases
        self._labels: dict[str, str] = {}
        self._packages: dict[str, dict[str, str]] = {}
        self._followed: set[str] = set()  # the packages whose dependencies are in `by_name`
        self._assigned: set[str] = set()  # the variables that the code has set itself

    @contextmanager
    def watching(self) -> Iterator[None]:
        with hooks.watching(self):
            yield

    @contextmanager
    def calling(self) -> Iterator[None]:
        """What this thread does meanwhile, and the async tasks that it starts, is this code's doing."""
        token = hooks.current.set(self)
        try:
            yield
        finally:
            hooks.current.reset(token)

    def traces(self, *, with_dependencies: bool = True) -> Traces:
        """Packages' dependencies take time to find, which a run that makes no call need not spend."""
        traces: Traces = {}
        for path in self.databases.copy():  # SQLite's writes show in no other way
            pair = (path, f"{path}-wal")
            if any(_state(each) != self._read.get(("file", each), ("", _state(each)))[1] for each in pair):
                self.written.update(pair)
        for (kind, path), (value, _) in self._read.copy().items():
            is_side_file = path.endswith("-wal") and path.removesuffix("-wal") in self.databases
            is_also = is_side_file or self._is_foreign(kind, path)
            if path in self.written and kind == "file" and not is_also and os.path.isfile(path):
                kind, value = "state", ""
            elif path in self.written or (kind == "path" and value == PRESENT):
                continue
            elif path in self._relative:
                traces["directory ."] = [BY_PATH["directory"](self._root)]
            prefix = ALSO if is_also else PER_CASE if kind == "file" and path not in self._shared else ""
            traces |= self.of_path(prefix + kind, path, value)
            if kind == "file" and path.endswith(".py"):
                if path not in self._packages:
                    self._packages[path] = packages.installed(packages.imported_by(path))
                    self.imported.update(split(name)[1] for name in self._packages[path])
                traces |= {name: [version] for name, version in self._packages[path].items()}
        for path, value in _compiled.copy().items():
            if path.startswith(self._project):
                traces |= self.of_path(f"{ALSO}file", path, value)
        imported = self.imported.copy() if with_dependencies else ()
        for name, version in packages.with_dependencies(imported, self._followed).items():
            self.by_name[f"{ALSO}package {name}"] = version
        named = self.by_name.copy().items()
        return traces | {name: [value] for name, value in named if name.removeprefix(ALSO) not in traces}

    def as_found(self, paths: Iterable[str]) -> dict[str, str]:
        """The digests of those files that were read before they were written."""
        return {path: found for path in paths if (found := self._read.get(("file", path), ("",))[0])}

    def of_path(self, kind: str, path: str, value: str) -> Traces:
        if path not in self._labels:
            self._labels[path] = Path(os.path.relpath(path, self._root)).as_posix()
        return {f"{kind} {self._labels[path]}": [value] if self._is_inside(path) else [value, path]}

    def _is_inside(self, path: str) -> bool:
        return (path + os.sep).startswith(self._project)

    def _is_foreign(self, kind: str, path: str) -> bool:
        """Libraries look at such paths for their own ends."""
        return not self._is_inside(path) and (kind == "path" or is_of_the_machine(path))

    def note_path(self, kind: str, given: str, *, is_writing: bool = False, is_users: bool = True) -> None:
        """Without `is_users`, it was a thread of some library, which may have nothing to do with this code."""
        path = os.path.abspath(given)
        if not is_own(path) or is_device(path) or (not is_users and self._is_foreign(kind, path)):
            return
        if "__pycache__" in path or path.startswith(sys.pycache_prefix or "\0"):
            return
        if kind == "compiled":
            self._shared.add(path)
            if not self._is_inside(path):
                self.note_path("file", path)
            _compiled.setdefault(path, BY_PATH["file"](path))
        elif kind == "made folder":  # whether it is there no longer matters, but what it holds still may
            self._read["path", path] = (PRESENT, None)
        elif kind == "database":
            self.databases.add(path)
            self._shared.add(path)
            for each in (given, f"{given}-wal"):
                self.note_path("file", each)
        elif is_writing:
            if path not in self.written and os.path.isfile(path):
                self._inherited.add(path)
            self.written.add(path)
        elif path in self._inherited:
            self._read.setdefault((kind, path), ("", None))
        elif path not in self.written and not (kind == "file" and os.path.isdir(path)):
            if kind != "path" and not os.path.isabs(given):
                self._relative.add(path)
            self._note_read(kind, path)

    def _note_read(self, kind: str, path: str) -> None:
        state = _state(path) if kind == "file" else None
        if kind == "file" and path not in self._shared:
            call = current_call.get()
            if call and not path.endswith(".py") and Mentions([path]).any_in(call[1]):
                self.with_own_file.add(call[0])
            else:
                self._shared.add(path)
        if (kind, path) not in self._read:
            self._read[kind, path] = (BY_PATH[kind](path), state)
            if kind == "file":
                key_files.remember_credentials_in(path)
        elif self._read[kind, path][1] != state and path.removesuffix("-wal") not in self.databases:
            self._read[kind, path] = ("changed during the run", state)

    def note_variable(self, kind: str, name: str, *, is_also: bool) -> None:
        trace = f"{kind} {name}"
        if name in self._assigned or trace in self.by_name or (is_also and ALSO + trace in self.by_name):
            return
        value = self.by_name.get(ALSO + trace) or BY_NAME[kind](name)
        self.by_name[ALSO + trace if is_also or value == "absent" else trace] = value
        for each in [name] if kind == "variable" else variables.family(name):
            if is_credential(each, content := os.environ.get(each, "")):
                remember(content)
            remember_credentials(each, content)

    def note_assignment(self, name: str) -> None:
        """What the code reads back is no input."""
        self._assigned.add(name)

    def end_import(self) -> dict[str, str]:
        """Traces are checked after the import, so they take the values that it left, as by loading a `.env` file.

        Returns the variables that it read and then replaced, which no later check could see.
        """
        replaced = {}
        for name, then in self.by_name.copy().items():
            kind, subject = split(name)
            if kind in ("variable", "variables") and (now := BY_NAME[kind](subject)) != then:
                self.by_name[name] = now
                if not name.startswith(ALSO):
                    replaced[f"replaced {name}"] = then
        self._assigned.clear()
        self.variables_read.clear()
        return replaced


def _state(path: str) -> object:
    """An empty file counts as none, since SQLite makes one beside a database that it only reads."""
    return (os.path.getmtime(path), size) if os.path.isfile(path) and (size := os.path.getsize(path)) else None
