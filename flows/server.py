"""Provide a Prefect API to run against: the one that the user configured, or else a local server of our own.

Prefect is imported inside the functions, so that the server's start and the client's imports overlap. Runs in several
threads share the temporary server and the changes to logging and the environment. The last run to end undoes them.
"""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.request import getproxies_environment

import httpx

from sevenlink.core.secrets import public_url
from sevenlink.core.sharing import shared
from sevenlink.errors import ConfigError
from sevenlink.usercode.processes import tie_to_this_process

NO_ANALYTICS = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}

_FLUSH_S = 10
_PREFECT_SETTING = re.compile(rb"PREFECT_|tool\.prefect", re.IGNORECASE)


@contextmanager
def prefect_api() -> Iterator[Callable[[], bool]]:
    """Yield a function `connect`, which silences Prefect and points it at the configured API or a throw-away server.

    That server starts in the background at once, so work done before `connect` overlaps with its start. `connect`
    returns False for the throw-away server, and True for an API that outlasts the run.
    """
    with ExitStack() as stack:
        stack.enter_context(_no_analytics())
        # Only Prefect knows whether an API is configured, and its import is slow, so a server is started in case.
        guess = stack.enter_context(ExitStack())
        server = None if os.environ.get("PREFECT_API_URL") else guess.enter_context(_throwaway())

        def connect() -> bool:
            stack.enter_context(_quiet())
            from prefect.context import FlowRunContext

            if FlowRunContext.get():  # ours is a subflow of the caller's, on its API
                guess.close()
                return True
            if configured_api() or not server:
                guess.close()
                stack.enter_context(_flushing())
                return True
            stack.enter_context(_using(server.url(), {"logging.to_api.enabled": False}))
            stack.enter_context(_flushing())
            return False

        yield connect


@contextmanager
def lasting_api(port: int | None = None) -> Iterator[str]:
    """Connect to the configured API, or start a full server on Prefect's usual database, and yield the UI's address.

    `port` is for a server that is started, and defaults to the one in Prefect's settings. That server stops when the
    `with` block ends.
    """
    with ExitStack() as stack:
        stack.enter_context(_no_analytics())
        url = configured_api()
        from prefect.settings import get_current_settings

        settings = get_current_settings()
        if url:
            yield public_url(settings.ui_url or url)
            return
        # By default Prefect unpacks its UI into site-packages, which may be read-only.
        env = {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(settings.home / "ui"), **os.environ}
        arguments = [str(settings.server.api.port if port is None else port)]
        url = stack.enter_context(_Server(arguments, env, settings.home / "sevenlink-server.log")).url()
        stack.enter_context(_using(url, {"ui_url": url.removesuffix("/api")}))
        stack.enter_context(_flushing())
        yield url.removesuffix("/api")


def may_be_configured() -> bool:
    """Return whether the user may have configured Prefect by a variable, a file or code. Prefect is not imported."""
    if "prefect" in sys.modules:  # and so may have been set up in code
        return True
    if {name for name in os.environ if name.upper().startswith("PREFECT_")} - {*NO_ANALYTICS, "PREFECT_HOME"}:
        return True
    profiles = os.path.expanduser(os.path.join(os.environ.get("PREFECT_HOME", "~/.prefect"), "profiles.toml"))
    if os.path.exists(profiles) or os.path.exists("prefect.toml"):
        return True
    shared_files = (Path(name) for name in (".env", "pyproject.toml") if os.path.exists(name))
    return any(
        not (each.is_file() and os.access(each, os.R_OK)) or _PREFECT_SETTING.search(each.read_bytes())
        for each in shared_files
    )


def configured_api() -> str | None:
    """Return the URL of the API in Prefect's settings, or None if there is none.

    Raise ConfigError if that API does not answer a request that needs our credentials.
    """
    with _no_analytics():
        _import_prefect()
    from prefect import get_client
    from prefect.settings import get_current_settings, temporary_settings

    if not (url := get_current_settings().api.url):
        return None
    try:
        with (
            temporary_settings({"client.max_retries": 0, "api.request_timeout": 20}),
            get_client(sync_client=True) as client,
        ):
            client.request("POST", "/flows/count", json={}).json()
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else repr(error)
        raise ConfigError(
            "prefect_unreachable",
            f"The Prefect API at {url.rpartition('@')[2]} cannot be used: {cause}. Start it, or correct "
            "PREFECT_API_URL (`prefect config view` shows where it is set). `run --direct` needs no Prefect API.",
        ) from None
    return url


class _Server:
    """A local Prefect server, running server_process.py as a child process."""

    def __init__(self, arguments: list[str], env: Mapping[str, str], log: Path, cwd: Path | None = None) -> None:
        self.log, self._port, self._reading = log, b"", threading.Lock()
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("server_process.py")), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env=env,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C must leave it up, to record the cancellation
            )
        tie_to_this_process(self.process)

    def url(self) -> str:
        assert self.process.stdout
        with self._reading:  # the port is printed once, and several runs may ask
            self._port = self._port or self.process.stdout.readline()
        if self._port:
            return f"http://127.0.0.1:{int(self._port)}/api"
        log_end = "\n".join(self.log.read_text(errors="replace").splitlines()[-3:])
        raise ConfigError(
            "prefect_server_failed",
            "The local Prefect server did not start. Set PREFECT_API_URL to use another server, choose another port "
            f"with `serve --port`, or do without Prefect with `run --direct`. Its log ends:\n{log_end}",
        )

    def __enter__(self) -> "_Server":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.process.communicate(timeout=8)  # closes its stdin
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()


@shared
@contextmanager
def _throwaway() -> Iterator[_Server]:
    """Yield a temporary Prefect server that has its own home folder and database. Both are removed afterwards."""
    home = Path(tempfile.mkdtemp(prefix="sevenlink-prefect-"))
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith("PREFECT_")}
    env |= {**NO_ANALYTICS, "PREFECT_HOME": str(home)}
    try:
        with _Server(["0", str(home)], env, home / "server.log", cwd=home) as server:
            try:
                yield server
            finally:
                server.process.kill()  # it has no data worth keeping
    finally:
        shutil.rmtree(home, ignore_errors=True)


@contextmanager
def _using(url: str, settings: Mapping[Any, object]) -> Iterator[None]:
    from prefect.settings import temporary_settings

    with _without_proxy(httpx.URL(url).netloc.decode())(), temporary_settings({"api.url": url, **settings}):
        yield


@cache
def _without_proxy(address: str) -> Callable[[], AbstractContextManager[None]]:
    def bypassing() -> AbstractContextManager[None]:
        proxies = getproxies_environment()
        bypass = ",".join(filter(None, [proxies.get("no"), address]))
        return _environment({"no_proxy": bypass} if proxies and proxies.get("no") != "*" else {})

    return shared(bypassing)


@shared
def _no_analytics() -> AbstractContextManager[None]:
    return _environment(NO_ANALYTICS)


def _import_prefect() -> None:
    try:
        import prefect.main  # noqa: F401
    except ValueError as error:  # pydantic's and TOML's errors both
        raise ConfigError("prefect_settings", f"Prefect's settings cannot be read: {error}") from None


@shared
@contextmanager
def _quiet() -> Iterator[None]:
    """Import Prefect, restore the root logger that the import changes, and keep Prefect's log off the terminal."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    _import_prefect()
    logging.getLogger("prefect").handlers += [handler for handler in root.handlers if handler not in handlers]
    root.handlers, root.level = handlers, level
    loggers = [logging.getLogger(name) for name in ("prefect", "prefect._internal", "EventsWorker", "APILogWorker")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    was_raising, logging.raiseExceptions = logging.raiseExceptions, False  # about lines that do not reach the API
    try:
        yield
    finally:
        logging.raiseExceptions = was_raising
        for logger, saved in zip(loggers, before):
            logger.handlers, logger.propagate = saved


@shared
@contextmanager
def _flushing() -> Iterator[None]:
    try:
        yield
    finally:
        _flush()


def _flush() -> None:
    """Deliver Prefect's queued events and logs, and stop the threads that send them, which are bound to this API."""
    from prefect.events.worker import EventsWorker  # whose class methods act on the log's sender too

    # Prefect has no public way to give up on an API that has gone, and would hold Python's exit for seconds per event.
    # Should these private names go, only that wait comes back.
    services = getattr(EventsWorker, "_instances", {}).values()
    senders = [task for service in services if (task := getattr(service, "_task", None))]
    # In a thread because, inside a running event loop, drain_all returns a coroutine and does not wait.
    thread = threading.Thread(target=EventsWorker.drain_all, args=[_FLUSH_S])
    thread.start()
    thread.join()
    for task in senders:
        task.get_loop().call_soon_threadsafe(task.cancel)
    deadline = time.monotonic() + _FLUSH_S
    # Wait for the senders to end, or Python would warn about them at exit.
    while time.monotonic() < deadline and not all(task.done() for task in senders):
        time.sleep(0.05)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
