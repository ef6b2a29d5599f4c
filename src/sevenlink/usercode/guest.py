"""The program that runs a user's function in the user's own Python interpreter.

`systems/function.py` starts it and sends it requests. It needs only Python 3.8 and its standard library, so it cannot
share code with the rest of Sevenlink. Each message is a line of JSON on the socket whose number is the first argument.
A reply carries the number of its request, counted from 1, under `turn`.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
    del sys.path[0]  # that is this folder, whose `code.py` would hide the standard library's module

import importlib
import inspect
import json
import os
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce, wraps
from typing import Any

_LIBRARIES = tuple(
    os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "purelib", "platlib")
)
_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")

_noted: set[tuple[str, str]] = set()
_unreported: list[tuple[str, str]] = []


def _note(kind: str, subject: str) -> None:
    if (kind, subject) not in _noted:
        _noted.add((kind, subject))
        _unreported.append((kind, subject))


def _note_path(kind: str, given: Any) -> None:
    if not isinstance(given, (str, bytes, os.PathLike)):
        return
    path = os.path.abspath(os.fsdecode(given))
    if os.path.join(path, "").startswith(_LIBRARIES):
        return
    if "__pycache__" not in path:
        _note(kind, path)
    elif kind == "file":  # Python trusts bytecode whose source has the same size and second, and now reads the source
        raise FileNotFoundError(path)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        is_new = flags & (os.O_TRUNC | os.O_EXCL)
        _note_path("replace" if is_new else "write" if flags & os.O_WRONLY else "file", path)
    elif event == "sqlite3.connect":
        _note_path("file", arguments[0])
        _note_path("write", arguments[0])
    elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
        _note_path("folder", arguments[0] or ".")
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        _note("host", os.fsdecode(arguments[0]))
    elif event == "socket.connect":
        _note("address", str(arguments[1][0]) if isinstance(arguments[1], tuple) else "localhost")
    elif event in _PROCESS_EVENTS:
        _note("process", "")


def _watch() -> None:
    stat = os.stat

    @wraps(stat)
    def watched(path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _note_path("path", path)
        return stat(path, *arguments, **options)

    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        abilities.add(watched)
    os.stat = watched
    sys.addaudithook(_hook)
    sys.dont_write_bytecode = True


def _jsonable(value: Any) -> Any:
    import dataclasses
    import decimal
    import enum
    import uuid

    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__fields__"):  # a model of pydantic 1
        return json.loads(value.json())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, (uuid.UUID, decimal.Decimal, os.PathLike)):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not a JSON value")


_encode = json.JSONEncoder(default=_jsonable, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _failure(error: BaseException) -> dict[str, Any]:
    """Return the reply for an exception: its message, and the class names and HTTP statuses of it and its causes.

    Sevenlink's own process uses those names and statuses to tell a service's outage from a fault in the code.
    """
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(("<", __file__, *_LIBRARIES))]
    place = f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    if isinstance(error, SystemExit):
        return {"kind": "exit", "error": f"sys.exit({error.code!r}) was called{place}"}
    statuses: list[Any] = []
    with suppress(Exception):  # a property of users' own exception can raise anything
        holders = [holder for each in _causes(error) for holder in (each, getattr(each, "response", None))]
        statuses = [getattr(each, name, None) for each in holders for name in ("status_code", "status", "code")]
    return {
        "kind": "exception",
        "error": f"{type(error).__name__}: {error}{place}",
        "classes": [kind.__name__ for each in _causes(error) for kind in type(each).__mro__],
        "statuses": [each for each in statuses if type(each) is int],
    }


class _Guest:
    """Answers the two requests of Sevenlink's process: `load` imports the user's function, and `call` calls it."""

    function: Callable[..., Any]
    loop: Any = None

    def load(self, module: str, name: str, path: list[str], for_children: list[str]) -> dict[str, Any]:
        sys.path[:] = path
        if for_children:
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*for_children, os.environ.get("PYTHONPATH")]))
        _watch()
        self.function = reduce(getattr, name.split("."), importlib.import_module(module))  # type: ignore[assignment]
        if not callable(self.function):
            raise TypeError(f"{name} is a {type(self.function).__name__}, not a function")
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):  # some built-ins have none
            return {"parameters": [("input", 0, False)]}
        return {"parameters": [(each.name, int(each.kind), each.default is not each.empty) for each in parameters]}

    def call(self, *arguments: Any) -> dict[str, Any]:
        value = self.function(*arguments)
        if hasattr(value, "__await__"):
            import asyncio

            self.loop = self.loop or asyncio.new_event_loop()
            value = self.loop.run_until_complete(value)
        is_result = type(value).__name__ == "Result" and type(value).__module__.startswith("sevenlink.")
        return {"result" if is_result else "output": value}


def main() -> None:
    number, guest, pid = int(sys.argv.pop()), _Guest(), os.getpid()
    os.set_inheritable(number, False)
    with open(number, "rb", closefd=False) as requests, open(number, "wb", closefd=False) as replies:

        def send(reply: dict[str, Any], turn: int) -> None:
            if os.getpid() != pid:  # the code has forked, and the fork has come back here
                os._exit(0)
            about = {"turn": turn, "used": [_unreported.pop(0) for _ in range(len(_unreported))]}
            try:
                text = _encode({**reply, **about})
            except Exception as error:
                text = _encode({"kind": "bad_output", "error": f"the output is not a JSON value: {error}", **about})
            replies.write(text.encode("utf-8", "surrogatepass") + b"\n")
            replies.flush()

        send({"path": sys.path, "version": sys.version.split()[0]}, 0)
        for turn, line in enumerate(requests, 1):
            request, arguments = json.loads(line)
            try:
                reply = getattr(guest, request)(*arguments)
            except BaseException as error:
                reply = _failure(error)
            send(reply, turn)


if __name__ == "__main__":
    with suppress(ConnectionError):  # the run was killed
        main()
