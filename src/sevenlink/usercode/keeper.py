"""A small program that kills leftover child processes when Sevenlink's process ends, even if that was killed.

Each line of its input is the id of a process group to kill when the input closes. Sending an id a second time takes it
off the list. The id 0 stands for a process that is being started, and whose id is not known yet.

The first argument is the id of Sevenlink's own session, whose processes are left alone. With a prefix as its second
argument, the program also makes a temporary folder, prints its path, and removes it at the end. It imports nothing of
Sevenlink, so that it starts at once.
"""

import glob
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress

STARTING = 0
_SEARCHES = 3  # one search can miss a process that forks and ends during the search


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a CI system may signal every process of its job
        signal.signal(number, signal.SIG_IGN)
    folders, groups = [os.path.realpath(tempfile.mkdtemp(prefix=each)) for each in sys.argv[2:]], set[int]()
    try:
        for folder in folders:
            print(folder, flush=True)
        for line in sys.stdin:
            groups ^= {int(line)}
    finally:
        _end(groups - {STARTING})
        for _ in range(_SEARCHES if STARTING in groups else 0):
            _end(_unannounced(int(sys.argv[1])))
        for folder in folders:
            _remove(folder)


def _end(groups: set[int]) -> None:
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


def _unannounced(starters_session: int) -> set[int]:
    """Return the process groups of children that were started just before Sevenlink died, and never reported.

    They are recognised because every child inherits this program's standard output. This works only on Linux.
    """
    found, spared = set(), (starters_session, os.getsid(0))
    for path in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            pid = int(path.split("/")[2])
            if os.readlink(path) == os.readlink("/proc/self/fd/1") and os.getsid(pid) not in spared:
                found.add(os.getpgid(pid))
    return found


def _remove(folder: str) -> None:
    """Remove a folder, trying again while a dying process still writes to it, and unlocking read-only subfolders."""
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        for parent, _folders, _files in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
