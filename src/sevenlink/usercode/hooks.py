"""Watches the process for what users' code does, and tells the tracer of the code that did it."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from glob import has_magic
from types import FrameType
from typing import TYPE_CHECKING, Any

from sevenlink.core.secrets import remember_credentials
from sevenlink.core.sharing import shared
from sevenlink.usercode import packages, variables
from sevenlink.usercode.places import is_own, is_own_code
from sevenlink.usercode.tracing import ALSO

if TYPE_CHECKING:
    from sevenlink.usercode.tracer import Tracer

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_WRAPPERS = (__name__, "sevenlink.usercode.modules")  # on the stack of anyone's read or import
_GLOBBING = ("glob", "pathlib", "pathlib._local", "pathlib._abc")

current: ContextVar["Tracer | None"] = ContextVar("sevenlink_tracer", default=None)
_active: list["Tracer"] = []
_users_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


class _PerThread(threading.local):
    is_quiet = False  # while a hook does its own work
    listed: deque[Any] | None = None  # the variables that a walk through the environment has yet to read


_thread = _PerThread()


# Who did it


def running() -> "list[Tracer] | None":
    """The tracer of the code that is running here; none for Sevenlink's own work; None if there is no telling."""
    active, is_ours = _active.copy(), False
    if (tracer := current.get()) and tracer in active:
        return [tracer]
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        top = module.partition(".")[0]
        for tracer in active:
            if top in tracer.modules:
                return [tracer]
        is_ours = is_ours or (top == "sevenlink" and module not in _WRAPPERS)
        frame = frame.f_back
    return [] if is_ours else None


def _frames() -> Iterator[FrameType]:
    """From the innermost outwards, as far as the place where Sevenlink called."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module not in _WRAPPERS:
            if module.partition(".")[0] == "sevenlink":
                return
            yield frame
        frame = frame.f_back


def _readers() -> "tuple[list[Tracer], bool]":
    """Whom a read counts for, and whether users' code is behind it, as opposed to a library's own thread.

    One too many costs calls, but one too few would reuse a stale result.
    """
    if (known := running()) is None:
        is_started_by_user = threading.current_thread() in _users_threads
        return _active.copy(), is_started_by_user or any(is_own_code(each.f_code.co_filename) for each in _frames())
    if not known or len(_active) == 1:
        return known, True
    return [each for each in _active.copy() if each is known[0] or not each.state.isdisjoint(known[0].state)], True


def _users_tracers() -> "list[Tracer]":
    tracers, is_users = _readers()
    return tracers if is_users else []


def _is_library_import() -> bool:
    """Which happens once in a process, and not at all if the library was there before the run."""
    module = next((each.f_code for each in _frames() if each.f_code.co_name == "<module>"), None)
    return module is not None and not is_own_code(module.co_filename)


def _quietly(note: Callable[..., None], *args: Any) -> None:
    if _active and not _thread.is_quiet:
        _thread.is_quiet = True
        try:
            note(*args)
        finally:
            _thread.is_quiet = False


# Files


def _note_path(kind: str, given: Any, is_writing: bool = False) -> None:
    if not isinstance(given, str | bytes | os.PathLike) or "\0" in (path := os.fsdecode(given)):
        return
    tracers, is_users = _readers()
    if path.endswith(".py") and (known := running()):
        known[0].sources.add(os.path.abspath(path))
    for tracer in tracers:
        tracer.note_path(kind, path, is_writing=is_writing, is_users=is_users)


def _is_import_system() -> bool:
    return "importlib" in next((frame.f_code.co_filename for frame in _frames()), "")


def _opened(path: Any, _mode: Any, flags: int) -> None:
    is_bytecode = isinstance(path, str) and ".pyc" in path and is_own(path)
    if is_bytecode and ("__pycache__" in path or path.startswith(sys.pycache_prefix or "\0")):
        # Python trusts bytecode whose source has the same size and second, so it could run code that was
        # edited since. The import system takes this error as "no bytecode", and reads the source.
        if _is_import_system() and _readers()[0]:
            raise FileNotFoundError(path)
        return
    _note_path("file", path, bool(flags & _WRITING))


def _listed(given: Any) -> None:
    if _is_import_system() or not isinstance(given := given or ".", str | bytes | os.PathLike):
        return
    folder, pattern, is_deep = os.fsdecode(given), None, False
    for frame in _frames():
        if frame.f_globals.get("__name__") not in _GLOBBING:
            break
        if frame.f_code.co_name in ("_iglob", "glob", "rglob"):
            pattern = frame.f_locals.get("pathname") or frame.f_locals.get("pattern")
            is_deep = frame.f_code.co_name == "rglob"
    if not isinstance(pattern, str) or os.path.basename(pattern) in ("", "**"):
        _note_path("folder", folder)
        return
    _note_path("matches", os.path.join(folder, os.path.basename(pattern)))
    if is_deep or has_magic(os.path.dirname(pattern)):
        _note_path("subfolders", folder)


def _connected_to_database(given: Any) -> None:
    if isinstance(given, str | bytes | os.PathLike):
        path = os.fsdecode(given).removeprefix("file:").partition("?")[0]
        if path not in ("", ":memory:"):
            _note_path("database", path)


def _looking(look: Any) -> Any:
    """`os.stat` raises no audit event, yet whether a file exists, or where a link leads, can decide what is read."""

    @wraps(look)
    def watched(path: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _quietly(_note_path, "path", path)
        return look(path, **options)

    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if look in abilities:
            abilities.add(watched)
    return watched


# Environment variables, whose reads raise no audit event either

_Environ: Any = type(os.environ)
_get_variable, _list_variables = _Environ.__getitem__, _Environ.__iter__


def _watched_get(environ: Any, key: Any) -> Any:
    if (listed := _thread.listed) and listed[0] == key:
        listed.popleft()
    else:
        tracer = current.get()
        if not (tracer and key in tracer.variables_read and len(_active) == 1):
            _quietly(_read_variable, key)
    return _get_variable(environ, key)


def _watched_list(environ: Any) -> Any:
    keys = list(_list_variables(environ))
    if not _thread.is_quiet:
        _quietly(_read_all_variables)
        _thread.listed = deque(keys)
    return iter(keys)


def _read_variable(key: Any) -> None:
    if not isinstance(key, str | bytes) or not (tracers := _users_tracers()):
        return
    name = os.fsdecode(key)
    if variables.is_of_the_machine(name):
        beyond_os = (each for each in _frames() if each.f_globals.get("__name__") not in ("os", "collections.abc"))
        if not (reader := next(beyond_os, None)) or not is_own_code(reader.f_code.co_filename):
            return
    is_also = _is_library_import()
    for tracer in tracers:
        tracer.note_variable("variable", name, is_also=is_also)
        if not is_also:
            tracer.variables_read.add(key)


def _read_all_variables() -> None:
    for tracer in _users_tracers():
        is_also = _is_library_import()
        for name in variables.families_wanted(list(_frames())):
            tracer.note_variable("variables", name, is_also=is_also)


def _set_variable(key: Any, _value: Any) -> None:
    for tracer in running() or ():
        tracer.note_assignment(os.fsdecode(key))


# Imports, of which `modules.py` tells


def note_import(name: str, importer: object) -> None:
    """`importer` is the name of the module that imports."""
    if (top := name.partition(".")[0]) not in sys.stdlib_module_names:
        for tracer in _users_tracers():
            tracer.imported.add(top)
            if isinstance(importer, str):
                packages.imports_seen[importer.partition(".")[0]].add(top)


def note_missing_module(name: str, folders: Sequence[str]) -> None:
    """An optional module that appears later is a change."""

    def note() -> None:
        importer = next((each for each in _frames() if "importlib" not in each.f_code.co_filename), None)
        if importer and is_own_code(importer.f_code.co_filename):
            for tracer in _users_tracers():
                if "." not in name:
                    tracer.by_name[f"{ALSO}module {name}"] = "absent"
                for stem in (os.path.join(folder, name.rpartition(".")[2]) for folder in folders):
                    tracer.note_path("path", stem)
                    tracer.note_path("path", f"{stem}.py")

    _quietly(note)


# What lies beyond the process


_PROCESS = "a process"


def _reaching(what: str) -> Callable[..., None]:
    def note(*_: Any) -> None:
        for tracer in _users_tracers():
            if f"{ALSO}remote {what}" not in tracer.by_name and not _is_library_import():
                tracer.by_name[f"{ALSO}remote {what}"] = ""
                if what == _PROCESS:  # which inherits every variable
                    for name, value in os.environ.items():
                        remember_credentials(name, value)

    return note


def _starting(start: Callable[[threading.Thread], None]) -> Any:
    """Not every version of Python raises an audit event for a new thread."""

    @wraps(start)
    def watched(thread: threading.Thread) -> None:
        if _active and _users_tracers():
            _users_threads.add(thread)
        start(thread)

    return watched


_NETWORK = ("socket.connect", "socket.sendto", "http.client.send")
_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.rename": lambda _source, target, *_: _note_path("file", target, True),
    "os.remove": lambda path, *_: _note_path("file", path, True),
    "os.mkdir": lambda path, *_: _note_path("made folder", path),
    "os.listdir": _listed,
    "os.scandir": _listed,
    "sqlite3.connect": _connected_to_database,
    "import": lambda _name, file, *_: _note_path("compiled", file),  # only a compiled module's event has a file
    "ctypes.dlopen": lambda file: _note_path("compiled", file if os.sep in str(file) else None),
    "os.putenv": _set_variable,
    **dict.fromkeys(_NETWORK, _reaching("a network connection")),
    **dict.fromkeys(_PROCESSES, _reaching(_PROCESS)),
}


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active:
        _quietly(_EVENTS[event], *args)


_stat, _lstat = os.stat, os.lstat
_LOOKS = (_looking(_stat), _looking(_lstat))


@contextmanager
def watching(tracer: "Tracer") -> Iterator[None]:
    with _wrapped():
        _active.append(tracer)
        try:
            yield
        finally:
            _active.remove(tracer)


@shared
@contextmanager
def _wrapped() -> Iterator[None]:
    _install()
    os.stat, os.lstat = _LOOKS
    _Environ.__getitem__, _Environ.__iter__ = _watched_get, _watched_list
    threads: Any = threading.Thread
    start = threads.start
    threads.start = watched_start = _starting(start)
    try:
        yield
    finally:
        os.stat, os.lstat = _stat, _lstat
        _Environ.__getitem__, _Environ.__iter__ = _get_variable, _list_variables
        if threads.start is watched_start:  # or a library has wrapped ours, which now does nothing
            threads.start = start


@cache
def _install() -> None:
    sys.addaudithook(_hook)
