"""Call users' functions, sync or async, and describe their exceptions in one line each."""

import inspect
import os
import re
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from sevenlink.core.secrets import redact_error
from sevenlink.errors import ConfigError
from sevenlink.usercode.places import is_own

_DESCRIBED = re.compile(r"(?:^|: )(sys\.exit|[A-Z_]\w*(?=: )).* \(([^()\n]+), line (\d+)\)$", re.DOTALL)
# HTTP clients and the providers' SDKs raise these in users' code when a service is at fault.
_OF_A_SERVICE = re.compile(
    "Timeout|Connect|Network|Protocol|RateLimit|Transient|Server|Unavailable|Overloaded|HTTP|URLError|API"
    "|Authentication|PermissionDenied|ReadError|WriteError|ClientError|Exhausted|SSL"
)
_loop_lock = threading.Lock()


def arity(function: Callable[..., Any], takes: tuple[str, ...], optional: int) -> int:
    """Return how many positional arguments to pass to a user's function, or raise ConfigError if it cannot take them.

    `takes` names the arguments that Sevenlink can pass, and `optional` says how many of the last ones may be left out.
    An optional argument is passed if the parameter in its position has no default, or has the same name. With
    `takes=("input", "config")` and `optional=1`, `f(x, y)` and `f(x, config=None)` get 2 arguments. `f(x)` and `f(x,
    debug=False)` get 1.
    """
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
    """Describe an exception in one line without keys, with the last place of the user's code in its traceback."""
    import traceback

    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:1] != "<" and is_own(f.filename)]
    place = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    what = (
        f"sys.exit({error.code!r}) was called" if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
    )
    return redact_error(what) + place


def invoke(function: Callable[..., Any], args: tuple[Any, ...], timeout_s: float) -> Any:
    """Call a sync or async function with `args`, wait for it in the current thread, and return its result.

    An async function runs on one shared event loop, and is cancelled with TimeoutError after `timeout_s`. A sync
    function gets no time-out here.
    """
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


@cache
def _loop() -> Any:
    """Return the event loop that all users' async functions share, so that clients kept between calls stay usable."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sevenlink-loop", daemon=True).start()
    return loop


def own_exception(text: str) -> str | None:
    """Return words such as "KeyError in app.py, line 3", given a text that `describe` made of an exception.

    The result is None if the exception was not raised in users' code, or if its type points to a failing service.
    """
    found = _DESCRIBED.search(text)
    if found is None or _OF_A_SERVICE.search(found[1]):
        return None
    return f"{found[1].replace('sys.exit', 'SystemExit')} in {found[2]}, line {found[3]}"
