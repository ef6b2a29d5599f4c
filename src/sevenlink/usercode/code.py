"""Loading and calling users' functions, so that what runs is what was fingerprinted."""

import importlib
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, reduce
from pathlib import Path
from typing import Any

from sevenlink.core.model import DependsOn
from sevenlink.core.values import digest
from sevenlink.errors import ConfigError, nearest
from sevenlink.usercode.captured import Captured
from sevenlink.usercode.modules import Modules
from sevenlink.usercode.packages import installed
from sevenlink.usercode.places import is_own
from sevenlink.usercode.tracer import Tracer
from sevenlink.usercode.tracing import Traces, as_parts, file_digest

_KNOWN_AT_IMPORT = ("file", "folder", "matches", "subfolders", "directory", "package")


class Code:
    """One entry module, or one function object, with all that it was seen to read.

    An entry module gets its own copies of the project's modules. So an edit takes effect in a long-lived process, two
    suites may each have an `app.py`, and a module that something else imported earlier is still traced.
    """

    def __init__(self, root: Path, entry: str | Callable[..., Any]) -> None:
        self.root = root
        self._captured: Captured | None = None
        self._at_import: Traces = {}
        self._sources: Traces = {}
        self.written_at_import: set[str] = set()
        if not isinstance(entry, str):
            from sevenlink.usercode.sources import source_traces

            self.tracer, self._captured = Tracer(root), Captured(entry, root)
            self.tracer.state = self._captured.state()
            self._modules = Modules(self.tracer, [root], copies=False)
            self.parts = self._captured.parts
            self._sources = source_traces(self._captured.modules(), self.tracer)
            return
        self.name, first, last = _locate(root, entry)
        self.tracer = Tracer(root, None if os.path.isabs(entry) else first[0])
        self._modules = Modules(self.tracer, first, last, copies=True)
        try:
            with self.active(), self.calling():
                self.module = importlib.import_module(self.name)
        except (Exception, SystemExit) as error:
            message = f"importing {self.name} from {first[0]} failed: {describe(error)}"
            raise ConfigError("import_failed", message) from error
        replaced = self.tracer.end_import()
        self.written_at_import = self.tracer.written - self.tracer.databases
        # What the import looked for in vain stays a trace, since calls may yet create it. So does a database, to which
        # they may yet write.
        databases = {name for path in self.tracer.databases for name in self.tracer.of_path("file", path, "")}
        self._at_import = {
            name: trace
            for name, trace in self.tracer.traces(with_dependencies=False).items()
            if name.partition(" ")[0] in _KNOWN_AT_IMPORT and name not in databases
        }
        self.parts = as_parts(self._at_import) | installed({self.name.partition(".")[0]} - set(self._modules.names))
        self.parts |= replaced
        self.tracer.imported.add(self.name.partition(".")[0])

    def traces(self) -> Traces:
        """What was read during calls, beyond what the import had read."""
        read = (self._captured.read_earlier if self._captured else {}) | self._sources | self.tracer.traces()
        return {name: trace for name, trace in read.items() if self._at_import.get(name) != trace}

    @contextmanager
    def active(self) -> Iterator[None]:
        """For the length of the calls. Other code may be active at the same time."""
        if self._captured:
            self._captured.forget()
        try:
            with self._modules.installed(), self.tracer.watching():
                yield
        finally:
            if self._captured:
                self._captured.settle(self.traces())

    def calling(self) -> AbstractContextManager[None]:
        """Around the calls that one thread makes, so that its reads and imports are known to be this code's."""
        return self.tracer.calling()


def _locate(root: Path, entry: str) -> tuple[str, list[Path], list[Path]]:
    """The name of the module at a path without `.py`, and the folders to search before and after `sys.path`."""
    file = Path(os.path.normpath(root / f"{entry}.py"))
    if ".." not in Path(entry).parts and not os.path.isabs(entry):
        return entry.replace("/", "."), [root], [file.parent] if "/" in entry else []
    if not file.is_file():
        raise ConfigError("import_failed", f"there is no file {entry}.py. From {root}, that is {file}")
    if file.with_name("__init__.py").is_file() and file.parent.name.isidentifier():
        return f"{file.parent.name}.{file.stem}", [file.parent, file.parent.parent, root], []
    return file.stem, [file.parent, root], []


class Project:
    """The suite's folder, from which functions and files are taken."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._codes: dict[str, Code] = {}

    def load(
        self, reference: str | Callable[..., Any], takes: tuple[str, ...], optional: int = 0
    ) -> tuple[Callable[..., Any], Code, int]:
        """The function, its code, and how many of `takes` it wants; it may leave out the last `optional`."""
        function, code = self.find(reference)
        return function, code, arity(function, takes, optional)

    def find(self, reference: str | Callable[..., Any]) -> tuple[Callable[..., Any], Code]:
        if isinstance(reference, str):
            module, _, name = reference.removeprefix("./").replace(".py:", ":").partition(":")
            code = self._codes[module] = self._codes.get(module) or Code(self.root, module)
            try:
                function: Any = reduce(getattr, name.split("."), code.module)
            except AttributeError:
                known = [key for key, value in vars(code.module).items() if callable(value)]
                where = getattr(code.module, "__file__", module)
                raise ConfigError("function_not_found", f"{where} has no {name!r}. {nearest(name, known)}") from None
        else:
            function, code = reference, Code(self.root, reference)
        if not callable(function):
            raise ConfigError("bad_function", f"{reference} is a {type(function).__name__}, not a function")
        return function, code

    def read(self, name: str) -> str:
        """A text file that the suite names, such as a prompt."""
        from sevenlink.readers.files import decode

        try:
            return decode((self.root / name).read_bytes(), name)[0].replace("\r\n", "\n")
        except OSError as error:
            raise ConfigError("file_not_found", f"cannot read {self.root / name}: {error.strerror}") from None

    def declared(self, depends_on: DependsOn) -> dict[str, str]:
        """The parts of a fingerprint that `depends_on` asks for."""
        from glob import glob

        parts = {f"environment variable {name}": digest(os.environ.get(name)) for name in depends_on.env}
        for pattern in depends_on.files:
            names = [pattern] if (self.root / pattern).exists() else glob(pattern, root_dir=self.root, recursive=True)
            if not names:
                raise ConfigError("file_not_found", f"depends_on.files: nothing matches {pattern!r} in {self.root}")
            for top in (self.root / name for name in sorted(names)):
                for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
                    if path.is_file() and {"__pycache__", ".sevenlink", ".git"}.isdisjoint(path.parts):
                        outside = os.path.isabs(pattern)
                        label = f".../{path.relative_to(top.parent)}" if outside else os.path.relpath(path, self.root)
                        parts[f"declared file {label}"] = parts.get(f"declared file {label}", "") + file_digest(path)
        return parts


def arity(function: Callable[..., Any], takes: tuple[str, ...], optional: int) -> int:
    least = len(takes) - optional
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-ins have none
        return least
    places = [p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # A parameter with a default keeps it, unless it is named for what we would pass.
    wanted = least + sum(p.default is p.empty or p.name == name for p, name in zip(places[least:], takes[least:]))
    try:
        signature.bind(*takes[:wanted])
    except TypeError:
        name = getattr(function, "__name__", "the function")
        given = ", ".join(takes[: max(least, len(places))])
        raise ConfigError("bad_function", f"{name}{signature} cannot be called as {name}({given})") from None
    return wanted


def describe(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's code that it passed."""
    import traceback

    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:1] != "<" and is_own(f.filename)]
    place = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    what = (
        f"sys.exit({error.code!r}) was called" if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
    )
    return what + place


def invoke(function: Callable[..., Any], args: tuple[Any, ...], timeout_s: float) -> Any:
    """Call a function, sync or async, from a worker thread."""
    value = function(*args)
    return _wait_for(value, timeout_s) if hasattr(value, "__await__") else value


def _wait_for(pending: Awaitable[Any], timeout_s: float) -> Any:
    import asyncio

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await pending, None
        except BaseException as error:  # SystemExit would otherwise stop the loop
            return None, error

    with _loop_lock:
        future = asyncio.run_coroutine_threadsafe(guarded(), _loop())
    try:
        value, error = future.result(timeout_s)
    finally:
        future.cancel()
    if error:
        raise error
    return value


_loop_lock = threading.Lock()


@cache
def _loop() -> Any:
    """One loop for all async functions, so that clients which they keep between calls stay usable."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sevenlink-loop", daemon=True).start()
    return loop
