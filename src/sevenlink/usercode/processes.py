"""Start processes that end, with all that they start, when the run ends in any way."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from sevenlink.usercode import keeper as keeper_program

Process = subprocess.Popen[bytes]

_lifelines = WeakSet[IO[bytes]]()


def tie_to_this_process(child: Process) -> None:
    """Make a child's input end when this process does, even if users' code has forked workers that live on."""
    assert child.stdin
    _lifelines.add(child.stdin)


def _drop_lifelines() -> None:
    for pipe in _lifelines:
        if not pipe.closed:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_drop_lifelines)


class Processes:
    """Gives each process a group of its own, and tells a keeper of it, which outlives even a killed run.

    After `close`, it can be used again.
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
        """Before any process is started, make a temporary folder that the keeper removes. Return None if that fails."""
        pipe = self._started_keeper(prefix).stdout
        assert pipe
        made = os.fsdecode(pipe.readline()).rstrip("\n")
        return Path(made) if made else None

    def start(self, command: str | Sequence[str], **options: Any) -> Process:
        with self._lock:
            mark = self._started_keeper().stdout  # by which it finds a process whose id we did not live to tell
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
        """End a process and whatever is left of its group."""
        with self._lock:
            if process in self._running:
                self._running.remove(process)
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                self._tell_keeper(process.pid)
        process.wait()

    def close(self) -> None:
        """End all processes, and remove any folder."""
        for process in self._running.copy():
            self.end(process)
        with self._lock:
            keeper, self._keeper, self._running = self._keeper, None, set()
        if keeper:
            keeper.communicate()


def how_it_ended(status: int) -> str:
    """Return words such as "ended with status 3" for a process's return code."""
    return f"ended with status {status}" if status >= 0 else f"was ended by a signal: {signal.strsignal(-status)}"
