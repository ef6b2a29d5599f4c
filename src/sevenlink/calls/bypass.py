"""Notices the model calls that the wrappers around httpx (in `seam.py`) can miss.

Such calls come from another HTTP client, gRPC, a child process, or work that a case left running. Each is reported to
the `Tap` as a gap, which means that the recorded model calls may be incomplete.
"""

import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from sevenlink.calls.replay import OTHER_MODEL_PATH, READABLE_PATH
from sevenlink.calls.tap import STARTED_PROCESS, CaseCalls, Tap, current
from sevenlink.usercode import watching
from sevenlink.usercode.footprint import PROCESS
from sevenlink.usercode.places import is_own_code

is_in_seam: ContextVar[bool] = ContextVar("sevenlink_in_seam", default=False)
taps_of_code: list[Tap] = []  # the taps of all stages that are running users' code now

_POST = re.compile(rb"POST (\S+) HTTP/")
# These are the gRPC methods at which the models of Gemini, Vertex AI and xAI answer.
_GRPC_MODEL_METHOD = re.compile(
    rb"/google\.(ai\.generativelanguage|cloud\.aiplatform)\.\w+\."
    rb"(Generative|Prediction|ReasoningEngineExecution)Service/(?!CountTokens)"
    rb"|/xai_api\.(Chat|Sample|Embedder)/"
)

WAIT_S = 2.0

_UNFINISHED = (
    "the code left work running, which could still call a model. Wait for its result or, if it is a service, start it "
    "at import"
)
# The threads of these modules idle until they are given work. That work is recorded separately, or belongs to no case.
_IDLE_THREADS = ("concurrent.futures.", "anyio.", "asyncio.")

_Work = TypeVar("_Work")
_started_by: WeakKeyDictionary[Any, CaseCalls] = WeakKeyDictionary()
_lock = threading.RLock()


@contextmanager
def watched(tap: Tap) -> Iterator[None]:
    """Report to `tap` any model call that may bypass the httpx wrappers while the `with` block runs.

    This does nothing if the tap's stage runs no code of the user's.
    """
    if tap.stage.code is None:
        yield
        return
    _add_hook()
    if _has_workers(tap):
        tap.note_gap(STARTED_PROCESS)
    taps_of_code.append(tap)
    try:
        yield
    finally:
        taps_of_code.remove(tap)


def _has_workers(tap: Tap) -> bool:
    """Return whether a child process that the stage's code may have started is still running.

    An example is a pool of workers that the user's module starts when it is imported.
    """
    code, module = tap.stage.code, sys.modules.get("multiprocessing")
    assert code
    if any(process.pid and process.poll() is None for process in list(code.watcher.processes)):
        return True
    return bool(module and module.active_children() and PROCESS in code.footprint().unseen)


def _affected_taps() -> list[Tap]:
    case = current.get()
    return [] if is_in_seam.get() else [case.tap] if case else taps_of_code.copy()


def _looked_up(host: Any, port: Any, *_: Any) -> None:
    if isinstance(host, str | bytes) and str(port).isdecimal():
        name = host if isinstance(host, str) else host.decode(errors="replace")
        for tap in _affected_taps():
            tap.other_connections.add((name.lower(), int(port)))


def _connected(_socket: Any, address: Any) -> None:
    if isinstance(address, tuple) and len(address) >= 2:
        _looked_up(*address)
    case = current.get()
    if case and not is_in_seam.get():
        case.tap.has_other_service = True


def _posted(url: str, client: str) -> None:
    path = urlsplit(url).path
    if READABLE_PATH.search(path) or OTHER_MODEL_PATH.search(path):
        _called_a_model(client)


def _called_a_model(client: str) -> None:
    how, case = f"a model was called through {client}, and only calls through httpx can be seen", current.get()
    for tap in _affected_taps():
        (case.note_unmetered_call if case else tap.note_gap)(how)


def _sent(_connection: Any, data: Any) -> None:
    line = _POST.match(data) if isinstance(data, bytes) else None
    if line:
        _posted(line[1].decode(errors="replace"), "requests or urllib")


def watching_aiohttp(_module: Any, request: Any) -> Any:
    @wraps(request)
    def watched_request(session: Any, method: str, str_or_url: Any, *arguments: Any, **options: Any) -> Any:
        if method.upper() == "POST":
            _posted(str(str_or_url), "aiohttp")
        return request(session, method, str_or_url, *arguments, **options)

    return watched_request


def watching_grpc(_module: Any, call: Any) -> Any:
    """Wrap a method that starts a gRPC call, so that a call to a model is noticed.

    `call` is the original method. Python's audit hook, which shows other clients' connections, cannot notice such a
    call, because gRPC opens its connections in native code.
    """

    @wraps(call)
    def watched_call(stub: Any, *arguments: Any, **options: Any) -> Any:
        if _GRPC_MODEL_METHOD.match(getattr(stub, "_method", b"")):
            _called_a_model("gRPC")
        return call(stub, *arguments, **options)

    return watched_call


def _started_process(*_: Any) -> None:
    if not watching.is_asking_the_machine() and (current.get() or watching.running()):
        for tap in _affected_taps():
            tap.note_gap(STARTED_PROCESS)


def watching_workers(_module: Any, start: Any) -> Any:
    @wraps(start)
    def watched_start(process: Any) -> None:
        _started_process()  # a worker that is spawned, and not forked, raises no audit event
        start(process)

    return watched_start


_LISTENERS: dict[str, Callable[..., None]] = {
    "socket.getaddrinfo": _looked_up,
    "socket.connect": _connected,
    "http.client.send": _sent,
    **dict.fromkeys(watching.PROCESS_EVENTS, _started_process),
}


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LISTENERS and taps_of_code:
        _LISTENERS[event](*arguments)


_add_hook = cache(lambda: sys.addaudithook(_hook))  # an audit hook cannot be taken away again


def left_running(work: _Work) -> _Work:
    """Record that the running case started this thread, task or future, and return `work` unchanged.

    `wait_for_leftovers` waits for it later. Only a weak reference is kept, and only if the case runs users' code.
    """
    case = current.get()
    if case and case.tap.stage.code:
        with _lock:
            _started_by[work] = case
    return work


def noting_threads(_module: Any, start: Any) -> Any:
    @wraps(start)
    def start_noted(thread: threading.Thread) -> None:
        start(thread)
        runs = getattr(thread, "_target", None) or type(thread)
        if not str(getattr(runs, "__module__", "")).startswith(_IDLE_THREADS):
            left_running(thread)

    return start_noted


def noting_tasks(_module: Any, create_task: Any) -> Any:
    @wraps(create_task)
    def create_noted(loop: Any, *arguments: Any, **options: Any) -> Any:
        return left_running(create_task(loop, *arguments, **options))

    return create_noted


def wait_for_leftovers(tap: Tap) -> None:
    """Wait up to `WAIT_S` seconds for the threads, tasks and futures that finished cases left running.

    If a future, or a thread or task in the user's own code, is still running then, `tap` records that some model calls
    may be missing. A thread or task that runs only a library's code is ignored, since it is likely a background service
    such as an exporter of telemetry.
    """
    deadline = time.monotonic() + WAIT_S
    with _lock:
        ours = [(work, case) for work, case in _started_by.items() if case.tap is tap]
        for work, _ in ours:
            del _started_by[work]
    left = [work for work, case in ours if not case.is_open]
    while (left := list(filter(_is_running, left))) and time.monotonic() < deadline:
        time.sleep(0.01)
    if any(isinstance(work, Future) or any(map(is_own_code, _files_run_by(work))) for work in left):
        tap.note_gap(_UNFINISHED)


def _files_run_by(work: Any) -> Iterator[str]:
    """Yield the file of each function that a thread or task is running, and of the function that a timer will call."""
    if isinstance(work, threading.Thread):
        if top := sys._current_frames().get(work.ident or 0):
            yield from (frame.f_code.co_filename for frame, _ in traceback.walk_stack(top))
        function = work.function if isinstance(work, threading.Timer) else None
        if code := getattr(getattr(function, "func", function), "__code__", None):  # `func` is that of a partial
            yield code.co_filename
        return
    coroutine = work.get_coro()
    while code := getattr(coroutine, "cr_code", None):
        yield code.co_filename
        coroutine = coroutine.cr_await


def _is_running(work: Any) -> bool:
    return work.is_alive() if isinstance(work, threading.Thread) else not work.done()
