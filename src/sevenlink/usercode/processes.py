"""Start child processes under `keeper.py`, which ends them, and `tracer.py`, which watches them."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from sevenlink.usercode import keeper as keeper_program
from sevenlink.usercode.footprint import SERVICE

Process = subprocess.Popen[bytes]

_tied_pipes = WeakSet[IO[bytes]]()

_TRACER = [sys.executable, "-I", "-S", "-W", "ignore", str(Path(__file__).with_name("tracer.py"))]
_SOCKETS_OF_THE_MACHINE = re.compile(r"/(nscd|systemd|dbus|sss)/|^/dev/")
_PORTS_OF_LOOKUPS = (0, 53, 65_535)  # the C library connects to these when it resolves a name


def tie_to_this_process(child: Process) -> None:
    """Make sure that a child process's standard input is closed when this process ends, so that the child notices.

    Without this, a worker that users' code has forked would inherit the pipe and keep it open.
    """
    assert child.stdin
    _tied_pipes.add(child.stdin)


def _close_tied_pipes() -> None:
    for pipe in _tied_pipes:
        if not pipe.closed:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_close_tied_pipes)


class Processes:
    """Starts child processes, and makes sure that they end, even if the run is killed.

    Each child gets a process group of its own, whose id is sent to the watchdog program `keeper.py`. The object can be
    used again after `close`.
    """

    def __init__(self) -> None:
        self._lock, self._running = threading.Lock(), set[Process]()
        self._keeper: Process | None = None

    def _started_keeper(self, *arguments: str) -> Process:
        if self._keeper is None:
            command = [sys.executable, "-I", "-S", keeper_program.__file__, str(os.getsid(0)), *arguments]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._keeper = subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes)
            tie_to_this_process(self._keeper)
        return self._keeper

    def _tell_keeper(self, group: int) -> None:
        pipe = self._started_keeper().stdin
        assert pipe
        pipe.write(b"%d\n" % group)

    def make_folder(self, prefix: str) -> Path | None:
        """Make a temporary folder that is removed even if the run is killed, and return it, or None if that fails.

        This must be called before any process is started.
        """
        pipe = self._started_keeper(prefix).stdout
        assert pipe
        made = os.fsdecode(pipe.readline()).rstrip("\n")
        return Path(made) if made else None

    def start(self, command: str | Sequence[str], **options: Any) -> Process:
        with self._lock:
            # The child inherits this pipe, by which the keeper finds it if we die before sending its id.
            mark = self._started_keeper().stdout
            assert mark
            options = {
                "stdin": subprocess.DEVNULL,
                **options,
                "pass_fds": [*options.get("pass_fds", ()), mark.fileno()],
            }
            self._tell_keeper(keeper_program.STARTING)
            try:
                process = subprocess.Popen(command, start_new_session=True, **options)
                self._tell_keeper(process.pid)
            finally:
                self._tell_keeper(keeper_program.STARTING)
            self._running.add(process)
        return process

    def end(self, process: Process) -> None:
        """Kill a process and all others in its process group, and wait for it to exit."""
        with self._lock:
            if process in self._running:
                self._running.remove(process)
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                self._tell_keeper(process.pid)
        process.wait()

    def close(self) -> None:
        """End all the processes that were started, and remove the temporary folder if one was made."""
        for process in self._running.copy():
            self.end(process)
        with self._lock:
            keeper, self._keeper, self._running = self._keeper, None, set()
        if keeper:
            keeper.communicate()


def how_it_ended(status: int) -> str:
    """Return words such as "ended with status 3" for a process's return code."""
    return f"ended with status {status}" if status >= 0 else f"was ended by a signal: {signal.strsignal(-status)}"


class Trace:
    """Reads the file in which `tracer.py` reports what one process and its children use."""

    def __init__(self) -> None:
        self._file, self._read = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self.descriptor = self._file.fileno()
        self.launcher = [*_TRACER, str(self.descriptor)]  # the words that go before the command
        self._own: set[int | str] = set()  # the ports and paths at which the process itself listens

    def close(self) -> None:
        self._file.close()

    def news(self) -> Iterator[tuple[str, str]]:
        """Yield what the process has used since the last call, as pairs of the kind of use and a path.

        The kinds are those of `Watcher.note`, such as "file" or "write". A connection to another program's socket, or a
        process that could not be inspected, gives SERVICE and an empty path.
        """
        unread = os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._read, self._read)
        for record in unread.split(b"\0")[:-1]:
            self._read += len(record) + 1
            kind, _, subject = os.fsdecode(record).partition(" ")
            if kind == "hidden":  # a process that may not be looked into could have called anything
                yield SERVICE, ""
            elif kind not in ("bind", "connect"):
                yield kind, os.path.normpath(subject)
            else:
                way, place = _classify_address(bytes.fromhex(subject))
                if kind == "bind":
                    self._own.add(place)
                elif way and place not in self._own:
                    yield way, ""


def _classify_address(address: bytes) -> tuple[str | None, int | str]:
    """Return SERVICE or None for a raw socket address, together with its port or its Unix socket path.

    None means that a connection to it is ignored, as for a DNS lookup or a system daemon. Everything else is SERVICE,
    since an address does not show whether a model's vendor or the user's own service is behind it.
    """
    family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4])
    if family == socket.AF_UNIX:
        path = os.fsdecode(address[2:].partition(b"\0")[0])
        return None if _SOCKETS_OF_THE_MACHINE.search(path) else SERVICE, path
    if family in (socket.AF_INET, socket.AF_INET6) and port not in _PORTS_OF_LOOKUPS:
        return SERVICE, port
    return None, port


@cache
def can_trace() -> bool:
    """Return whether this machine lets `tracer.py` see what a process uses."""
    trace = Trace()
    try:
        command = [*trace.launcher, "/bin/sh", "-c", ":"]
        tried = subprocess.run(command, pass_fds=[trace.descriptor], stdin=subprocess.DEVNULL, capture_output=True)
        return tried.returncode == 0 and ("file", "/bin/sh") in trace.news()
    finally:
        trace.close()
