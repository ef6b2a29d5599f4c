"""The `callable` system, which calls a Python function in this interpreter or in the one that `python` names."""

import inspect
import itertools
import json
import os
import shutil
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any, ClassVar, Literal

from sevenlink.calls.completions import Json
from sevenlink.calls.replay import LOOPBACK, is_vendor_host
from sevenlink.calls.retries import is_outage
from sevenlink.calls.stage import Answer, CallError, Stage, output_too_large, timed_out
from sevenlink.core import limits
from sevenlink.core.git import git
from sevenlink.core.model import Function
from sevenlink.core.secrets import redact, redact_error
from sevenlink.core.transcript import Result
from sevenlink.core.values import dumps, loads
from sevenlink.errors import ConfigError
from sevenlink.systems.base import Kind, SystemContext, Turn
from sevenlink.systems.results import answer_of, with_seen_calls
from sevenlink.usercode import packages
from sevenlink.usercode.calling import arity, invoke
from sevenlink.usercode.code import Code, Program, locate, split_reference
from sevenlink.usercode.footprint import NATIVE, PROCESS, SERVICE
from sevenlink.usercode.places import is_device, is_own
from sevenlink.usercode.processes import Processes, Trace, can_trace, how_it_ended
from sevenlink.usercode.project import Project, check_versions

_GUEST = str(Path(packages.__file__).with_name("guest.py"))
_REPLY_BYTES = limits.OUTPUT_BYTES + limits.TRANSCRIPT_BYTES
_TICK_S = 0.5  # how soon a crash shows if a forked process keeps the socket open
_EXIT_S = 1.0  # for the processes to run their exit handlers


class FunctionSystem(Kind):
    """A system that is the user's Python function, called once for each case or turn."""

    converses: ClassVar[bool] = True

    callable: Function
    capture: Literal["otel"] | None = None
    python: str | None = None

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        invoker: Callable[[tuple[Any, ...], float], Any]
        hooks: dict[str, Any] = {}
        if self.python:
            other = Interpreter(context.project, self.python, str(self.callable))
            invoker, arity, hooks = other.call, other.arity, {"ready": other.ready, "close": other.close}
            code: Code = other.code
        else:
            function, code, arity = context.project.load(self.callable, ("input", "config"), optional=1)
            invoker = partial(invoke, function)
        if self.capture:
            from sevenlink.systems.capture import capturing

            invoker = capturing(invoker)

        def call(input_json: str, draw: str, _recorded: str, turn: Turn | None = None) -> Answer:
            args: tuple[Any, ...] = (loads(input_json) if turn is None else turn.message,)
            if arity == 2:
                config = context.config_for(input_json, draw)
                if turn is not None:
                    config |= {"session": turn.session, "messages": turn.messages, "input": loads(input_json)}
                args += (config,)
            returned = invoker(args, context.timeout_s)
            return with_seen_calls(answer_of(returned, is_turn=turn is not None))

        parts = context.parts(self.settings(exclude={"python"})) | code.parts
        return {"system": Stage(call, parts, timeout_s=context.timeout_s, paid=True, code=code, **hooks)}


class _Guest:
    """A child process of the user's own interpreter, which answers requests over a socket.

    If talking to the process fails, it is ended before the error is raised.
    """

    def __init__(self, processes: Processes, executable: str, code: Program) -> None:
        self._processes, self._code, self._turns = processes, code, itertools.count()
        # The guest does not see what native code and child processes lack or call, which could spoil a baseline.
        self._trace = Trace() if code.project.earlier and can_trace() else None
        launcher, passed = (self._trace.launcher, [self._trace.descriptor]) if self._trace else ([], [])
        self._socket, theirs = socket.socketpair()
        with theirs:
            # What the code prints must not mix with --json.
            options = {"cwd": code.root, "pass_fds": [theirs.fileno(), *passed], "stdout": 2}
            self.process = processes.start([*launcher, executable, "-u", _GUEST, str(theirs.fileno())], **options)

    def ask(self, request: tuple[str, Any] | None, timeout_s: float) -> Json:
        """Send a request, if there is one, and return the process's next reply.

        On a time-out, an exit or an invalid reply, end the process and raise a CallError.
        """
        deadline = time.monotonic() + timeout_s
        try:
            if request:
                self._socket.settimeout(timeout_s)
                self._socket.sendall(dumps(request).encode() + b"\n")
            reply: Json = json.loads(self._line(deadline))
            if not isinstance(reply, dict) or reply.get("turn") != next(self._turns):
                raise CallError("bad_output", "its process sent something other than the answer to this call")
            if self._trace:
                self._code.take(self._trace, only_lacking=True)
            return reply
        except TimeoutError:
            error = timed_out(timeout_s)
        except (OSError, EOFError):
            with suppress(TimeoutExpired):
                self.process.wait(_EXIT_S)
            self.end()
            error = CallError("exit", f"its process {how_it_ended(self.process.returncode)}")
        except (ValueError, RecursionError) as fault:
            error = CallError("bad_output", f"the output is not a JSON value: {fault}")
        except CallError as fault:
            error = fault
        self.end()
        raise error

    def _line(self, deadline: float) -> bytearray:
        line = bytearray()
        while not line.endswith(b"\n"):
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                raise TimeoutError
            self._socket.settimeout(min(left_s, _TICK_S))
            try:
                chunk = self._socket.recv(65_536)
            except TimeoutError:
                if self.process.poll() is None:
                    continue
                chunk = b""
            if not chunk:
                raise EOFError
            line += chunk
            if len(line) > _REPLY_BYTES:
                raise output_too_large()
        return line

    def dismiss(self) -> None:
        """Tell the process that no request follows, so that it exits."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def end(self) -> None:
        self._processes.end(self.process)
        self._socket.close()
        if self._trace:
            self._trace.close()


class Interpreter:
    """Calls the user's function in another Python interpreter, with one child process for each calling thread.

    Creating it imports the function there once, to check it.
    """

    def __init__(self, project: Project, python: str, reference: str) -> None:
        self._project, self._processes, self._executable = project, Processes(), _find(project, python)
        self._local, self._guests, self._lock = threading.local(), set[_Guest](), threading.Lock()
        self.code = Program(project, self._executable, NATIVE, "runs in another interpreter")
        module, name = split_reference(reference)
        module, first, last = locate(project.root, module)
        try:
            guest, about = self._started()
            own = self._import_path(about["path"])
            moved = [each for each in own if each not in about["path"]]
            self._load = "load", (module, name, [*map(str, first), *own, *map(str, last)], moved)
            parameters = self._reply(guest.ask(self._load, limits.START_S))["parameters"]
        except (CallError, OSError) as error:
            raise ConfigError(
                "import_failed", redact(f"loading {reference} with {python} failed: ") + redact_error(str(error))
            ) from None
        finally:
            self.close()
        self.arity = arity(_stand_in(name, parameters), ("input", "config"), 1)
        self.code.take_fingerprint()
        installed = packages.installed_in(about["path"])
        self.code.parts |= {"python": about["version"], "arguments": str(self.arity)}
        self.code.parts |= {f"package {name}": each for name, each in installed.items()}
        earlier = project.earlier
        if earlier and not (earlier.is_built and Path(self._executable).is_relative_to(earlier.folder)):
            check_versions(earlier, installed)

    def _import_path(self, path: list[str]) -> list[str]:
        """Return the `sys.path` with which the other interpreter imports the function, given its own `path`.

        That is `path` itself, unless an earlier commit is run. Then the project's folders are replaced by those in that
        commit's temporary checkout.
        """
        earlier = self._project.earlier
        if earlier is None:
            return path
        files = git(earlier.folder, "ls-files", "-z").split("\0")
        modules = packages.own_modules(earlier.top, earlier.folder, files, path)
        sources = [str(earlier.folder / each) for each in packages.source_folders(modules, files)]
        return [*sources, *map(earlier.in_copy, path)]

    def _started(self) -> tuple[_Guest, Json]:
        guest = _Guest(self._processes, self._executable, self.code)
        self._guests.add(guest)
        return guest, guest.ask(None, limits.START_S)

    def ready(self) -> None:
        """Make sure that this thread has a process that has imported the function.

        If none can be started, the error is kept, and the thread's next `call` raises it.
        """
        guest = getattr(self._local, "guest", None)
        if isinstance(guest, _Guest) and guest.process.poll() is None:
            return
        if isinstance(guest, _Guest):
            guest.end()
            self._guests.discard(guest)
        guest = None
        try:
            guest, _ = self._started()
            self._reply(guest.ask(self._load, limits.START_S))
            self._local.guest = guest
        except (CallError, OSError) as error:
            self._local.guest = CallError("exit", f"a new process could not load the function: {error}")
            if guest:
                guest.end()

    def call(self, arguments: tuple[Any, ...], timeout_s: float) -> Any:
        """Call the function in this thread's process and return its result. `ready` must have been called first."""
        if isinstance(self._local.guest, CallError):
            raise self._local.guest
        reply = self._reply(self._local.guest.ask(("call", arguments), timeout_s))
        return Result(**reply["result"]) if "result" in reply else reply["output"]

    def _reply(self, reply: Json) -> Json:
        """Record the dependencies that a child process lists in its reply, and return the reply.

        Each of the user's own files that the function used is recorded by name. If the function started a process, or
        connected to a host other than a model vendor's, the code is marked as having a dependency that cannot be seen.
        Raise a CallError if the reply reports an error.
        """
        for kind, subject in reply["used"]:
            with self._lock:
                self._note(kind, subject)
        if "error" in reply:
            outage = is_outage(reply.get("classes", ()), reply.get("statuses", ()))
            raise CallError(reply["kind"], reply["error"], is_outage=outage)
        return reply

    def _note(self, kind: str, subject: str) -> None:
        watcher = self.code.watcher
        if kind == "process":
            watcher.note_unseen(PROCESS)
        elif kind in ("host", "address"):
            if subject in LOOPBACK or (kind == "host" and not is_vendor_host(subject)):
                watcher.note_unseen(SERVICE)
        elif is_own(subject) and not is_device(subject) and "\0" not in subject:
            watcher.note(kind, subject)

    def close(self) -> None:
        guests, self._guests = self._guests.copy(), set()
        for guest in guests:
            guest.dismiss()
        deadline = time.monotonic() + _EXIT_S
        for guest in guests:
            with suppress(TimeoutExpired):
                guest.process.wait(max(deadline - time.monotonic(), 0))
            guest.end()
        self._processes.close()


def _find(project: Project, python: str) -> str:
    """Return the path of the interpreter that `system.python` names, or raise a ConfigError if there is none.

    The setting may be a path, a virtual environment or a name on PATH. An earlier commit uses the current checkout's
    interpreter, unless `system.build` has made one of its own.
    """
    path = Path(os.path.normpath(project.root / os.path.expanduser(python)))
    places = [each / "bin/python" if each.is_dir() else each for each in (path, project.today(path))]
    found = next(filter(None, map(shutil.which, [*map(str, places), *([] if "/" in python else [python])])), None)
    if found is None:
        advice = "Give its path from the suite's folder, such as .venv/bin/python"
        raise ConfigError("file_not_found", f"system.python: there is no interpreter {python!r}. {advice}")
    return os.path.abspath(found)


def _stand_in(name: str, parameters: list[tuple[str, int, bool]]) -> Any:
    """Return an empty function with the name and signature of a function in another interpreter, for `arity` to check.

    Each of `parameters` is a name, an `inspect.Parameter` kind, and whether it has a default.
    """

    def function() -> None: ...

    empty, kinds = inspect.Parameter.empty, inspect._ParameterKind
    listed = [
        inspect.Parameter(each, kinds(kind), default=... if is_set else empty) for each, kind, is_set in parameters
    ]
    function.__name__, vars(function)["__signature__"] = name, inspect.Signature(listed)
    return function
