"""Which files and packages users' code depends on, found by watching it run."""

import ast
import hashlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from sevenlink.core.sharing import shared
from sevenlink.core.values import digest

Traces = dict[str, list[str]]
"""What was used -> [its digest, version or state, and, outside the project, where it is].

`file PATH` was read, `folder PATH` listed, `path PATH` looked for in vain or followed as a link, and `package NAME`
imported. `directory .` is the working directory, once a relative path has been read. `state PATH` was both read and
written, so that its digest would never hold: it is no part of a fingerprint, and is kept to be warned of.
"""

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = tuple(
    {
        os.path.join(spelling, "")
        for folder in (
            *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")),
            site.getusersitepackages(),
            *(str(_PACKAGE / name) for name in ("", "flows", "tasks")),
        )
        for spelling in (folder, os.path.realpath(folder))
    }
)
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/lib/", "/usr/lib", "/usr/share/", "/usr/bin/", "/usr/local/")
_NEVER = {".git", ".sevenlink", "site-packages", "dist-packages"}
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND

_PRESENT = "present"  # which is not traced: such a path matters only if it is read, and may be the code's own

_WRAPPERS = ("sevenlink.usercode.tracing", "sevenlink.usercode.modules")  # on the stack of anyone's read or import

_active: list["Tracer"] = []
_current: ContextVar["Tracer | None"] = ContextVar("sevenlink_tracer", default=None)
_thread = threading.local()


def is_own(path: str) -> bool:
    """Whether a path belongs to the user, and not to Python, an installed package or us."""
    return not os.path.join(path, "").startswith(_LIBRARIES) and _NEVER.isdisjoint(path.split(os.sep))


def file_digest(path: str | Path) -> str:
    try:
        if not os.path.isfile(path):
            return "absent"
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _folder_digest(path: str | Path) -> str:
    names = os.listdir(path) if os.path.isdir(path) else []
    return digest(sorted(name for name in names if not name.startswith(".") and name != "__pycache__"))


def _presence(path: str | Path) -> str:
    if os.path.islink(path):
        return f"link to {os.path.relpath(os.path.realpath(path), os.path.realpath(os.path.dirname(path)))}"
    return _PRESENT if os.path.exists(path) else "absent"


def _working_directory(root: str | Path) -> str:
    return Path(os.path.relpath(os.getcwd(), root)).as_posix()


@cache
def _distributions() -> Any:
    from importlib import metadata

    return metadata.packages_distributions()


def package_version(module: str) -> str:
    """The version of what installs a top-level module; for an install from a folder or git, its files' digest too."""
    from importlib import metadata

    found = list(metadata.distributions(name=module)) or [
        each for name in _distributions().get(module, ()) for each in metadata.distributions(name=name)
    ]
    versions = set()
    for each in found:
        files = (each.read_text("direct_url.json") and each.read_text("RECORD")) or ""
        own = sorted(
            line
            for line in files.splitlines()
            if line.startswith(module) and "-info/" not in line and ".pyc," not in line
        )
        versions.add(f"{each.version}+{digest(own)[:12]}" if own else each.version)
    return ", ".join(sorted(versions)) or "absent"


def installed(modules: set[str]) -> dict[str, str]:
    """`package NAME` -> version, for those of these top-level modules that an installed package provides."""
    from importlib.machinery import PathFinder

    libraries = [folder for folder in sys.path if folder and not is_own(os.path.abspath(folder))]
    names = sorted(modules - sys.stdlib_module_names - {"sevenlink"})
    return {f"package {name}": package_version(name) for name in names if PathFinder.find_spec(name, libraries)}


def _imports(path: str) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(Path(path).read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return set()
    names: list[str] = []
    for node in nodes:
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(name), level=0):
                names.append(name)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name)), *_]
            ):
                names.append(name)
    return {name.partition(".")[0] for name in names if name[:1] not in ("", ".")}


def changed(traces: Traces, root: Path, memo: dict[str, str]) -> list[str]:
    """The names of the traces that no longer hold. `memo` keeps digests between calls."""
    for name, (_, *elsewhere) in traces.items():
        if name not in memo:
            kind, _, where = name.partition(" ")
            path = elsewhere[0] if elsewhere and not (root / where).exists() else root / where
            memo[name] = package_version(where) if kind == "package" else _DIGESTS[kind](path)
    return [name for name, (then, *_) in traces.items() if memo[name] != then]


def _label(name: str, trace: list[str]) -> str:
    return f"{name.partition(' ')[0]} .../{os.path.basename(name)}" if trace[1:] else name


def unwatched(traces: Traces, parts: Container[str]) -> list[str]:
    """The files that the code read and wrote, and that no part of its fingerprint covers."""
    paths = (_label(name, trace).removeprefix("state ") for name, trace in traces.items() if name.startswith("state "))
    return sorted({path for path in paths if f"file {path}" not in parts and f"declared file {path}" not in parts})


def as_parts(traces: Traces) -> dict[str, str]:
    """Traces as parts of a fingerprint, which holds nothing that depends on where the checkout is."""
    parts: dict[str, str] = {}
    for name, trace in sorted(traces.items(), key=lambda trace: trace[1][0]):
        if not name.startswith("state "):
            label = _label(name, trace)
            parts[label] = parts.get(label, "") + trace[0]
    return parts


_DIGESTS: dict[str, Callable[[str | Path], str]] = {
    "file": file_digest,
    "folder": _folder_digest,
    "path": _presence,
    "directory": _working_directory,
    "state": lambda _: "",
}


class Tracer:
    """Collects what is read while it is watching. What the code also writes, such as a log, is not an input."""

    def __init__(self, root: Path, other_folder: Path | None = None) -> None:
        self.modules: set[str] = set()  # the top-level names of the code's own copies of modules
        self.sources: set[str] = set()  # the Python files that it is known to have read itself
        self.state: set[int] = set()  # the ids of the objects in which a function object could keep what it read
        self._root = root
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self._project = tuple(os.path.join(folder, "") for folder in (top, other_folder) if folder)
        self._read: dict[tuple[str, str], tuple[str, object]] = {}
        self._written: set[str] = set()
        self._inherited: set[str] = set()  # written, but there before the code touched it
        self._databases: set[str] = set()
        self._relative: set[str] = set()
        self._packages: dict[str, dict[str, str]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _watching_looks():
            _active.append(self)
            try:
                yield
            finally:
                _active.remove(self)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """What this thread does meanwhile, and the async tasks that it starts, is this code's doing."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def traces(self) -> Traces:
        traces: Traces = {}
        for (kind, path), (value, state) in self._read.copy().items():
            if path in self._databases and _state(path) != state:  # SQLite's writes show in no other way
                self._written.add(path)
            if path in self._written and kind == "file" and os.path.isfile(path):
                kind, value = "state", ""
            elif path in self._written or (kind == "path" and value == _PRESENT):
                continue
            elif path in self._relative:
                traces["directory ."] = [_working_directory(self._root)]
            where = [] if os.path.join(path, "").startswith(self._project) else [path]
            traces[f"{kind} {Path(os.path.relpath(path, self._root)).as_posix()}"] = [value, *where]
            if kind == "file" and path.endswith(".py"):
                if path not in self._packages:
                    self._packages[path] = installed(_imports(path))
                traces |= {name: [version] for name, version in self._packages[path].items()}
        return traces

    def _note(self, kind: str, given: str, writing: bool) -> None:
        path = os.path.abspath(given)
        if not is_own(path):
            return
        if "__pycache__" in path or path.startswith(sys.pycache_prefix or "\0"):
            # Python trusts bytecode whose source has the same size and second, so it could run code that was
            # edited since. The import system takes this error as "no bytecode", and reads the source.
            if ".pyc" in path and "importlib" in sys._getframe(2).f_code.co_filename:
                raise FileNotFoundError(path)
            return
        outside = not os.path.join(path, "").startswith(self._project)
        is_foreign = not path.endswith(".py") and (path.startswith(_SYSTEM) or os.sep + "." in path)
        if outside and (kind == "path" or is_foreign):
            return
        if kind == "database":
            self._databases.add(path)
            kind = "file"
        if writing:
            if path not in self._written and os.path.isfile(path):
                self._inherited.add(path)
            self._written.add(path)
        elif path in self._inherited:
            self._read.setdefault((kind, path), ("", None))
        elif path not in self._written and not (kind == "file" and os.path.isdir(path)):
            state = _state(path) if kind == "file" else None
            if kind != "path" and not os.path.isabs(given):
                self._relative.add(path)
            if (kind, path) not in self._read:
                self._read[kind, path] = (_DIGESTS[kind](path), state)
            elif self._read[kind, path][1] != state and path not in self._databases:
                self._read[kind, path] = ("changed during the run", state)


def _state(path: str) -> object:
    return (os.path.getmtime(path), os.path.getsize(path)) if os.path.isfile(path) else None


_EVENTS = {
    **dict.fromkeys(("open", "os.rename", "os.mkdir", "os.remove"), "file"),
    **dict.fromkeys(("os.listdir", "os.scandir"), "folder"),
    "sqlite3.connect": "database",
    "stat": "path",
}


def running() -> list[Tracer] | None:
    """The tracer of the code that is running here; none for Sevenlink's own work; None if there is no telling."""
    active, is_ours = _active.copy(), False
    if (current := _current.get()) and current in active:
        return [current]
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


def _readers(path: str) -> list[Tracer]:
    """Whom a read counts for. One too many costs calls, but one too few would reuse a stale result."""
    if (known := running()) is None:
        return _active.copy()
    if not known:
        return []
    if path.endswith(".py"):
        known[0].sources.add(os.path.abspath(path))
    return [each for each in _active.copy() if each is known[0] or not each.state.isdisjoint(known[0].state)]


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if not _active or event not in _EVENTS or getattr(_thread, "quiet", False):
        return
    kind, path = _EVENTS[event], args[1] if event == "os.rename" else args[0] or "."
    if not isinstance(path, str | bytes | os.PathLike):
        return
    if kind == "folder" and "importlib" in sys._getframe(1).f_code.co_filename:
        return
    _thread.quiet = True
    try:
        path = os.fsdecode(path)
        if kind == "database":
            path = path.removeprefix("file:").partition("?")[0]
        for tracer in _readers(path):
            if event == "os.mkdir":  # whether the folder is there no longer matters, but what it holds still may
                tracer._read["path", os.path.abspath(path)] = (_PRESENT, None)
            elif "\0" not in path and path != ":memory:":
                tracer._note(kind, path, bool(args[2] & _WRITING) if event == "open" else kind == "file")
    finally:
        _thread.quiet = False


def _looking(look: Any) -> Any:
    """`os.stat` raises no audit event, yet whether a file exists, or where a link leads, can decide what is read."""

    @wraps(look)
    def watched(path: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _hook("stat", (path,))
        return look(path, **options)

    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if look in abilities:
            abilities.add(watched)
    return watched


_stat, _lstat = os.stat, os.lstat
_LOOKS = (_looking(_stat), _looking(_lstat))


@shared
@contextmanager
def _watching_looks() -> Iterator[None]:
    _install()
    os.stat, os.lstat = _LOOKS
    try:
        yield
    finally:
        os.stat, os.lstat = _stat, _lstat


@cache
def _install() -> None:
    sys.addaudithook(_hook)
