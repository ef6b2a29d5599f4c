"""Watch which files, connections and processes users' code uses, with one audit hook that reports to Watchers."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from subprocess import Popen
from traceback import walk_stack
from types import FrameType
from typing import Any
from weakref import WeakSet

from sevenlink.core.secrets import remember_variable
from sevenlink.core.sharing import shared
from sevenlink.usercode import key_files, packages
from sevenlink.usercode.files import ABSENT
from sevenlink.usercode.footprint import BACKEND, CONNECTION, PROCESS, SERVICE, state_of
from sevenlink.usercode.places import is_device, is_of_the_machine, is_own, is_own_code

_UNKNOWN = "changed during the run"  # a state that never matches, so the answers are not reused
# These modules of Sevenlink wrap reads, imports and requests, so their frames do not show whose code is running.
_WRAPPERS = (__name__, "sevenlink.usercode.modules", "sevenlink.calls.seam", "sevenlink.calls.bypass")

_OUR_LIBRARIES = {"prefect", "distributed", "fsspec", "s3fs", "anyio"}  # they start threads for Sevenlink
_CONNECTIONS = ("socket.connect", "socket.sendto", "socket.gethostbyname", "http.client.send")
EVIDENCE = {PROCESS: "starts a process"} | dict.fromkeys((CONNECTION, SERVICE, BACKEND), "opens a network connection")
PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
_ASKING_THE_MACHINE = ("platform", "ctypes.util", "uuid")  # SDKs use these, which run `uname` and the like

_current: ContextVar["Watcher | None"] = ContextVar("sevenlink_watcher", default=None)
_active: list["Watcher"] = []
_busy = threading.local()  # so that the hook does not watch its own reads

compiled: dict[str, str] = {}
"""The digests of users' compiled modules. One is loaded once in a process, so this stands for all later runs."""


class Watcher:
    """Records the files, imports and connections that one piece of users' code has used. All paths are absolute."""

    def __init__(self) -> None:
        self.modules: set[str] = set()  # the top-level names of the code's own copies of modules
        self.sources: set[str] = set()  # the Python files that it is known to have read itself
        self.imported: set[str] = set()  # the top-level modules that it imports
        self.seen: dict[tuple[str, str], str] = {}  # per kind and path, its state when the code first looked
        self.written: set[str] = set()
        self.logs: set[str] = set()
        self.unseen: dict[str, str] = {}
        self.processes = WeakSet[Popen[Any]]()  # those that it started, and that have not been discarded
        self.uses_relative_path = False
        self.older_threads: set[threading.Thread] = set()  # the threads that existed before the calls began
        self._replaced: set[str] = set()  # files whose earlier content the code has thrown away
        self._new_folders: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record this code's activity while the `with` block runs. Other code may be watched at the same time."""
        with _hooked():
            self.older_threads = set(threading.enumerate())
            _active.append(self)
            try:
                yield
            finally:
                _active.remove(self)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Attribute to this code what the current thread and its async tasks do inside the `with` block."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def note_unseen(self, way: str) -> None:
        """Record that the code started a PROCESS, or opened a CONNECTION, perhaps to a SERVICE."""
        self.unseen.setdefault(way, EVIDENCE[way])

    def note(self, kind: str, path: str) -> None:
        """Record that the code used a path. For the first read, also record the path's state, such as its digest.

        The kind `file` is a read, `folder` a listing, and `path` a check such as `os.stat`. The kinds `write`,
        `replace`, `log` and `new folder` are writes. A file that is read is also searched for credentials to mask, and
        one that changes between two reads gets a state that never matches, so that the answers are not reused. A read
        of a file that the code has itself replaced is not recorded.
        """
        if kind == "new folder":
            self._new_folders.update(() if os.path.lexists(path) else [path])
        elif kind in ("write", "replace", "log"):
            self.written.add(path)
            self._replaced.update([path] if kind == "replace" else ())
            self.logs.update([path] if kind == "log" else ())
        elif path in self._replaced or (kind == "path" and path in self.logs):
            return
        elif (kind, path) not in self.seen:
            is_lost = kind == "file" and path in self.written
            self.seen[kind, path] = (
                ABSENT if path in self._new_folders else _UNKNOWN if is_lost else state_of(kind, path)
            )
            if kind == "file":
                key_files.remember_credentials_in(path)
            if kind == "file" and os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
                self.unseen.setdefault(CONNECTION, "reads from a pipe")
        elif kind == "file" and path not in self.written and self.seen[kind, path] != state_of(kind, path):
            self.seen[kind, path] = _UNKNOWN


def running() -> list[Watcher] | None:
    """Return a list that holds the watcher of the users' code which is running in this thread.

    The list is empty if Sevenlink's own code is running. The result is None if it is not known whose code is running.
    """
    active, is_ours = _active.copy(), False
    if (watcher := _current.get()) and watcher in active:
        return [watcher]
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        top = module.partition(".")[0]
        for watcher in active:
            if top in watcher.modules:
                return [watcher]
        is_ours = is_ours or (top == "sevenlink" and module not in _WRAPPERS)
        frame = frame.f_back
    return [] if is_ours else None


def _frames() -> Iterator[FrameType]:
    """Yield the current stack's frames from the innermost outwards, stopping where Sevenlink called the code."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module not in _WRAPPERS:
            if module.partition(".")[0] == "sevenlink":
                return
            yield frame
        frame = frame.f_back


def _responsible() -> list[Watcher] | None:
    """Return the watchers of the users' code that caused the current audit event, such as opening a file.

    The list is empty if Sevenlink caused the event. The result is None if the event comes from a library's own thread.
    If it is unclear whose code caused it, the watchers of all possible causes are returned. A wrong guess is safe: at
    worst, a cached answer is not reused and the call is made again.
    """
    if (known := running()) is not None:
        return known
    frames, thread = list(_frames()), threading.current_thread()
    if any(is_own_code(each.f_code.co_filename) for each in frames):
        return _active.copy()
    # The code may have handed a library's function to a thread of its own.
    if _OUR_LIBRARIES.isdisjoint(str(each.f_globals.get("__name__")).partition(".")[0] for each in frames):
        return [each for each in _active.copy() if thread not in each.older_threads] or None
    return None


def _note(kind: str, given: Any) -> None:
    if not isinstance(given, str | bytes | os.PathLike):
        return
    name = os.fsdecode(given)
    if "\0" in name:
        return
    path = os.path.abspath(name)
    if not is_own(path) or is_device(path) or _is_bytecode(path):
        return
    if path.endswith(".py") and (known := running()):
        known[0].sources.add(path)
    watchers = _responsible()
    if watchers is None:  # a library's thread may be reading for users' code
        watchers = [] if kind == "path" or is_of_the_machine(path) else _active.copy()
    for watcher in watchers:
        watcher.uses_relative_path |= kind in ("file", "folder", "path") and not os.path.isabs(name)
        watcher.note(kind, path)


def _is_bytecode(path: str) -> bool:
    return "__pycache__" in path or path.startswith(sys.pycache_prefix or "\0")


def _caller() -> str:
    return next((frame.f_code.co_filename for frame in _frames()), "")


def _opened(path: Any, _mode: Any, flags: int) -> None:
    if isinstance(path, str) and _is_bytecode(path) and is_own(path) and "importlib" in _caller() and running() != []:
        # Python trusts bytecode whose source has the same size and second, so it could run code that was
        # edited since. The import system takes this error as "no bytecode", and reads the source.
        raise FileNotFoundError(path)
    if flags & os.O_EXCL:  # which fails if the file is there, and so asks whether it is
        _note("path", path)
        return None if isinstance(path, int) or os.path.lexists(path) else _note("replace", path)
    if flags & os.O_TRUNC:
        return _note("replace", path)
    if not flags & os.O_WRONLY:
        _note("file", path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        _note("log" if _caller() == logging.__file__ else "write", path)
    return None


def _listed(folder: Any) -> None:
    if "importlib" not in _caller():
        _note("folder", folder or ".")


def _connected_to_database(given: Any) -> None:
    if isinstance(given, str | bytes | os.PathLike):
        path = os.fsdecode(given).removeprefix("file:").partition("?")[0]
        for each in () if path in ("", ":memory:") else (path, f"{path}-wal"):
            _note("file", each)
            _note("write", each)  # SQLite's own writes raise no event


def _loaded_compiled(file: Any) -> None:
    if isinstance(file, str) and os.sep in file and is_own(path := os.path.abspath(file)) and _responsible():
        compiled.setdefault(path, state_of("file", path))


def _connected(*_: Any) -> None:
    for watcher in _responsible() or ():
        watcher.note_unseen(CONNECTION)
        packages.connecting.update(str(each.f_globals.get("__name__")).partition(".")[0] for each in _frames())


def is_asking_the_machine() -> bool:
    """Return whether the process that is being started only tells the standard library what machine this is."""
    return any(frame.f_globals.get("__name__") in _ASKING_THE_MACHINE for frame, _ in walk_stack(sys._getframe()))


def _started_process(*_: Any) -> None:
    if is_asking_the_machine():
        return
    for watcher in _responsible() or ():
        watcher.note_unseen(PROCESS)
        # The audit event does not carry the Popen object, but one of that object's methods raises it.
        starters = (each.f_locals.get("self") for each in _frames() if each.f_globals.get("__name__") == "subprocess")
        watcher.processes.update(each for each in starters if isinstance(each, Popen))


def _renamed(source: Any, target: Any, *_: Any) -> None:
    _note("file", source)
    _note("replace", target)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.rename": _renamed,
    "os.mkdir": lambda path, *_: _note("new folder", path),
    "os.listdir": _listed,
    "os.scandir": _listed,
    "sqlite3.connect": _connected_to_database,
    "import": lambda _name, file, *_: _loaded_compiled(file),  # only a compiled module's event has a file
    "ctypes.dlopen": _loaded_compiled,
    "os.putenv": lambda name, value: remember_variable(os.fsdecode(name), os.fsdecode(value)),
    **dict.fromkeys(_CONNECTIONS, _connected),
    **dict.fromkeys(PROCESS_EVENTS, _started_process),
}


def _quietly(note: Callable[..., None], *arguments: Any) -> None:
    if _active and not getattr(_busy, "is_noting", False):
        _busy.is_noting = True
        try:
            note(*arguments)
        finally:
            _busy.is_noting = False


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active:
        _quietly(_EVENTS[event], *arguments)


def _importing_frame() -> FrameType | None:
    return next((frame for frame in _frames() if "importlib" not in frame.f_code.co_filename), None)


def note_import(name: str) -> None:
    """Record that the running code imports the module `name`, on its watcher or for the package that imports it.

    Only the top-level name is kept. `modules.py` calls this, because Python raises no audit event for an already loaded
    module.
    """
    importer = _importing_frame()
    top = name.partition(".")[0]
    if importer and not is_own_code(importer.f_code.co_filename):
        if top not in sys.stdlib_module_names:
            packages.imports_seen[str(importer.f_globals.get("__name__")).partition(".")[0]].add(top)
        if importer.f_globals.get("__name__") not in ("pickle", "pkgutil", "runpy", "pydoc"):  # they import for others
            return
    for watcher in _responsible() or ():
        watcher.imported.add(top)


def note_missing_module(name: str, folders: list[str]) -> None:
    """Record the paths where users' code failed to find a module, so that adding it later counts as a change.

    Those are the module's folder and its `.py` file in each of the `folders` that were searched.
    """
    importer = _importing_frame()
    for folder in folders if importer and is_own_code(importer.f_code.co_filename) else ():
        for ending in ("", ".py"):
            _quietly(_note, "path", os.path.join(os.path.abspath(folder), name.rpartition(".")[2] + ending))


def _watch_path_function(look: Any) -> Any:
    """Wrap a function such as `os.stat` so that the paths it is called with are recorded.

    These functions raise no audit event, yet whether a file exists, or where a link leads, can decide what code reads.
    """

    @wraps(look)
    def watched(path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _quietly(_note, "path", path)
        return look(path, *arguments, **options)

    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if look in abilities:
            abilities.add(watched)
    return watched


_PLAIN_PATH_FUNCTIONS = {name: getattr(os, name) for name in ("stat", "lstat", "access", "readlink")}
_WATCHED_PATH_FUNCTIONS = {name: _watch_path_function(look) for name, look in _PLAIN_PATH_FUNCTIONS.items()}
_add_hook = cache(lambda: sys.addaudithook(_hook))  # an audit hook cannot be taken away again


@shared
@contextmanager
def _hooked() -> Iterator[None]:
    _add_hook()
    vars(os).update(_WATCHED_PATH_FUNCTIONS)
    try:
        yield
    finally:
        vars(os).update(_PLAIN_PATH_FUNCTIONS)
