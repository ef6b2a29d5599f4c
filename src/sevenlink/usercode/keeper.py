"""A small program that cleans up when the process that started it ends in any way.

Each line of its input is the id of a process group to end then. An id that comes a second time has ended already. The
id 0 stands for a process that is being started. The first argument is the starter's session, which is left alone. Given
a prefix too, it makes a temporary folder, and prints its path. It imports nothing of Sevenlink, so it starts at once.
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
_SEARCHES = 3  # one search misses a process that starts a child and ends while it goes on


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
    """Return the process groups that hold this program's standard output open, as every kept process does.

    This finds a process whose id was never reported. It works only on Linux.
    """
    found, spared = set(), (starters_session, os.getsid(0))
    for path in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            pid = int(path.split("/")[2])
            if os.readlink(path) == os.readlink("/proc/self/fd/1") and os.getsid(pid) not in spared:
                found.add(os.getpgid(pid))
    return found


def _remove(folder: str) -> None:
    """Remove a folder that a dying process may still be writing to, and in which a build may have locked folders."""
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
