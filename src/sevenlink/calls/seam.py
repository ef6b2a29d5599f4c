"""Intercepts every model call, by wrapping the transports of httpx and httpx2 while a stage runs.

The project calls this point of interception the seam. A context variable ties a request to its case. Async tasks
inherit the variable, and it is handed on to the work of thread pools.
"""

import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib.machinery import ModuleSpec, PathFinder
from itertools import islice
from types import ModuleType
from typing import Any

from sevenlink.calls import bypass
from sevenlink.calls.bypass import left_running, noting_tasks, noting_threads, wait_for_leftovers
from sevenlink.calls.replay import is_vendor_host
from sevenlink.calls.tap import NO_CASE, CaseCalls, Tap, current
from sevenlink.calls.trip import Trip, trip_of
from sevenlink.core.sharing import shared

# For each module's name and each `Class.method` in it, this holds a function that takes the module and the method,
# and returns the wrapped method.
Wrappers = Mapping[str, Mapping[str, Callable[[Any, Any], Any]]]

_ERROR_CHUNKS = 64  # no more of a 429's body is read


class _Patcher:
    """Wraps methods in some modules: at once if a module is already imported, and otherwise when it is imported.

    For the second purpose it acts as a finder on `sys.meta_path`.
    """

    def __init__(self, wrappers: Wrappers) -> None:
        self._wrappers = wrappers
        self._applied: list[tuple[type, str, Any, Any]] = []

    def apply(self, name: str, module: ModuleType) -> None:
        for path, wrap in self._wrappers[name].items():
            owner_name, _, method = path.partition(".")
            owner = getattr(module, owner_name, None)
            if owner is not None and method in vars(owner):
                plain = vars(owner)[method]
                wrapped = wrap(module, getattr(owner, method))
                setattr(owner, method, wrapped)
                self._applied.append((owner, method, plain, wrapped))

    def undo(self) -> None:
        """Restore the original methods. A method that other code has wrapped again since is left as it is."""
        for owner, method, plain, wrapped in reversed(self._applied):
            if vars(owner)[method] is wrapped:
                setattr(owner, method, plain)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._wrappers else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if self in sys.meta_path:
                self.apply(name, module)

        loader.exec_module = execute
        return spec


@contextmanager
def patched(wrappers: Wrappers) -> Iterator[None]:
    """Wrap the methods that `wrappers` lists by module while the `with` block runs, and then restore them.

    Modules that are first imported inside the block are covered too.
    """
    patcher = _Patcher(wrappers)
    sys.meta_path.insert(0, patcher)
    try:
        for name in wrappers.keys() & sys.modules.keys():
            patcher.apply(name, __import__(name, fromlist=["*"]))  # this waits if another thread is importing it
        yield
    finally:
        sys.meta_path.remove(patcher)
        patcher.undo()


@contextmanager
def tapped(tap: Tap) -> Iterator[None]:
    """Intercept httpx requests while the `with` block runs, so that `tap` records, replays and paces model calls.

    Calls that bypass httpx are noticed too. At the end, this waits briefly for work that cases left running, and closes
    the tap.
    """
    with _installed(), bypass.watched(tap):
        try:
            yield
            if tap.model_addresses:
                wait_for_leftovers(tap)
        finally:
            tap.is_closed = True
            tap.check_connections()


def _trip(library: Any, request: Any) -> Trip | None:
    if bypass.is_in_seam.get():  # another wrapper has kept an earlier copy of ours
        return None
    case = current.get()
    if case is not None and case.is_open:
        trip = trip_of(library, request, case)
        if trip is None and not is_vendor_host(request.url.host):
            case.tap.has_other_service = True
        return trip
    # The request could be that of any running code. It is metered once, and never replayed.
    taps = [case.tap] if case and not case.tap.is_closed else bypass.taps_of_code.copy()
    trip = trip_of(library, request, CaseCalls(taps[0], None)) if taps else None
    for tap in taps if trip else ():
        tap.note_gap(NO_CASE)
    return trip


class _Body:
    """The body of a model's reply, which is either recorded as the caller reads it or played back from the store.

    httpx reads it through the sync or the async methods.
    """

    def __init__(self, trip: Trip, source: Any) -> None:
        self._trip, self._source = trip, source

    def __iter__(self) -> Iterator[bytes]:
        for each in self._source:
            if isinstance(each, float):
                time.sleep(each)
                continue
            if not self._trip.stored:
                self._trip.received(each)
            yield each
        self._trip.end(is_at_end=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._trip.stored:
            for each in self._source:
                if isinstance(each, float):
                    await _sleep(each)
                else:
                    yield each
        else:
            async for each in self._source:
                self._trip.received(each)
                yield each
        self._trip.end(is_at_end=True)

    def close(self) -> None:
        self._trip.end()
        self._source.close()

    async def aclose(self) -> None:
        self._trip.end()
        if not self._trip.stored:
            await self._source.aclose()


async def _sleep(seconds: float) -> None:
    import anyio

    await anyio.sleep(seconds)


@cache
def _body_type(library: Any) -> Any:
    return type("Body", (_Body, library.SyncByteStream, library.AsyncByteStream), {})


def _replayed(trip: Trip, playback: Iterator[float | bytes]) -> Any:
    next(playback)  # the headers, which may time out
    return trip.library.Response(200, headers=trip.stored_headers(), stream=_body_type(trip.library)(trip, playback))


def _recording(trip: Trip, response: Any) -> Any:
    if trip.answered(response):
        response.stream = _body_type(trip.library)(trip, response.stream)
    return response


@contextmanager
def _sending(trip: Trip | None) -> Iterator[None]:
    token = bypass.is_in_seam.set(True)
    try:
        yield
    except BaseException:
        if trip:
            trip.fail()
        raise
    finally:
        bypass.is_in_seam.reset(token)


def _sync_transport(library: Any, send: Any) -> Any:
    @wraps(send)
    def handle_request(transport: Any, request: Any) -> Any:
        trip = _trip(library, request)
        with _sending(trip):
            if trip is None:
                return send(transport, request)
            if trip.stored:
                playback = trip.playback()
                time.sleep(float(next(playback)))
                return _replayed(trip, playback)
            while True:
                for wait_s in trip.waits():
                    time.sleep(wait_s)
                response = send(transport, request)
                if response.status_code != 429:
                    return _recording(trip, response)
                content = b"".join(islice(response.stream, _ERROR_CHUNKS))
                response.stream.close()
                response.stream = library.ByteStream(content)
                if not trip.is_sent_again(response, content):
                    return _recording(trip, response)

    return handle_request


def _async_transport(library: Any, send: Any) -> Any:
    @wraps(send)
    async def handle_async_request(transport: Any, request: Any) -> Any:
        trip = _trip(library, request)
        with _sending(trip):
            if trip is None:
                return await send(transport, request)
            if trip.stored:
                playback = trip.playback()
                await _sleep(float(next(playback)))
                return _replayed(trip, playback)
            while True:
                for wait_s in trip.waits():
                    await _sleep(wait_s)
                response = await send(transport, request)
                if response.status_code != 429:
                    return _recording(trip, response)
                chunks = []
                async for chunk in response.stream:
                    chunks.append(chunk)
                    if len(chunks) == _ERROR_CHUNKS:
                        break
                await response.stream.aclose()
                response.stream = library.ByteStream(b"".join(chunks))
                if not trip.is_sent_again(response, b"".join(chunks)):
                    return _recording(trip, response)

    return handle_async_request


def _carrying_the_case(_module: Any, submit: Any) -> Any:
    @wraps(submit)
    def submit_with_case(executor: Any, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        case, is_in_seam = current.get(), bypass.is_in_seam.get()
        if case is None and not is_in_seam:
            return submit(executor, function, *arguments, **options)

        def run(*given: Any, **named: Any) -> Any:
            with _set(current, case), _set(bypass.is_in_seam, is_in_seam):
                return function(*given, **named)

        return left_running(submit(executor, run, *arguments, **options))

    return submit_with_case


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


_TRANSPORTS = {
    "HTTPTransport.handle_request": _sync_transport,
    "AsyncHTTPTransport.handle_async_request": _async_transport,
}
_GRPC_KINDS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
_GRPC_CALLS = {
    f"_{kind}MultiCallable.{method}": bypass.watching_grpc
    for kind in (*_GRPC_KINDS, "SingleThreadedUnaryStream")
    for method in ("__call__", "with_call", "future")
}


@shared
@contextmanager
def _installed() -> Iterator[None]:
    wrappers: Wrappers = {
        "httpx": _TRANSPORTS,
        "httpx2": _TRANSPORTS,
        "concurrent.futures.thread": {"ThreadPoolExecutor.submit": _carrying_the_case},
        "threading": {"Thread.start": noting_threads},
        "asyncio.base_events": {"BaseEventLoop.create_task": noting_tasks},
        "multiprocessing.process": {"BaseProcess.start": bypass.watching_workers},
        "aiohttp.client": {"ClientSession._request": bypass.watching_aiohttp},
        "grpc._channel": _GRPC_CALLS,
        "grpc.aio._channel": {f"{kind}MultiCallable.__call__": bypass.watching_grpc for kind in _GRPC_KINDS},
    }
    with patched(wrappers):
        yield
