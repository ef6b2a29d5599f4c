"""Import and watch users' code, making sure that the code which runs is the code that was fingerprinted."""

import importlib
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sevenlink.core.values import digest
from sevenlink.errors import ConfigError
from sevenlink.usercode import key_files, packages, watching
from sevenlink.usercode.calling import describe
from sevenlink.usercode.files import ABSENT, file_digest, is_skipped
from sevenlink.usercode.footprint import (
    BACKEND,
    CLOCK,
    CONNECTION,
    NATIVE,
    PROCESS,
    SERVICE,
    Footprint,
    state_of,
    working_directory,
)
from sevenlink.usercode.modules import Modules
from sevenlink.usercode.places import BOOKKEEPING, is_device, is_of_the_machine, is_own, is_own_code

if TYPE_CHECKING:
    from sevenlink.usercode.processes import Trace
    from sevenlink.usercode.project import Project

# Through these modules of the standard library, code depends on things that raise no audit event.
_UNSEEN_IMPORTS = {"time": CLOCK, "datetime": CLOCK, "ctypes": NATIVE, "dbm": NATIVE, "shelve": NATIVE}
_UNSEEN_IMPORTS["multiprocessing"] = PROCESS
# These clients connect from compiled code, which raises none either.
_UNSEEN_IMPORTS |= dict.fromkeys(("grpc", "psycopg", "psycopg2", "MySQLdb", "pyodbc", "confluent_kafka"), BACKEND)
# These names also read the clock, or a file's size or times, which its content digest does not cover.
_UNSEEN_NAMES = {"now", "utcnow", "today", "localtime", "getmtime", "getctime", "st_size"}
_UNSEEN_NAMES |= {"st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns"}
_UNSEEN_SQL = re.compile(r"(?i)\battach\b|'now'|\bcurrent_(date|time)")
_BYTECODE = re.compile(r"/__pycache__/([^./]+)\.[^/]*pyc$")
_INSTALL_IT = ". Install that package, as with `pip install -e .`, or put its folder on PYTHONPATH."


class Code:
    """A piece of users' code (an entry module or a function object), with everything that it was seen to use.

    An entry module is the module that the suite names, such as `app` in `app:answer`. Each entry module imports its own
    copies of the project's modules. This has three benefits:
    - An edited file is loaded anew, even in a long-lived process.
    - Two suites can each have their own `app.py`.
    - A module's import is watched even if other code had already imported that module.
    """

    def __init__(self, project: "Project", entry: str | Callable[..., Any]) -> None:
        self.project, self.root, self.is_object = project, project.root, not isinstance(entry, str)
        self.watcher = watching.Watcher()
        self.parts: dict[str, str] = {}  # the code's fingerprint, as far as it is known before any call
        self._packages: dict[str, packages.Package] = {}
        self._sources: dict[str, packages.Source] = {}
        self._described: dict[tuple[str, str], tuple[str, bool, dict[str, str]]] = {}
        self._own_folders, self._entry, self.entry_file = [project.folder], "", ""
        if not isinstance(entry, str):
            self._modules = Modules(self.watcher, [self.root], copies=False)
            self.parts = {"code and captured values": digest(_describe_object(entry, self.watcher.imported, set()))}
            return
        name, first, last = locate(self.root, entry)
        self._own_folders += [] if os.path.isabs(entry) else first[:1]
        self._modules = Modules(self.watcher, first, last, copies=True)
        try:
            with self.active(), self.calling():
                self.module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            message = f"importing {name} from {first[0]} failed: {describe(error)}"
            message += _INSTALL_IT * isinstance(error, ModuleNotFoundError)
            raise ConfigError("import_failed", message) from error
        self._entry, self.entry_file = name.partition(".")[0], getattr(self.module, "__file__", None) or ""
        self.watcher.imported.add(self._entry)
        if CONNECTION in self.watcher.unseen:  # outside a case, nothing tells a model from a service
            self.watcher.note_unseen(SERVICE)
        self.parts = self._used().opened
        if self._entry not in self._modules.names and packages.is_installed(self._entry):
            self.parts[f"package {self._entry}"] = packages.version(self._entry)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this code's modules importable, and watch what it uses, while the `with` block runs.

        Other code may be active meanwhile. The project's file digests are forgotten first, since the code may write
        files.
        """
        self.project.manifests.clear()  # the calls may write files that a later stage reads
        with self._modules.installed(), self.watcher.watching():
            yield

    def calling(self) -> AbstractContextManager[None]:
        """Return a context manager within which the current thread's reads and imports are attributed to this code."""
        return self.watcher.calling()

    def touched(self) -> set[str]:
        """Return the project's files that the code has read or written, as paths from the project's top folder."""
        paths = {path for kind, path in self.watcher.seen.copy() if kind == "file"} | self.watcher.written.copy()
        return self.project.labels(paths)

    def footprint(self) -> Footprint:
        """Return a Footprint of the files, packages and environment variables that the code has used so far.

        It also names what the code may depend on that cannot be watched, such as the clock or the network.
        """
        footprint = self._beyond_fingerprint()
        imports, texts = self._imports_and_texts()
        loaded = packages.with_dependencies(imports, self._packages)
        footprint.used |= {f"package {name}": [each.digest] for name, each in loaded.items()}
        footprint.unseen = self._unseen(imports, texts) | self.watcher.unseen
        # The variables of the shell, Prefect and Sevenlink are left out of the environment's digest, so they count only
        # if the code has their name as a string.
        spelt = (text for text in texts if text != "_" and BOOKKEEPING.fullmatch(text))
        footprint.used |= {f"variable {name}": [state_of("variable", name)] for name in spelt}
        if self.watcher.uses_relative_path or footprint.unseen.keys() & {PROCESS, NATIVE}:
            footprint.used["working directory"] = [working_directory(self.root)]
        return footprint

    def _beyond_fingerprint(self) -> Footprint:
        """Return a Footprint of the paths that the code has read or written, without packages and variables.

        Its `opened` leaves out the entries that are already in `self.parts`, the fingerprint taken before any call.
        """
        footprint = self._used()
        footprint.opened = {name: value for name, value in footprint.opened.items() if self.parts.get(name) != value}
        footprint.touched, footprint.unrelated = sorted(self.touched()), sorted(self.project.labels(self.watcher.logs))
        return footprint

    def _used(self) -> Footprint:
        """Return a Footprint with only `used` and `opened` filled in, from the paths that the code has looked at.

        `used` has each file read, folder listed and path checked. `opened` has the fingerprint's entries: the digests
        of the files read, and the versions of the packages that they import.
        """
        footprint, written = Footprint(), self.watcher.written
        seen = {("file", path): state for path, state in self._compiled().items()} | self.watcher.seen
        for (kind, path), state in sorted(seen.items(), key=lambda entry: entry[1]):
            if (kind, path) not in self._described:
                self._described[kind, path] = self._describe(kind, path, state)
            name, is_inside, parts = self._described[kind, path]
            if not (kind == "path" and state == "present" and self.root.is_relative_to(path)):
                footprint.used[name] = [state] if is_inside else [state, path]
            for part, value in parts.items() if path not in written or state == file_digest(path) else ():
                is_shared_name = part.startswith("file .../")
                footprint.opened[part] = footprint.opened.get(part, "") * is_shared_name + value
        return footprint

    def _describe(self, kind: str, path: str, state: str) -> tuple[str, bool, dict[str, str]]:
        """Return a used path's name in a Footprint, whether it is in the project, and its entries for the fingerprint.

        `kind` is "file", "folder" or "path", and `state` is what `state_of` gave for it. Only an existing file that is
        not one of the machine's own has entries: its digest, and for a Python file the versions of the packages it
        imports.
        """
        name = f"{kind} {Path(os.path.relpath(path, self.root)).as_posix()}"
        is_inside = any(Path(path).is_relative_to(folder) for folder in self._own_folders)
        if kind != "file" or state == ABSENT or (not is_inside and is_of_the_machine(path)):
            return name, is_inside, {}
        part = name if is_inside else f"file .../{os.path.basename(path)}"
        key_files.suspect_variables_in(path)
        parts = {part: key_files.digest_without_credentials(path) or state}
        return name, is_inside, parts | (self._packages_of(path) if path.endswith(".py") else {})

    def _packages_of(self, path: str) -> dict[str, str]:
        """Return the versions of the installed packages that a Python file imports, as fingerprint entries."""
        self._sources[path] = packages.read_source(path)
        named = filter(packages.is_installed, sorted(self._sources[path].imports - set(self._modules.names)))
        return {f"package {each}": self.project.version_of(each) for each in named}

    def _compiled(self) -> dict[str, str]:
        """Return the digests, by path, of the user's loaded compiled modules that this code may be using.

        Those are the ones inside the project, and those whose path has the name of a module that the code imports.
        """
        return {
            path: state
            for path, state in watching.compiled.copy().items()
            if Path(path).is_relative_to(self.project.folder) or self.watcher.imported & set(re.split(r"[/.]", path))
        }

    def _imports_and_texts(self) -> tuple[set[str], set[str]]:
        """Return the top-level modules that the user's code imports, and the string constants in that code.

        The project's own modules are left out of the imports. Besides the user's files, two kinds of installed package
        are searched as the user's code: the package that has the entry module, and any that was installed from a folder
        or from git.
        """
        imports = self.watcher.imported.copy().union(*(each.imports for each in self._sources.values()))
        loaded = packages.with_dependencies(imports - set(self._modules.names), self._packages)
        apps = {name for name, each in loaded.items() if each.is_users or name == self._entry}
        for name, module in sys.modules.copy().items() if apps else ():
            file = vars(module).get("__file__") if name.partition(".")[0] in apps else None
            if file and file not in self._sources:
                self._sources[file] = packages.read_source(file)
        imports.update(*(each.imports for each in self._sources.values()))
        return imports - set(self._modules.names), set[str]().union(*(each.texts for each in self._sources.values()))

    def _unseen(self, imports: set[str], texts: set[str]) -> dict[str, str]:
        """Return the things that the code may depend on and that cannot be watched, such as the clock or native code.

        Each key is a kind such as CLOCK, and its value is the evidence, such as "imports time". They are found from the
        code's `imports`, its string constants (`texts`), the names that it uses and its packages.
        """
        unseen = {way: f"imports {name}" for name, way in _UNSEEN_IMPORTS.items() if name in imports}
        if "sqlite3" in imports and any(map(_UNSEEN_SQL.search, texts)):
            unseen[NATIVE] = "has SQL that attaches a database or reads the clock"
        if names := _UNSEEN_NAMES.intersection(name for each in self._sources.values() for name in each.names):
            unseen.setdefault(CLOCK, f"uses `{min(names)}`")
        if self._compiled():
            unseen[NATIVE] = "loads a compiled module"
        for name, package in packages.with_dependencies(imports, self._packages, without="pydantic").items():
            if package.is_compiled and name != "pydantic_core":
                unseen.setdefault(NATIVE, f"uses the compiled package {name}")
            if name in packages.connecting:
                unseen.setdefault(CONNECTION, watching.EVIDENCE[CONNECTION])
        return unseen


class Program(Code):
    """Users' code that runs in another process, where Sevenlink cannot see everything that it depends on.

    Its footprint therefore always says that something was not watched. `way` is the kind of thing, PROCESS or NATIVE.
    `why` is a phrase that explains this in messages to the user. The code that starts the process must report to
    `self.watcher` the files that the program is known to use.
    """

    def __init__(self, project: "Project", executable: str, way: str, why: str) -> None:
        self.project, self.root, self.is_object, self.entry_file = project, project.root, False, ""
        self.watcher, self._executable = watching.Watcher(), executable
        self.parts, self._described, self._own_folders = {}, {}, [project.folder]
        self.watcher.unseen[way] = why
        project.learn_credentials()
        project.codes[id(self)] = self
        self._lock, self._taken = threading.Lock(), set[tuple[str, str]]()

    def take(self, trace: "Trace", *, only_lacking: bool = False) -> None:
        """Add the user's files and the connections that are new in `trace` to the record of what this program uses.

        With `only_lacking`, a file is recorded only if it does not exist.
        """
        with self._lock:
            for kind, path in trace.news():
                if (kind, path) in self._taken:
                    continue
                self._taken.add((kind, path))
                source = _BYTECODE.sub(r"/\1.py", path) if kind == "file" else path
                if not path:
                    self.watcher.note_unseen(kind)
                elif self._is_users(source) and not (only_lacking and os.path.lexists(source)):
                    self.watcher.note(kind, source)

    def _is_users(self, path: str) -> bool:
        is_in_our_environment = sys.prefix != sys.base_prefix and Path(path).is_relative_to(sys.prefix)
        if is_in_our_environment or not is_own(path) or is_device(path) or any(map(is_skipped, path.split(os.sep))):
            return False
        tops = (self.project.folder, self.project.today(self.project.folder))
        is_inside = any(map(Path(path).is_relative_to, tops))
        return is_inside or not (is_of_the_machine(path) or ".so" in Path(path).suffixes)

    def take_fingerprint(self) -> None:
        """Set the program's fingerprint to the digests of the files that it has used so far."""
        self.parts = self._used().opened

    @contextmanager
    def active(self) -> Iterator[None]:
        self.project.manifests.clear()  # the calls may write files that a later stage reads
        yield

    def calling(self) -> AbstractContextManager[None]:
        return nullcontext()

    def footprint(self) -> Footprint:
        footprint = self._beyond_fingerprint()
        footprint.unseen = dict(self.watcher.unseen)
        footprint.used[f"program {os.path.basename(self._executable)}"] = [file_digest(self._executable)]
        # The reuse rule leaves out the modules that the suite names for other code, and a process could run those too.
        others = [each.entry_file for each in self.project.codes.values()] if PROCESS in footprint.unseen else []
        for path in filter(None, others):
            footprint.used[f"file {os.path.relpath(path, self.root)}"] = [file_digest(path)]
        return footprint

    def _compiled(self) -> dict[str, str]:
        return {}

    def _packages_of(self, path: str) -> dict[str, str]:
        return {}  # the packages of this interpreter are not the program's


class _Together(Code):
    """Two pieces of code that run within one call, such as an agent and its simulated user."""

    def __init__(self, first: Code, second: Code) -> None:
        self._both, self.is_object = (first, second), first.is_object or second.is_object
        self.project, self.root, self.watcher = first.project, first.root, first.watcher

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._both[0].active(), self._both[1].active():
            yield

    def touched(self) -> set[str]:
        return self._both[0].touched() | self._both[1].touched()

    def footprint(self) -> Footprint:
        first, second = (each.footprint() for each in self._both)
        first.add(second)
        return first


def together(first: Code | None, second: Code | None) -> Code | None:
    """Return one Code that covers two pieces of code which run within one call, such as an agent and its user.

    If one is None, the other is returned. Whoever calls the second piece must do so inside that piece's own `calling()`
    block.
    """
    return _Together(first, second) if first and second and first is not second else first or second


def _describe_object(function: Any, imported: set[str], seen: set[int]) -> Any:
    """Return a JSON value for a function object's fingerprint: its source, and the values that it refers to.

    Strings, numbers and the user's other functions are described in turn, and anything else only by its module's name.
    The modules that are met are added to `imported`. `seen` has the ids of the functions already described.
    """
    if function is None or isinstance(function, str | bytes | int | float):
        return repr(function)
    module = function.__name__ if inspect.ismodule(function) else str(getattr(function, "__module__", ""))
    imported.add(module.partition(".")[0])
    inner = inspect.unwrap(
        function if inspect.isroutine(function) else getattr(function, "func", type(function).__call__)
    )
    inner = getattr(inner, "__func__", inner)
    if id(function) in seen or not inspect.isfunction(inner) or not is_own_code(inner.__code__.co_filename):
        return module
    seen.add(id(function))
    source: Any = [inner.__code__.co_code.hex(), [each for each in inner.__code__.co_consts if isinstance(each, str)]]
    with suppress(OSError):
        source = inspect.getsource(inner)
    values = [*(inner.__defaults__ or ()), *getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    with suppress(ValueError):  # a closure's variable may not be bound yet
        variables = inspect.getclosurevars(inner)
        values += [value for _, value in sorted({**variables.globals, **variables.nonlocals}.items())]
    return [source, [_describe_object(value, imported, seen) for value in values]]


def split_reference(reference: str) -> tuple[str, str]:
    """Split a reference such as `app.py:answer` into its module (a name, or a path without `.py`) and function."""
    module, _, name = reference.removeprefix("./").replace(".py:", ":").partition(":")
    return module, name


def locate(root: Path, entry: str) -> tuple[str, list[Path], list[Path]]:
    """Return the name under which to import `entry`, the folders to put before `sys.path`, and those to put after.

    `entry` is a module's name, or its path from `root` without `.py`. Raise a ConfigError if it is an absolute path or
    one with `..`, and there is no such file.
    """
    file = Path(os.path.normpath(root / f"{entry}.py"))
    if ".." not in Path(entry).parts and not os.path.isabs(entry):
        return entry.replace("/", "."), [root], [file.parent] if "/" in entry else []
    if not file.is_file():
        raise ConfigError("import_failed", f"there is no file {entry}.py. From {root}, that is {file}")
    if file.with_name("__init__.py").is_file() and file.parent.name.isidentifier():
        return f"{file.parent.name}.{file.stem}", [file.parent, file.parent.parent, root], []
    return file.stem, [file.parent, root], []
