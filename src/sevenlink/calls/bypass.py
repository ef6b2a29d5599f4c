"""Notice model calls that may go round the seam: through another HTTP client, a bare socket or a child process."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

from sevenlink.calls.model_requests import LOOPBACK, OTHER_MODEL_PATH, READABLE_PATH
from sevenlink.calls.tap import STARTED_PROCESS, Tap, current
from sevenlink.usercode import watching
from sevenlink.usercode.footprint import PROCESS

is_in_seam: ContextVar[bool] = ContextVar("sevenlink_in_seam", default=False)
taps_of_code: list[Tap] = []  # those of the stages of users' code that are running

_POST = re.compile(rb"POST (\S+) HTTP/")
_ASKING_THE_MACHINE = ("platform", "ctypes.util", "uuid")  # SDKs use these, which run `uname` and the like


@contextmanager
def watched(tap: Tap) -> Iterator[None]:
    """Tell `tap` of what goes round the seam while the `with` block runs, if its stage is users' code."""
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
    """Return whether the stage's code may have started multiprocessing workers before its first call."""
    module = sys.modules.get("multiprocessing")
    return bool(module and tap.stage.code and module.active_children() and PROCESS in tap.stage.code.footprint().unseen)


def _concerned() -> list[Tap]:
    case = current.get()
    return [] if is_in_seam.get() else [case.tap] if case else taps_of_code.copy()


def _looked_up(host: Any, port: Any, *_: Any) -> None:
    if isinstance(host, str | bytes) and str(port).isdecimal():
        name = host if isinstance(host, str) else host.decode(errors="replace")
        for tap in _concerned():
            tap.other_connections.add((name.lower(), int(port)))


def _connected(_socket: Any, address: Any) -> None:
    if isinstance(address, tuple) and len(address) >= 2:
        _looked_up(*address)
        if address[0] in LOOPBACK and (case := current.get()):
            case.tap.local_ports.add(address[1])


def _posted(url: str, client: str) -> None:
    path = urlsplit(url).path
    for tap in _concerned() if READABLE_PATH.search(path) or OTHER_MODEL_PATH.search(path) else ():
        tap.note_gap(f"a model was called through {client}, and only calls through httpx can be seen")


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


def _started_process(*_: Any) -> None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _ASKING_THE_MACHINE:
        frame = frame.f_back
    if frame is None and (current.get() or watching.running()):
        for tap in _concerned():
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
